//! The merged launches of an operation, and how they get onto a stream.

use super::merge;
use super::replay::Replay;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::kernel::{CLOSE, Launch, OPEN};
use crate::gpu::{OwnStream, Stream};
use crate::matching::Request;
use crate::monitor::Awaited;
use crate::route::device::batch::Batch;
use crate::route::device::{Device, MAX_LOAD};
use crate::route::{DevicePart, DevicePlan, Footprint, GraphLaunch, Planning, SlotPeers, SlotWaits, Transfer};
use std::sync::Arc;

/// For all peers of a rank together: few enough to leave most multiprocessors wholly free.
const MAX_SPINNING_BLOCKS: u32 = 32;

struct KernelLaunch {
    /// Whom the stream waits for first, and whose slots the kernel then fills and frees.
    waits: SlotPeers,
    signals: SlotPeers,
    batch: Batch,
}

enum Method {
    /// One launch after another, with the waits and the transfer between them.
    Stepwise,
    /// The stream does all its waiting first, and the launches then follow unbroken.
    Unbroken(SlotPeers, Replay),
    /// The transfer and the launches round it are one graph.
    Captured(GraphLaunch),
}

pub struct MergedPlan {
    launches: Arc<Vec<KernelLaunch>>,
    method: Method,
    transfer: Option<Arc<dyn Transfer>>,
    slots: Option<Arc<dyn SlotWaits>>,
    _resources: Vec<Box<dyn Send + Sync>>,
    capture_stream: Arc<OwnStream>,
    device: Arc<Device>,
}

impl MergedPlan {
    /// With `is_paced`, the executor queues the launches one by one, between work of its own.
    pub fn new(
        device: &Arc<Device>,
        capture_stream: &Arc<OwnStream>,
        merged: DevicePart,
        is_paced: bool,
        planning: Planning,
    ) -> Result<MergedPlan> {
        let DevicePart { mut launches, transfer, slots, resources, .. } = merged;
        let is_interrupted = is_paced || transfer.is_some();
        if device.context.facts.is_under_mps && !is_interrupted {
            let local_peers = device.monitor.topology.local_size() as u32 - 1;
            launches = merge::spin(launches, MAX_SPINNING_BLOCKS / local_peers.max(1));
        }
        let unbroken = merge::waits_at_the_start(&launches).filter(|_| !is_interrupted);
        // Copies within the rank wait for nobody, so the watchdog need not hear of their start.
        let (last, has_peers) = (launches.len() - 1, is_interrupted || slots.is_some());
        let mut prepared = Vec::with_capacity(launches.len());
        for (index, launch) in launches.into_iter().enumerate() {
            let waits = merge::stream_waits(&launch);
            let mut batch = device.batch(launch.copies, launch.spinning.early_copies, planning)?;
            let marks = if index == 0 && has_peers { OPEN } else { 0 } | if index == last { CLOSE } else { 0 };
            batch.launch = Launch {
                marks: batch.launch.marks | marks,
                slot_bytes: slots.as_ref().map_or(0, |slots| slots.slot_bytes()),
                signal: [launch.peers.sending_to, launch.peers.receiving_from],
                awaited: launch.spinning.awaited,
                ..batch.launch
            };
            prepared.push(KernelLaunch { waits, signals: launch.peers, batch });
        }
        let mut plan = MergedPlan {
            launches: Arc::new(prepared),
            method: unbroken.map_or(Method::Stepwise, |waits| Method::Unbroken(waits, Replay::default())),
            transfer,
            slots,
            _resources: resources,
            capture_stream: capture_stream.clone(),
            device: device.clone(),
        };
        match (&plan.method, &plan.transfer) {
            _ if !planning.is_committed => {}
            (Method::Unbroken(_, replay), _) => plan.record(replay),
            // A stream's waits for slots change from post to post, and so cannot be in a graph.
            (_, Some(transfer)) if transfer.can_be_captured() && plan.slots.is_none() => {
                let (before, after) = (Box::new(plan.runner(0..1)), Box::new(plan.runner(1..last + 1)));
                plan.method = Method::Captured(transfer.clone().capture(before, after, planning.deadline)?);
            }
            _ => {}
        }
        Ok(plan)
    }

    /// Queues some of the launches, from any thread.
    fn runner(&self, range: std::ops::Range<usize>) -> impl FnOnce(Stream) -> Result<()> + Send + use<> {
        let (device, launches) = (self.device.clone(), self.launches.clone());
        move |stream| launches[range].iter().try_for_each(|launch| device.run(&launch.batch, stream))
    }

    fn record(&self, replay: &Replay) {
        replay.record(&self.device, &self.capture_stream, self.runner(0..self.launches.len()));
    }

    pub fn launches(&self) -> usize {
        self.launches.len()
    }

    /// Queues one launch behind its waits. After every `period` launches it lets CUDA's queue run out.
    pub fn enqueue_launch(
        &self,
        index: usize,
        period: usize,
        number: u64,
        stream: Stream,
        deadline: Time,
    ) -> Result<()> {
        let (device, launch) = (&self.device, &self.launches[index]);
        if index > 0 && index.is_multiple_of(period) {
            let has_run_out = || Some(device.context.is_idle(stream)).filter(|state| *state != Ok(false));
            device.monitor.await_with_peers(Awaited::Operation(number), deadline, has_run_out)??;
        }
        if let Some(slots) = &self.slots {
            slots.enqueue(launch.waits, (index == 0).then_some(number), stream)?;
            slots.count(launch.signals);
        }
        device.run(&launch.batch, stream)
    }

    fn enqueue_stepwise(&self, number: u64, stream: Stream, deadline: Time) -> Result<()> {
        for index in 0..self.launches.len() {
            self.enqueue_launch(index, MAX_LOAD, number, stream, deadline)?;
            if let Some(transfer) = self.transfer.as_ref().filter(|_| index == 0) {
                transfer.clone().enqueue(number, stream, deadline)?;
            }
        }
        Ok(())
    }
}

impl DevicePlan for MergedPlan {
    fn load(&self) -> usize {
        self.slots.as_ref().map_or(0, |_| self.launches.len())
            + self.transfer.as_ref().map_or(0, |transfer| transfer.load())
    }

    fn before_launch(&self, _: &Request, _: Time) -> Result<Footprint> {
        if let Method::Unbroken(_, replay) = &self.method
            && replay.is_due()
        {
            self.record(replay);
        }
        Ok(Footprint {
            load: self.load(),
            needs_own_stream: self.transfer.is_some() && matches!(self.method, Method::Stepwise),
        })
    }

    fn enqueue(&self, request: &Request, stream: Stream, deadline: Time) -> Result<()> {
        let (waits, replay) = match &self.method {
            Method::Stepwise => return self.enqueue_stepwise(request.number, stream, deadline),
            Method::Captured(launch) => return launch(stream),
            Method::Unbroken(waits, replay) => (waits, replay),
        };
        if let Some(slots) = &self.slots {
            slots.enqueue(*waits, Some(request.number), stream)?;
            self.launches.iter().for_each(|launch| slots.count(launch.signals));
        }
        match replay.graph() {
            Some(graph) => graph.launch(stream),
            None => self.launches.iter().try_for_each(|launch| self.device.run(&launch.batch, stream)),
        }
    }
}
