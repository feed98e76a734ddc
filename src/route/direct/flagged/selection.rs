//! What goes in flagged stores. Both ends derive it from what create has agreed, and from the sizes.

use super::layout::{InboxLayout, MAX_COLLECTIVE_BYTES};
use crate::Rank;
use crate::gpu::flagged::{MAX_GATHERED_UNITS, UNIT_BYTES};
use crate::model::{Collective, Layout, Topology};
use std::sync::{Arc, OnceLock};

/// Flags double the traffic, which from here on costs more than the other routes' latency.
const MAX_BYTES: u64 = 256 << 10;
/// A counted message is expected to fill about this part of its capacity.
const USUAL_SHARE_OF_CAPACITY: u64 = 4;
const MAX_MESSAGES: usize = 512;

/// The units that a message takes in its frame.
pub fn units(layout: &Layout) -> u64 {
    u64::from(layout.is_counted()) + layout.bytes().div_ceil(UNIT_BYTES)
}

#[derive(Clone, Copy, Default)]
pub(super) struct Agreed {
    /// A bit for each local rank with which this one has passed the probe.
    pub peers: u64,
    pub is_every_pair: bool,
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

    pub fn takes_flow<'a>(&self, peer: Rank, messages: impl ExactSizeIterator<Item = &'a Layout>) -> bool {
        let peers = self.agreed().peers;
        let is_linked = peers != 0 && self.topology.local(peer).is_some_and(|local| peers >> local.index() & 1 != 0);
        if !is_linked || messages.len() > MAX_MESSAGES {
            return false;
        }
        let (all_units, usual_bytes) = messages.fold((1, 0), |(all_units, usual_bytes), layout| {
            let share = if layout.is_counted() { USUAL_SHARE_OF_CAPACITY } else { 1 };
            (all_units + units(layout), usual_bytes + layout.bytes() / share)
        });
        all_units <= self.layout.frame_units && usual_bytes <= crate::knob(0).map_or(MAX_BYTES, |kib| kib << 10)
    }

    pub fn takes_collective(&self, call: Collective) -> bool {
        let (bytes, ranks) = (call.block_bytes(), u64::from(self.topology.size()));
        self.agreed().is_every_pair
            && !call.is_pairwise()
            && bytes <= MAX_COLLECTIVE_BYTES
            && ranks * bytes.div_ceil(UNIT_BYTES) <= MAX_GATHERED_UNITS
    }
}
