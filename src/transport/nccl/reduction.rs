//! Reductions through NCCL's own collective.

use super::session::{Recording, Session};
use crate::error::Result;
use crate::gpu::kernel::{Action, CLOSE, Copy, OPEN};
use crate::gpu::nccl::{self, Call};
use crate::gpu::{DeviceMemory, Stream};
use crate::group::{Element, Operation, Reduction};
use crate::health::Ticket;
use crate::transport::device::batch::{self, at};
use crate::transport::device::{Departure, Disposable};
use crate::transport::{Placement, Program};
use crate::{hash, lock};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Reductions up to this size pass through a cell of our own, so that a graph of the collective serves any buffers.
/// Replaying it spares the thread that a non-blocking communicator starts for each call.
const CELL_BYTES: u64 = 4096;
/// The first so many kinds get a graph. Every rank meets them in the same order, and so replays the same capture.
const MAX_RECORDINGS: usize = 32;

pub struct Reducer {
    session: Arc<Session>,
    /// The cell, then the seal.
    memory: Disposable<DeviceMemory>,
    recordings: Mutex<HashMap<Call, Arc<Recording>>>,
}

impl Reducer {
    pub fn new(session: Arc<Session>) -> Result<Arc<Reducer>> {
        let memory = session.gpu.disposable(DeviceMemory::new(&session.gpu.context, CELL_BYTES + 8)?);
        Ok(Arc::new(Reducer { session, memory, recordings: Mutex::default() }))
    }

    pub fn prepare(self: &Arc<Self>, reduction: &Reduction, signature: u64) -> Arc<dyn Program> {
        let (cell, bytes) = (self.memory.address, reduction.bytes());
        let is_small = bytes <= CELL_BYTES;
        let (input, output) = if is_small { (cell, cell) } else { (reduction.input, reduction.output) };
        let copy = |from, to| (is_small && bytes > 0).then(|| batch::moving(at(from), at(to), bytes));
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

    fn recording(&self, call: Call, number: u64, deadline: Instant) -> Result<Option<Arc<Recording>>> {
        let mut recordings = lock(&self.recordings);
        if !recordings.contains_key(&call) && recordings.len() < MAX_RECORDINGS {
            let job = self.session.run(move |session| session.record(|stream| session.submit(&[call], stream)));
            recordings
                .insert(call, Arc::new(self.session.gpu.health.await_with_peers(number, deadline, || job.take())??));
        }
        Ok(recordings.get(&call).cloned())
    }

    fn enqueue(
        &self,
        call: Call,
        recording: Option<&Recording>,
        number: u64,
        stream: Stream,
        deadline: Instant,
    ) -> Result<()> {
        if let Some(recording) = recording {
            return recording.launch(stream);
        }
        let job = self.session.run(move |session| session.submit(&[call], stream));
        self.session.gpu.health.await_with_peers(number, deadline, || job.take())?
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
    copy_in: Option<Copy>,
    call: Call,
    is_small: bool,
    copy_out: Option<Copy>,
    signature: u64,
}

impl Program for ReductionProgram {
    fn launch(self: Arc<Self>, ticket: &Ticket, placement: Placement, deadline: Instant) -> Result<()> {
        let (reducer, number) = (&self.reducer, ticket.number);
        let (gpu, roster) = (&reducer.session.gpu, &reducer.session.gpu.health.roster);
        let recording = if self.is_small { reducer.recording(self.call, number, deadline)? } else { None };

        // Between hosts no board shows that all agree and none has aborted. A second sum, of a word that each rank
        // writes afterwards unless it has failed, shows both.
        let (seal, word) =
            (reducer.memory.address + CELL_BYTES, hash::words([self.signature, ticket.collective.unwrap_or(0)]) | 1);
        let seal_call = roster.spans_hosts().then(|| all_reduce(seal, seal, 1, Element::Uint64, Operation::Sum));
        let seal_recording = seal_call.map(|call| reducer.recording(call, number, deadline)).transpose()?.flatten();

        let needs_own_stream = recording.is_none() || seal_call.is_some() && seal_recording.is_none();
        let departure = Departure { number, placement, program: self.clone(), launches: 1, needs_own_stream };
        gpu.launch(departure, |stream| {
            let run = |copies: &mut [Copy], marks| gpu.run(&gpu.batch(copies, false)?, marks, stream);
            run({ self.copy_in }.as_mut_slice(), OPEN)?;
            reducer.enqueue(self.call, recording.as_deref(), number, stream, deadline)?;
            let Some(seal_call) = seal_call else { return run({ self.copy_out }.as_mut_slice(), CLOSE) };
            run(&mut [batch::word(Action::Seal, seal, word, 0)], 0)?;
            reducer.enqueue(seal_call, seal_recording.as_deref(), number, stream, deadline)?;
            let check = batch::word(Action::Expect, seal, word.wrapping_mul(roster.size().into()), 0);
            run(&mut Vec::from_iter(self.copy_out.into_iter().chain([check])), CLOSE)
        })
    }
}
