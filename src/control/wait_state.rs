//! What a rank says of itself to one that is searching for the cause of a stall.

use super::failure::EarlierFailure;
use crate::Rank;
use crate::clock::Timeout;
use crate::matching::{LastPost, first_of};
use crate::model::{Direction, Name};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A wait for a peer's post.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub peer: Rank,
    /// The waiter's.
    pub direction: Direction,
    pub sequence: u64,
    /// Whether the peer's stream must reach the post, rather than the peer only make it.
    pub until_finished: bool,
    /// Which of the waiter's calls that list peers made the post. `None` if a collective did.
    pub listing: Option<u64>,
}

impl Edge {
    pub fn is_replayed(&self) -> bool {
        first_of(self.sequence) != 0
    }
}

/// Sequence numbers up to which a rank has got on one channel.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChannelState {
    pub peer: Rank,
    pub direction: Direction,
    pub posted: u64,
    pub reached: u64,
    pub finished: u64,
    /// Whether a group has ever used it.
    pub is_listed: bool,
}

/// A delay that a rank announced, and that ran out before its next post.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overrun {
    pub length: Timeout,
    pub reason: Option<Name>,
    pub age: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WaitState {
    pub edges: Vec<Edge>,
    /// The collective that it waits in.
    pub collective: Option<u64>,
    pub channels: Vec<ChannelState>,
    pub last_post: Option<LastPost>,
    /// It waits for nobody here, but does on another communicator.
    pub waits_elsewhere: bool,
    /// The call that it waits in both sends and receives.
    pub is_two_way: bool,
    /// How many calls that list peers it has made.
    pub listings: u64,
    pub step: Option<i64>,
    /// How long ago its last long wait for a peer ended, or its announced delay. Zero while that delay lasts.
    pub held_up: Option<Duration>,
    pub overrun: Option<Overrun>,
    /// For how long its caller has been out of gpuwire, with an exchange that moves only in calls.
    pub away: Option<Duration>,
    pub earlier_failure: Option<EarlierFailure>,
}

impl WaitState {
    /// The other end of `waiter`'s edge.
    pub fn channel(&self, waiter: Rank, edge: &Edge) -> Option<&ChannelState> {
        let key = (waiter, edge.direction.opposite(), first_of(edge.sequence));
        self.channels.iter().find(|channel| (channel.peer, channel.direction, first_of(channel.posted)) == key)
    }

    pub fn has_posted(&self, waiter: Rank, edge: &Edge) -> bool {
        self.channel(waiter, edge).is_some_and(|channel| channel.posted >= edge.sequence)
    }

    pub fn waits_in_replay(&self) -> bool {
        self.edges.iter().any(Edge::is_replayed)
    }

    /// For a state that was published some time ago.
    pub fn age_by(&mut self, time: Duration) {
        let posted = self.last_post.iter_mut().map(|post| &mut post.age);
        let overrun = self.overrun.iter_mut().map(|overrun| &mut overrun.age);
        posted
            .chain(overrun)
            .chain(&mut self.held_up)
            .chain(&mut self.away)
            .for_each(|age| *age = age.saturating_add(time));
    }

    pub fn names_only_ranks_below(&self, size: Rank) -> bool {
        self.edges.iter().all(|edge| edge.peer < size)
            && EarlierFailure::names_only_ranks_below(self.earlier_failure, size)
    }
}
