//! The ledger put into words: for a rank that asks, and for this rank's own report.

use super::diagnosis::{Edge, LaneStanding, Standing};
use super::ledger::{Ledger, Record, SHOWN_OPERATIONS, Spot};
use super::progress::Progress;
use crate::group::{Direction, Purpose};
use crate::{Rank, text};

impl Record {
    fn name(&self) -> String {
        format!("{} {}", self.itinerary.purpose.noun(), self.number)
    }

    fn age(&self) -> String {
        format!("{:.1} s ago", self.posted_at.elapsed().as_secs_f64())
    }
}

impl Ledger {
    /// Such as "exchange 1812, receiving 2 messages (64 KiB) from rank 1". It names the leg with `awaited`, if there
    /// is one, and else the first few.
    fn describe(&self, record: &Record, awaited: Option<Rank>) -> String {
        let (legs, purpose) = (&record.itinerary.legs, record.itinerary.purpose);
        let in_focus = legs.iter().position(|&(lane, _)| Some(self.lanes[lane].peer) == awaited);
        let shown = in_focus.map_or(&legs[..], |at| &legs[at..=at]).iter().map(|(lane, manifest)| {
            let lane = &self.lanes[*lane];
            match (purpose, lane.direction) {
                (Purpose::WarmUp, Direction::Receive) => format!("awaiting rank {}", lane.peer),
                (Purpose::WarmUp, Direction::Send) => format!("greeting rank {}", lane.peer),
                (_, Direction::Receive) => format!("receiving {} from rank {}", manifest.summary(), lane.peer),
                (_, Direction::Send) => format!("sending {} to rank {}", manifest.summary(), lane.peer),
            }
        });
        match purpose {
            Purpose::Reduction { count, element, operation, .. } => {
                format!("{} ({operation} of {count} {element})", record.name())
            }
            _ if purpose == Purpose::Barrier || legs.is_empty() => record.name(),
            _ => format!("{}, {}", record.name(), text::listed(shown, 2)),
        }
    }

    pub fn describe_operation(&self, number: u64) -> String {
        self.record(number).map_or_else(|| format!("exchange {number}"), |record| self.describe(record, None))
    }

    /// What this rank is in the middle of, to follow the word "in".
    pub fn activity(&self, progress: &Progress, awaited: Option<Rank>) -> Option<String> {
        let oldest_unfinished = self.record(progress.done() + 1).map(|record| self.describe(record, awaited));
        let blocked = self.blocked.as_ref().map(|blocked| blocked.what.clone());
        let doubted =
            || self.doubts().next().map(|(lane, _)| format!("confirming data from rank {}", self.lanes[lane].peer));
        if progress.running().is_some() { oldest_unfinished } else { blocked.or(oldest_unfinished).or_else(doubted) }
    }

    /// The last few operations that are done, the first that is not, and how many are queued behind it.
    pub fn recent(&self, progress: &Progress) -> Vec<String> {
        let (done, running) = (progress.done(), progress.running());
        let line = |record: &Record| {
            let state = match record.number {
                number if number <= done => "done",
                number if Some(number) == running => "unfinished",
                _ => "not reached",
            };
            let [received, sent] = record.itinerary.bytes.map(text::bytes);
            format!("{}: {received} in, {sent} out, posted {}, {state}", record.name(), record.age())
        };
        let first = (done + 1).saturating_sub(SHOWN_OPERATIONS as u64);
        let queued = (self.posted > done + 1).then(|| format!("and {} more behind it", self.posted - done - 1));
        (first..=done + 1).filter_map(|number| self.record(number)).map(line).chain(queued).collect()
    }

    /// Whether this rank is waiting for a peer.
    pub fn is_waiting(&self, progress: &Progress) -> bool {
        progress.running().is_some() || self.blocked.is_some() || self.doubts().next().is_some()
    }

    pub fn standing(&self, progress: &Progress) -> Standing {
        let (done, running) = (progress.done(), progress.running());
        let edge = |(lane, place): Spot, until_finished| Edge {
            peer: self.lanes[lane].peer,
            direction: self.lanes[lane].direction,
            place,
            until_finished,
        };
        let running_edges = running.into_iter().flat_map(|number| self.spots_of(number)).map(|spot| edge(spot, true));
        let blocked_edges = self
            .blocked
            .iter()
            .flat_map(|blocked| blocked.spots.iter().map(|&spot| edge(spot, blocked.until_finished)));
        let doubted_edges = self.doubts().map(|(lane, _)| edge((lane, 0), false));
        let lanes = self.lanes.iter().map(|lane| LaneStanding {
            peer: lane.peer,
            direction: lane.direction,
            posted: lane.posted,
            reached: lane.covered_by(running.unwrap_or(done)),
            finished: lane.covered_by(done),
        });
        let last_post = match (self.record(done + 1), self.records.back()) {
            (Some(queued), _) => format!("{}, posted {}, is queued behind other work", queued.name(), queued.age()),
            (None, Some(last)) => {
                format!("its last {} was {}, {}", last.itinerary.purpose.noun(), last.number, last.age())
            }
            (None, None) => "it has made no exchange yet".into(),
        };
        let current = running.or(self.blocked.as_ref().map(|_| self.posted).filter(|&posted| posted > done));
        Standing {
            edges: running_edges.chain(blocked_edges).chain(doubted_edges).collect(),
            collective: current.and_then(|number| self.record(number)?.collective),
            lanes: lanes.collect(),
            last_post,
            waits_elsewhere: false,
        }
    }
}
