//! The shared memory in which the ranks of a host post their failure, their presence and their signatures.

use crate::group::Direction;
use crate::os::futex::Doorbell;
use crate::os::segment::{Lifeline, PAGE, Segment};
use crate::text;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// Each end of a lane keeps the signatures of this many posts.
const RING: u64 = 256;
/// How far one end may run ahead of the other, so that it never overwrites a signature that has yet to be read.
pub const MAX_LEAD: u64 = RING / 2;
/// The low bits of a ring entry hold its place, so one load tells both whether and what the peer has posted.
const PLACE_MASK: u64 = 4 * RING - 1;

/// A seat's parts are on cache lines of their own.
const SEAT_BYTES: usize = 512;
const PRESENCE: usize = 0;
const LIFELINE: usize = 128;
const DOORBELL: usize = 256;

pub const RECORD_BYTES: usize = 256 << 10;
const RECORD_WORDS: usize = 1 + RECORD_BYTES / 8;

const PRESENT: u64 = 1;
const LEFT: u64 = 2;

/// Starts with one word: 0, or 1 + the seat whose record is the host's failure.
pub struct Board {
    segment: Arc<Segment>,
    seats: usize,
    pub own_seat: usize,
}

fn seat_offset(seat: usize) -> usize {
    (1 + seat) * SEAT_BYTES
}

fn record_offset(seats: usize, seat: usize) -> usize {
    seat_offset(seats) + seat * 8 * (RECORD_WORDS + 15)
}

fn ring_offset(seats: usize, ring: usize) -> usize {
    record_offset(seats, seats) + ring * 8 * RING as usize
}

impl Board {
    /// A whole number of pages. A transport's own part of the segment follows.
    pub fn bytes(seats: usize) -> usize {
        ring_offset(seats, 2 * seats * seats).next_multiple_of(PAGE)
    }

    pub fn new(segment: Arc<Segment>, seats: usize, own_seat: usize) -> Board {
        Board { segment, seats, own_seat }
    }

    pub fn segment(&self) -> &Arc<Segment> {
        &self.segment
    }

    pub fn doorbell(&self, seat: usize) -> &Doorbell {
        self.segment.at(seat_offset(seat) + DOORBELL)
    }

    fn presence(&self, seat: usize) -> &AtomicU64 {
        self.segment.at(seat_offset(seat) + PRESENCE)
    }

    fn lifeline(&self, seat: usize) -> &Lifeline {
        self.segment.at(seat_offset(seat) + LIFELINE)
    }

    /// Shows this rank as present during `work`, and as having left afterwards.
    pub fn attend(&self, work: impl FnOnce()) {
        self.lifeline(self.own_seat).hold_during(|| {
            self.presence(self.own_seat).store(PRESENT, SeqCst);
            work();
            self.presence(self.own_seat).store(LEFT, SeqCst);
        });
    }

    pub fn is_present(&self, seat: usize) -> bool {
        self.presence(seat).load(SeqCst) == PRESENT
    }

    pub fn has_left(&self, seat: usize) -> bool {
        self.presence(seat).load(SeqCst) == LEFT
    }

    pub fn has_died(&self, seat: usize) -> bool {
        self.is_present(seat) && !self.lifeline(seat).is_held() && self.is_present(seat)
    }

    fn first_failed(&self) -> &AtomicU64 {
        self.segment.at(0)
    }

    fn record(&self, seat: usize) -> &[AtomicU64] {
        self.segment.slice(record_offset(self.seats, seat), RECORD_WORDS)
    }

    pub fn has_failure(&self) -> bool {
        self.first_failed().load(SeqCst) != 0
    }

    /// Makes `record` the host's failure unless there is one. It is whole before anyone can see it.
    pub fn post_failure(&self, record: &[u8]) -> bool {
        if self.has_failure() {
            return false;
        }
        let (length, words) = self.record(self.own_seat).split_at(1);
        length[0].store(record.len().min(RECORD_BYTES) as u64, Relaxed);
        words.iter().zip(text::pack(record)).for_each(|(word, packed)| word.store(packed, Relaxed));
        let first = self.first_failed().compare_exchange(0, 1 + self.own_seat as u64, SeqCst, SeqCst).is_ok();
        (0..self.seats).for_each(|seat| self.doorbell(seat).ring());
        first
    }

    pub fn failure(&self) -> Option<Vec<u8>> {
        let (length, words) = self.record(self.first_failed().load(SeqCst).checked_sub(1)? as usize).split_at(1);
        Some(
            words
                .iter()
                .flat_map(|word| word.load(Relaxed).to_le_bytes())
                .take(length[0].load(Relaxed) as usize)
                .collect(),
        )
    }

    fn entry(&self, owner: usize, other: usize, direction: Direction, place: u64) -> &AtomicU64 {
        let ring = 2 * (owner * self.seats + other) + direction as usize;
        self.segment.at(ring_offset(self.seats, ring) + 8 * (place % RING) as usize)
    }

    pub fn sign(&self, peer: usize, direction: Direction, place: u64, signature: u64) {
        self.entry(self.own_seat, peer, direction, place).store(signature & !PLACE_MASK | place & PLACE_MASK, Release);
    }

    /// Whether the peer's post at `place` has this signature, or `None` if it has not made it yet.
    /// `direction` is this rank's.
    pub fn peer_agrees(&self, peer: usize, direction: Direction, place: u64, signature: u64) -> Option<bool> {
        let entry = self.entry(peer, self.own_seat, direction.opposite(), place).load(Acquire);
        ((entry ^ place) & PLACE_MASK == 0).then_some((entry ^ signature) & !PLACE_MASK == 0)
    }
}
