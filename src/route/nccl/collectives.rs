//! Reductions, broadcasts and allgathers through NCCL's own collectives.
//!
//! Between hosts no shared memory shows that all ranks agree and that none has aborted. A second sum shows both:
//! that of a check word, which each rank writes after the collective unless it has failed.

use super::carrier::{Carrier, all_reduce, cell_bytes};
use super::route::NcclRoute;
use super::session::{GRAPH_LOAD, Recording, Session};
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::kernel::{Arguments, Phase, ReductionJob, THREADS};
use crate::gpu::nccl::Call;
use crate::gpu::{DeviceMemory, Stream};
use crate::hash;
use crate::matching::{MAX_UNFINISHED, Request};
use crate::model::{Collective, DeviceBuffer, Element, Operator, Reduction};
use crate::monitor::Awaited;
use crate::route::device::{Disposable, Table};
use crate::route::device_part::{DevicePlan, Footprint, OwnCollectives};
use crate::sync::lock;
use std::sync::{Arc, Mutex};

/// The first so many kinds of small reduction get a graph, which spares the thread that NCCL starts for each call.
/// Every rank meets them in the same order, and so replays the same capture. That is safe between hosts too: rings and
/// trees register nothing for a reduction in place, and the cell keeps its address for the communicator's life.
const MAX_RECORDINGS: usize = 32;

/// Each graph has arguments of its own, which are uploaded only when they differ.
const ARGUMENTS_BYTES: u64 = size_of::<Arguments>() as u64;
/// Arguments wait for their upload in a ring, with an entry for each operation that can be unfinished.
const RING_ENTRIES: u64 = MAX_UNFINISHED + 1;

/// Offsets in device memory. The first arguments are those of reductions without a graph.
const CHECK_WORD: u64 = 0;
const ARGUMENTS: u64 = CHECK_WORD + 16;
const CELL: u64 = (ARGUMENTS + (1 + MAX_RECORDINGS as u64) * ARGUMENTS_BYTES).next_multiple_of(256);

struct Recorded {
    carrier: Carrier,
    recording: Recording,
    arguments_address: u64,
    /// What was last uploaded there.
    arguments: Option<Arguments>,
}

pub struct NcclCollectives {
    memory: Disposable<DeviceMemory>,
    ring: Table,
    recorded: Mutex<Vec<Recorded>>,
    session: Arc<Session>,
}

impl NcclCollectives {
    /// Only for our threads.
    pub fn new(route: &NcclRoute) -> Result<NcclCollectives> {
        let device = &route.session.device;
        let bytes = CELL + cell_bytes(device.monitor.topology.size());
        let memory = device.frees.wrap(DeviceMemory::new(&device.context, bytes)?);
        let ring = device.tables.take(RING_ENTRIES * ARGUMENTS_BYTES, false, Time::NEVER)?;
        Ok(NcclCollectives { memory, ring, recorded: Mutex::default(), session: route.session.clone() })
    }

    /// Whether some ranks can see neither this one's signatures nor its failure in shared memory, or could finish
    /// before it has posted, as in a broadcast.
    fn needs_check_word(&self, carrier: &Carrier) -> bool {
        !self.session.device.monitor.topology.is_one_host() || matches!(carrier.call, Call::Broadcast { .. })
    }

    fn cell(&self) -> u64 {
        self.memory.address + CELL
    }

    /// Only for the NCCL thread.
    fn enqueue(&self, carrier: Carrier, arguments: u64, stream: Stream) -> Result<()> {
        let (session, device) = (&self.session, &self.session.device);
        let gathered = carrier.gathered.unwrap_or(Reduction::BARRIER);
        let job = ReductionJob {
            arguments,
            cell: self.cell(),
            check_word: self.memory.address + CHECK_WORD,
            ranks: device.monitor.topology.size().into(),
            counters: device.counters.address,
            progress: device.progress.device_address,
            gathered: gathered.count as u32,
            rank: device.monitor.topology.rank,
            element: gathered.element as u32,
            operator: gathered.operator as u32,
        };
        let threads = (carrier.cell_words as u32).clamp(1, THREADS);
        let run = |phase| device.kernel.launch_phase(phase, threads, &job, stream);
        run(Phase::CopyIn)?;
        session.submit(&[carrier.call], stream)?;
        if self.needs_check_word(&carrier) {
            run(Phase::CheckWord)?;
            session.submit(&[all_reduce([job.check_word; 2], 1, Element::Uint64, Operator::Sum)], stream)?;
        }
        run(Phase::CopyOut)
    }
}

impl OwnCollectives for NcclCollectives {
    fn plan(
        self: Arc<Self>,
        call: Collective,
        buffers: [DeviceBuffer; 2],
        rounded: Option<DeviceBuffer>,
        signature: u64,
    ) -> Arc<dyn DevicePlan> {
        let ([input, output], device) = (buffers.map(|buffer| buffer.layout.address), &self.session.device);
        let topology = &device.monitor.topology;
        let carrier = Carrier::new(call, [topology.rank, topology.size()], self.cell(), [input, output]);
        let arguments = Arguments {
            input,
            output,
            words: if carrier.is_small() { call.block_bytes() / 4 } else { 0 },
            check_word: 0,
            is_beyond_gpu: device.is_beyond_gpu(output).into(),
            rounded: rounded.map_or(0, |sum| sum.layout.address),
        };
        Arc::new(CollectivePlan { collectives: self, arguments, carrier, signature })
    }
}

struct CollectivePlan {
    collectives: Arc<NcclCollectives>,
    arguments: Arguments,
    carrier: Carrier,
    signature: u64,
}

impl DevicePlan for CollectivePlan {
    fn load(&self) -> usize {
        if self.carrier.is_small() { GRAPH_LOAD } else { 0 }
    }

    fn before_launch(&self, request: &Request, deadline: Time) -> Result<Footprint> {
        let (session, carrier) = (&self.collectives.session, self.carrier);
        session.prepare_to_connect(&[carrier.call], Awaited::Operation(request.number), deadline)?;
        let mut recorded = lock(&self.collectives.recorded);
        let index = recorded.iter().position(|known| known.carrier == carrier).unwrap_or(recorded.len());
        if self.carrier.is_small() && index == recorded.len() && index < MAX_RECORDINGS && session.may_record() {
            let collectives = self.collectives.clone();
            let arguments_address = collectives.memory.address + ARGUMENTS + (1 + index as u64) * ARGUMENTS_BYTES;
            let job = session
                .run(move |session| session.record(|stream| collectives.enqueue(carrier, arguments_address, stream)));
            let recording =
                session
                    .device
                    .monitor
                    .await_with_peers(Awaited::Operation(request.number), deadline, || job.take())??;
            recorded.push(Recorded { carrier, recording, arguments_address, arguments: None });
        }
        let is_graph = index < recorded.len();
        Ok(Footprint { load: if is_graph { GRAPH_LOAD } else { 0 }, needs_own_stream: !is_graph })
    }

    fn enqueue(&self, request: &Request, stream: Stream, deadline: Time) -> Result<()> {
        let (collectives, carrier, mut wanted) = (&self.collectives, self.carrier, self.arguments);
        if collectives.needs_check_word(&carrier) {
            wanted.check_word = hash::words([self.signature, request.collective.unwrap_or(0)]) | 1;
        }
        let upload = |address| {
            let entry = request.number % RING_ENTRIES * ARGUMENTS_BYTES;
            collectives.ring.write(entry, &[wanted]);
            collectives.ring.upload(entry, ARGUMENTS_BYTES, address, stream)
        };
        if let Some(recorded) = lock(&collectives.recorded).iter_mut().find(|known| known.carrier == carrier) {
            if recorded.arguments.replace(wanted) != Some(wanted) {
                upload(recorded.arguments_address)?;
            }
            return recorded.recording.launch(stream);
        }
        let (shared, arguments) = (collectives.clone(), collectives.memory.address + ARGUMENTS);
        upload(arguments)?;
        let job = collectives.session.run(move |_| shared.enqueue(carrier, arguments, stream));
        collectives
            .session
            .device
            .monitor
            .await_with_peers(Awaited::Operation(request.number), deadline, || job.take())?
    }
}
