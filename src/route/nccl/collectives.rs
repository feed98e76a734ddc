//! Reductions, broadcasts and allgathers through NCCL's own collectives.
//!
//! Between hosts no shared memory shows that all ranks agree and that none has aborted. A small reduction shows both
//! with a checksum of its own. Any other is followed by a second sum: that of a check word, which each rank writes after
//! the collective unless it has failed.

use super::carrier::{Carrier, all_reduce, cell_bytes};
use super::route::NcclRoute;
use super::session::Session;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::DeviceMemory;
use crate::gpu::kernel::{BEYOND_GPU, Gathered, Phase, ReductionJob, THREADS, WARP};
use crate::gpu::nccl::Call;
use crate::matching::Request;
use crate::model::{Collective, DeviceBuffer, Element, Operator, Reduction};
use crate::monitor::Awaited;
use crate::route::device::Disposable;
use crate::route::device_part::{DevicePlan, FlaggedLaunch, Footprint, OwnCollectives, Submission};
use std::sync::Arc;

/// Offsets in device memory.
const CHECK_WORD: u64 = 0;
const CELL: u64 = 256;

pub struct NcclCollectives {
    memory: Disposable<DeviceMemory>,
    session: Arc<Session>,
}

impl NcclCollectives {
    /// Only for our threads.
    pub fn new(route: &NcclRoute) -> Result<NcclCollectives> {
        let device = &route.session.device;
        let bytes = CELL + cell_bytes(device.monitor.topology.size());
        let memory = device.frees.wrap(DeviceMemory::new(&device.context, bytes)?);
        Ok(NcclCollectives { memory, session: route.session.clone() })
    }
}

impl OwnCollectives for NcclCollectives {
    fn plan(
        self: Arc<Self>,
        (call, buffers, signature): (Collective, [DeviceBuffer; 2], u64),
        rounded: Option<DeviceBuffer>,
        barrier: Option<Box<dyn FlaggedLaunch>>,
    ) -> Arc<dyn DevicePlan> {
        let ([input, output], device) = (buffers.map(|buffer| buffer.layout.address), &self.session.device);
        let (topology, cell) = (&device.monitor.topology, self.memory.address + CELL);
        let Carrier { call, gathered } = Carrier::new(call, topology, cell, [input, output]);
        // A broadcast's root could finish before the others have even posted.
        let is_broadcast = matches!(call, Call::Broadcast { .. });
        let barrier = barrier.filter(|_| is_broadcast);
        let has_second_sum = gathered.is_none() && (!topology.is_one_host() || is_broadcast && barrier.is_none());
        let reduction = gathered.unwrap_or(Reduction::BARRIER);
        let job = ReductionJob {
            status: device.status(0),
            input,
            output,
            rounded: rounded.map_or(0, |sum| sum.layout.address),
            cell: gathered.map_or(0, |_| cell),
            check_word: if has_second_sum { self.memory.address + CHECK_WORD } else { 0 },
            signature,
            gathered: Gathered::new(topology.size(), reduction),
            bytes: reduction.bytes() as u32,
            rank: topology.rank,
            marks: if device.is_beyond_gpu(output) { BEYOND_GPU } else { 0 },
            unused: 0,
        };
        let job = Some(job).filter(|job| job.rounded | job.cell | job.check_word != 0);
        Arc::new(CollectivePlan { collectives: self, call, job, barrier })
    }
}

struct CollectivePlan {
    collectives: Arc<NcclCollectives>,
    call: Call,
    /// `None` if NCCL's call is all that it takes.
    job: Option<ReductionJob>,
    barrier: Option<Box<dyn FlaggedLaunch>>,
}

impl DevicePlan for CollectivePlan {
    fn load(&self) -> usize {
        0
    }

    fn before_launch(&self, request: &Request, deadline: Time) -> Result<Footprint> {
        let session = &self.collectives.session;
        session.prepare_to_connect(&[self.call], Awaited::Operation(request.number), deadline)?;
        Ok(Footprint { load: 0, streams: session.streams_for(&[self.call]), has_kernels: self.job.is_some() })
    }

    fn enqueue(&self, submission: Submission) -> Result<()> {
        let (Submission { number_on_gpu, stream, .. }, session) = (submission, &self.collectives.session);
        let submit = |call| session.run_for(submission, move |session| session.submit(&[call], stream));
        self.barrier.iter().try_for_each(|barrier| barrier.enqueue(0, number_on_gpu, stream))?;
        let Some(mut job) = self.job else { return submit(self.call) };
        job.status.number = number_on_gpu;
        let threads = (job.gathered.ranks.saturating_mul(job.bytes) / 8).clamp(1, THREADS).next_multiple_of(WARP);
        let run = |phase| session.device.kernel.launch_phase(phase, threads, &job, stream);
        run(Phase::CopyIn)?;
        submit(self.call)?;
        if job.check_word != 0 {
            run(Phase::CheckWord)?;
            submit(all_reduce([job.check_word; 2], 1, Element::Uint64, Operator::Sum))?;
        }
        run(Phase::CopyOut)
    }
}
