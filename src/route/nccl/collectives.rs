//! Reductions, broadcasts and allgathers through NCCL's own collectives.
//!
//! Between hosts, and beside replays, no shared memory shows that all ranks agree and that none has aborted. A small one
//! shows both with a checksum of its own. Any other is followed by a second sum: that of a check word, which each rank
//! writes after the collective unless it has failed.

use super::carrier::{Carrier, Gathering, cell_bytes};
use super::collective_steps::{CollectiveSteps, Launches};
use super::route::NcclRoute;
use super::session::Session;
use crate::clock::Time;
use crate::error::{Error, Result};
use crate::gpu::DeviceMemory;
use crate::gpu::kernel::{Gathered, NO_ROOT, Phase, ReductionJob};
use crate::gpu::nccl::Call;
use crate::hash;
use crate::matching::Request;
use crate::model::{Collective, DeviceBuffer, Reduction};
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
        &self,
        (call, buffers, signature): (Collective, [DeviceBuffer; 2], u64),
        rounded: Option<DeviceBuffer>,
        barrier: Option<Box<dyn FlaggedLaunch>>,
        planning: Planning,
    ) -> Result<Arc<dyn DevicePlan>> {
        let ([input, output], device) = (buffers.map(|buffer| buffer.layout.address), &self.session.device);
        let (topology, is_captured) = (&device.monitor.topology, planning.is_captured());
        let memory = self.memory.address + if is_captured { self.memory.bytes / 2 } else { 0 };
        // A broadcast's root could finish before the others have even posted.
        let is_broadcast = matches!(call, Collective::Broadcast { bytes: 1.., .. });
        let is_checked = !topology.is_one_host() || device.shared_with_replays.has_collectives();
        let is_checked = is_checked || is_broadcast && barrier.is_none();
        let cell = memory + CELL;
        let carrier = |is_checked| Carrier::new(call, (topology, is_checked), cell, [input, output]);
        let (is_checked, ordinary) = (is_checked || is_captured, carrier(is_checked).call);
        let Carrier { call, gathering } = carrier(is_checked);
        if is_captured {
            // A reduction in place registers nothing, and memory of ours may be registered within a host.
            let is_harmless = match gathering {
                Some(Gathering::Operands(_)) => true,
                Some(Gathering::Blocks(..)) => topology.is_one_host(),
                None => rounded.is_some(),
            };
            self.check_capture([ordinary, carrier(false).call], if is_harmless { &[] } else { &buffers })?;
        }
        let job = ReductionJob {
            status: device.status(planning),
            input,
            output,
            rounded: rounded.map_or(0, |sum| sum.layout.address),
            cell: gathering.map_or(0, |_| cell),
            check_word: if gathering.is_none() && is_checked { memory + CHECK_WORD } else { 0 },
            signature: hash::words([signature, is_captured.into()]),
            gathered: Gathered::new(topology.size(), Reduction::BARRIER),
            bytes: 0,
            rank: topology.rank,
            marks: device.fence_mark([output]),
            root: NO_ROOT,
        };
        let copying = [Phase::CopyIn, Phase::CopyOut];
        let launches = match gathering {
            Some(Gathering::Operands(reduction)) => {
                let (gathered, bytes) = (Gathered::new(topology.size(), reduction), reduction.bytes() as u32);
                Launches::Phases(ReductionJob { gathered, bytes, ..job }, copying)
            }
            Some(Gathering::Blocks(bytes, root)) => {
                let job = ReductionJob { bytes: bytes as u32, root: root.unwrap_or(NO_ROOT), ..job };
                Launches::Phases(job, [Phase::FillSlot, Phase::EmptySlots])
            }
            None if is_checked || rounded.is_some() => Launches::Phases(job, copying),
            None => barrier.filter(|_| is_broadcast).map_or(Launches::None, Launches::Barrier),
        };
        let steps = Arc::new(CollectiveSteps {
            padding: Default::default(),
            call,
            launches,
            is_open: planning.is_open,
            device: device.clone(),
            _memory: self.memory.clone(),
        });
        Ok(Arc::new(CollectivePlan { session: self.session.clone(), steps, is_connected: false.into() }))
    }

    fn retained(&self) -> Retained {
        self.memory.clone()
    }
}

struct CollectivePlan {
    session: Arc<Session>,
    steps: Arc<CollectiveSteps>,
    /// Set once NCCL has made its calls, which spares each post the search for their connections.
    is_connected: AtomicBool,
}

impl DevicePlan for CollectivePlan {
    fn load(&self) -> usize {
        0
    }

    fn is_queued_by_worker(&self) -> bool {
        true
    }

    fn before_launch(&self, request: &Request, deadline: Time) -> Result<Footprint> {
        let marks = if matches!(self.steps.launches, Launches::Phases(..)) { Marks::Kernels } else { Marks::Events };
        if self.is_connected.load(Relaxed) {
            return Ok(Footprint { load: 0, streams: UsableStreams::NotPerThread, marks });
        }
        let (session, calls) = (&self.session, self.steps.calls());
        let awaited = if request.number == 0 { Awaited::Capture } else { Awaited::Operation(request.number) };
        session.prepare_to_connect(&calls, awaited, deadline)?;
        // A capture has been refused unless it is connected. Another stream would give the graph a branch, which slows
        // all of its nodes.
        let streams = if request.number == 0 { UsableStreams::NotPerThread } else { session.streams_for(&calls) };
        Ok(Footprint { load: 0, streams, marks })
    }

    fn enqueue(&self, submission: Submission) -> Result<()> {
        self.session.hand_over(self.steps.clone(), None, submission)?;
        if !self.is_connected.load(Relaxed) {
            self.session.note_connected(&self.steps.calls());
            self.is_connected.store(true, Relaxed);
        }
        Ok(())
    }

    fn graph_hold(&self) -> Option<Retained> {
        Some(self.session.callers_graphs.hold(&self.session.device.context))
    }
}
