//! What a rank says of itself to one that is searching for the cause of a stall.

use crate::Rank;
use crate::matching::LastPost;
use crate::model::Direction;
use serde::{Deserialize, Serialize};

/// A wait for a peer's post.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub peer: Rank,
    /// The waiter's.
    pub direction: Direction,
    pub sequence: u64,
    /// Whether the peer's stream must reach the post, rather than the peer only make it.
    pub until_finished: bool,
}

/// Sequence numbers up to which a rank has got on one channel.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChannelState {
    pub peer: Rank,
    pub direction: Direction,
    pub posted: u64,
    pub reached: u64,
    pub finished: u64,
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
}

impl WaitState {
    pub fn names_only_ranks_below(&self, size: Rank) -> bool {
        self.edges.iter().all(|edge| edge.peer < size)
    }
}
