//! The executor's side of a GPU: planning, making room for a launch, waiting, and the end.

use super::merge;
use super::plan::MergedPlan;
use super::streams::{StreamOrder, Streams};
use crate::clock::{self, Time};
use crate::error::Result;
use crate::gpu::OwnStream;
use crate::model::{DeviceBuffer, Stage};
use crate::route::device::{Device, MAX_LOAD, ValidStream, batch, hold_exit};
use crate::route::{DevicePart, DevicePlan, Planning, Reducer, Routes};
use crate::timing::{CLEANUP_PATIENCE, DEVICE_SPIN};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

pub struct DeviceQueue {
    pub routes: Routes<DeviceBuffer, DevicePart>,
    pub reducer: Option<Arc<dyn Reducer>>,
    pub streams: Arc<Streams>,
    capture_stream: Arc<OwnStream>,
    is_freeing: Arc<AtomicBool>,
    is_checking: Arc<AtomicBool>,
    pub device: Arc<Device>,
}

fn idle(waited: Duration) {
    if waited < DEVICE_SPIN { std::hint::spin_loop() } else { clock::pause(waited) }
}

impl DeviceQueue {
    /// Only for our threads.
    pub fn new(
        device: Arc<Device>,
        routes: Routes<DeviceBuffer, DevicePart>,
        reducer: Option<Arc<dyn Reducer>>,
    ) -> Result<DeviceQueue> {
        let (streams, capture_stream) = (Arc::new(Streams::new(&device)?), Arc::new(OwnStream::new(&device.context)?));
        Ok(DeviceQueue {
            routes,
            reducer,
            streams,
            capture_stream,
            is_freeing: Arc::default(),
            is_checking: Arc::default(),
            device,
        })
    }

    pub fn plan(&self, stages: Vec<Stage<DeviceBuffer>>, planning: Planning) -> Result<Arc<dyn DevicePlan>> {
        if planning.is_committed {
            self.free_deferred();
        }
        let own_copies = batch::wholes(&stages[0].own_copies)?;
        let shares = self.routes.split(stages).filter(|(_, share)| share.iter().any(Stage::has_flows));
        let parts = shares.map(|(route, share)| route.plan(share, planning));
        Ok(Arc::new(MergedPlan::new(&self.device, &self.capture_stream, merge::merge(parts, own_copies)?, planning)?))
    }

    /// Waits until CUDA's queue has room for the plan, or is empty, and no free of ours holds the driver's lock.
    /// Inside CUDA, those waits would have no bound. It is the last chance to say BUSY.
    pub fn await_room(&self, plan: &dyn DevicePlan, order: StreamOrder, deadline: Time) -> Result<()> {
        let load = plan.load();
        let has_room = || {
            let queued = self.streams.queued_load();
            Ok((load == 0 || queued <= MAX_LOAD.saturating_sub(load)) && !self.is_freeing.load(SeqCst))
        };
        self.device.monitor.await_own(deadline, has_room, idle)?;
        match order.stream() {
            // The rest is queued as the first launches run, and by then it is too late to say BUSY.
            Some(callers) if load > MAX_LOAD => self.wait_stream(callers, deadline),
            _ => Ok(()),
        }
    }

    /// `expected` is as for `Monitor::await_operation`.
    pub fn wait(&self, number: u64, expected: Option<u64>, deadline: Time) -> Result<()> {
        let monitor = &self.device.monitor;
        monitor
            .await_operation(expected, deadline, || Ok(monitor.progress.done() >= number), idle)
            .map(|()| self.free_deferred())
    }

    pub fn wait_stream(&self, stream: ValidStream, deadline: Time) -> Result<()> {
        let Device { context, monitor, .. } = &*self.device;
        context
            .with(|| monitor.await_own(deadline, || context.is_idle(stream.stream), idle))
            .map(|()| self.free_deferred())
    }

    /// It stays a little for the frees, so that they are over before the application queues more. They take longer
    /// only behind its work on other streams.
    fn free_deferred(&self) {
        self.streams.queued_load();
        if !self.device.frees.is_empty() && self.device.is_quiet() && !self.is_freeing.swap(true, SeqCst) {
            let (device, is_freeing) = (self.device.clone(), self.is_freeing.clone());
            self.device.cleanup.run_unattended(move || {
                device.free_if_quiet();
                is_freeing.store(false, SeqCst);
                Ok(())
            });
            clock::poll_until(Time::now() + CLEANUP_PATIENCE, || !self.is_freeing.load(SeqCst));
        }
    }

    /// Looks for a fault in the context, after which nothing would ever run again, and for the routes' errors.
    pub fn check(&self) {
        if !self.is_checking.swap(true, SeqCst) {
            let (streams, is_checking) = (self.streams.clone(), self.is_checking.clone());
            self.device.cleanup.run_unattended(move || {
                let state = streams.has_run_out();
                is_checking.store(false, SeqCst);
                state.map(drop)
            });
        }
        self.routes.all.iter().for_each(|(_, route)| route.check());
    }

    pub fn halt(&self) {
        if self.device.teardown.begin_halt(self.device.is_quiet()) {
            self.halt_routes();
        }
    }

    fn halt_routes(&self) {
        hold_exit();
        let (holding, streams, device) =
            (AtomicUsize::new(self.routes.all.len()), self.streams.clone(), self.device.clone());
        let released = Arc::new(move || {
            if holding.fetch_sub(1, SeqCst) == 1 {
                streams.settle();
                // Behind whatever the cleanup thread is still doing in CUDA.
                let teardown = device.teardown.clone();
                device.cleanup.run_unattended(move || {
                    teardown.finish_halt();
                    Ok(())
                });
            }
        });
        self.routes.all.iter().for_each(|(_, route)| route.halt(released.clone()));
    }

    /// Lets go of everything, in the background, since that waits for the device. After a failure it must be halted.
    pub fn close(self: Arc<Self>, deadline: Time) {
        if self.device.teardown.resume_halt() {
            self.halt_routes();
        }
        self.device.cleanup.clone().run_unattended(move || {
            self.streams.settle();
            self.streams.forget_all();
            self.device.free_if_quiet();
            self.routes.all.iter().for_each(|(_, route)| route.clone().close(deadline));
            Ok(())
        });
    }
}
