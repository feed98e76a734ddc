//! The two ends of a ring of slots. Each slot has a word with its number, and the ring one with the count freed.

use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Each end is used by one thread at a time, so its own counts need no ordering.
#[derive(Default)]
pub struct RingWriter {
    sent: AtomicU64,
    /// As last read, so that a ring with room costs no look at the reader's cache line.
    freed: AtomicU64,
}

impl RingWriter {
    /// How many slots have been filled, ever.
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// Whether fewer than `limit` slots are yet to be freed.
    pub fn has_room(&self, freed: &AtomicU64, limit: u64) -> bool {
        if self.sent() - self.freed.load(Relaxed) >= limit {
            self.freed.store(freed.load(Acquire), Relaxed);
        }
        self.sent() - self.freed.load(Relaxed) < limit
    }

    /// Hands over the next slot, whose contents have been written.
    pub fn publish(&self, number: &AtomicU64) {
        self.sent.store(self.sent() + 1, Relaxed);
        number.store(self.sent(), Release);
    }
}

#[derive(Default)]
pub struct RingReader {
    received: AtomicU64,
}

impl RingReader {
    /// How many slots have been freed, ever.
    pub fn received(&self) -> u64 {
        self.received.load(Relaxed)
    }

    pub fn is_filled(&self, number: &AtomicU64) -> bool {
        number.load(Acquire) == self.received() + 1
    }

    /// Hands back the next slot, whose contents have been read.
    pub fn free(&self, freed: &AtomicU64) {
        self.received.store(self.received() + 1, Relaxed);
        freed.store(self.received(), Release);
    }
}
