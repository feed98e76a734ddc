//! Reductions, broadcasts and allgathers through NCCL's own collectives.
//!
//! Between hosts, and beside replays, no shared memory shows that all ranks agree and that none has aborted. A small reduction shows both
//! with a checksum of its own. Any other is followed by a second sum: that of a check word, which each rank writes after
//! the collective unless it has failed.

use super::call_slot::Calls;
use super::carrier::{Carrier, all_reduce, cell_bytes};
use super::route::NcclRoute;
use super::session::Session;
use crate::clock::Time;
use crate::error::{Error, Result};
use crate::gpu::DeviceMemory;
use crate::gpu::kernel::{BEYOND_GPU, Gathered, Phase, ReductionJob, Status, THREADS, WARP};
use crate::gpu::nccl::Call;
use crate::hash;
use crate::matching::Request;
use crate::model::{Collective, DeviceBuffer, Element, Operator, Reduction};
use crate::monitor::Awaited;
use crate::route::device::Disposable;
use crate::route::device_part::{
    DevicePlan, FlaggedLaunch, Footprint, Marks, OwnCollectives, Submission, UsableStreams,
};
use crate::route::interface::{Planning, Retained};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Offsets in device memory.
const CHECK_WORD: u64 = 0;
const CELL: u64 = 256;

pub struct NcclCollectives {
    /// Its second half is for replays of the caller's graphs.
    memory: Arc<Disposable<DeviceMemory>>,
    session: Arc<Session>,
}

impl NcclCollectives {
    /// Only for our threads.
    pub fn new(route: &NcclRoute) -> Result<NcclCollectives> {
        let device = &route.session.device;
        let bytes = 2 * (CELL + cell_bytes(device.monitor.topology.size())).next_multiple_of(CELL);
        let memory = Arc::new(device.frees.wrap(DeviceMemory::new(&device.context, bytes)?));
        Ok(NcclCollectives { memory, session: route.session.clone() })
    }

    /// `ordinary` are the calls that may have carried the same collective outside a graph. NCCL is given `buffers`.
    fn check_capture(&self, ordinary: [Call; 2], buffers: &[DeviceBuffer]) -> Result<()> {
        let session = &self.session;
        if !session.is_warm() && session.unconnected(&ordinary).len() == ordinary.len() {
            return Err(Error::argument(
                "NCCL has yet to connect this collective, which it cannot do in a capture; first call gpuwire_warm_up_all, \
                 or make the same call outside a capture",
            ));
        }
        for buffer in buffers {
            if !session.may_capture_in_place(buffer, session.device.monitor.topology.is_one_host())? {
                return Err(Error::unsupported(
                    "this collective cannot be captured: it spans hosts, or a buffer is not from cudaMalloc or lies where a \
                     captured one was freed. In a graph NCCL would register it, and may then use freed pages or cut a \
                     message short; set NCCL_GRAPH_REGISTER=0 on every rank",
                ));
            }
        }
        Ok(())
    }
}

impl OwnCollectives for NcclCollectives {
    fn plan(
        self: Arc<Self>,
        (call, buffers, signature): (Collective, [DeviceBuffer; 2], u64),
        rounded: Option<DeviceBuffer>,
        barrier: Option<Box<dyn FlaggedLaunch>>,
        planning: Planning,
    ) -> Result<Arc<dyn DevicePlan>> {
        let ([input, output], device) = (buffers.map(|buffer| buffer.layout.address), &self.session.device);
        let (topology, is_captured) = (&device.monitor.topology, planning.is_captured());
        let memory = self.memory.address + if is_captured { self.memory.bytes / 2 } else { 0 };
        let (cell, is_checked) =
            (memory + CELL, !topology.is_one_host() || device.shared_with_replays.has_collectives());
        let carrier = |is_checked| Carrier::new(call, (topology, is_checked), cell, [input, output]);
        let (is_checked, ordinary) = (is_checked || is_captured, carrier(is_checked).call);
        let Carrier { call, gathered } = carrier(is_checked);
        if is_captured {
            // An exact sum's digits are ours, and are reduced in place, which registers nothing.
            let given = if gathered.is_none() && rounded.is_none() { &buffers[..] } else { &[] };
            self.check_capture([ordinary, carrier(false).call], given)?;
        }
        // A broadcast's root could finish before the others have even posted.
        let is_broadcast = matches!(call, Call::Broadcast { .. });
        let barrier = barrier.filter(|_| is_broadcast && !is_checked).map(Arc::from);
        let has_second_sum = gathered.is_none() && (is_checked || is_broadcast && barrier.is_none());
        let reduction = gathered.unwrap_or(Reduction::BARRIER);
        let job = ReductionJob {
            status: device.status(planning),
            input,
            output,
            rounded: rounded.map_or(0, |sum| sum.layout.address),
            cell: gathered.map_or(0, |_| cell),
            check_word: if has_second_sum { memory + CHECK_WORD } else { 0 },
            signature: hash::words([signature, is_captured.into()]),
            gathered: Gathered::new(topology.size(), reduction),
            bytes: reduction.bytes() as u32,
            rank: topology.rank,
            marks: if device.is_beyond_gpu(output) { BEYOND_GPU } else { 0 },
            unused: 0,
        };
        let job = Some(job).filter(|job| job.rounded | job.cell | job.check_word != 0);
        Ok(Arc::new(CollectivePlan {
            collectives: self,
            call,
            job,
            barrier,
            is_open: planning.is_open,
            is_connected: false.into(),
        }))
    }

    fn retained(&self) -> Retained {
        self.memory.clone()
    }
}

struct CollectivePlan {
    collectives: Arc<NcclCollectives>,
    call: Call,
    /// `None` if NCCL's call is all that it takes.
    job: Option<ReductionJob>,
    /// Only with no job. It follows the call, so that it is launched while that runs.
    barrier: Option<Arc<dyn FlaggedLaunch>>,
    /// As in `Planning`.
    is_open: bool,
    /// Set once NCCL has made its calls, which spares each post the search for their connections.
    is_connected: AtomicBool,
}

impl CollectivePlan {
    fn enqueue_calls(&self, submission: Submission) -> Result<()> {
        let (Submission { number_on_gpu, stream, .. }, session) = (submission, &self.collectives.session);
        let submit = |call, next| {
            session.hand_over(Calls::One(call, next), submission)?;
            if !self.is_connected.load(Relaxed) {
                session.note_connected(&[call]);
            }
            Ok(())
        };
        let Some(mut job) = self.job else { return submit(self.call, self.barrier.clone()) };
        job.status.number = number_on_gpu;
        let threads = (job.gathered.ranks.saturating_mul(job.bytes) / 8).clamp(1, THREADS).next_multiple_of(WARP);
        let run = |phase| session.device.kernel.launch_phase(phase, threads, &job, stream);
        // With the id of a captured operation, this phase would count the replay and log it a second time.
        let status = Status { captured: if self.is_open { 0 } else { job.status.captured }, ..job.status };
        session.device.kernel.launch_phase(Phase::CopyIn, threads, &ReductionJob { status, ..job }, stream)?;
        submit(self.call, None)?;
        if job.check_word != 0 {
            run(Phase::CheckWord)?;
            submit(all_reduce([job.check_word; 2], 1, Element::Uint64, Operator::Sum), None)?;
        }
        run(Phase::CopyOut)
    }
}

impl DevicePlan for CollectivePlan {
    fn load(&self) -> usize {
        0
    }

    fn is_queued_by_worker(&self) -> bool {
        self.job.is_none()
    }

    fn before_launch(&self, request: &Request, deadline: Time) -> Result<Footprint> {
        let marks = if self.job.is_some() { Marks::Kernels } else { Marks::Events };
        if self.is_connected.load(Relaxed) {
            return Ok(Footprint { load: 0, streams: UsableStreams::NotPerThread, marks });
        }
        let session = &self.collectives.session;
        let awaited = if request.number == 0 { Awaited::Capture } else { Awaited::Operation(request.number) };
        session.prepare_to_connect(&[self.call], awaited, deadline)?;
        // A capture has been refused unless it is connected. Another stream would give the graph a branch, which slows
        // all of its nodes.
        let streams = if request.number == 0 { UsableStreams::NotPerThread } else { session.streams_for(&[self.call]) };
        Ok(Footprint { load: 0, streams, marks })
    }

    fn enqueue(&self, submission: Submission) -> Result<()> {
        self.enqueue_calls(submission).map(|()| self.is_connected.store(true, Relaxed))
    }

    fn graph_hold(&self) -> Option<Retained> {
        let session = &self.collectives.session;
        Some(session.callers_graphs.hold(&session.device.context))
    }
}
