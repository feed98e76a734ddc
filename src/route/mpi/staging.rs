//! Passes device memory through pinned host memory, in rounds that the host's routes then carry.
//!
//! Each flow has two slots, so the GPU packs one round, and unpacks an earlier one, while the host moves another.

use crate::Rank;
use crate::clock::Time;
use crate::error::{Result, try_reserve};
use crate::model::{
    Buffer, COUNT_HEADER_BYTES, Collective, Cursor, DeviceBuffer, Direction, Flow, InPlace, Layout, Memory, Schedule,
    Stage, packed_bytes,
};
use crate::route::device::batch::{self, at};
use crate::route::device::{Device, Table};
use crate::route::device_part::{DevicePart, HostRounds, LaunchPlan};
use crate::route::host_copy;
use crate::route::interface::{Capabilities, Planning, Released, Route};
use crate::sync::lock;
use std::sync::{Arc, Mutex};

/// Large enough to hide a handshake in MPI, and small enough to keep the first pack and the last unpack short.
const SLOT_BYTES: u64 = 2 << 20;
const SLOTS: usize = 2;

pub struct Staging {
    /// Operations run one at a time, so all share it. Plans keep the one that they were made for.
    memory: Mutex<Option<Arc<Table>>>,
    schedule: Arc<Schedule>,
    device: Arc<Device>,
}

/// The slots of one flow.
#[derive(Clone, Copy)]
struct Slots {
    offset: u64,
    bytes: u64,
}

impl Slots {
    /// Takes room at `end`, for so many rounds of `bytes` each.
    fn reserve(bytes: u64, rounds: usize, end: &mut u64) -> Slots {
        let slots = Slots { offset: *end, bytes: bytes.next_multiple_of(256) };
        *end += slots.bytes * rounds.min(SLOTS) as u64;
        slots
    }

    fn of_round(self, round: usize) -> u64 {
        self.offset + (round % SLOTS) as u64 * self.bytes
    }
}

/// An operation's part, while it is being laid out.
struct Pipeline {
    table: Arc<Table>,
    pinned: Buffer,
    launches: Vec<LaunchPlan>,
    stages: Vec<Vec<Stage<Buffer>>>,
    lag: usize,
}

impl Pipeline {
    /// Adds the copy that packs a piece of the caller's memory for a round, or unpacks it.
    fn add_copy(
        &mut self,
        channel @ (direction, _): (Direction, Rank),
        round: usize,
        (layout, skip, bytes): (&Layout, u64, u64),
        offset: u64,
    ) -> Result<()> {
        let copy = batch::packing(channel, layout, skip, bytes, at(self.pinned.part(offset, bytes).layout().address));
        let launch = if direction == Direction::Send { round } else { round + self.lag };
        try_reserve(&mut self.launches[launch].copies, 1).map(|()| self.launches[launch].copies.push(copy))
    }

    /// Adds the copies for a flow's next slot, and gives what the host then has to move.
    fn add_slot(
        &mut self,
        direction: Direction,
        flow: &Flow<DeviceBuffer>,
        cursor: &mut Cursor,
        slots: Slots,
    ) -> Result<Vec<Buffer>> {
        let (round, mut buffers, mut added) = (cursor.slots as usize, Vec::new(), Ok(()));
        let mut fixed = slots.of_round(round)..slots.of_round(round);
        cursor.take_slot(flow, SLOT_BYTES, |piece| {
            let (layout, offset) = (&piece.buffer.layout, slots.of_round(round) + piece.offset_in_slot);
            added = added.clone().and(self.add_copy(
                (direction, flow.peer),
                round,
                (layout, piece.skip, piece.bytes),
                offset,
            ));
            if layout.is_counted() {
                // The header's second word says how many bytes the GPU has packed, so to the host it is a count.
                let in_use = offset - COUNT_HEADER_BYTES / 2;
                buffers.push(self.pinned.part(fixed.start, in_use - fixed.start));
                buffers.push(self.pinned.part(offset, piece.bytes).counted(1, &self.pinned.part(in_use, 8)));
                fixed.start = offset + piece.bytes;
            }
            fixed.end = offset + piece.bytes;
        });
        buffers.push(self.pinned.part(fixed.start, fixed.end - fixed.start));
        added.map(|()| buffers)
    }

    fn into_part(self) -> DevicePart {
        let Pipeline { table, launches, stages, lag, .. } = self;
        let rounds = Some(HostRounds { stages, lag, memory: table.pinned().1 });
        DevicePart { launches, rounds, resources: vec![Box::new(table)], ..DevicePart::default() }
    }
}

impl Staging {
    pub fn new(device: Arc<Device>, schedule: Arc<Schedule>) -> Staging {
        Staging { memory: Mutex::default(), schedule, device }
    }

    /// It may have to allocate, and so may say BUSY.
    fn pipeline(&self, pinned_bytes: u64, rounds: usize, deadline: Time) -> Result<Pipeline> {
        let known = lock(&self.memory).clone().filter(|table| table.pinned().0.bytes() >= pinned_bytes);
        let table = known.map_or_else(|| self.device.tables.take(pinned_bytes, false, deadline).map(Arc::new), Ok)?;
        *lock(&self.memory) = Some(table.clone());

        let (lag, mut launches, mut stages) = (rounds.min(SLOTS), Vec::new(), Vec::new());
        try_reserve(&mut launches, rounds + lag).and(try_reserve(&mut stages, rounds))?;
        launches.resize_with(rounds + lag, LaunchPlan::default);
        stages.resize_with(rounds, Vec::new);
        Ok(Pipeline { pinned: host_copy::own_buffer(table.pinned().0), table, launches, stages, lag })
    }

    /// Each round is the whole call on a piece of each block, in host memory.
    fn collective(
        &self,
        call: Collective,
        buffers: [DeviceBuffer; 2],
        signature: u64,
        deadline: Time,
    ) -> Result<DevicePart> {
        let topology = &self.device.monitor.topology;
        let (blocks, pieces) = (call.blocks(topology.rank, topology.size()), call.pieces(topology.size(), SLOT_BYTES));
        let (mut end, scratch_bytes) = (0, self.schedule.scratch_bytes(call));
        let largest = call.pieces(topology.size(), SLOT_BYTES).next().map_or(0, |(_, piece)| piece.block_bytes());
        let slots = blocks.map(|blocks| Slots::reserve(blocks * largest, pieces.len(), &mut end));
        let mut pipeline = self.pipeline(end + scratch_bytes.unwrap_or(0), pieces.len(), deadline)?;
        for (round, (skip, piece)) in pieces.enumerate() {
            let mut operands = [Buffer::default(); 2];
            for (at, direction) in [Direction::Send, Direction::Receive].into_iter().enumerate() {
                let layout = buffers[at].layout.part_of_each(blocks[at], skip, piece.block_bytes());
                pipeline.add_copy(
                    (direction, topology.rank),
                    round,
                    (&layout, 0, layout.bytes()),
                    slots[at].of_round(round),
                )?;
                operands[at] = pipeline.pinned.part(slots[at].of_round(round), layout.bytes());
            }
            pipeline.stages[round] = match scratch_bytes {
                Some(bytes) => {
                    self.schedule.ordered_stages(piece, operands, pipeline.pinned.part(end, bytes), signature)
                }
                // A rank that gets the bytes through a relay holds no lease from their origin. So MPI is never given a
                // slot, which a halt lets the stream overwrite, but only copies that were made before any failure.
                None => self.schedule.stages(piece, operands, InPlace::WithinHost, signature),
            };
        }
        Ok(pipeline.into_part())
    }
}

/// The size of a flow's slots, and how many it fills.
fn measure(flow: &Flow<DeviceBuffer>) -> (u64, usize) {
    let mut cursor = Cursor::default();
    while !cursor.is_at_end(flow) {
        cursor.take_slot(flow, SLOT_BYTES, |_| {});
    }
    let bytes: u64 = flow.buffers.iter().map(|buffer| packed_bytes(&buffer.layout)).sum();
    (bytes.min(SLOT_BYTES), cursor.slots as usize)
}

impl Route for Staging {
    type Memory = DeviceBuffer;
    type Part = DevicePart;

    /// A halt frees the stream, whose later launches then overwrite slots that MPI may still be sending.
    fn capabilities(&self) -> Capabilities {
        Capabilities { needs_mpi: true, completion_can_lie: true, ..Capabilities::default() }
    }

    fn plan(&self, stages: Vec<Stage<DeviceBuffer>>, planning: Planning) -> Result<DevicePart> {
        let [exchange] = &stages[..] else { unreachable!("the other collectives go to `plan_collective`") };
        let (mut end, mut most_rounds) = (0, 1);
        let slots = Vec::from_iter(exchange.flows().map(|(_, flow)| measure(flow)).map(|(bytes, rounds)| {
            most_rounds = most_rounds.max(rounds);
            Slots::reserve(bytes, rounds, &mut end)
        }));
        let mut pipeline = self.pipeline(end, most_rounds, planning.deadline)?;
        pipeline.stages.fill_with(|| vec![Stage { in_place: InPlace::Always, ..Stage::default() }]);
        for ((direction, flow), slots) in exchange.flows().zip(slots) {
            let mut cursor = Cursor::default();
            while !cursor.is_at_end(flow) {
                let round = cursor.slots as usize;
                let buffers = pipeline.add_slot(direction, flow, &mut cursor, slots)?;
                pipeline.stages[round][0].flows_mut(direction).push(Flow {
                    peer: flow.peer,
                    buffers,
                    signature: flow.signature,
                });
            }
        }
        Ok(pipeline.into_part())
    }

    fn plan_collective(
        &self,
        call: Collective,
        buffers: [DeviceBuffer; 2],
        signature: u64,
        planning: Planning,
    ) -> Option<Result<DevicePart>> {
        Some(self.collective(call, buffers, signature, planning.deadline))
    }

    fn halt(&self, released: Released) {
        self.device.monitor.progress.release_rounds();
        self.device.release_in_background(released);
    }
}
