//! What goes in flagged stores. Both ends derive it from what create has agreed, and from the sizes.

use super::layout::{InboxLayout, MAX_COLLECTIVE_BYTES};
use crate::Rank;
use crate::gpu::flagged::{MAX_GATHERED_UNITS, UNIT_BYTES};
use crate::model::{ALIGNMENT, Collective, Layout, Topology, packed_bytes};
use crate::route::interface::Planning;
use std::sync::{Arc, OnceLock};

/// Flags double the traffic, which from here on costs more than the other routes' latency.
const MAX_BYTES: u64 = 256 << 10;
/// A counted message is expected to fill about this part of its capacity.
const USUAL_SHARE_OF_CAPACITY: u64 = 4;
const MAX_MESSAGES: usize = 512;

#[derive(Clone, Copy, Default)]
pub(super) struct Agreed {
    /// A bit for each local rank with which this one has passed the probe.
    pub peers: u64,
    pub is_every_pair: bool,
    /// If not, ranks take turns on a GPU, and only replays go this way, for want of another.
    pub runs_side_by_side: bool,
}

pub struct FlaggedPeers {
    pub(super) layout: InboxLayout,
    pub(super) agreed: OnceLock<Agreed>,
    topology: Arc<Topology>,
}

impl FlaggedPeers {
    pub(super) fn new(topology: Arc<Topology>) -> FlaggedPeers {
        FlaggedPeers { layout: InboxLayout::new(topology.local_size()), agreed: OnceLock::new(), topology }
    }

    fn agreed(&self) -> Agreed {
        self.agreed.get().copied().unwrap_or_default()
    }

    pub fn reaches(&self, peer: Rank) -> bool {
        let peers = self.agreed().peers;
        peers != 0 && self.topology.local(peer).is_some_and(|local| peers >> local.index() & 1 != 0)
    }

    pub fn takes_flow<'a>(&self, peer: Rank, messages: impl ExactSizeIterator<Item = &'a Layout>) -> bool {
        if !self.agreed().runs_side_by_side || !self.reaches(peer) || messages.len() > MAX_MESSAGES {
            return false;
        }
        let (mut all_bytes, mut usual_bytes) = (0, 0);
        for layout in messages {
            if layout.bytes() > self.layout.frame_bytes() {
                return false;
            }
            all_bytes += packed_bytes(layout);
            usual_bytes += layout.bytes() / if layout.is_counted() { USUAL_SHARE_OF_CAPACITY } else { 1 };
        }
        all_bytes <= self.layout.frame_bytes() && usual_bytes <= MAX_BYTES
    }

    pub fn takes_collective(&self, call: Collective, planning: Planning) -> bool {
        let (agreed, bytes, ranks) = (self.agreed(), call.block_bytes(), u64::from(self.topology.size()));
        agreed.is_every_pair
            && (agreed.runs_side_by_side || planning.is_captured())
            && !planning.is_warm_up
            && !call.is_pairwise()
            && bytes <= MAX_COLLECTIVE_BYTES
            && ranks * bytes.div_ceil(UNIT_BYTES) <= MAX_GATHERED_UNITS
    }

    /// Whether it takes every flow of a broadcast or an allgather, on every rank.
    pub fn takes_steps(&self, call: Collective) -> bool {
        let (agreed, ranks) = (self.agreed(), u64::from(self.topology.size()));
        let largest_flow = match call {
            Collective::Broadcast { bytes, .. } => bytes,
            Collective::Allgather { bytes } => bytes.saturating_mul(ranks - 1),
            _ => return false,
        };
        // Each rank's block may be a message of its own, and be padded.
        let room = self.layout.frame_bytes().saturating_sub(ranks * ALIGNMENT);
        agreed.is_every_pair && agreed.runs_side_by_side && largest_flow <= MAX_BYTES.min(room)
    }
}
