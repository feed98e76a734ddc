//! Carries out a walk over the control channel, within a time limit.

use super::links::{LinkId, Links};
use super::message::{Finding, Message, Summons};
use crate::clock::millis;
use crate::health::diagnosis::{Answer, Fault, Standing, Verdict, Walk};
use crate::health::failure::explain;
use crate::health::{Health, process};
use crate::{Rank, lock};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A rank that has not answered by then is taken to be stopped.
pub const SILENCE: Duration = millis(400);
const TIME_LIMIT: Duration = millis(600);
/// A walk for another communicator must end before the one that asked for it.
const NESTED_TIME_LIMIT: Duration = millis(500);
/// A walk that finds nobody may have caught ranks on the move, and is made again.
const RETRY_AFTER: Duration = millis(100);
const MAX_OPEN_QUESTIONS: usize = 64;

pub enum Reason {
    Overdue,
    Summoned(Summons),
    /// For rank `asker` of another communicator of this process.
    FollowingOn {
        other: Arc<Health>,
        asker: Rank,
        visited: Vec<(u64, Rank)>,
    },
}

pub struct Inquiry {
    pub reason: Reason,
    pub began: Instant,
    /// The peer through which the finding was reached.
    pub first_hop: Option<Rank>,
    walk: Walk,
    walk_began: Instant,
    summons: Option<Summons>,
    asked: HashMap<Rank, (LinkId, Instant)>,
    /// The rank that is walking on elsewhere, and the lines that lead to it.
    handed_to: Option<(Rank, Vec<String>)>,
    finding: Option<Finding>,
}

pub fn standing(health: &Health) -> Standing {
    let standing = lock(&health.ledger).standing(&health.progress);
    Standing { waits_elsewhere: standing.edges.is_empty() && process::waiting_beside(health).is_some(), ..standing }
}

impl Inquiry {
    pub fn new(reason: Reason, health: &Health) -> Inquiry {
        let (standing, now) = (standing(health), Instant::now());
        let summons = match &reason {
            Reason::Overdue => standing.collective.map(|collective| Summons {
                collective,
                line: format!("{} {}", health.roster.introduce(health.roster.rank), health.timeout_event(None)),
            }),
            Reason::Summoned(summons) => Some(summons.clone()),
            Reason::FollowingOn { .. } => None,
        };
        let walk = Walk::new(health.roster.rank, standing, !matches!(reason, Reason::Summoned(_)));
        Inquiry {
            reason,
            began: now,
            first_hop: None,
            walk,
            walk_began: now,
            summons,
            asked: HashMap::new(),
            handed_to: None,
            finding: None,
        }
    }

    pub fn hear(&mut self, rank: Rank, answer: Answer) {
        if self.asked.remove(&rank).is_some() {
            self.walk.hear(rank, answer);
        }
    }

    pub fn hear_finding(&mut self, rank: Rank, finding: &Finding) {
        if self.handed_to.as_ref().is_some_and(|(walker, _)| *walker == rank) {
            self.finding = Some(finding.clone());
        }
    }

    /// Asks whom it can, and gives the finding once there is one.
    pub fn advance(&mut self, health: &Health, links: &mut Links) -> Option<Finding> {
        let is_nested = matches!(self.reason, Reason::FollowingOn { .. });
        let out_of_time = self.began.elapsed() >= if is_nested { NESTED_TIME_LIMIT } else { TIME_LIMIT };
        if let Some((_, lines)) = &self.handed_to {
            let finding = self.finding.take().or(out_of_time.then(Finding::default))?;
            let lines = lines.iter().cloned().chain(finding.lines.iter().map(|line| format!("  {line}")));
            return Some(Finding { lines: lines.collect(), culprit: finding.culprit });
        }

        let silent = self.asked.iter().filter(|(_, (_, since))| since.elapsed() >= SILENCE);
        for (rank, link) in silent.map(|(&rank, &(link, _))| (rank, link)).collect::<Vec<_>>() {
            self.hear(rank, if links.is_cut(link) { Answer::Unreachable } else { Answer::Silent });
            links.close_if_passing(link);
        }
        let Some(verdict) = self.walk.verdict(out_of_time) else {
            self.ask(links);
            return None;
        };
        if let Verdict::Root { path, .. } | Verdict::Cycle { path, .. } = &verdict {
            self.first_hop = path.get(1).copied();
        }
        let lines = explain(&verdict, &health.roster);
        let root =
            if let Verdict::Root { path, fault } = &verdict { path.last().map(|&root| (root, fault)) } else { None };
        match root {
            Some((root, Fault::WaitsElsewhere)) => {
                let mut visited =
                    if let Reason::FollowingOn { visited, .. } = &self.reason { visited.clone() } else { Vec::new() };
                visited.push((health.roster.token.id(), health.roster.rank));
                if root == health.roster.rank {
                    return Some(Finding { lines, culprit: None });
                }
                links.send(root, &Message::FollowOn(visited));
                self.handed_to = Some((root, lines));
                None
            }
            Some((root, _)) => Some(Finding { lines, culprit: Some(*health.roster.identity(root)) }),
            // A summoned rank speaks only when it has found someone, and stays on so that it is not summoned again.
            None if matches!(self.reason, Reason::Summoned(_)) => None,
            None if verdict == Verdict::Nobody && !out_of_time => {
                if self.walk_began.elapsed() >= RETRY_AFTER {
                    (self.walk, self.walk_began) =
                        (Walk::new(health.roster.rank, standing(health), true), Instant::now());
                    self.ask(links);
                }
                None
            }
            None if verdict == Verdict::Nobody && !self.asked.is_empty() => Some(Finding {
                lines: vec!["the chain of waiting ranks was too long to follow in time".into()],
                culprit: None,
            }),
            None => Some(Finding { lines, culprit: None }),
        }
    }

    fn ask(&mut self, links: &mut Links) {
        while self.asked.len() < MAX_OPEN_QUESTIONS
            && let Some(rank) = self.walk.next_question()
        {
            // If no link can be made, the loss is reported as an event.
            let link = links.ask(rank, &Message::Question(self.summons.clone())).unwrap_or_default();
            self.asked.insert(rank, (link, Instant::now()));
        }
    }

    pub fn has_expired(&self) -> bool {
        matches!(self.reason, Reason::Summoned(_)) && self.began.elapsed() >= TIME_LIMIT + SILENCE
    }
}
