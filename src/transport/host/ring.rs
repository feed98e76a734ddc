//! The rings in shared memory, one for each lane.

use crate::health::Board;
use crate::os::futex::Doorbell;
use crate::os::segment::Segment;
use crate::transport::slots::ALIGNMENT;
use std::sync::atomic::AtomicU64;

pub const SLOTS: u64 = 16;
const CACHE_LINES: usize = 128;
/// A slot starts with its number and a loan, so that a small message arrives in the same cache line as the news of it.
const SLOT_HEAD: usize = ALIGNMENT as usize;

/// Where the rings lie. They shrink as ranks grow in number, and only those that are used take memory.
#[derive(Clone, Copy)]
pub struct Rings {
    pub seats: usize,
    pub slot_bytes: u64,
}

impl Rings {
    pub fn new(seats: usize) -> Rings {
        let budget = (2 << 20) / (seats as u64 - 1).max(1).next_power_of_two();
        Rings { seats, slot_bytes: budget.clamp(32 << 10, 512 << 10) / SLOTS }
    }

    fn slot_stride(&self) -> usize {
        self.slot_bytes as usize + 64
    }

    /// The movers' doorbells come first.
    fn ring_offset(&self, ring: usize) -> usize {
        self.seats * CACHE_LINES + ring * (CACHE_LINES + SLOTS as usize * self.slot_stride())
    }

    pub fn bytes(&self) -> usize {
        self.ring_offset(self.seats * self.seats)
    }

    /// What a rank's mover sleeps on while it has nothing to do.
    pub fn mover_bell<'a>(&self, segment: &'a Segment, seat: usize) -> &'a Doorbell {
        segment.at(Board::bytes(self.seats) + seat * CACHE_LINES)
    }

    pub fn ring<'a>(&self, segment: &'a Segment, from: usize, to: usize) -> Ring<'a> {
        Ring { segment, offset: Board::bytes(self.seats) + self.ring_offset(from * self.seats + to), rings: *self }
    }
}

pub struct Ring<'a> {
    segment: &'a Segment,
    offset: usize,
    rings: Rings,
}

pub struct Slot<'a> {
    pub number: &'a AtomicU64,
    /// If not 0, the slot is empty, and this is the address of a whole message in the sender's memory.
    pub loan: &'a AtomicU64,
    pub payload: u64,
}

impl Ring<'_> {
    /// How many slots the receiver has freed.
    pub fn freed(&self) -> &AtomicU64 {
        self.segment.at(self.offset)
    }

    /// Whether the receiver can read the sender's memory: a `loan::Access`.
    pub fn access(&self) -> &AtomicU64 {
        self.segment.at(self.offset + 8)
    }

    /// Its own address in the sender's process, for the receiver to try reading.
    pub fn probe(&self) -> &AtomicU64 {
        self.segment.at(self.offset + 16)
    }

    /// The slot that follows `count` earlier ones.
    pub fn slot(&self, count: u64) -> Slot<'_> {
        let offset = self.offset + CACHE_LINES + (count % SLOTS) as usize * self.rings.slot_stride();
        let payload = self.segment.address(offset + SLOT_HEAD, self.rings.slot_bytes as usize);
        Slot { number: self.segment.at(offset), loan: self.segment.at(offset + 8), payload }
    }
}
