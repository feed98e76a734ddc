//! Reductions through NCCL's own collective.
//!
//! Between hosts no board shows that all ranks agree and that none has aborted. A second sum shows both: that of a
//! seal, a word which each rank writes after the first sum unless it has failed.

use super::session::{GRAPH_LOAD, Recording, Session};
use crate::error::Result;
use crate::gpu::kernel::{Action, CLOSE, Copy, OPEN};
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

/// What a reduction's launches do: copy in, seal, copy out, check the seal. They read it from device memory, so a
/// graph need not change with its buffers. Each graph has its own, which is uploaded only when it differs.
type Script = [Copy; 4];
const COPY_BYTES: u64 = size_of::<Copy>() as u64;
const SCRIPT_BYTES: u64 = size_of::<Script>() as u64;
/// Scripts wait for their upload in a ring, with an entry for each operation that can be unfinished.
const RING_ENTRIES: u64 = MAX_UNFINISHED + 1;

/// Offsets in device memory, after the cell. The first script is that of reductions without a graph.
const SEAL: u64 = CELL_BYTES;
const SCRIPTS: u64 = SEAL + 16;

struct Recorded {
    recording: Recording,
    script_address: u64,
    /// The buffers, size, seal and reach of the script that was last uploaded there.
    script: Option<[u64; 5]>,
}

pub struct Reducer {
    session: Arc<Session>,
    memory: Disposable<DeviceMemory>,
    ring: Table,
    recorded: Mutex<HashMap<Call, Recorded>>,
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
        let copy = |from, to| batch::moving(at(from), at(to), if is_small { reduction.bytes() } else { 0 });
        Arc::new(ReductionProgram {
            reducer: self.clone(),
            copy_in: copy(reduction.input, cell),
            // Even a reduction of nothing waits for every rank.
            call: all_reduce(input, output, reduction.count.max(1), reduction.element, reduction.operation),
            is_small,
            copy_out: copy(cell, reduction.output),
            is_beyond_gpu: self.session.gpu.is_beyond_gpu(reduction.output),
            signature,
        })
    }

    /// Only for the NCCL thread.
    fn enqueue(&self, call: Call, script: u64, stream: Stream) -> Result<()> {
        let (session, gpu, seal) = (&self.session, &self.session.gpu, self.memory.address + SEAL);
        let is_sealed = gpu.health.roster.spans_hosts();
        gpu.run(&gpu.batch_at(script, 1), OPEN, stream)?;
        session.submit(&[call], stream)?;
        if is_sealed {
            gpu.run(&gpu.batch_at(script + COPY_BYTES, 1), 0, stream)?;
            session.submit(&[all_reduce(seal, seal, 1, Element::Uint64, Operation::Sum)], stream)?;
        }
        gpu.run(&gpu.batch_at(script + 2 * COPY_BYTES, 1 + u32::from(is_sealed)), CLOSE, stream)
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
    is_beyond_gpu: bool,
    signature: u64,
}

impl ReductionProgram {
    fn script(&self, word: u64) -> Script {
        let Reducer { session, memory, .. } = &*self.reducer;
        let seal = |action, word| batch::word(action, memory.address + SEAL, word, 0);
        let check = seal(Action::Expect, word.wrapping_mul(session.gpu.health.roster.size().into()));
        let [copy_in, copy_out] = [self.copy_in, self.copy_out].map(|copy| Copy { blocks: 1, ..copy });
        let is_beyond_gpu = self.is_beyond_gpu.into();
        [
            copy_in,
            seal(Action::Seal, word),
            Copy { is_beyond_gpu, ..copy_out },
            Copy { first_block: 1, is_beyond_gpu, ..check },
        ]
    }
}

impl Program for ReductionProgram {
    fn clear_for_launch(&self, _: Placement, deadline: Instant) -> Result<()> {
        self.reducer.session.gpu.await_room(if self.is_small { GRAPH_LOAD } else { 0 }, deadline)
    }

    fn launch(self: Arc<Self>, ticket: &Ticket, placement: Placement, deadline: Instant) -> Result<()> {
        let (reducer, call, number) = (&self.reducer, self.call, ticket.number);
        let (session, health, scripts) =
            (&reducer.session, &reducer.session.gpu.health, reducer.memory.address + SCRIPTS);
        let mut recorded = lock(&reducer.recorded);
        if self.is_small && recorded.len() < MAX_RECORDINGS && !recorded.contains_key(&call) {
            let (reducer, script_address) = (reducer.clone(), scripts + (1 + recorded.len() as u64) * SCRIPT_BYTES);
            let job =
                session.run(move |session| session.record(|stream| reducer.enqueue(call, script_address, stream)));
            let recording = health.await_with_peers(number, deadline, || job.take())??;
            recorded.insert(call, Recorded { recording, script_address, script: None });
        }
        let word = if health.roster.spans_hosts() {
            hash::words([self.signature, ticket.collective.unwrap_or(0)]) | 1
        } else {
            0
        };
        let upload = |address, stream| {
            let entry = number % RING_ENTRIES * SCRIPT_BYTES;
            reducer.ring.write(entry, &self.script(word));
            reducer.ring.upload_part(entry, SCRIPT_BYTES, address, stream)
        };
        let recorded = recorded.get_mut(&call);
        let (load, needs_own_stream) = if recorded.is_some() { (GRAPH_LOAD, false) } else { (0, true) };
        session.gpu.launch(Departure { number, placement, program: self.clone(), load, needs_own_stream }, |stream| {
            let Some(Recorded { recording, script_address, script }) = recorded else {
                upload(scripts, stream)?;
                let reducer = reducer.clone();
                let job = session.run(move |_| reducer.enqueue(call, scripts, stream));
                return health.await_with_peers(number, deadline, || job.take())?;
            };
            let wanted = [
                self.copy_in.from.address,
                self.copy_out.to.address,
                self.copy_in.bytes,
                word,
                self.is_beyond_gpu.into(),
            ];
            if script.replace(wanted) != Some(wanted) {
                upload(*script_address, stream)?;
            }
            recording.launch(stream)
        })
    }
}
