//! What lies where in an inbox: its head, and then for each peer two frames for exchanges and two for collectives.
//! A rank has two inboxes in one allocation, the second for replays of the caller's graphs.

use crate::gpu::flagged::{FLAGGED_UNIT_BYTES, HEAD_WORDS, LINK_WORDS, LinkAddresses, UNIT_BYTES};
use crate::model::{ALIGNMENT, LocalRank};

const HEAD_BYTES: u64 = (8 * HEAD_WORDS as u64).next_multiple_of(256);
const MAX_INBOX_BYTES: u64 = 6 << 20;
/// The granularity of shareable memory.
const PAGE_BYTES: u64 = 2 << 20;
/// The kernel's scrubbing relies on an area of under 2^20 words.
const MAX_FRAME_UNITS: u64 = 120 << 10;

/// Of one rank's block.
pub const MAX_COLLECTIVE_BYTES: u64 = 4096;
/// With the signature, and rounded up to whole cache lines.
pub const COLLECTIVE_FRAME_UNITS: u64 = MAX_COLLECTIVE_BYTES / UNIT_BYTES + 16;

/// The same for every rank of a host.
#[derive(Clone, Copy)]
pub struct InboxLayout {
    pub frame_units: u64,
    peers: u64,
}

impl InboxLayout {
    pub fn new(local_size: usize) -> InboxLayout {
        let peers = (local_size as u64 - 1).max(1);
        let units = (MAX_INBOX_BYTES - HEAD_BYTES) / peers / (2 * FLAGGED_UNIT_BYTES);
        InboxLayout {
            frame_units: (units.saturating_sub(COLLECTIVE_FRAME_UNITS) / 16 * 16).min(MAX_FRAME_UNITS),
            peers,
        }
    }

    fn bytes_for_a_peer(self) -> u64 {
        2 * (self.frame_units + COLLECTIVE_FRAME_UNITS) * FLAGGED_UNIT_BYTES
    }

    /// What a frame holds beside its signature.
    pub fn frame_bytes(self) -> u64 {
        (self.frame_units - 1) * UNIT_BYTES / ALIGNMENT * ALIGNMENT
    }

    /// Of the inbox for replays, in the allocation.
    pub fn second_offset(self) -> u64 {
        HEAD_BYTES + self.peers * self.bytes_for_a_peer()
    }

    pub fn bytes(self) -> u64 {
        (2 * self.second_offset()).next_multiple_of(PAGE_BYTES)
    }

    /// Each rank comes with the address at which this one sees its inbox.
    pub fn link(self, (own, own_inbox): (LocalRank, u64), (peer, peers_inbox): (LocalRank, u64)) -> LinkAddresses {
        // An inbox has no area for its own rank.
        let area = |from: LocalRank, to: LocalRank| {
            HEAD_BYTES + (from.index() - usize::from(from > to)) as u64 * self.bytes_for_a_peer()
        };
        let (outgoing, incoming) = (peers_inbox + area(own, peer), own_inbox + area(peer, own));
        let frames = 2 * self.frame_units * FLAGGED_UNIT_BYTES;
        LinkAddresses {
            peers_taken: peers_inbox + (8 * LINK_WORDS * own.index()) as u64,
            outgoing,
            incoming,
            collective_outgoing: outgoing + frames,
            collective_incoming: incoming + frames,
        }
    }
}
