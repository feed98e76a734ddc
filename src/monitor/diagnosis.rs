//! Finds the culprit by following who waits for whom. It is given the answers, and asks nobody itself.

use crate::Rank;
use crate::control::{EarlierFailure, Edge, WaitState};
use crate::model::Direction;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

/// How many ranks a search follows for no better reason than that they are in the same exchange.
const MAX_COMPANIONS: usize = 256;

#[derive(Clone, Debug)]
pub enum Answer {
    State(Box<WaitState>),
    /// The system shows its process as stopped.
    Stopped,
    Silent,
    Unreachable,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    NotPosted,
    NotReached,
    /// It has posted, but makes no call in which MPI could move the data.
    Away,
    Stopped,
    Silent,
    Unreachable,
    Gone,
    /// Not a fault of its own: the search must go on in the other communicator.
    WaitsElsewhere,
}

/// Paths start at the rank that searches, and each rank on one waits for the next.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The fault is that of the path's last rank.
    Root { path: Vec<Rank>, fault: Fault },
    /// The path's last rank waits for the one at index `back_to`.
    Cycle { path: Vec<Rank>, back_to: usize },
    /// Every rank that was asked is at its post.
    Nobody,
}

/// How well a fault explains a stall.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Evidence {
    /// The rank may have left in good order after doing its part.
    Gone,
    /// The rank's part may have been moved already.
    Away,
    /// A missing receive, which a buffered send does not wait for, or a wait elsewhere.
    Weak,
    /// The rank may only be short of CPU time.
    Silence,
    /// A rank on the path has been held up lately, as by an announced delay.
    Excused,
    Certain,
}

pub struct WaitForGraph {
    start: Rank,
    answers: HashMap<Rank, Answer>,
    /// Waits that can be judged once their peer has answered.
    open: HashMap<Rank, Vec<(Rank, Edge)>>,
    /// A stack, so that a long chain is followed to its end before its branches.
    unasked: Vec<Rank>,
    /// The waiter through which each rank that has been followed was found.
    found_through: HashMap<Rank, Rank>,
    /// Waits for a peer that is itself held up before it gets to the exchange. Cycles are made of these.
    held_by: HashMap<Rank, Vec<Rank>>,
    /// Waits for a peer that is in the same exchange, and may be held up by others.
    companions: Vec<(Rank, Rank)>,
    companions_left: usize,
    /// The best root so far.
    root: Option<(Verdict, Evidence)>,
    /// A rank that was held up less than this long ago excuses the waits that lead through it.
    pub patience: Duration,
    /// Whether some rank of the job is in an announced delay, or has just been.
    pub is_delay_under_way: bool,
}

impl WaitForGraph {
    pub fn new(start: Rank, state: Box<WaitState>, follows_companions: bool) -> WaitForGraph {
        let mut graph = WaitForGraph {
            start,
            answers: HashMap::from([(start, Answer::State(state))]),
            open: HashMap::new(),
            unasked: Vec::new(),
            found_through: HashMap::new(),
            held_by: HashMap::new(),
            companions: Vec::new(),
            companions_left: if follows_companions { MAX_COMPANIONS } else { 0 },
            root: None,
            patience: Duration::ZERO,
            is_delay_under_way: false,
        };
        graph.follow(start, start);
        graph
    }

    pub fn next_question(&mut self) -> Option<Rank> {
        self.unasked.pop()
    }

    pub fn hear(&mut self, rank: Rank, answer: Answer) {
        let Some(waits) = self.open.remove(&rank) else { return };
        self.answers.insert(rank, answer);
        for (waiter, edge) in waits {
            if self.judge(waiter, edge) {
                self.follow(rank, waiter);
            }
        }
    }

    fn follow(&mut self, rank: Rank, through: Rank) {
        let mut pending = vec![(rank, through)];
        while let Some((rank, through)) = pending.pop() {
            let (Some(Answer::State(state)), false) = (self.answers.get(&rank), self.found_through.contains_key(&rank))
            else {
                continue;
            };
            self.found_through.insert(rank, through);
            for edge in state.edges.clone().into_iter().rev() {
                if !self.answers.contains_key(&edge.peer) {
                    let waits = self.open.entry(edge.peer).or_default();
                    self.unasked.extend(waits.is_empty().then_some(edge.peer));
                    waits.push((rank, edge));
                } else if self.judge(rank, edge) {
                    pending.push((edge.peer, rank));
                }
            }
        }
    }

    /// Classifies one wait, and says whether the peer itself waits, and so is to be followed.
    fn judge(&mut self, waiter: Rank, edge: Edge) -> bool {
        let (fault, follows) = match &self.answers[&edge.peer] {
            Answer::Stopped => (Some((Fault::Stopped, Evidence::Certain)), false),
            Answer::Silent => (Some((Fault::Silent, Evidence::Silence)), false),
            Answer::Unreachable => (Some((Fault::Unreachable, Evidence::Certain)), false),
            Answer::Gone => (Some((Fault::Gone, Evidence::Gone)), false),
            Answer::State(peer) => {
                let channel = peer.channel(waiter, &edge);
                let (posted, reached, finished) =
                    channel.map_or((0, 0, 0), |channel| (channel.posted, channel.reached, channel.finished));
                if edge.sequence <= if edge.until_finished { reached } else { posted } {
                    let is_companion = edge.sequence > finished || !edge.until_finished;
                    self.companions.extend(is_companion.then_some((edge.peer, waiter)));
                    (peer.away.filter(|_| is_companion).map(|_| (Fault::Away, Evidence::Away)), false)
                } else if !peer.edges.is_empty() {
                    self.held_by.entry(waiter).or_default().push(edge.peer);
                    // A rank that is away has an exchange under way, but is not waiting for it.
                    (peer.away.map(|_| (Fault::NotPosted, Evidence::Weak)), true)
                } else {
                    let fault = match () {
                        () if peer.waits_elsewhere => Fault::WaitsElsewhere,
                        () if posted < edge.sequence => Fault::NotPosted,
                        () => Fault::NotReached,
                    };
                    // The waiter may have replayed too often, which only its other peers can show.
                    let is_certain =
                        edge.direction == Direction::Receive && !peer.waits_elsewhere && !edge.is_replayed();
                    (Some((fault, if is_certain { Evidence::Certain } else { Evidence::Weak })), false)
                }
            }
        };
        fault.into_iter().for_each(|(fault, evidence)| self.consider(waiter, edge.peer, fault, evidence));
        follows
    }

    /// Makes `peer` the root, unless there is a better one.
    fn consider(&mut self, waiter: Rank, peer: Rank, fault: Fault, evidence: Evidence) {
        let root = || Verdict::Root { path: [self.path_to(waiter), vec![peer]].concat(), fault };
        let is_excused = !self.patience.is_zero() && self.is_excused(&root());
        let evidence = if is_excused { Evidence::Excused } else { evidence };
        if self.root.as_ref().is_none_or(|(_, best)| evidence > *best) {
            self.root = Some((root(), evidence));
        }
    }

    /// The failure of another communicator that explains the root's fault, if one does.
    pub fn earlier_failure(&self, root: Rank, fault: Fault) -> Option<EarlierFailure> {
        self.state(root)?.earlier_failure.filter(|_| fault == Fault::NotPosted)
    }

    pub fn state(&self, rank: Rank) -> Option<&WaitState> {
        if let Answer::State(state) = self.answers.get(&rank)? { Some(state) } else { None }
    }

    /// The least `WaitState::held_up` of the other ranks that the verdict is about.
    pub fn held_up(&self, verdict: &Verdict) -> Option<Duration> {
        let held_up = |&rank: &Rank| self.state(rank).filter(|_| rank != self.start)?.held_up;
        match verdict {
            Verdict::Root { path, .. } => {
                let partners = path.last().into_iter().flat_map(|&root| self.still_exchanging_with(root));
                path.iter().chain(partners).filter_map(held_up).min()
            }
            Verdict::Cycle { path, .. } => path.iter().filter_map(held_up).min(),
            Verdict::Nobody => self.answers.keys().filter_map(held_up).min(),
        }
    }

    /// A root that is away may have an exchange under way that a peer has only just joined. A peer that has finished its
    /// part explains nothing, and could excuse the root for as long as it goes on working.
    fn still_exchanging_with(&self, root: Rank) -> impl Iterator<Item = &Rank> {
        let is_unfinished = move |edge: &&Edge| {
            let channel = self.state(edge.peer).and_then(|peer| peer.channel(root, edge));
            channel.is_some_and(|channel| channel.finished < edge.sequence && edge.sequence <= channel.posted)
        };
        self.state(root).into_iter().flat_map(|root| &root.edges).filter(is_unfinished).map(|edge| &edge.peer)
    }

    pub fn is_excused(&self, verdict: &Verdict) -> bool {
        self.held_up(verdict).is_some_and(|ago| ago < self.patience)
    }

    pub fn silent_ranks(&self) -> Vec<Rank> {
        let silent = self.answers.iter().filter(|(_, answer)| matches!(answer, Answer::Silent));
        let mut ranks: Vec<_> = silent.map(|(&rank, _)| rank).collect();
        ranks.sort_unstable();
        ranks
    }

    /// Whether some rank from which the searcher receives has said that it has not posted its send.
    pub fn lacks_a_send(&self) -> bool {
        let receives = self.state(self.start).into_iter().flat_map(|own| &own.edges);
        receives.filter(|edge| edge.direction == Direction::Receive).any(|edge| match self.answers.get(&edge.peer) {
            Some(Answer::State(peer)) => !peer.has_posted(self.start, edge),
            _ => false,
        })
    }

    fn has_heard_own_peers(&self) -> bool {
        self.state(self.start).is_none_or(|own| own.edges.iter().all(|edge| self.answers.contains_key(&edge.peer)))
    }

    fn path_to(&self, rank: Rank) -> Vec<Rank> {
        let back = std::iter::successors(Some(rank), |rank| (*rank != self.start).then(|| self.found_through[rank]));
        let mut path: Vec<_> = back.collect();
        path.reverse();
        path
    }

    /// `None` while more answers are needed and there is time for them.
    pub fn verdict(&mut self, out_of_time: bool) -> Option<Verdict> {
        loop {
            match &self.root {
                Some((root, Evidence::Certain)) => return Some(root.clone()),
                // A culprit further off is found by the ranks that wait for it.
                Some((root, Evidence::Excused)) if self.has_heard_own_peers() => return Some(root.clone()),
                _ if !self.open.is_empty() && !out_of_time => return None,
                Some((_, Evidence::Gone | Evidence::Away)) | None => {}
                Some((root, _)) => return Some(root.clone()),
            }
            if let Some(cycle) = self.cycle() {
                return Some(cycle);
            }
            let mut companions = std::mem::take(&mut self.companions);
            companions.retain(|(rank, _)| !self.found_through.contains_key(rank));
            companions.truncate(if out_of_time { 0 } else { self.companions_left });
            if companions.is_empty() {
                return Some(self.root.clone().map_or(Verdict::Nobody, |(root, _)| root));
            }
            self.companions_left -= companions.len();
            companions.into_iter().for_each(|(rank, through)| self.follow(rank, through));
        }
    }

    /// A depth-first search that keeps its own stack, since a cycle may pass through every rank.
    fn cycle(&self) -> Option<Verdict> {
        let mut entries: Vec<_> = self.held_by.keys().copied().collect();
        entries.sort_unstable_by_key(|&rank| (rank != self.start, rank));
        let (mut explored, mut on_trail) = (HashSet::new(), HashMap::new());
        for entry in entries {
            let mut trail = vec![(entry, 0)];
            while let Some((rank, tried)) = trail.pop() {
                if tried == 0 && !explored.insert(rank) {
                    continue;
                }
                let Some(&next) = self.held_by.get(&rank).and_then(|peers| peers.get(tried)) else {
                    on_trail.remove(&rank);
                    continue;
                };
                on_trail.insert(rank, trail.len());
                trail.push((rank, tried + 1));
                if let Some(&first) = on_trail.get(&next) {
                    let mut path = self.path_to(next);
                    let back_to = path.len() - 1;
                    path.extend(trail[first + 1..].iter().map(|&(rank, _)| rank));
                    return Some(Verdict::Cycle { path, back_to });
                }
                trail.push((next, 0));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests;
