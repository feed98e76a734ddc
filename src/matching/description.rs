//! The queue put into words, for reports.

use super::channel::first_of;
use super::operation::Post;
use super::progress::Position;
use super::queue::{Queue, Record, SHOWN_OPERATIONS};
use crate::Rank;
use crate::clock::Time;
use crate::model::{Direction, Label, Purpose};
use crate::text::{self, ago};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

/// A rank's oldest operation that is yet to run, or else its last one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastPost {
    pub label: Label,
    pub age: Duration,
    is_queued: bool,
}

impl fmt::Display for LastPost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (label, ago) = (&self.label, ago(self.age));
        match self.is_queued {
            true => write!(f, "{label}, posted {ago}, is queued behind other work"),
            false => write!(f, "its last {} was {}{}, {ago}", label.noun(), label.count, label.details()),
        }
    }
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
            Purpose::Collective { call, .. } => format!("{}, {call}", record.label),
            _ if purpose == Purpose::Barrier || legs.is_empty() => record.label.to_string(),
            _ => format!("{}, {}", record.label, text::listed(shown, 2)),
        })
    }

    /// Such as `commit 2 ("halo"), with rank 1, rank 2`.
    pub fn describe_commit(&self, posts: &[Post]) -> String {
        let post = posts.first().and_then(|post| self.channels[post.channel].post_at(post.sequence));
        post.map_or("a commit".into(), |post| self.naming_peers(&post.label.to_string(), posts))
    }

    /// Such as "gpuwire_destroy, with rank 1, rank 2".
    pub fn naming_peers(&self, what: &str, posts: &[Post]) -> String {
        let peers: BTreeSet<_> = posts.iter().map(|post| self.channels[post.channel].peer).collect();
        format!("{what}, with {}", text::ranks(&Vec::from_iter(peers)))
    }

    /// The last few operations that are done, the first that is not, and how many are queued behind it.
    pub fn recent(&self, now: Time) -> Vec<String> {
        let ordinary = self.recent_at(self.position, self.posted, now);
        [ordinary, self.recent_at(self.replays.position, self.replays.posted, now)].concat()
    }

    fn recent_at(&self, Position { done, running }: Position, posted: u64, now: Time) -> Vec<String> {
        let line = |record: &Record| {
            let state = match record.number {
                number if number <= done => "done",
                number if Some(number) == running => "unfinished",
                _ => "not reached",
            };
            let [received, sent] = record.operation.bytes.map(text::bytes);
            format!("{}: {received} in, {sent} out, posted {}, {state}", record.label, ago(now - record.posted_at))
        };
        let first = (done + 1).saturating_sub(SHOWN_OPERATIONS).max(first_of(done));
        let queued = (posted > done + 1).then(|| format!("and {} more behind it", posted - done - 1));
        let records = Vec::from_iter((first..=done + 1).filter_map(|number| self.record(number)));
        // A call that took several operations is shown as its last.
        let calls = records.chunk_by(|earlier, later| earlier.label == later.label).filter_map(|call| call.last());
        calls.map(|record| line(record)).chain(queued).collect()
    }

    pub fn last_post(&self, now: Time) -> Option<LastPost> {
        let is_queued = self.posted > self.position.done;
        let record = if is_queued { self.record(self.position.done + 1) } else { self.last_record() }?;
        Some(LastPost { label: record.label.clone(), age: now - record.posted_at, is_queued })
    }
}
