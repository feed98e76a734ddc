//! The executor's side of a GPU: planning, making room for a launch, waiting, and the end.

use super::graphs::CallersGraphs;
use super::merge;
use super::plan::MergedPlan;
use super::staged::StagedPlan;
use super::streams::{StreamOrder, Streams};
use super::summing::SummingPlan;
use crate::clock::{self, Time};
use crate::error::Result;
use crate::exec::host::{HostQueue, HostWork};
use crate::gpu::OwnStream;
use crate::gpu::kernel::{CopyTask, SumJob};
use crate::matching::Request;
use crate::model::{Collective, DeviceBuffer, InPlace, Reduction, Schedule, Stage, exact_sum};
use crate::os::thread::Worker;
use crate::route::device::{Device, MAX_LOAD, ValidStream, batch, hold_exit};
use crate::route::{DevicePart, DevicePlan, OwnCollectives, Planning, Retained, Routes};
use crate::sync::lock;
use crate::timing::{CLEANUP_PATIENCE, DEVICE_SPIN};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const POLLS_BETWEEN_EVENTS: u32 = 64;

#[derive(Clone)]
pub struct DeviceWork {
    pub plan: Arc<dyn DevicePlan>,
    /// The same plan, if the host has a share in it.
    staged: Option<Arc<StagedPlan>>,
}

impl DeviceWork {
    pub fn on_host(&self) -> Option<&HostWork> {
        self.staged.as_ref().map(|staged| &*staged.work)
    }
}

/// What an operation has beside its flows.
#[derive(Default)]
pub struct DeviceExtras {
    /// They make a launch of their own, once everything has been sent and received.
    pub last_copies: Vec<CopyTask>,
    /// What its buffers use of our own.
    pub memory: Option<Box<dyn Send + Sync>>,
}

pub struct DeviceQueue {
    pub routes: Routes<DeviceBuffer, DevicePart>,
    pub own_collectives: Option<Arc<dyn OwnCollectives>>,
    pub streams: Arc<Streams>,
    pub graphs: CallersGraphs,
    host: Option<Arc<HostQueue>>,
    /// The last operation, for as long as it has launches that wait for the caller to queue them.
    deferred: Mutex<Option<Arc<StagedPlan>>>,
    has_deferred: AtomicBool,
    capture_stream: Arc<OwnStream>,
    is_freeing: Arc<AtomicBool>,
    is_checking: Arc<AtomicBool>,
    /// Polls events for the watchdog, if operations can leave their marks to those. Any other thread of ours may be stuck.
    watcher: Option<Worker>,
    is_watching: Arc<AtomicBool>,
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
        own_collectives: Option<Arc<dyn OwnCollectives>>,
        host: Option<Arc<HostQueue>>,
        watcher: Option<Worker>,
    ) -> Result<DeviceQueue> {
        let (streams, capture_stream) = (Arc::new(Streams::new(&device)?), Arc::new(OwnStream::new(&device.context)?));
        Ok(DeviceQueue {
            routes,
            own_collectives,
            streams,
            graphs: CallersGraphs::new(&device),
            host,
            deferred: Mutex::default(),
            has_deferred: false.into(),
            capture_stream,
            is_freeing: Arc::default(),
            is_checking: Arc::default(),
            watcher,
            is_watching: Arc::default(),
            device,
        })
    }

    pub fn plan(
        &self,
        stages: Vec<Stage<DeviceBuffer>>,
        goes_by_size: bool,
        extras: DeviceExtras,
        planning: Planning,
    ) -> Result<DeviceWork> {
        if planning.is_committed {
            self.free_deferred();
        }
        let own_copies = batch::own_copies(&stages[0].own_copies, self.device.monitor.topology.rank)?;
        let shares =
            self.routes.split(stages, goes_by_size, planning).filter(|(_, share)| share.iter().any(Stage::has_flows));
        let parts = shares.map(|(route, share)| route.plan(share, planning));
        self.prepare(merge::merge(parts, own_copies)?, extras, planning)
    }

    pub fn plan_collective(
        &self,
        schedule: &Schedule,
        (call, buffers @ [input, output], signature): (Collective, [DeviceBuffer; 2], u64),
        planning: Planning,
    ) -> Result<DeviceWork> {
        let Collective::ExactSum { count, element } = call else {
            return self.plan_transfers(schedule, (call, buffers, signature), None, planning);
        };
        let reduction = (Collective::Reduction(exact_sum::REDUCTION), [self.device.wide_sum(planning); 2], signature);
        let opening = planning.is_captured().then(|| self.device.batch(Vec::new(), 0, planning)).transpose()?;
        let planning = Planning { is_open: opening.is_some(), ..planning };
        let DeviceWork { plan, staged } = self.plan_transfers(schedule, reduction, Some(output), planning)?;
        let job = SumJob {
            input: input.layout.address,
            count,
            counters: self.device.status(planning).counters,
            element: element as u64,
        };
        let plan = Arc::new(SummingPlan { opening, job, reduction: plan, device: self.device.clone() });
        Ok(DeviceWork { plan, staged })
    }

    /// `rounded` is as for `OwnCollectives::plan`.
    fn plan_transfers(
        &self,
        schedule: &Schedule,
        (call, buffers, signature): (Collective, [DeviceBuffer; 2], u64),
        rounded: Option<DeviceBuffer>,
        planning: Planning,
    ) -> Result<DeviceWork> {
        let extras = DeviceExtras { last_copies: Vec::from_iter(rounded.iter().map(batch::rounding)), memory: None };
        let goes_by_size = self.routes.goes_by_size(call);
        if !schedule.steps.is_empty() && !call.is_pairwise() {
            let whole = |call, buffers| {
                self.routes.all.iter().find_map(|(_, route)| route.plan_collective(call, buffers, signature, planning))
            };
            if let Some(part) = whole(call, buffers) {
                return self.prepare(merge::merge([part].into_iter(), Vec::new())?, extras, planning);
            }
            if let Some(route) = self.own_collectives.as_ref().filter(|_| !goes_by_size) {
                let barrier = whole(Collective::Reduction(Reduction::BARRIER), Default::default()).transpose()?;
                let plan =
                    route.plan((call, buffers, signature), rounded, barrier.and_then(|part| part.flagged), planning)?;
                return Ok(DeviceWork { plan, staged: None });
            }
        }
        self.plan(schedule.stages(call, buffers, InPlace::Always, signature), goes_by_size, extras, planning)
    }

    fn prepare(&self, mut part: DevicePart, extras: DeviceExtras, planning: Planning) -> Result<DeviceWork> {
        part.resources.extend(extras.memory);
        let rounds = part.rounds.take();
        let launches = MergedPlan::new(
            &self.device,
            &self.capture_stream,
            (part, extras.last_copies),
            rounds.is_some(),
            planning,
        )?;
        let Some(rounds) = rounds else { return Ok(DeviceWork { plan: Arc::new(launches), staged: None }) };
        let (host, lag) = (self.host.clone().expect("what is staged has routes for host memory"), rounds.lag as u64);
        let (work, device) = (host.plan_rounds(rounds, planning)?, self.device.clone());
        let staged = Arc::new(StagedPlan { launches, work, lag, host, device, latest: Mutex::default() });
        Ok(DeviceWork { plan: staged.clone(), staged: Some(staged) })
    }

    /// What the operations that have been planned for the caller's graphs use of ours.
    pub fn retained(&self) -> Vec<Retained> {
        let of_routes = self.routes.all.iter().flat_map(|(_, route)| route.retained());
        let of_collectives = self.own_collectives.iter().map(|route| route.retained());
        self.device.retained().into_iter().chain(of_routes).chain(of_collectives).collect()
    }

    pub fn launch(&self, work: &DeviceWork, request: &Request, order: StreamOrder, deadline: Time) -> Result<()> {
        self.streams.launch(&work.plan, request, order, deadline)?;
        if let Some(staged) = work.staged.as_ref().filter(|staged| !staged.is_all_queued()) {
            *lock(&self.deferred) = Some(staged.clone());
            self.has_deferred.store(true, SeqCst);
        }
        Ok(())
    }

    /// As `Streams::start_early`, unless the event's record could block, or another thread could not name the stream.
    pub fn start_early(&self, order: StreamOrder) {
        if let StreamOrder::Within(ValidStream { stream, .. }) = order
            && !stream.is_per_thread()
            && !self.is_freeing.load(SeqCst)
        {
            self.streams.start_early(stream);
        }
    }

    pub fn has_deferred(&self) -> bool {
        self.has_deferred.load(SeqCst)
    }

    /// Queues the launches for which the host has moved the rounds.
    pub fn queue_deferred(&self, deadline: Time) -> Result<()> {
        let mut deferred = lock(&self.deferred);
        if let Some(staged) = deferred.as_ref().filter(|staged| staged.can_queue_more()) {
            self.streams.extend_last(|stream| staged.queue_more(stream, deadline))?;
            deferred.take_if(|staged| staged.is_all_queued());
            self.has_deferred.store(deferred.is_some(), SeqCst);
        }
        Ok(())
    }

    /// Waits until CUDA's queue has room for the plan, or is empty, and no free of ours holds the driver's lock.
    /// Inside CUDA, those waits would have no bound. It is the last chance to say BUSY.
    pub fn await_room(&self, work: &DeviceWork, order: StreamOrder, deadline: Time) -> Result<()> {
        let load = work.plan.load();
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
        let Device { events, monitor, .. } = &*self.device;
        let is_marked = || monitor.progress.done() >= number;
        let is_done = || Ok(is_marked() || events.poll_up_to(number, &monitor.progress).map(|()| is_marked())?);
        monitor.await_operation(expected, deadline, is_done, idle).map(|()| self.end_wait())
    }

    pub fn wait_stream(&self, stream: ValidStream, deadline: Time) -> Result<()> {
        let Device { context, monitor, .. } = &*self.device;
        let mut polls = 0u32;
        let is_idle = || {
            if context.is_idle(stream.stream)? {
                return self.streams.note_idle(stream).map(|()| true);
            }
            // Asking the events too would prolong a brief wait.
            polls = polls.wrapping_add(1);
            if polls.is_multiple_of(POLLS_BETWEEN_EVENTS) { self.device.done().map(|_| false) } else { Ok(false) }
        };
        context.with(|| monitor.await_own(deadline, is_idle, idle)).map(|()| self.end_wait())
    }

    fn end_wait(&self) {
        self.graphs.forget_destroyed();
        self.free_deferred();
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

    /// Brings `Progress` up to date with the events. It makes no CUDA call itself, and stays only a little for them.
    pub fn refresh_progress(&self) {
        self.poll_in_background();
        clock::poll_until(Time::now() + CLEANUP_PATIENCE, || !self.is_watching.load(SeqCst));
    }

    fn poll_in_background(&self) {
        let watcher = self.watcher.as_ref().filter(|_| self.device.events.is_any_watched());
        if let Some(watcher) = watcher.filter(|_| !self.is_watching.swap(true, SeqCst)) {
            let (device, is_watching) = (self.device.clone(), self.is_watching.clone());
            watcher.run_unattended(move || {
                let (before, polled) = (device.monitor.progress.position(), device.done());
                is_watching.store(false, SeqCst);
                if device.monitor.progress.position() != before {
                    device.monitor.wake();
                }
                polled.map(drop)
            });
        }
    }

    /// Looks for progress, for a fault in the context, after which nothing would ever run again, and for the routes' errors.
    pub fn check(&self) {
        self.poll_in_background();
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
        // A graph of the caller's may yet be replayed, with no peer to answer.
        self.device.monitor.release_kernels();
        self.device.cleanup.clone().run_unattended(move || {
            self.streams.settle();
            self.graphs.let_go();
            self.streams.forget_all();
            lock(&self.deferred).take();
            self.device.free_if_quiet();
            self.routes.all.iter().for_each(|(_, route)| route.clone().close(deadline));
            Ok(())
        });
    }
}
