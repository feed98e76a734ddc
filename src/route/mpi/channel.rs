//! Moves one flow through MPI.

use super::packets::{Contents, FIRST_FRAME_BYTES, HEADER_BYTES, Packets};
use super::requests::{HeldRequest, Holding, Requests};
use crate::Rank;
use crate::error::{Error, Result};
use crate::model::{Buffer, Cursor, Direction, Flow, Memory};
use crate::monitor::Monitor;
use crate::mpi::{InMpi, MAX_PACKET_BYTES, MAX_TAG, Mpi, ThreadLevel};
use crate::route::host_part::{HostChannel, HostFlow, HostStage};
use crate::route::{host_arithmetic, host_copy};
use crate::sync::lock;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;
use std::sync::{Arc, Mutex};

/// One flow in so many waits for its receive. MPI would buffer small messages without limit for a receiver that lags.
const SYNCHRONOUS_EVERY: u64 = 64;
/// From here on some MPI libraries shake hands first, which takes calls at both ends.
const HANDSHAKE_FROM_BYTES: u64 = 4000;

/// What the route's flows share.
pub struct MpiEndpoint {
    pub monitor: Arc<Monitor>,
    pub mpi: Arc<Mpi>,
    pub requests: Mutex<Requests>,
    /// Goes into tags and signatures, so that a message of an earlier communicator cannot pass for one of this.
    pub salt: u64,
}

pub struct MpiFlow {
    end: Arc<MpiEndpoint>,
    /// An index into the requests' channels.
    channel: usize,
    direction: Direction,
    packets: Packets,
    /// Of the first packet, and of the others.
    tags: [i32; 2],
}

impl MpiFlow {
    pub fn new(
        end: Arc<MpiEndpoint>,
        channel: usize,
        direction: Direction,
        packets: Packets,
        signature: u64,
    ) -> MpiFlow {
        // Packets of a mismatched flow seldom meet, where MPI would cut them short, or overrun the receive.
        let tags = [0, 1 + signature % MAX_TAG as u64]
            .map(|offset| (end.salt.wrapping_add(offset) % (MAX_TAG as u64 + 1)) as i32);
        MpiFlow { end, channel, direction, packets, tags }
    }

    fn holding(
        &self,
        index: usize,
        flow: &Flow<Buffer>,
        stage: &HostStage,
        requests: &mut Requests,
    ) -> Result<Holding> {
        let packet = &self.packets.list[index];
        if let Contents::Alone { message, skip } = packet.contents
            && index > 0
            && flow.buffers[message].layout().is_contiguous()
        {
            return Ok(Holding::in_place(flow.buffers[message].part(skip, packet.bytes), stage.memory.clone()));
        }
        let header = if index == 0 { HEADER_BYTES } else { 0 };
        // Whatever the peer has posted, its first frame fits.
        let bytes =
            header + if index == 0 && self.direction == Direction::Receive { FIRST_FRAME_BYTES } else { packet.bytes };
        let frame = requests.frames.take(bytes)?;
        if self.direction == Direction::Receive {
            return Ok(Holding::Frame(frame, bytes));
        }
        if index == 0 {
            frame.raw().write_words(&[flow.signature ^ self.end.salt]);
        }
        let payload = frame.raw().slice(header, packet.bytes);
        let length = self.packets.fill(packet, flow, |piece| host_copy::pack_piece(&piece, payload));
        Ok(Holding::Frame(frame, header + length))
    }

    /// Gives MPI as many of these packets as one pass may copy.
    #[inline(never)]
    fn start(
        &self,
        mpi: &InMpi,
        flow: &Flow<Buffer>,
        stage: &HostStage,
        (begun, last): (&mut u64, usize),
        requests: &mut Requests,
    ) -> Result<()> {
        let mut copied = 0;
        for index in *begun as usize..last {
            let holding = self.holding(index, flow, stage, requests)?;
            // After a failure the GPU no longer waits for its pinned slots, and may have written one while it was packed.
            fence(Acquire);
            if self.end.monitor.is_failing() {
                break;
            }
            copied +=
                if let (Holding::Frame(_, bytes), Direction::Send) = (&holding, self.direction) { *bytes } else { 0 };
            let channel = &mut requests.channels[self.channel];
            channel.flows += u64::from(index == 0);
            let is_synchronous = index == 0 && channel.flows.is_multiple_of(SYNCHRONOUS_EVERY);
            let peer_and_tag = [flow.peer as i32, self.tags[index.min(1)]];
            channel.in_flight.push_back(HeldRequest::start(
                mpi,
                holding,
                self.direction,
                peer_and_tag,
                is_synchronous,
            )?);
            *begun += 1;
            if copied >= MAX_PACKET_BYTES {
                break;
            }
        }
        Ok(())
    }

    /// Unpacks what has arrived in a frame. Says whether it is of this flow.
    #[inline(never)]
    fn finish(
        &self,
        index: usize,
        holding: Holding,
        flow: &Flow<Buffer>,
        stage: &HostStage,
        requests: &mut Requests,
    ) -> bool {
        let Holding::Frame(frame, _) = holding else { return true };
        let mut is_sound = true;
        if self.direction == Direction::Receive {
            if index == 0 && frame.raw().read_word() != flow.signature ^ self.end.salt {
                return false;
            }
            let packet = &self.packets.list[index];
            let payload = frame.raw().slice(if index == 0 { HEADER_BYTES } else { 0 }, packet.bytes);
            self.packets.fill(packet, flow, |piece| {
                let used = is_sound.then(|| host_arithmetic::deliver(&piece, payload, &stage.combine)).flatten();
                is_sound = used.is_some();
                used.unwrap_or(0)
            });
        }
        requests.frames.give_back(frame);
        is_sound
    }

    #[cold]
    fn report(&self, error: Error, peer: Rank) {
        let doing = if self.direction == Direction::Send { "a send to" } else { "a receive from" };
        self.end.monitor.report_error(error.within(format_args!("MPI failed in {doing} rank {peer}")));
    }

    /// Says whether anything has moved.
    fn pass(&self, flow: &Flow<Buffer>, cursor: &mut Cursor, stage: &HostStage, limit: u64) -> Result<bool> {
        let requests = &mut *lock(&self.end.requests);
        let Some(mpi) = self.end.mpi.enter() else { return Ok(false) };
        let (first, total) = (cursor.slots, self.packets.list.len());
        let last = total.min(first as usize + self.packets.window);
        // A test is a round of MPI's progress, which the other flows' first packets should not wait for.
        if cursor.begun < last as u64 {
            return self.start(&mpi, flow, stage, (&mut cursor.begun, last), requests).map(|()| true);
        }
        let mut bytes = 0;
        while cursor.slots < limit.min(cursor.begun) && bytes < MAX_PACKET_BYTES {
            let in_flight = &mut requests.channels[self.channel].in_flight;
            let Some(outcome) = in_flight.front_mut().and_then(|oldest| oldest.test(&mpi)) else { break };
            in_flight.pop_front();
            if !self.finish(cursor.slots as usize, outcome?, flow, stage, requests) {
                self.end.monitor.report_wrong_signature(flow.peer);
                return Ok(false);
            }
            bytes += self.packets.list[cursor.slots as usize].bytes;
            cursor.finish_part(flow, total);
        }
        Ok(cursor.slots > first)
    }
}

impl HostChannel for MpiFlow {
    fn advance(&self, flow: &Flow<Buffer>, cursor: &mut Cursor, stage: &HostStage, slot_limit: u64) -> bool {
        self.pass(flow, cursor, stage, slot_limit).unwrap_or_else(|error| {
            self.report(error, flow.peer);
            false
        })
    }

    fn is_pressing(&self, HostFlow { flow, bytes, .. }: &HostFlow, cursor: &Cursor) -> bool {
        // A peer that waits for this rank's part of a handshake has no doorbell to ring.
        *bytes >= HANDSHAKE_FROM_BYTES
            && self.end.mpi.thread_level() == ThreadLevel::Multiple
            && !cursor.is_at_end(flow)
    }

    fn is_handed_over(&self, cursor: &Cursor) -> bool {
        cursor.begun == self.packets.list.len() as u64
    }
}
