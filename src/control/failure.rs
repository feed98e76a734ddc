//! The failure that every rank of a communicator comes to share.

use crate::Rank;
use crate::error::Code;
use crate::model::Label;
use serde::{Deserialize, Serialize};
use std::fmt;

/// What happened to the rank that found a failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    Aborted(String),
    Error(String),
    /// Such as "timed out after 30.0 s in barrier 7".
    TimedOut(String),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cause::Aborted(reason) if reason.is_empty() => write!(f, "aborted"),
            Cause::Aborted(reason) => write!(f, "aborted: {reason}"),
            Cause::Error(text) => write!(f, "failed: {text}"),
            Cause::TimedOut(text) => write!(f, "{text}"),
        }
    }
}

/// The call may be unknown.
pub type RankAndCall = (Rank, Option<Label>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The rank that found it.
    pub origin: Rank,
    /// The origin's status.
    pub code: Code,
    pub culprit: Option<Rank>,
    /// The sender and the receiver of a mismatch.
    pub ends: Option<Box<[RankAndCall; 2]>>,
    /// `None` if the origin is only a witness.
    pub cause: Option<Cause>,
    pub lines: Vec<String>,
    /// It follows from another communicator's failure, whose report is the one that is printed.
    pub is_consequence: bool,
}

/// A recent failure of another of a rank's communicators, which explains why it posts no more on this one, or exits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierFailure {
    /// If there is one, and it is a rank of this communicator too.
    pub culprit: Option<Rank>,
}

impl EarlierFailure {
    pub fn names_only_ranks_below(earlier: Option<EarlierFailure>, size: Rank) -> bool {
        earlier.and_then(|earlier| earlier.culprit).is_none_or(|culprit| culprit < size)
    }
}

impl Failure {
    pub fn names_only_ranks_below(&self, size: Rank) -> bool {
        let ends = self.ends.iter().flat_map(|ends| ends.iter().map(|&(rank, _)| rank));
        ends.chain([self.origin]).chain(self.culprit).all(|rank| rank < size)
    }

    /// Its bytes, with its texts cut if there would be more than `limit`.
    pub fn encode_within(mut self, limit: usize) -> Vec<u8> {
        let encode = |failure: &Failure| postcard::to_stdvec(failure).expect("plain data");
        if encode(&self).len() > limit {
            let share = limit / 2 / (1 + self.lines.len());
            let cause =
                self.cause.iter_mut().map(|(Cause::Aborted(text) | Cause::Error(text) | Cause::TimedOut(text))| text);
            cause.chain(&mut self.lines).for_each(|text| text.truncate(crate::text::clipped(text, share).len()));
        }
        encode(&self)
    }
}
