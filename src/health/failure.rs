//! The failure that every rank of a communicator comes to share, and each rank's report of it.

use super::diagnosis::{Fault, Verdict};
use super::roster::Roster;
use crate::error::{Code, Error};
use crate::group::Manifest;
use crate::{Rank, text};
use serde::{Deserialize, Serialize};

/// Ranks of a chain of waits that are shown at each of its ends.
const SHOWN_WAITERS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The rank that found it.
    pub origin: Rank,
    /// The origin's status.
    pub code: Code,
    pub culprit: Option<Rank>,
    /// Of a mismatch, whose culprit is the sender.
    pub receiver: Option<Rank>,
    /// What happened to the origin, if it is part of the story, such as "timed out after 30.0 s".
    pub event: Option<String>,
    pub lines: Vec<String>,
}

impl Failure {
    /// An abort, or an error of this rank's own.
    pub fn own(rank: Rank, error: &Error) -> Failure {
        let verb = if error.code == Code::Aborted { "aborted" } else { "failed" };
        let event = Some(if error.text.is_empty() { verb.into() } else { format!("{verb}: {}", error.text) });
        // A peer's fault that is known only by its effect here is not this rank's.
        let culprit = (error.code != Code::Peer).then_some(rank);
        Failure { origin: rank, code: error.code, culprit, receiver: None, event, lines: Vec::new() }
    }

    pub fn peer(roster: &Roster, culprit: Rank, predicate: &str) -> Failure {
        let lines = vec![format!("{} {predicate}", roster.introduce(culprit))];
        Failure { origin: roster.rank, code: Code::Peer, culprit: Some(culprit), receiver: None, event: None, lines }
    }

    pub fn died(roster: &Roster, culprit: Rank) -> Failure {
        Failure::peer(roster, culprit, "died, or exited without gpuwire_destroy")
    }

    pub fn left(roster: &Roster, culprit: Rank) -> Failure {
        let predicate =
            format!("has left: it destroyed its communicator without matching a post of rank {}", roster.rank);
        Failure::peer(roster, culprit, &predicate)
    }

    /// Either end's manifest may have been forgotten, or not have been told in time.
    pub fn mismatch(roster: &Roster, place: u64, [sender, receiver]: [(Rank, Option<&Manifest>); 2]) -> Failure {
        use crate::group::Direction::{Receive, Send};
        let mut lines = vec![format!(
            "{} and {} disagree at place {place} of the posts from the first to the second",
            roster.introduce(sender.0),
            roster.introduce(receiver.0)
        )];
        match (sender.1, receiver.1) {
            (Some(sent), Some(expected)) => {
                lines.extend(Manifest::difference((sender.0, sent), (receiver.0, expected)))
            }
            _ => lines.extend([(sender, Send), (receiver, Receive)].map(|((rank, manifest), direction)| {
                let deed = manifest.map_or("could not say what it posted".into(), |known| known.describe(direction, 0));
                format!("rank {rank} {deed}")
            })),
        }
        let (culprit, receiver) = (Some(sender.0), Some(receiver.0));
        Failure { origin: roster.rank, code: Code::Mismatch, culprit, receiver, event: None, lines }
    }

    pub fn timeout(origin: Rank, event: String, culprit: Option<Rank>, lines: Vec<String>) -> Failure {
        Failure { origin, code: Code::Timeout, culprit, receiver: None, event: Some(event), lines }
    }

    pub fn names_only_ranks_below(&self, size: Rank) -> bool {
        [Some(self.origin), self.culprit, self.receiver].into_iter().flatten().all(|rank| rank < size)
    }

    /// What this rank returns from now on. `activity` is what it was in the middle of.
    pub fn report(&self, roster: &Roster, activity: Option<String>, recent: &[String]) -> Error {
        let (rank, is_origin) = (roster.rank, self.origin == roster.rank);
        // A timeout or a mismatch is the same news everywhere; whoever happened to notice it first.
        let code =
            if is_origin || matches!(self.code, Code::Timeout | Code::Mismatch) { self.code } else { Code::Peer };
        let during = activity.map_or(String::new(), |activity| format!(" in {activity}"));
        let (headline, first_line) = match (&self.event, code) {
            (Some(event), Code::Timeout) if is_origin => (event.clone(), None),
            (Some(event), _) if is_origin && during.is_empty() => (event.clone(), None),
            (Some(event), _) if is_origin => (event.clone(), Some(format!("it was{during}"))),
            (event, _) => {
                let news = match code {
                    Code::Timeout => "gave up",
                    Code::Mismatch => "mismatch",
                    _ => "a peer failed",
                };
                (
                    format!("{news}{during}"),
                    event.as_ref().map(|event| format!("{} {event}", roster.introduce(self.origin))),
                )
            }
        };
        let text = compose(roster, &headline, first_line.iter().chain(&self.lines), recent);
        Error {
            code,
            culprit: if self.culprit == Some(rank) { self.receiver.or(self.culprit) } else { self.culprit },
            text,
        }
    }
}

pub fn compose<'a>(
    roster: &Roster,
    headline: &str,
    lines: impl Iterator<Item = &'a String>,
    recent: &[String],
) -> String {
    let mut text = format!("rank {} of {}: {headline}", roster.rank, roster.size());
    text.extend(lines.map(|line| format!("\n  {line}")));
    if !recent.is_empty() {
        text += "\n  this rank's last exchanges:";
        text.extend(recent.iter().map(|line| format!("\n    {line}")));
    }
    text
}

/// A verdict as lines of a report. The path's first rank, which walked, is told of elsewhere.
pub fn explain(verdict: &Verdict, roster: &Roster) -> Vec<String> {
    let waits = |path: &[Rank]| {
        let line = |pair: &[Rank]| format!("{} is waiting for rank {}", roster.introduce(pair[0]), pair[1]);
        let pairs: Vec<_> = path.windows(2).skip(1).collect();
        let hidden = pairs.len().saturating_sub(2 * SHOWN_WAITERS);
        let (head, tail) = pairs.split_at(if hidden > 0 { SHOWN_WAITERS } else { 0 });
        let gap = (hidden > 0).then(|| format!("and so on, through {}", text::counted(hidden, "more rank")));
        head.iter()
            .map(|pair| line(pair))
            .chain(gap)
            .chain(tail[hidden..].iter().map(|pair| line(pair)))
            .collect::<Vec<_>>()
    };
    match verdict {
        Verdict::Root { path, fault } => {
            let predicate = match fault {
                Fault::NotPosted(last_post) => format!("is alive but has not posted: {last_post}"),
                Fault::NotReached(last_post) => {
                    format!("has posted, but its stream has not reached the post: {last_post}")
                }
                Fault::Silent => "does not answer: it is stopped, as by SIGSTOP or a debugger".into(),
                Fault::Unreachable => "is unreachable: its host is down, or the network to it is cut".into(),
                Fault::Gone => "has left, or died".into(),
                Fault::WaitsElsewhere => "is waiting on another communicator".into(),
            };
            let root = path.last().map(|&root| format!("{} {predicate}", roster.introduce(root)));
            waits(path).into_iter().chain(root).collect()
        }
        Verdict::Cycle { path, back_to } => {
            let closed = [&path[..], &[path[*back_to]]].concat();
            let ranks: Vec<_> = closed[*back_to..].iter().map(|rank| format!("rank {rank}")).collect();
            let mut lines = waits(&closed);
            lines.push(format!("these ranks wait for each other in a cycle: {}", ranks.join(" -> ")));
            lines.push("put all the sends and receives of one exchange in one group".into());
            lines
        }
        Verdict::Nobody => vec![
            "no rank was found at fault: those asked are at their posts, so the transfer is stuck, \
             or needs a longer timeout"
                .into(),
        ],
    }
}
