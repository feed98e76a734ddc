//! Reductions through NCCL's own collective.
//!
//! Between hosts no board shows that all ranks agree and that none has aborted. A second sum shows both: that of a
//! seal, a word which each rank writes after the first sum unless it has failed.

use super::session::{GRAPH_LOAD, Recording, Session};
use crate::error::Result;
use crate::gpu::kernel::{Phase, Reducing, Script, THREADS};
use crate::gpu::nccl::{self, Call};
use crate::gpu::{DeviceMemory, Stream};
use crate::group::{Element, Operation, Reduction};
use crate::health::{MAX_UNFINISHED, Ticket};
use crate::transport::device::{Departure, Disposable, Table};
use crate::transport::{Placement, Program};
use crate::{hash, lock};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Reductions up to this size pass through a cell of our own, so that one graph serves any buffers.
/// Replaying it spares the thread that a non-blocking communicator starts for each call.
const CELL_BYTES: u64 = 4096;
/// The first so many kinds get a graph. Every rank meets them in the same order, and so replays the same capture.
const MAX_RECORDINGS: usize = 32;

/// Each graph has a script of its own, which is uploaded only when it differs.
const SCRIPT_BYTES: u64 = size_of::<Script>() as u64;
/// Scripts wait for their upload in a ring, with an entry for each operation that can be unfinished.
const RING_ENTRIES: u64 = MAX_UNFINISHED + 1;

/// Offsets in device memory, after the cell. The first script is that of reductions without a graph.
const SEAL: u64 = CELL_BYTES;
const SCRIPTS: u64 = SEAL + 16;

struct Recorded {
    call: Call,
    recording: Recording,
    script_address: u64,
    /// What was last uploaded there.
    script: Option<Script>,
}

pub struct Reducer {
    session: Arc<Session>,
    memory: Disposable<DeviceMemory>,
    ring: Table,
    recorded: Mutex<Vec<Recorded>>,
}

impl Reducer {
    pub fn new(session: Arc<Session>) -> Result<Arc<Reducer>> {
        let (gpu, bytes) = (&session.gpu, SCRIPTS + (1 + MAX_RECORDINGS as u64) * SCRIPT_BYTES);
        let (memory, ring) =
            (gpu.disposable(DeviceMemory::new(&gpu.context, bytes)?), gpu.tables.take(RING_ENTRIES * SCRIPT_BYTES)?);
        Ok(Arc::new(Reducer { session, memory, ring, recorded: Mutex::default() }))
    }

    pub fn prepare(self: &Arc<Self>, reduction: &Reduction, signature: u64) -> Arc<dyn Program> {
        let (cell, is_small) = (self.memory.address, reduction.bytes() <= CELL_BYTES);
        let (input, output) = if is_small { (cell, cell) } else { (reduction.input, reduction.output) };
        let script = Script {
            input: reduction.input,
            output: reduction.output,
            words: if is_small { reduction.bytes() / 4 } else { 0 },
            seal: 0,
            is_beyond_gpu: self.session.gpu.is_beyond_gpu(reduction.output).into(),
        };
        // Even a reduction of nothing waits for every rank.
        let call = all_reduce(input, output, reduction.count.max(1), reduction.element, reduction.operation);
        Arc::new(ReductionProgram { reducer: self.clone(), script, call, is_small, signature })
    }

    /// Only for the NCCL thread. `words` only sizes the launches.
    fn enqueue(&self, call: Call, script: u64, words: u64, stream: Stream) -> Result<()> {
        let (session, gpu, cell) = (&self.session, &self.session.gpu, self.memory.address);
        let (ranks, tally, progress) =
            (gpu.health.roster.size().into(), gpu.tally.address, gpu.progress.device_address);
        let job = Reducing { script, cell, seal: cell + SEAL, ranks, tally, progress };
        let run = |phase| gpu.kernel.launch_phase(phase, (words as u32).clamp(1, THREADS), &job, stream);
        run(Phase::CopyIn)?;
        session.submit(&[call], stream)?;
        if gpu.health.roster.spans_hosts() {
            run(Phase::Seal)?;
            session.submit(&[all_reduce(job.seal, job.seal, 1, Element::Uint64, Operation::Sum)], stream)?;
        }
        run(Phase::CopyOut)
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
    script: Script,
    call: Call,
    is_small: bool,
    signature: u64,
}

impl Program for ReductionProgram {
    fn clear_for_launch(&self, _: Placement, deadline: Instant) -> Result<()> {
        self.reducer.session.gpu.await_room(if self.is_small { GRAPH_LOAD } else { 0 }, deadline)
    }

    fn launch(self: Arc<Self>, ticket: &Ticket, placement: Placement, deadline: Instant) -> Result<()> {
        let (reducer, call, number) = (&self.reducer, self.call, ticket.number);
        let (session, health, scripts) =
            (&reducer.session, &reducer.session.gpu.health, reducer.memory.address + SCRIPTS);
        let (mut recorded, words) = (lock(&reducer.recorded), self.script.words);
        let index = recorded.iter().position(|known| known.call == call).unwrap_or(recorded.len());
        if self.is_small && index == recorded.len() && index < MAX_RECORDINGS && session.may_record() {
            let (reducer, script_address) = (reducer.clone(), scripts + (1 + index as u64) * SCRIPT_BYTES);
            let job = session
                .run(move |session| session.record(|stream| reducer.enqueue(call, script_address, words, stream)));
            let recording = health.await_with_peers(number, deadline, || job.take())??;
            recorded.push(Recorded { call, recording, script_address, script: None });
        }
        let mut wanted = self.script;
        if health.roster.spans_hosts() {
            wanted.seal = hash::words([self.signature, ticket.collective.unwrap_or(0)]) | 1;
        }
        let upload = |address, stream| {
            let entry = number % RING_ENTRIES * SCRIPT_BYTES;
            reducer.ring.write(entry, &[wanted]);
            reducer.ring.upload_part(entry, SCRIPT_BYTES, address, stream)
        };
        let recorded = recorded.get_mut(index);
        let (load, needs_own_stream) = if recorded.is_some() { (GRAPH_LOAD, false) } else { (0, true) };
        session.gpu.launch(Departure { number, placement, program: self.clone(), load, needs_own_stream }, |stream| {
            let Some(Recorded { recording, script_address, script, .. }) = recorded else {
                upload(scripts, stream)?;
                let reducer = reducer.clone();
                let job = session.run(move |_| reducer.enqueue(call, scripts, words, stream));
                return health.await_with_peers(number, deadline, || job.take())?;
            };
            if script.replace(wanted) != Some(wanted) {
                upload(*script_address, stream)?;
            }
            recording.launch(stream)
        })
    }
}
