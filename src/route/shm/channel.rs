//! Moves flows through one ring.

use super::layout::{RingMemory, SLOTS};
use super::ring::{RingReader, RingWriter};
use super::single_copy::{self, Access};
use crate::Rank;
use crate::model::{Buffer, Cursor, Flow, InPlace, LocalRank, Memory};
use crate::monitor::Monitor;
use crate::os::prefetch;
use crate::route::host_part::{HostChannel, HostFlow, HostStage, WORTH_WAKING_BYTES};
use crate::route::{host_arithmetic, host_copy};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// So that one flow does not keep the others waiting.
const SLOTS_PER_PASS: u64 = SLOTS / 2;

pub struct Endpoint {
    pub monitor: Arc<Monitor>,
    pub peer: Rank,
    pub local_peer: LocalRank,
    pub ring: RingMemory,
}

impl Endpoint {
    fn ring_doorbell(&self) {
        self.monitor.block.doorbell(self.local_peer).ring();
    }
}

/// The upcoming message, if it is one that may go in a single copy.
fn upcoming_large<'a>(flow: &'a Flow<Buffer>, cursor: &Cursor, stage: &HostStage) -> Option<&'a Buffer> {
    cursor.upcoming(flow).filter(|buffer| stage.in_place != InPlace::Never && buffer.bytes() >= single_copy::MIN_BYTES)
}

pub struct Sender {
    end: Endpoint,
    writer: RingWriter,
    /// The last slot sent points to a message that the receiver may still be reading.
    is_being_read: AtomicBool,
    proof: u64,
}

impl Sender {
    pub fn new(end: Endpoint) -> Arc<Sender> {
        let proof = single_copy::proof(&end.monitor.topology, end.monitor.topology.rank);
        let sender = Arc::new(Sender { end, writer: RingWriter::default(), is_being_read: false.into(), proof });
        sender.end.ring.proof_address().store((&raw const sender.proof).expose_provenance() as u64, Relaxed);
        sender
    }
}

impl HostChannel for Sender {
    fn advance(&self, flow: &Flow<Buffer>, cursor: &mut Cursor, stage: &HostStage, slot_limit: u64) -> bool {
        let (ring, mut has_moved) = (&self.end.ring, false);
        let slot_limit = slot_limit.min(cursor.slots + SLOTS_PER_PASS);
        while !cursor.is_at_end(flow) && cursor.slots < slot_limit {
            let was_being_read = self.is_being_read.load(Relaxed);
            if !self.writer.has_room(ring.freed(), if was_being_read { 1 } else { SLOTS }) {
                break;
            }
            has_moved = true;
            self.is_being_read.store(false, Relaxed);
            if was_being_read && Access::of(ring) == Access::Granted {
                cursor.skip_message();
                continue;
            }
            let slot = ring.slot(self.writer.sent());
            let source = upcoming_large(flow, cursor, stage).map(Buffer::layout);
            let source = source.filter(|layout| layout.is_contiguous() && Access::of(ring) == Access::Granted);
            match source {
                Some(_) => self.is_being_read.store(true, Relaxed),
                None => cursor.fill_slot(flow, slot.payload.bytes(), single_copy::MIN_BYTES, |piece| {
                    // Most of a counted piece may stay unused, and short runs wait for their own loads anyway.
                    let layout = piece.buffer.layout();
                    if !layout.is_counted() && layout.run() > prefetch::LINE_BYTES {
                        prefetch::for_overwriting(slot.payload.address() + piece.offset_in_slot, piece.bytes);
                    }
                    host_copy::pack_piece(&piece, slot.payload)
                }),
            }
            slot.source.store(source.map_or(0, |layout| layout.address), Relaxed);
            slot.signature.store(flow.signature, Relaxed);
            self.writer.publish(slot.number);
            self.end.ring_doorbell();
        }
        if has_moved {
            prefetch::for_writing(ring.slot(self.writer.sent()).number.as_ptr().addr() as u64);
        }
        has_moved
    }

    fn is_pressing(&self, HostFlow { flow, .. }: &HostFlow, cursor: &Cursor) -> bool {
        !(cursor.is_at_end(flow) || cursor.is_at_last(flow) && self.is_being_read.load(Relaxed))
    }

    fn wake_peer(&self) {
        self.end.monitor.block.progress_doorbell(self.end.local_peer).ring();
    }
}

pub struct Receiver {
    end: Endpoint,
    reader: RingReader,
    /// Of the message that is coming in a single copy.
    bytes_read: AtomicU64,
}

impl Receiver {
    pub fn new(end: Endpoint) -> Arc<Receiver> {
        Arc::new(Receiver { end, reader: RingReader::default(), bytes_read: 0.into() })
    }
}

impl HostChannel for Receiver {
    fn advance(&self, flow: &Flow<Buffer>, cursor: &mut Cursor, stage: &HostStage, slot_limit: u64) -> bool {
        let (Endpoint { monitor, peer, local_peer, ring }, mut has_moved) = (&self.end, false);
        let slot_limit = slot_limit.min(cursor.slots + SLOTS_PER_PASS);
        while !cursor.is_at_end(flow) && cursor.slots < slot_limit {
            let slot = ring.slot(self.reader.received());
            if !self.reader.is_filled(slot.number) {
                break;
            }
            if slot.signature.load(Relaxed) != flow.signature {
                monitor.report_wrong_signature(*peer);
                break;
            }
            has_moved = true;
            match (upcoming_large(flow, cursor, stage), slot.source.load(Relaxed)) {
                (Some(target), source @ 1..) => {
                    let (pid, skip) = (monitor.topology.member(*peer).pid, self.bytes_read.swap(0, Relaxed));
                    // A dead sender's pid may be another process's by now.
                    match single_copy::read(pid, source, target, skip, slot.payload)
                        .filter(|_| !monitor.block.has_died(*local_peer))
                    {
                        Some(bytes) if skip + bytes < target.bytes() => {
                            self.bytes_read.store(skip + bytes, Relaxed);
                            break;
                        }
                        Some(_) => cursor.skip_message(),
                        None => Access::Denied.record(ring),
                    }
                }
                (large, _) => {
                    if large.is_some() && Access::of(ring) == Access::Untried {
                        single_copy::try_access(ring, &monitor.topology, *peer);
                    }
                    cursor.fill_slot(flow, slot.payload.bytes(), single_copy::MIN_BYTES, |piece| {
                        host_arithmetic::deliver(&piece, slot.payload, &stage.combine).unwrap_or_else(|| {
                            monitor.report_wrong_signature(*peer);
                            0
                        })
                    });
                }
            }
            self.reader.free(ring.freed());
            self.end.ring_doorbell();
        }
        has_moved
    }

    fn prefetch(&self) {
        prefetch::for_reading(self.end.ring.slot(self.reader.received()).number.as_ptr().addr() as u64);
    }

    /// A small receive can lie in the ring until someone wants it. A sender with work to do wakes its own thread.
    fn is_pressing(&self, flow: &HostFlow, _: &Cursor) -> bool {
        flow.bytes >= WORTH_WAKING_BYTES
    }
}
