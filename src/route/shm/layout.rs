//! Where the words and slots of a channel's ring lie in the memory of its two ranks.

use crate::matching::Pair;
use crate::model::{ALIGNMENT, Direction};
use crate::os::bytes::RawBytes;
use crate::sync::AtomicU64;

pub const SLOTS: u64 = 16;
const HEAD_BYTES: usize = 128;
/// A slot starts with three words, so that a small message arrives in the same cache line as the news of it.
const SLOT_HEAD_BYTES: usize = 2 * ALIGNMENT as usize;

/// Rings shrink as the ranks of a host grow in number.
fn slot_bytes(local_size: usize) -> usize {
    ((2 << 20) / (local_size - 1).max(1).next_power_of_two()).clamp(32 << 10, 512 << 10) / SLOTS as usize
}

fn slot_stride(slot_bytes: usize) -> usize {
    slot_bytes + 64
}

pub fn ring_bytes(local_size: usize) -> usize {
    HEAD_BYTES + SLOTS as usize * slot_stride(slot_bytes(local_size))
}

pub struct RingMemory {
    pair: Pair,
    offset: usize,
    slot_bytes: usize,
}

pub struct Slot<'a> {
    pub number: &'a AtomicU64,
    /// If not 0, the slot is empty, and this is the address of a whole message in the sender's memory.
    pub source: &'a AtomicU64,
    /// Of the flow that it belongs to.
    pub signature: &'a AtomicU64,
    pub payload: RawBytes<'a>,
}

impl RingMemory {
    pub fn new(pair: Pair, direction: Direction, local_size: usize) -> RingMemory {
        RingMemory { offset: pair.route_offset(direction), pair, slot_bytes: slot_bytes(local_size) }
    }

    /// How many slots the receiver has freed.
    pub fn freed(&self) -> &AtomicU64 {
        self.pair.segment().at(self.offset)
    }

    /// Whether the receiver can read the sender's memory: a `single_copy::Access`.
    pub fn access(&self) -> &AtomicU64 {
        self.pair.segment().at(self.offset + 8)
    }

    /// The address of a word in the sender's own memory, for the receiver to try reading.
    pub fn proof_address(&self) -> &AtomicU64 {
        self.pair.segment().at(self.offset + 16)
    }

    /// The slot that follows `count` earlier ones.
    #[inline]
    pub fn slot(&self, count: u64) -> Slot<'_> {
        let offset = self.offset + HEAD_BYTES + (count % SLOTS) as usize * slot_stride(self.slot_bytes);
        let segment = self.pair.segment();
        let payload = segment.raw(offset + SLOT_HEAD_BYTES, self.slot_bytes);
        let [number, source, signature] = segment.slice(offset, 3) else { unreachable!("it has three") };
        Slot { number, source, signature, payload }
    }
}
