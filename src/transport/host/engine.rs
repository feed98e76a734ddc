//! Moves the posted operations through the rings, in order, as far as the peers allow. It never waits.

use super::copy;
use crate::health::{Board, Health};
use crate::os::segment::Segment;
use crate::transport::slots::{ALIGNMENT, Cursor, Flow, Stage};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

const SLOTS: u64 = 16;
/// A ring starts with the count of slots that the receiver has freed, on cache lines of its own.
const RING_HEAD: u64 = 128;
/// A slot starts with its number, so that a small message arrives in the same cache line as the news of it.
const SLOT_HEAD: u64 = ALIGNMENT;
/// Copies within the rank take turns with the rest in pieces of this size, so that a pass stays short.
const OWN_BYTES_PER_PASS: u64 = 1 << 20;

/// Where the rings lie. They shrink as ranks grow in number, and only those that are used take memory.
#[derive(Clone, Copy)]
pub struct Rings {
    seats: usize,
    slot_bytes: u64,
}

impl Rings {
    pub fn new(seats: usize) -> Rings {
        let budget = (2 << 20) / (seats as u64 - 1).max(1).next_power_of_two();
        Rings { seats, slot_bytes: budget.clamp(32 << 10, 512 << 10) / SLOTS }
    }

    fn slot_stride(&self) -> u64 {
        self.slot_bytes + 64
    }

    fn ring_bytes(&self) -> usize {
        (RING_HEAD + SLOTS * self.slot_stride()) as usize
    }

    pub fn bytes(&self) -> usize {
        self.seats * self.seats * self.ring_bytes()
    }

    fn ring<'a>(&self, segment: &'a Segment, from: usize, to: usize) -> Ring<'a> {
        Ring { segment, offset: Board::bytes(self.seats) + (from * self.seats + to) * self.ring_bytes(), rings: *self }
    }
}

struct Ring<'a> {
    segment: &'a Segment,
    offset: usize,
    rings: Rings,
}

impl Ring<'_> {
    fn freed(&self) -> &AtomicU64 {
        self.segment.at(self.offset)
    }

    /// The head and the payload's address of the slot that follows `count` earlier ones.
    fn slot(&self, count: u64) -> (&AtomicU64, u64) {
        let offset = self.offset + (RING_HEAD + count % SLOTS * self.rings.slot_stride()) as usize;
        (self.segment.at(offset), self.segment.address(offset + SLOT_HEAD as usize, self.rings.slot_bytes as usize))
    }
}

/// Slots, ever, between this rank and one peer.
#[derive(Clone, Copy, Default)]
struct Counts {
    sent: u64,
    /// As last read.
    freed: u64,
    received: u64,
}

pub struct Engine {
    rings: Rings,
    counts: Vec<Counts>,
    queue: VecDeque<(u64, Arc<[Stage]>)>,
    stage: usize,
    /// The stage's sends, then its receives. Empty until it begins.
    cursors: Vec<Cursor>,
    /// Which of the stage's own copies is under way, and how many of its bytes are done.
    own_progress: (usize, u64),
}

impl Engine {
    pub fn new(rings: Rings) -> Engine {
        Engine {
            rings,
            counts: vec![Counts::default(); rings.seats],
            queue: VecDeque::with_capacity(crate::health::MAX_UNFINISHED as usize),
            stage: 0,
            cursors: Vec::with_capacity(2 * rings.seats),
            own_progress: (0, 0),
        }
    }

    pub fn push(&mut self, number: u64, stages: Arc<[Stage]>) {
        self.queue.push_back((number, stages));
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether a peer may be kept waiting if nobody advances. Receives that fit their rings can lie there.
    pub fn is_pressing(&self) -> bool {
        let Some((_, stages)) = self.queue.front() else { return false };
        let stage = &stages[self.stage];
        let fits = |flow: &Flow| {
            flow.layouts.iter().map(|layout| layout.bytes() + ALIGNMENT).sum::<u64>()
                <= SLOTS / 2 * self.rings.slot_bytes
        };
        self.queue.len() > 1
            || self.stage + 1 < stages.len()
            || self.own_progress.0 < stage.own_copies.len()
            || self.cursors.len() < stage.sends.len()
            || !stage.sends.iter().zip(&self.cursors).all(|(flow, cursor)| cursor.is_at_end(flow))
            || !stage.receives.iter().all(fits)
    }

    /// One pass, of bounded length. Says whether anything moved.
    pub fn advance(&mut self, health: &Health) -> bool {
        let mut has_moved = false;
        while let Some((number, stages)) = self.queue.front().filter(|_| !health.is_failing()) {
            let stage = &stages[self.stage];
            if self.cursors.is_empty() {
                health.progress.mark_reached(*number);
                self.cursors.resize(stage.sends.len() + stage.receives.len(), Cursor::default());
            }
            let mut pass = Pass { rings: self.rings, counts: &mut self.counts, board: &health.board, has_moved: false };
            let is_complete = pass.run(stage, &mut self.cursors, &mut self.own_progress);
            has_moved |= pass.has_moved || is_complete;
            if !is_complete {
                break;
            }
            self.cursors.clear();
            (self.stage, self.own_progress) = ((self.stage + 1) % stages.len(), (0, 0));
            if self.stage == 0 {
                health.progress.mark_done(*number);
                self.queue.pop_front();
            }
        }
        has_moved
    }
}

struct Pass<'a> {
    rings: Rings,
    counts: &'a mut [Counts],
    board: &'a Board,
    has_moved: bool,
}

impl Pass<'_> {
    /// Says whether the stage is complete.
    fn run(&mut self, stage: &Stage, cursors: &mut [Cursor], own_progress: &mut (usize, u64)) -> bool {
        let (sending, receiving) = cursors.split_at_mut(stage.sends.len());
        let mut is_complete = true;
        for (flow, cursor) in stage.sends.iter().zip(&mut *sending) {
            self.send(flow, cursor);
            is_complete &= cursor.is_at_end(flow);
        }
        is_complete &= self.copy_own(stage, own_progress);
        let packed = sending.first().filter(|_| stage.combine.is_some()).map_or(u64::MAX, |cursor| cursor.slots);
        for (flow, cursor) in stage.receives.iter().zip(receiving) {
            self.receive(stage, flow, cursor, packed.min(cursor.slots + SLOTS / 2));
            is_complete &= cursor.is_at_end(flow);
        }
        is_complete
    }

    fn send(&mut self, flow: &Flow, cursor: &mut Cursor) {
        let peer = flow.peer as usize;
        let (ring, counts) = (self.rings.ring(self.board.segment(), self.board.own_seat, peer), &mut self.counts[peer]);
        for _ in 0..SLOTS / 2 {
            if counts.sent - counts.freed == SLOTS && !cursor.is_at_end(flow) {
                counts.freed = ring.freed().load(Acquire);
            }
            if counts.sent - counts.freed == SLOTS || cursor.is_at_end(flow) {
                break;
            }
            let (head, payload) = ring.slot(counts.sent);
            cursor.take_slot(flow, self.rings.slot_bytes, |piece| {
                copy::pack(piece.layout, piece.skip, piece.bytes, payload + piece.offset_in_slot);
            });
            counts.sent += 1;
            head.store(counts.sent, Release);
            self.board.doorbell(peer).ring();
            self.has_moved = true;
        }
    }

    fn receive(&mut self, stage: &Stage, flow: &Flow, cursor: &mut Cursor, slot_limit: u64) {
        let peer = flow.peer as usize;
        let (ring, counts) = (self.rings.ring(self.board.segment(), peer, self.board.own_seat), &mut self.counts[peer]);
        while !cursor.is_at_end(flow) && cursor.slots < slot_limit {
            let (head, payload) = ring.slot(counts.received);
            if head.load(Acquire) != counts.received + 1 {
                break;
            }
            cursor.take_slot(flow, self.rings.slot_bytes, |piece| match &stage.combine {
                Some(how) => {
                    copy::combine(how, piece.layout.address, piece.skip, piece.bytes, payload + piece.offset_in_slot)
                }
                None => copy::unpack(piece.layout, piece.skip, piece.bytes, payload + piece.offset_in_slot),
            });
            counts.received += 1;
            ring.freed().store(counts.received, Release);
            self.board.doorbell(peer).ring();
            self.has_moved = true;
        }
    }

    fn copy_own(&mut self, stage: &Stage, (index, skip): &mut (usize, u64)) -> bool {
        let mut allowance = OWN_BYTES_PER_PASS;
        while let Some((from, to)) = stage.own_copies.get(*index).filter(|_| allowance > 0) {
            let bytes = (from.bytes() - *skip).min(allowance);
            copy::between(from, to, *skip, bytes);
            allowance -= bytes;
            (*index, *skip) = if *skip + bytes == from.bytes() { (*index + 1, 0) } else { (*index, *skip + bytes) };
            self.has_moved = true;
        }
        *index == stage.own_copies.len()
    }
}
