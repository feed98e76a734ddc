//! Puts the verdict on a stall into words, with its usual cause and remedy.

use super::diagnosis::{Fault, Verdict, WaitForGraph};
use super::report::{GONE, SHOWN_RANKS, UNREACHABLE, after};
use crate::control::{Edge, Overrun, WaitState};
use crate::model::{Direction, Topology};
use crate::{Rank, text};

/// A verdict as lines of a report. The path's first rank, which searched, is told of elsewhere.
pub struct Explanation {
    pub lines: Vec<String>,
    pub culprit: Option<Rank>,
}

/// A wait for a peer that has made as many calls as the waiter, but not one to match. One of the two may have listed
/// a wrong peer.
struct Unanswered<'a> {
    ranks: [Rank; 2],
    /// The waiter's.
    direction: Direction,
    is_two_way: bool,
    /// The peer has made exactly as many, as ranks do that run the same loop.
    is_in_step: bool,
    peer: &'a WaitState,
}

impl<'a> Unanswered<'a> {
    fn between(graph: &'a WaitForGraph, ranks: [Rank; 2]) -> Option<Unanswered<'a>> {
        let (waiter, peer) = (graph.state(ranks[0])?, graph.state(ranks[1])?);
        let edge = waiter.edges.iter().find(|edge| {
            edge.peer == ranks[1]
                && edge.listing.is_some_and(|listing| listing <= peer.listings)
                && !peer.has_posted(ranks[0], edge)
        })?;
        let is_in_step = edge.listing == Some(peer.listings);
        Some(Unanswered { ranks, direction: edge.direction, is_two_way: waiter.is_two_way, is_in_step, peer })
    }

    fn is_between_strangers(&self) -> bool {
        !self.peer.channels.iter().any(|channel| channel.peer == self.ranks[0] && channel.is_listed)
    }

    fn line(&self) -> String {
        let ([waiter, peer], theirs) = (self.ranks, self.direction.opposite());
        let [own_verb, verb] =
            if theirs == Direction::Send { ["receives from", "send to"] } else { ["sends to", "receive from"] };
        let listed = self.peer.channels.iter().filter(|channel| channel.direction == theirs && channel.is_listed);
        let listed = Vec::from_iter(listed.map(|channel| channel.peer));
        let instead = match () {
            () if listed.is_empty() || listed.contains(&waiter) => String::new(),
            () => format!(": its groups {verb} {}", text::ranks(&listed)),
        };
        format!("rank {waiter} {own_verb} rank {peer}, which has got as far but does not list it{instead}")
    }
}

/// A wait in a replay, for a peer that is in none and has not begun it. One replays too often, or the other too seldom.
struct OutOfStep {
    ranks: [Rank; 2],
    /// Whichever of the two differs from the waiter's other peers.
    odd: Option<Rank>,
}

impl OutOfStep {
    fn between(graph: &WaitForGraph, ranks @ [waiter, peer]: [Rank; 2]) -> Option<OutOfStep> {
        let edges = || graph.state(waiter).into_iter().flat_map(|state| &state.edges).filter(|edge| edge.is_replayed());
        let has_stopped = |edge: &Edge| {
            graph.state(edge.peer).is_some_and(|state| !state.has_posted(waiter, edge) && !state.waits_in_replay())
        };
        let is_replaying = |edge: &Edge| graph.state(edge.peer).is_some() && !has_stopped(edge);
        edges().find(|edge| edge.peer == peer && has_stopped(edge))?;
        let others = || edges().filter(|edge| edge.peer != peer);
        let odd = match () {
            () if others().any(is_replaying) => Some(peer),
            () if others().next().is_some() && others().all(has_stopped) => Some(waiter),
            () => None,
        };
        Some(OutOfStep { ranks, odd })
    }

    fn line(&self, topology: &Topology) -> String {
        let [waiter, peer] = self.ranks;
        match self.odd.map(|odd| (odd == waiter, topology.introduce(odd))) {
            Some((true, odd)) => {
                format!("none of its peers has begun that replay, so {odd} probably replays too often")
            }
            Some((false, odd)) => format!("rank {waiter}'s other peers are still replaying, but {odd} has stopped"),
            None => format!("rank {peer} has not begun the replay that rank {waiter} is in; all must replay in step"),
        }
    }
}

fn chain(path: &[Rank], topology: &Topology) -> Vec<String> {
    let line = |pair: &&[Rank]| format!("{} is waiting for rank {}", topology.introduce(pair[0]), pair[1]);
    let pairs: Vec<_> = path.windows(2).skip(1).collect();
    let hidden = pairs.len().saturating_sub(2 * SHOWN_RANKS);
    let (head, tail) = pairs.split_at(if hidden > 0 { SHOWN_RANKS } else { 0 });
    let gap = (hidden > 0).then(|| format!("and so on, through {}", text::counted(hidden, "more rank")));
    head.iter().map(line).chain(gap).chain(tail[hidden..].iter().map(line)).collect()
}

fn last_post(state: &WaitState) -> String {
    let post = match (&state.last_post, state.away) {
        (None, _) => "it has made no exchange yet".into(),
        (Some(post), None) => post.to_string(),
        (Some(post), Some(away)) => format!("its last gpuwire call was {}, in {}", text::ago(away), post.label),
    };
    match state.step.filter(|&step| state.last_post.as_ref().is_none_or(|post| post.label.step != Some(step))) {
        Some(step) => format!("it is at step {step}, and {post}"),
        None => post,
    }
}

fn remedies(root: Rank, overrun: Option<&Overrun>) -> Vec<String> {
    let Some(Overrun { length, reason, age }) = overrun else {
        return vec![format!(
            "if rank {root} is only slow, have it call gpuwire_expect_delay first, or raise the timeout \
             (GPUWIRE_TIMEOUT_S)"
        )];
    };
    let reason = reason.as_ref().map_or(String::new(), |reason| format!(" for {reason}"));
    vec![
        format!("it announced a delay of {length}{reason}, which ran out {}", text::ago(*age)),
        "if it is only slow, give gpuwire_expect_delay more time, or raise the timeout (GPUWIRE_TIMEOUT_S)".into(),
    ]
}

fn explain_root(path: &[Rank], fault: Fault, graph: &WaitForGraph, topology: &Topology) -> Explanation {
    let (&[.., waiter, root], unknown) = (path, WaitState::default()) else { unreachable!("a path has a wait") };
    let state = graph.state(root).unwrap_or(&unknown);
    let mut lines = chain(path, topology);
    if let Some(earlier) = graph.earlier_failure(root, fault) {
        lines.push(format!("{} has stopped posting {}", topology.introduce(root), after(earlier, topology)));
        return Explanation { lines, culprit: earlier.culprit };
    }
    let predicate = match fault {
        Fault::NotPosted => format!("is alive but has not posted: {}", last_post(state)),
        Fault::NotReached => format!("has posted, but its stream has not reached the post: {}", last_post(state)),
        Fault::Away => format!("has posted, but MPI moves its data only during calls: {}", last_post(state)),
        Fault::Stopped => "does not answer: it is stopped, as by SIGSTOP or a debugger".into(),
        Fault::Silent => "does not answer: it is stopped, as by SIGSTOP or a debugger, or gets no CPU time".into(),
        Fault::Unreachable => UNREACHABLE.into(),
        Fault::Gone => GONE.into(),
        Fault::WaitsElsewhere => "is waiting on another communicator".into(),
    };
    lines.push(format!("{} {predicate}", topology.introduce(root)));
    let out_of_step = OutOfStep::between(graph, [waiter, root]).filter(|_| fault == Fault::NotPosted);
    lines.extend(out_of_step.as_ref().map(|replay| replay.line(topology)));
    if out_of_step.is_some_and(|replay| replay.odd == Some(waiter)) && state.overrun.is_none() {
        lines.push("if they are all only slow, have them call gpuwire_expect_delay first, or raise the timeout".into());
        return Explanation { lines, culprit: Some(waiter) };
    }
    // One that has listed the waiter before is more likely just slow.
    let unanswered = Unanswered::between(graph, [waiter, root])
        .filter(|wait| fault == Fault::NotPosted && wait.is_between_strangers() && state.overrun.is_none());
    lines.extend(unanswered.as_ref().map(Unanswered::line));
    let is_in_doubt = unanswered.as_ref().is_some_and(|wait| wait.is_two_way && wait.is_in_step);
    lines.extend(unanswered.map(|_| match is_in_doubt {
        true => "so one of the two probably lists a wrong peer; which one cannot be told".into(),
        false => "unless it is yet to do so, one of the two lists a wrong peer".into(),
    }));
    if matches!(fault, Fault::NotPosted | Fault::NotReached | Fault::Away) {
        lines.extend(remedies(root, state.overrun.as_ref()));
    }
    if fault == Fault::NotPosted && graph.is_delay_under_way && state.overrun.is_none() {
        lines.push("another rank's delay covers no rank that waits for it outside gpuwire, as in MPI".into());
    }
    Explanation { lines, culprit: Some(root).filter(|_| !is_in_doubt) }
}

fn explain_cycle(path: &[Rank], back_to: usize, graph: &WaitForGraph, topology: &Topology) -> Explanation {
    let closed = [path, &[path[back_to]]].concat();
    let ranks: Vec<_> = closed[back_to..].iter().map(|rank| format!("rank {rank}")).collect();
    let mut lines = chain(&closed, topology);
    lines.push(format!("these ranks wait for each other in a cycle: {}", ranks.join(" -> ")));

    if let Some(replay) = closed[back_to..].windows(2).find_map(|pair| OutOfStep::between(graph, [pair[0], pair[1]])) {
        lines.push(replay.line(topology));
        return Explanation { lines, culprit: replay.odd };
    }
    let waits = closed[back_to..].windows(2).filter_map(|pair| Unanswered::between(graph, [pair[0], pair[1]]));
    let unanswered = Vec::from_iter(waits.filter(|wait| wait.is_two_way));
    lines.extend(unanswered.iter().take(2).map(Unanswered::line));
    // A rank that lists one peer in place of another leaves two waits unanswered, and is in both.
    let culprit = match &unanswered[..] {
        [first, second] => match Vec::from_iter(first.ranks.into_iter().filter(|rank| second.ranks.contains(rank)))[..]
        {
            [common] => Some(common),
            _ => None,
        },
        _ => None,
    };
    let is_all_two_way = || path[back_to..].iter().all(|&rank| graph.state(rank).is_some_and(|state| state.is_two_way));
    lines.push(match culprit {
        Some(rank) => format!("so {} probably lists a wrong peer", topology.introduce(rank)),
        None if unanswered.is_empty() && !is_all_two_way() => {
            "put all the sends and receives of one exchange in one group".into()
        }
        None => "a rank lists a wrong peer, or the ranks take their peers or their calls in different orders".into(),
    });
    Explanation { lines, culprit }
}

pub fn explain(verdict: &Verdict, graph: &WaitForGraph, topology: &Topology) -> Explanation {
    match verdict {
        Verdict::Root { path, fault } => explain_root(path, *fault, graph, topology),
        Verdict::Cycle { path, back_to } => explain_cycle(path, *back_to, graph, topology),
        Verdict::Nobody => {
            let line = "no rank was found at fault: those asked are at their posts, so the transfer is stuck, \
                        or needs a longer timeout";
            Explanation { lines: vec![line.into()], culprit: None }
        }
    }
}

/// For a search that found only silence, in circumstances that make it no proof.
pub fn explain_silence(ranks: &[Rank], topology: &Topology) -> Explanation {
    let names = text::listed(ranks.iter().map(|&rank| topology.introduce(rank)), SHOWN_RANKS);
    let lines = vec![
        format!("no answer came in time from {names}"),
        "no rank is blamed: a stopped rank is silent, but so is one on an overloaded host".into(),
    ];
    Explanation { lines, culprit: None }
}
