//! The queue put into words, for reports.

use super::operation::Post;
use super::queue::{Queue, Record, SHOWN_OPERATIONS};
use crate::clock::Time;
use crate::model::{Direction, Purpose, Reduction};
use crate::{Rank, text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

/// A rank's oldest operation that is yet to run, or else its last one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastPost {
    purpose: Purpose,
    number: u64,
    pub age: Duration,
    is_queued: bool,
}

fn ago(age: Duration) -> String {
    format!("{:.1} s ago", age.as_secs_f64())
}

impl fmt::Display for LastPost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (noun, number, ago) = (self.purpose.noun(), self.number, ago(self.age));
        match self.is_queued {
            true => write!(f, "{noun} {number}, posted {ago}, is queued behind other work"),
            false => write!(f, "its last {noun} was {number}, {ago}"),
        }
    }
}

fn name(record: &Record) -> String {
    format!("{} {}", record.operation.purpose.noun(), record.number)
}

impl Queue {
    /// Such as "exchange 1812, receiving 2 messages (64 KiB) from rank 1". It names the leg with `awaited`, if there
    /// is one, and else the first few.
    pub fn describe(&self, number: u64, awaited: Option<Rank>) -> Option<String> {
        let record = self.record(number)?;
        let (legs, purpose) = (&record.operation.legs, record.operation.purpose);
        let in_focus = legs.iter().position(|leg| Some(self.channels[leg.channel].peer) == awaited);
        let shown = in_focus.map_or(&legs[..], |at| &legs[at..=at]).iter().map(|leg| {
            let peer = self.channels[leg.channel].peer;
            match (purpose, self.channels[leg.channel].direction) {
                (Purpose::WarmUp, Direction::Receive) => format!("awaiting rank {peer}"),
                (Purpose::WarmUp, Direction::Send) => format!("connecting to rank {peer}"),
                (_, Direction::Receive) => format!("receiving {} from rank {peer}", leg.envelope.summary()),
                (_, Direction::Send) => format!("sending {} to rank {peer}", leg.envelope.summary()),
            }
        });
        Some(match purpose {
            Purpose::Reduction { reduction: Reduction { count, element, operator }, .. } => {
                format!("{} ({operator} of {count} {element})", name(record))
            }
            _ if purpose == Purpose::Barrier || legs.is_empty() => name(record),
            _ => format!("{}, {}", name(record), text::listed(shown, 2)),
        })
    }

    /// Such as "a commit, with rank 1, rank 2".
    pub fn naming_peers(&self, what: &str, posts: &[Post]) -> String {
        let peers: BTreeSet<_> = posts.iter().map(|post| self.channels[post.channel].peer).collect();
        format!("{what}, with {}", text::ranks(&Vec::from_iter(peers)))
    }

    /// The last few operations that are done, the first that is not, and how many are queued behind it.
    pub fn recent(&self, now: Time) -> Vec<String> {
        let done = self.position.done;
        let line = |record: &Record| {
            let state = match record.number {
                number if number <= done => "done",
                number if Some(number) == self.position.running => "unfinished",
                _ => "not reached",
            };
            let [received, sent] = record.operation.bytes.map(text::bytes);
            format!("{}: {received} in, {sent} out, posted {}, {state}", name(record), ago(now - record.posted_at))
        };
        let first = (done + 1).saturating_sub(SHOWN_OPERATIONS);
        let queued = (self.posted > done + 1).then(|| format!("and {} more behind it", self.posted - done - 1));
        (first..=done + 1).filter_map(|number| self.record(number)).map(line).chain(queued).collect()
    }

    pub fn last_post(&self, now: Time) -> Option<LastPost> {
        let record = self.record(self.posted.min(self.position.done + 1))?;
        let (purpose, number) = (record.operation.purpose, record.number);
        Some(LastPost { purpose, number, age: now - record.posted_at, is_queued: self.has_unfinished() })
    }
}
