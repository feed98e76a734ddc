//! Reductions through NCCL's own collective.
//!
//! Between hosts no board shows that all ranks agree and that none has aborted. A second sum shows both: that of a
//! seal, a word which each rank writes after the first sum unless it has failed.

use super::session::{Recording, Session};
use crate::error::Result;
use crate::gpu::kernel::{Action, CLOSE, Copy, Launch, OPEN};
use crate::gpu::nccl::{self, Call};
use crate::gpu::{DeviceMemory, Stream};
use crate::group::{Element, Operation, Reduction};
use crate::health::{MAX_UNFINISHED, Ticket};
use crate::transport::device::batch::{self, at};
use crate::transport::device::{Departure, Disposable, Table};
use crate::transport::{Placement, Program};
use crate::{hash, lock};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Reductions up to this size pass through a cell of our own, so that one graph serves any buffers.
/// Replaying it spares the thread that a non-blocking communicator starts for each call.
const CELL_BYTES: u64 = 4096;
/// The first so many kinds get a graph. Every rank meets them in the same order, and so replays the same capture.
const MAX_RECORDINGS: usize = 32;

/// What differs between reductions is in an entry of a ring in host memory. The first launch reads its two copies
/// there: one fills the cell, and one fetches the later launches' copies, which then read device memory.
const RING_ENTRIES: u64 = MAX_UNFINISHED + 1;
const OPENING_COPIES: u64 = 2;
const LATER_COPIES: u64 = 3;
const COPY_BYTES: u64 = size_of::<Copy>() as u64;
const ENTRY_BYTES: u64 = (OPENING_COPIES + LATER_COPIES) * COPY_BYTES;

/// Offsets in device memory, after the cell.
const SEAL: u64 = CELL_BYTES;
const FETCHED: u64 = SEAL + 16;

pub struct Reducer {
    session: Arc<Session>,
    memory: Disposable<DeviceMemory>,
    ring: Table,
    recordings: Mutex<HashMap<Call, Recording>>,
}

impl Reducer {
    pub fn new(session: Arc<Session>) -> Result<Arc<Reducer>> {
        let gpu = &session.gpu;
        let memory = gpu.disposable(DeviceMemory::new(&gpu.context, FETCHED + LATER_COPIES * COPY_BYTES)?);
        let ring = gpu.tables.take(RING_ENTRIES * ENTRY_BYTES)?;
        Ok(Arc::new(Reducer { session, memory, ring, recordings: Mutex::default() }))
    }

    pub fn prepare(self: &Arc<Self>, reduction: &Reduction, signature: u64) -> Arc<dyn Program> {
        let (cell, is_small) = (self.memory.address, reduction.bytes() <= CELL_BYTES);
        let (input, output) = if is_small { (cell, cell) } else { (reduction.input, reduction.output) };
        let copy = |from, to| batch::moving(at(from), at(to), if is_small { reduction.bytes() } else { 0 });
        Arc::new(ReductionProgram {
            reducer: self.clone(),
            copy_in: copy(reduction.input, cell),
            // Even a reduction of nothing waits for every rank.
            call: all_reduce(input, output, reduction.count.max(1), reduction.element, reduction.operation),
            is_small,
            copy_out: copy(cell, reduction.output),
            signature,
        })
    }

    /// Only for the NCCL thread.
    fn enqueue(&self, call: Call, stream: Stream) -> Result<()> {
        let (session, gpu, memory) = (&self.session, &self.session.gpu, self.memory.address);
        let is_sealed = gpu.health.roster.spans_hosts();
        let opening = gpu.batch_at(self.ring.address(), OPENING_COPIES as u32);
        let (ring_entries, ring_stride) = (RING_ENTRIES as u32, (OPENING_COPIES + LATER_COPIES) as u32);
        gpu.run_as(&opening, &Launch { marks: OPEN, ring_entries, ring_stride, ..opening.launch }, stream)?;
        session.submit(&[call], stream)?;
        if is_sealed {
            gpu.run(&gpu.batch_at(memory + FETCHED, 1), 0, stream)?;
            session.submit(&[all_reduce(memory + SEAL, memory + SEAL, 1, Element::Uint64, Operation::Sum)], stream)?;
        }
        gpu.run(&gpu.batch_at(memory + FETCHED + COPY_BYTES, 1 + u32::from(is_sealed)), CLOSE, stream)
    }
}

fn all_reduce(input: u64, output: u64, count: u64, element: Element, operation: Operation) -> Call {
    let element = match element {
        Element::Int32 => nccl::INT32,
        Element::Int64 => nccl::INT64,
        Element::Uint64 => nccl::UINT64,
        Element::Float32 => nccl::FLOAT32,
        Element::Float64 => nccl::FLOAT64,
    };
    let operation = match operation {
        Operation::Sum => nccl::SUM,
        Operation::Min => nccl::MIN,
        Operation::Max => nccl::MAX,
    };
    Call::AllReduce { input, output, count, element, operation }
}

struct ReductionProgram {
    reducer: Arc<Reducer>,
    copy_in: Copy,
    call: Call,
    is_small: bool,
    copy_out: Copy,
    signature: u64,
}

impl ReductionProgram {
    fn fill_ring_entry(&self, ticket: &Ticket) {
        let Reducer { session, memory, ring, .. } = &*self.reducer;
        let offset = ticket.number % RING_ENTRIES * ENTRY_BYTES;
        let later = at(ring.address() + offset + OPENING_COPIES * COPY_BYTES);
        let fetch = batch::moving(later, at(memory.address + FETCHED), LATER_COPIES * COPY_BYTES);
        let word = hash::words([self.signature, ticket.collective.unwrap_or(0)]) | 1;
        let sum = word.wrapping_mul(session.gpu.health.roster.size().into());
        let seal = |action, word| batch::word(action, memory.address + SEAL, word, 0);
        let in_block = |first_block, copy| Copy { first_block, blocks: 1, ..copy };
        let (opening, closing) = (
            [in_block(0, self.copy_in), in_block(1, fetch)],
            [in_block(0, self.copy_out), in_block(1, seal(Action::Expect, sum))],
        );
        ring.write(offset, &[opening[0], opening[1], seal(Action::Seal, word), closing[0], closing[1]]);
    }
}

impl Program for ReductionProgram {
    fn launch(self: Arc<Self>, ticket: &Ticket, placement: Placement, deadline: Instant) -> Result<()> {
        let (session, call, number) = (&self.reducer.session, self.call, ticket.number);
        let health = &session.gpu.health;
        let mut recordings = lock(&self.reducer.recordings);
        if self.is_small && recordings.len() < MAX_RECORDINGS && !recordings.contains_key(&call) {
            let reducer = self.reducer.clone();
            let job = session.run(move |session| session.record(|stream| reducer.enqueue(call, stream)));
            recordings.insert(call, health.await_with_peers(number, deadline, || job.take())??);
        }
        self.fill_ring_entry(ticket);
        let recording = recordings.get(&call);
        let departure =
            Departure { number, placement, program: self.clone(), launches: 1, needs_own_stream: recording.is_none() };
        session.gpu.launch(departure, |stream| match recording {
            Some(recording) => recording.launch(stream),
            None => {
                let reducer = self.reducer.clone();
                let job = session.run(move |_| reducer.enqueue(call, stream));
                health.await_with_peers(number, deadline, || job.take())?
            }
        })
    }
}
