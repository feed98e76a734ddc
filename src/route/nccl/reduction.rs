//! Reductions through NCCL's own collective.
//!
//! Between hosts no shared memory shows that all ranks agree and that none has aborted. A second sum shows both:
//! that of a check word, which each rank writes after the first sum unless it has failed.

use super::route::NcclRoute;
use super::session::{GRAPH_LOAD, Recording, Session};
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::kernel::{Arguments, Phase, ReductionJob, THREADS};
use crate::gpu::nccl::{self, Call};
use crate::gpu::{DeviceMemory, Stream};
use crate::hash;
use crate::matching::{MAX_UNFINISHED, Request};
use crate::model::{DeviceBuffer, Element, Operator, Reduction};
use crate::monitor::Awaited;
use crate::route::device::{Disposable, Table};
use crate::route::device_part::{DevicePlan, Footprint, Reducer};
use crate::sync::lock;
use std::sync::{Arc, Mutex};

/// Reductions up to this size pass through a cell of our own, so that one graph serves any buffers.
/// Replaying it spares the thread that a non-blocking communicator starts for each call. That is safe between hosts
/// too: rings and trees register nothing for a reduction in place, and the cell outlives the communicator.
const CELL_BYTES: u64 = 4096;
/// The first so many kinds get a graph. Every rank meets them in the same order, and so replays the same capture.
const MAX_RECORDINGS: usize = 32;

/// Each graph has arguments of its own, which are uploaded only when they differ.
const ARGUMENTS_BYTES: u64 = size_of::<Arguments>() as u64;
/// Arguments wait for their upload in a ring, with an entry for each operation that can be unfinished.
const RING_ENTRIES: u64 = MAX_UNFINISHED + 1;

/// Offsets in device memory, after the cell. The first arguments are those of reductions without a graph.
const CHECK_WORD: u64 = CELL_BYTES;
const ARGUMENTS: u64 = CHECK_WORD + 16;

struct Recorded {
    call: Call,
    recording: Recording,
    arguments_address: u64,
    /// What was last uploaded there.
    arguments: Option<Arguments>,
}

pub struct NcclReducer {
    memory: Disposable<DeviceMemory>,
    ring: Table,
    recorded: Mutex<Vec<Recorded>>,
    session: Arc<Session>,
}

impl NcclReducer {
    /// Only for our threads.
    pub fn new(route: &NcclRoute) -> Result<NcclReducer> {
        let (device, bytes) = (&route.session.device, ARGUMENTS + (1 + MAX_RECORDINGS as u64) * ARGUMENTS_BYTES);
        let memory = device.frees.wrap(DeviceMemory::new(&device.context, bytes)?);
        let ring = device.tables.take(RING_ENTRIES * ARGUMENTS_BYTES, false, Time::NEVER)?;
        Ok(NcclReducer { memory, ring, recorded: Mutex::default(), session: route.session.clone() })
    }

    /// Whether some ranks can see neither this one's signatures nor its failure in shared memory.
    fn needs_check_word(&self) -> bool {
        !self.session.device.monitor.topology.is_one_host()
    }

    /// Only for the NCCL thread. `words` only sizes the launches.
    fn enqueue(&self, call: Call, arguments: u64, words: u64, stream: Stream) -> Result<()> {
        let (session, device, cell) = (&self.session, &self.session.device, self.memory.address);
        let (ranks, counters, progress) =
            (device.monitor.topology.size().into(), device.counters.address, device.progress.device_address);
        let job = ReductionJob { arguments, cell, check_word: cell + CHECK_WORD, ranks, counters, progress };
        let run = |phase| device.kernel.launch_phase(phase, (words as u32).clamp(1, THREADS), &job, stream);
        run(Phase::CopyIn)?;
        session.submit(&[call], stream)?;
        if self.needs_check_word() {
            run(Phase::CheckWord)?;
            session.submit(&[all_reduce(job.check_word, job.check_word, 1, Element::Uint64, Operator::Sum)], stream)?;
        }
        run(Phase::CopyOut)
    }
}

impl Reducer for NcclReducer {
    fn plan(self: Arc<Self>, reduction: Reduction, buffers: [DeviceBuffer; 2], signature: u64) -> Arc<dyn DevicePlan> {
        let ([input, output], is_small) =
            (buffers.map(|buffer| buffer.layout.address), reduction.bytes() <= CELL_BYTES);
        let arguments = Arguments {
            input,
            output,
            words: if is_small { reduction.bytes() / 4 } else { 0 },
            check_word: 0,
            is_beyond_gpu: self.session.device.is_beyond_gpu(output).into(),
        };
        let (input, output) = if is_small { (self.memory.address, self.memory.address) } else { (input, output) };
        // Even a reduction of nothing waits for every rank.
        let call = all_reduce(input, output, reduction.count.max(1), reduction.element, reduction.operator);
        Arc::new(ReductionPlan { reducer: self, arguments, call, is_small, signature })
    }
}

fn all_reduce(input: u64, output: u64, count: u64, element: Element, operator: Operator) -> Call {
    let element = match element {
        Element::Int32 => nccl::INT32,
        Element::Int64 => nccl::INT64,
        Element::Uint64 => nccl::UINT64,
        Element::Float32 => nccl::FLOAT32,
        Element::Float64 => nccl::FLOAT64,
    };
    let operation = match operator {
        Operator::Sum => nccl::SUM,
        Operator::Min => nccl::MIN,
        Operator::Max => nccl::MAX,
    };
    Call::AllReduce { input, output, count, element, operation }
}

struct ReductionPlan {
    reducer: Arc<NcclReducer>,
    arguments: Arguments,
    call: Call,
    is_small: bool,
    signature: u64,
}

impl DevicePlan for ReductionPlan {
    fn load(&self) -> usize {
        if self.is_small { GRAPH_LOAD } else { 0 }
    }

    fn before_launch(&self, request: &Request, deadline: Time) -> Result<Footprint> {
        let (session, call, words) = (&self.reducer.session, self.call, self.arguments.words);
        session.prepare_to_connect(&[call], Awaited::Operation(request.number), deadline)?;
        let mut recorded = lock(&self.reducer.recorded);
        let index = recorded.iter().position(|known| known.call == call).unwrap_or(recorded.len());
        if self.is_small && index == recorded.len() && index < MAX_RECORDINGS && session.may_record() {
            let reducer = self.reducer.clone();
            let arguments_address = reducer.memory.address + ARGUMENTS + (1 + index as u64) * ARGUMENTS_BYTES;
            let job = session
                .run(move |session| session.record(|stream| reducer.enqueue(call, arguments_address, words, stream)));
            let recording =
                session
                    .device
                    .monitor
                    .await_with_peers(Awaited::Operation(request.number), deadline, || job.take())??;
            recorded.push(Recorded { call, recording, arguments_address, arguments: None });
        }
        let is_graph = index < recorded.len();
        Ok(Footprint { load: if is_graph { GRAPH_LOAD } else { 0 }, needs_own_stream: !is_graph })
    }

    fn enqueue(&self, request: &Request, stream: Stream, deadline: Time) -> Result<()> {
        let (reducer, call, mut wanted) = (&self.reducer, self.call, self.arguments);
        if reducer.needs_check_word() {
            wanted.check_word = hash::words([self.signature, request.collective.unwrap_or(0)]) | 1;
        }
        let upload = |address| {
            let entry = request.number % RING_ENTRIES * ARGUMENTS_BYTES;
            reducer.ring.write(entry, &[wanted]);
            reducer.ring.upload(entry, ARGUMENTS_BYTES, address, stream)
        };
        if let Some(recorded) = lock(&reducer.recorded).iter_mut().find(|known| known.call == call) {
            if recorded.arguments.replace(wanted) != Some(wanted) {
                upload(recorded.arguments_address)?;
            }
            return recorded.recording.launch(stream);
        }
        let (shared, arguments) = (reducer.clone(), reducer.memory.address + ARGUMENTS);
        upload(arguments)?;
        let job = reducer.session.run(move |_| shared.enqueue(call, arguments, wanted.words, stream));
        reducer.session.device.monitor.await_with_peers(Awaited::Operation(request.number), deadline, || job.take())?
    }
}
