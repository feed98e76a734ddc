//! Passes device memory through pinned host memory, in rounds that the host's routes then carry.
//!
//! Each flow has two slots, so the GPU packs one round, and unpacks an earlier one, while the host moves another.

use crate::clock::Time;
use crate::error::{Result, try_reserve};
use crate::model::{ALIGNMENT, Buffer, Cursor, DeviceBuffer, Direction, Flow, Memory, Reduction, Schedule, Stage};
use crate::route::device::batch::{self, at, side};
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
    /// Takes room at `end`, for so many bytes in all.
    fn reserve(bytes: u64, end: &mut u64) -> Slots {
        let slots = Slots { offset: *end, bytes: bytes.min(SLOT_BYTES).next_multiple_of(256) };
        *end += slots.bytes * if bytes > SLOT_BYTES { SLOTS as u64 } else { 1 };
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
        direction: Direction,
        round: usize,
        (buffer, skip, bytes): (&DeviceBuffer, u64, u64),
        offset: u64,
    ) -> Result<()> {
        let (callers, ours) = (side(&buffer.layout, skip), at(self.pinned.part(offset, bytes).layout().address));
        let (launch, copy) = match direction {
            Direction::Send => (round, batch::moving(callers, ours, bytes)),
            Direction::Receive => (round + self.lag, batch::moving(ours, callers, bytes)),
        };
        try_reserve(&mut self.launches[launch].copies, 1).map(|()| self.launches[launch].copies.push(copy))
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

    /// For flows of which the longest has `longest` bytes. It may have to allocate, and so may say BUSY.
    fn pipeline(&self, pinned_bytes: u64, longest: u64, deadline: Time) -> Result<Pipeline> {
        let known = lock(&self.memory).clone().filter(|table| table.pinned().0.bytes() >= pinned_bytes);
        let table = known.map_or_else(|| self.device.tables.take(pinned_bytes, false, deadline).map(Arc::new), Ok)?;
        *lock(&self.memory) = Some(table.clone());
        let rounds = longest.div_ceil(SLOT_BYTES).max(1) as usize;
        let (lag, mut launches, mut stages) = (rounds.min(SLOTS), Vec::new(), Vec::new());
        try_reserve(&mut launches, rounds + lag).and(try_reserve(&mut stages, rounds))?;
        launches.resize_with(rounds + lag, LaunchPlan::default);
        stages.resize_with(rounds, Vec::new);
        Ok(Pipeline { pinned: host_copy::own_buffer(table.pinned().0), table, launches, stages, lag })
    }

    /// Each round is a whole reduction of a piece, in host memory.
    fn reduce(
        &self,
        whole: Reduction,
        buffers: [DeviceBuffer; 2],
        signature: u64,
        deadline: Time,
    ) -> Result<DevicePart> {
        let mut end = 0;
        let slots = [(); 2].map(|()| Slots::reserve(whole.bytes(), &mut end));
        let scratch_bytes = self.schedule.scratch_bytes(whole);
        let mut pipeline = self.pipeline(end + scratch_bytes.unwrap_or(0), whole.bytes(), deadline)?;
        for round in 0..pipeline.stages.len() {
            let (skip, offsets) = (round as u64 * SLOT_BYTES, slots.map(|slots| slots.of_round(round)));
            let bytes = (whole.bytes() - skip).min(SLOT_BYTES);
            pipeline.add_copy(Direction::Send, round, (&buffers[0], skip, bytes), offsets[0])?;
            pipeline.add_copy(Direction::Receive, round, (&buffers[1], skip, bytes), offsets[1])?;
            let piece = Reduction { count: bytes / whole.element.bytes(), ..whole };
            let operands = offsets.map(|offset| pipeline.pinned.part(offset, bytes));
            pipeline.stages[round] = match scratch_bytes {
                Some(bytes) => {
                    self.schedule.ordered_stages(piece, operands, pipeline.pinned.part(end, bytes), signature)
                }
                None => self.schedule.stages(piece, operands, signature),
            };
        }
        Ok(pipeline.into_part())
    }
}

impl Route for Staging {
    type Memory = DeviceBuffer;
    type Part = DevicePart;

    /// A halt frees the stream, whose later launches then overwrite slots that MPI may still be sending.
    fn capabilities(&self) -> Capabilities {
        Capabilities { needs_mpi: true, completion_can_lie: true, ..Capabilities::default() }
    }

    fn plan(&self, stages: Vec<Stage<DeviceBuffer>>, planning: Planning) -> Result<DevicePart> {
        let [exchange] = &stages[..] else { unreachable!("reductions go to `plan_reduction`") };
        let packed_bytes = |(_, flow): (_, &Flow<DeviceBuffer>)| {
            flow.buffers.iter().map(|buffer| buffer.bytes().next_multiple_of(ALIGNMENT)).sum::<u64>()
        };
        let mut end = 0;
        let slots = Vec::from_iter(exchange.flows().map(|flow| Slots::reserve(packed_bytes(flow), &mut end)));
        let mut pipeline =
            self.pipeline(end, exchange.flows().map(packed_bytes).max().unwrap_or(0), planning.deadline)?;
        pipeline.stages.fill_with(|| vec![Stage { is_exchange: true, ..Stage::default() }]);
        for ((direction, flow), slots) in exchange.flows().zip(slots) {
            let mut cursor = Cursor::default();
            while !cursor.is_at_end(flow) {
                let (round, mut used, mut added) = (cursor.slots as usize, 0, Ok(()));
                cursor.take_slot(flow, SLOT_BYTES, u64::MAX, |piece| {
                    let offset = slots.of_round(round) + piece.offset_in_slot;
                    added = added.clone().and(pipeline.add_copy(
                        direction,
                        round,
                        (piece.buffer, piece.skip, piece.bytes),
                        offset,
                    ));
                    used = piece.offset_in_slot + piece.bytes;
                });
                added?;
                let buffers = vec![pipeline.pinned.part(slots.of_round(round), used)];
                pipeline.stages[round][0].flows_mut(direction).push(Flow {
                    peer: flow.peer,
                    buffers,
                    signature: flow.signature,
                });
            }
        }
        Ok(pipeline.into_part())
    }

    fn plan_reduction(
        &self,
        reduction: Reduction,
        buffers: [DeviceBuffer; 2],
        signature: u64,
        planning: Planning,
    ) -> Option<Result<DevicePart>> {
        Some(self.reduce(reduction, buffers, signature, planning.deadline))
    }

    fn halt(&self, released: Released) {
        self.device.monitor.progress.release_rounds();
        self.device.release_in_background(released);
    }
}
