//! Moves the posted operations through the rings, in order, as far as the peers allow. It never waits.

use super::copy;
use super::loan::{self, Access};
use super::ring::{Rings, SLOTS};
use crate::group::Layout;
use crate::health::Health;
use crate::transport::slots::{Cursor, Flow, Stage};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Copies within the rank take turns with the rest in pieces of this size, so that a pass stays short.
const OWN_BYTES_PER_PASS: u64 = 1 << 20;
/// Waking the mover takes tens of microseconds on a busy core, which a smaller receive would feel.
const WORTH_WAKING_BYTES: u64 = 4 << 20;

/// Slots, ever, between this rank and one peer.
#[derive(Clone, Copy, Default)]
struct Counts {
    sent: u64,
    /// As last read.
    freed: u64,
    received: u64,
    /// The last slot sent is a loan that has yet to come back.
    is_lending: bool,
    /// Of the loan that is being received.
    bytes_read: u64,
}

pub struct Engine {
    rings: Rings,
    counts: Vec<Counts>,
    queue: VecDeque<Arc<[Stage]>>,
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

    pub fn push(&mut self, stages: Arc<[Stage]>) {
        self.queue.push_back(stages);
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Peers that may not know that this rank is waiting for them to receive.
    pub fn receivers(&self) -> impl Iterator<Item = usize> {
        let sends = self.queue.front().into_iter().flat_map(|stages| &stages[self.stage].sends);
        sends.zip(&self.cursors).filter(|(flow, cursor)| !cursor.is_at_end(flow)).map(|(flow, _)| flow.peer as usize)
    }

    /// Whether there is work that is worth waking the mover for. Small receives can lie until someone wants them.
    pub fn is_pressing(&self) -> bool {
        let Some(stages) = self.queue.front() else { return false };
        let stage = &stages[self.stage];
        let can_lie = |flow: &Flow| flow.layouts.iter().map(Layout::bytes).sum::<u64>() < WORTH_WAKING_BYTES;
        let is_sent = |(flow, cursor): (&Flow, &Cursor)| {
            cursor.is_at_end(flow) || cursor.is_at_last(flow) && self.counts[flow.peer as usize].is_lending
        };
        self.queue.len() > 1
            || self.stage + 1 < stages.len()
            || self.own_progress.0 < stage.own_copies.len()
            || self.cursors.len() < stage.sends.len()
            || !stage.sends.iter().zip(&self.cursors).all(is_sent)
            || !stage.receives.iter().all(can_lie)
    }

    /// One pass, of bounded length. Says whether anything moved.
    pub fn advance(&mut self, health: &Health) -> bool {
        let mut has_moved = false;
        while let Some(stages) = self.queue.front().filter(|_| !health.is_failing()) {
            let stage = &stages[self.stage];
            if self.cursors.is_empty() {
                health.progress.mark_reached();
                self.cursors.resize(stage.sends.len() + stage.receives.len(), Cursor::default());
            }
            let mut pass = Pass { rings: self.rings, counts: &mut self.counts, health, has_moved: false };
            let is_complete = pass.run(stage, &mut self.cursors, &mut self.own_progress);
            has_moved |= pass.has_moved || is_complete;
            if !is_complete {
                break;
            }
            self.cursors.clear();
            (self.stage, self.own_progress) = ((self.stage + 1) % stages.len(), (0, 0));
            if self.stage == 0 {
                health.progress.mark_done();
                self.queue.pop_front();
            }
        }
        has_moved
    }
}

struct Pass<'a> {
    rings: Rings,
    counts: &'a mut [Counts],
    health: &'a Health,
    has_moved: bool,
}

impl Pass<'_> {
    /// Says whether the stage is complete.
    fn run(&mut self, stage: &Stage, cursors: &mut [Cursor], own_progress: &mut (usize, u64)) -> bool {
        let (sending, receiving) = cursors.split_at_mut(stage.sends.len());
        let mut is_complete = true;
        for (flow, cursor) in stage.sends.iter().zip(&mut *sending) {
            self.send(stage, flow, cursor);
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

    fn send(&mut self, stage: &Stage, flow: &Flow, cursor: &mut Cursor) {
        let (board, peer) = (&self.health.board, flow.peer as usize);
        let (ring, counts) = (self.rings.ring(board.segment(), board.own_seat, peer), &mut self.counts[peer]);
        for _ in 0..SLOTS / 2 {
            let must_wait = |counts: &Counts| counts.sent - counts.freed >= if counts.is_lending { 1 } else { SLOTS };
            if must_wait(counts) && !cursor.is_at_end(flow) {
                counts.freed = ring.freed().load(Acquire);
            }
            if must_wait(counts) || cursor.is_at_end(flow) {
                break;
            }
            self.has_moved = true;
            if std::mem::take(&mut counts.is_lending) && Access::of(&ring) == Access::Granted {
                cursor.skip_message();
                continue;
            }
            let slot = ring.slot(counts.sent);
            let large = cursor.upcoming(flow).filter(|layout| stage.is_exchange && layout.bytes() >= loan::MIN_BYTES);
            let lent = large.filter(|layout| layout.is_contiguous() && Access::of(&ring) == Access::Granted);
            counts.is_lending = lent.is_some();
            if !counts.is_lending {
                large.inspect(|_| loan::invite(&ring));
                cursor.take_slot(flow, self.rings.slot_bytes, loan::MIN_BYTES, |piece| {
                    copy::pack(piece.layout, piece.skip, piece.bytes, slot.payload + piece.offset_in_slot);
                });
            }
            counts.sent += 1;
            slot.loan.store(lent.map_or(0, |layout| layout.address), Relaxed);
            slot.number.store(counts.sent, Release);
            board.doorbell(peer).ring();
        }
    }

    fn receive(&mut self, stage: &Stage, flow: &Flow, cursor: &mut Cursor, slot_limit: u64) {
        let (board, peer) = (&self.health.board, flow.peer as usize);
        let (ring, counts) = (self.rings.ring(board.segment(), peer, board.own_seat), &mut self.counts[peer]);
        while !cursor.is_at_end(flow) && cursor.slots < slot_limit {
            let slot = ring.slot(counts.received);
            if slot.number.load(Acquire) != counts.received + 1 {
                break;
            }
            self.has_moved = true;
            let large = cursor.upcoming(flow).filter(|layout| stage.is_exchange && layout.bytes() >= loan::MIN_BYTES);
            match (large, slot.loan.load(Relaxed)) {
                (Some(target), lent @ 1..) => {
                    let bounce = Layout::contiguous(slot.payload, self.rings.slot_bytes);
                    match loan::read(self.health, peer, lent, target, counts.bytes_read, bounce) {
                        Some(bytes) if counts.bytes_read + bytes < target.bytes() => return counts.bytes_read += bytes,
                        Some(_) => cursor.skip_message(),
                        None => Access::Denied.record(&ring),
                    }
                    counts.bytes_read = 0;
                }
                _ => {
                    if large.is_some() && Access::of(&ring) == Access::Untried {
                        loan::try_access(&ring, self.health, peer);
                    }
                    cursor.take_slot(flow, self.rings.slot_bytes, loan::MIN_BYTES, |piece| {
                        let arrived = slot.payload + piece.offset_in_slot;
                        match &stage.combine {
                            Some(how) => copy::combine(how, piece.layout.address, piece.skip, piece.bytes, arrived),
                            None => copy::unpack(piece.layout, piece.skip, piece.bytes, arrived),
                        }
                    });
                }
            }
            counts.received += 1;
            ring.freed().store(counts.received, Release);
            board.doorbell(peer).ring();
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
