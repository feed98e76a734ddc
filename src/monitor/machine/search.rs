//! One wait-for search: whom to ask next, how long to wait, and what to make of the answers.

use super::event::{Action, Requester};
use super::links::Outbox;
use crate::Rank;
use crate::clock::Time;
use crate::control::{ControlMessage, Finding, Probe};
use crate::model::Topology;
use crate::monitor::diagnosis::{Answer, Fault, Verdict, WaitForGraph};
use crate::monitor::stall::{Explanation, explain, explain_silence};
use crate::timing::{NESTED_SEARCH_LIMIT, SEARCH_LIMIT, SEARCH_RETRY, SILENCE};
use std::collections::BTreeMap;

const MAX_OPEN_QUESTIONS: usize = 64;

pub enum Reason {
    Overdue,
    /// A rank in the same collective has timed out. This one speaks only if it finds a culprit.
    Probed,
    For(Requester),
}

pub enum Turn {
    Waiting,
    /// It needs this rank's present state, to start again.
    Restart,
    Found(Finding),
}

pub struct Search {
    pub reason: Reason,
    pub began: Time,
    pub probe: Option<Probe>,
    /// The peer through which the finding was reached.
    pub first_hop: Option<Rank>,
    graph: WaitForGraph,
    graph_began: Time,
    /// If it finds nobody, it does not look again.
    is_brief: bool,
    /// When each was asked, or `None` once it is being examined for its silence.
    asked: BTreeMap<Rank, Option<Time>>,
    /// The rank that is searching on in another communicator, and the lines that lead to it.
    handed_to: Option<(Rank, Vec<String>)>,
    handed_back: Option<Finding>,
}

impl Search {
    pub fn new(reason: Reason, probe: Option<Probe>, graph: WaitForGraph, is_brief: bool, now: Time) -> Search {
        Search {
            graph,
            reason,
            began: now,
            probe,
            first_hop: None,
            graph_began: now,
            is_brief,
            asked: BTreeMap::new(),
            handed_to: None,
            handed_back: None,
        }
    }

    pub fn restart(&mut self, graph: WaitForGraph, now: Time) {
        (self.graph, self.graph_began) = (graph, now);
    }

    pub fn lacks_a_send(&self) -> bool {
        self.graph.lacks_a_send()
    }

    pub fn awaits(&self, peer: Rank) -> bool {
        self.asked.contains_key(&peer)
    }

    pub fn hear(&mut self, peer: Rank, answer: &Answer) {
        // Another search's impatience says nothing of a rank that this one has only just asked.
        let is_premature = matches!(answer, Answer::Silent) && self.asked.get(&peer).is_some_and(Option::is_some);
        if !is_premature && self.asked.remove(&peer).is_some() {
            self.graph.hear(peer, answer.clone());
        }
    }

    pub fn hear_finding(&mut self, peer: Rank, finding: &Finding) {
        if self.handed_to.as_ref().is_some_and(|(searcher, _)| *searcher == peer) {
            self.handed_back = Some(finding.clone());
        }
    }

    /// A probed search stays on when it has found nobody, so that the same probe does not start another.
    pub fn has_expired(&self, now: Time) -> bool {
        now - self.began >= SEARCH_LIMIT + SILENCE
    }

    /// `starved_at` is when this rank last got CPU time late.
    pub fn advance(&mut self, topology: &Topology, outbox: &mut Outbox, starved_at: Option<Time>, now: Time) -> Turn {
        let limit = if matches!(self.reason, Reason::For(_)) { NESTED_SEARCH_LIMIT } else { SEARCH_LIMIT };
        let is_out_of_time = now - self.began >= limit;
        if let Some((_, lines)) = &self.handed_to {
            let Some(finding) = self.handed_back.take().or(is_out_of_time.then(Finding::default)) else {
                return Turn::Waiting;
            };
            let lines = lines.iter().cloned().chain(finding.lines.iter().map(|line| format!("  {line}")));
            return Turn::Found(Finding { lines: lines.collect(), ..finding });
        }
        for (&peer, asked_at) in &mut self.asked {
            if asked_at.take_if(|asked_at| now - *asked_at >= SILENCE).is_some() {
                outbox.act(Action::Examine(peer));
            }
        }
        let Some(verdict) = self.graph.verdict(is_out_of_time) else {
            self.ask(topology, outbox, now);
            return Turn::Waiting;
        };
        if let Verdict::Root { path, .. } | Verdict::Cycle { path, .. } = &verdict {
            self.first_hop = path.get(1).copied();
        }
        let root =
            if let Verdict::Root { path, fault } = &verdict { path.last().map(|&root| (root, *fault)) } else { None };
        let (was_starved, is_excused) =
            (starved_at.is_some_and(|starved_at| starved_at >= self.began), self.graph.is_excused(&verdict));
        let Explanation { lines, culprit } = match root {
            Some((root, Fault::WaitsElsewhere)) if root != topology.rank && !is_excused => {
                let mut visited =
                    if let Reason::For(requester) = &self.reason { requester.visited.clone() } else { Vec::new() };
                visited.push((topology.token.id(), topology.rank));
                outbox.send(root, ControlMessage::FollowOn(visited), now);
                self.handed_to = Some((root, explain(&verdict, &self.graph, topology).lines));
                return Turn::Waiting;
            }
            Some((_, Fault::Silent)) if was_starved || self.graph.silent_ranks().len() > 1 => {
                explain_silence(&self.graph.silent_ranks(), topology)
            }
            None if verdict == Verdict::Nobody && !is_out_of_time && !is_excused && !self.is_brief => {
                let is_due = now - self.graph_began >= SEARCH_RETRY && !matches!(self.reason, Reason::Probed);
                return if is_due { Turn::Restart } else { Turn::Waiting };
            }
            None if verdict == Verdict::Nobody && !self.asked.is_empty() => Explanation {
                lines: vec!["the chain of waiting ranks was too long to follow in time".into()],
                culprit: None,
            },
            _ => explain(&verdict, &self.graph, topology),
        };
        let is_consequence = root.is_some_and(|(root, fault)| self.graph.earlier_failure(root, fault).is_some());
        if matches!(self.reason, Reason::Probed) && (culprit.is_none() && !is_consequence || is_excused) {
            return Turn::Waiting;
        }
        Turn::Found(Finding {
            lines,
            culprit: culprit.map(|culprit| *topology.identity(culprit)),
            is_conclusive: !matches!(
                verdict,
                Verdict::Nobody | Verdict::Root { fault: Fault::Silent | Fault::Gone, .. }
            ),
            is_all_posted: matches!(verdict, Verdict::Nobody | Verdict::Root { fault: Fault::Away, .. }),
            is_consequence,
            held_up: self.graph.held_up(&verdict),
        })
    }

    fn ask(&mut self, topology: &Topology, outbox: &mut Outbox, now: Time) {
        while self.asked.len() < MAX_OPEN_QUESTIONS
            && let Some(peer) = self.graph.next_question()
        {
            self.asked.insert(peer, Some(now));
            self.put_question(peer, topology, outbox, now);
        }
    }

    pub fn put_question(&self, peer: Rank, topology: &Topology, outbox: &mut Outbox, now: Time) {
        if let Some(probe) = &self.probe {
            outbox.send(peer, ControlMessage::Probe(probe.clone()), now);
        }
        if topology.is_local(peer) {
            outbox.act(Action::RequestState(peer))
        } else {
            outbox.send(peer, ControlMessage::Question, now)
        }
    }
}
