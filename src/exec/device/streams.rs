//! Orders each operation behind the one before it, and with the caller's work.

use crate::clock::{self, Time};
use crate::error::{Code, Error, Result};
use crate::gpu::{CudaEvent, Stream};
use crate::matching::{MAX_UNFINISHED, Request};
use crate::route::device::{Device, ValidStream};
use crate::route::{DevicePlan, Footprint, Marks, Submission, UsableStreams};
use crate::sync::lock;
use crate::timing::CLEANUP_PATIENCE;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

/// Behind so many unfinished operations, the GPU's time matters more than how soon the host hears of an end.
const LONG_QUEUE: u64 = 8;

/// How an operation is ordered with the caller's work.
#[derive(Clone, Copy, Debug)]
pub enum StreamOrder {
    /// After the stream's earlier work, and before its later work.
    Within(ValidStream),
    /// After the stream's earlier work.
    After(ValidStream),
    /// With no stream: the caller waits for it at once.
    Alone,
}

impl StreamOrder {
    pub fn stream(self) -> Option<ValidStream> {
        if let StreamOrder::Within(stream) | StreamOrder::After(stream) = self { Some(stream) } else { None }
    }
}

struct InFlight {
    number: u64,
    number_on_gpu: u64,
    load: usize,
    /// Its tables and buffers are in use.
    _plan: Arc<dyn DevicePlan>,
}

struct Launched {
    last_number: u64,
    last_stream: u64,
    last_has_kernels: bool,
    in_flight: VecDeque<InFlight>,
    /// Of all that are in flight.
    load: usize,
}

impl Launched {
    fn forget_finished(&mut self, done: u64) {
        while let Some(oldest) = self.in_flight.front().filter(|oldest| oldest.number <= done) {
            self.load -= oldest.load;
            self.in_flight.pop_front();
        }
    }
}

pub struct Streams {
    bridge: CudaEvent,
    launched: Mutex<Launched>,
    /// How many operations have been launched. It changes only under the lock.
    last_on_gpu: AtomicU64,
    /// The present call has requested an early start, which may not have been served.
    has_early_start: AtomicBool,
    device: Arc<Device>,
}

impl Streams {
    pub fn new(device: &Arc<Device>) -> Result<Streams> {
        let in_flight = VecDeque::with_capacity(MAX_UNFINISHED as usize + 1);
        Ok(Streams {
            bridge: CudaEvent::new(&device.context)?,
            launched: Mutex::new(Launched {
                last_number: 0,
                last_stream: 0,
                last_has_kernels: true,
                in_flight,
                load: 0,
            }),
            last_on_gpu: 0.into(),
            has_early_start: false.into(),
            device: device.clone(),
        })
    }

    fn last_ending(&self) -> &CudaEvent {
        self.device.events.end(self.last_on_gpu.load(SeqCst))
    }

    /// The stream has run out, so what was launched on it has finished.
    pub fn note_idle(&self, stream: ValidStream) -> Result<()> {
        let Device { events, monitor, .. } = &*self.device;
        if events.is_any_watched() && lock(&self.launched).last_stream == stream.id {
            events.note_finished(self.last_on_gpu.load(SeqCst), &monitor.progress);
        }
        events.poll(&monitor.progress)
    }

    /// Lets go of the plans that have finished, and gives the load of the rest.
    pub fn queued_load(&self) -> usize {
        let mut launched = lock(&self.launched);
        launched.forget_finished(self.device.monitor.progress.done());
        launched.load
    }

    /// For a call that is likely to post within this stream a plan that a worker queues. It must launch, or withdraw.
    pub fn start_early(&self, stream: Stream) {
        self.device.early_start.request(self.last_on_gpu.load(Relaxed) + 1, stream);
        self.has_early_start.store(true, Relaxed);
    }

    /// The caller may destroy its stream once the call has returned, so a record that does not end is a failure.
    #[inline]
    pub fn withdraw_early_start(&self, deadline: Time) -> Result<()> {
        if !self.has_early_start.load(Relaxed) {
            return Ok(());
        }
        self.has_early_start.store(false, Relaxed);
        let (monitor, withdraw) = (&self.device.monitor, || self.device.early_start.withdraw());
        let is_withdrawn =
            clock::poll_for(deadline, || withdraw().then_some(true).or(monitor.is_failing().then_some(false)));
        if is_withdrawn == Some(true) || clock::poll_until(Time::now() + CLEANUP_PATIENCE, withdraw) {
            return Ok(());
        }
        monitor.verdict().and(Err(Error::new(Code::Timeout, "cuEventRecord did not return")))
    }

    pub fn launch(
        &self,
        plan: &Arc<dyn DevicePlan>,
        request: &Request,
        order: StreamOrder,
        deadline: Time,
    ) -> Result<()> {
        let (device, number) = (&self.device, request.number);
        let Footprint { load, streams, marks } = plan.before_launch(request, deadline)?;
        let _entered = device.context.enter()?;
        let mut launched = lock(&self.launched);
        // A drain on another thread either sees this, or has seen the failure that stops it.
        device.begun.store(number, SeqCst);
        if device.monitor.is_failing() {
            device.begun.store(launched.last_number, SeqCst);
            return device.monitor.verdict();
        }
        let target = match (order, streams) {
            (StreamOrder::Within(callers), UsableStreams::Any) => callers,
            (StreamOrder::Within(callers), UsableStreams::NotPerThread) if !callers.stream.is_per_thread() => callers,
            _ => ValidStream { stream: device.own.stream, id: device.own.id, capture: None },
        };
        let other = order.stream().filter(|callers| callers.id != target.id);
        if let Some(callers) = other {
            self.bridge.record(callers.stream)?;
            self.bridge.hold(target.stream)?;
        }
        // Even an operation that shows as done may have a last few writes to make.
        let previous = std::mem::replace(&mut launched.last_number, number);
        let changes_stream = std::mem::replace(&mut launched.last_stream, target.id) != target.id && previous > 0;
        if changes_stream {
            self.last_ending().hold(target.stream)?;
        }
        device.await_uploads(target.stream)?;
        let (events, progress, number_on_gpu) =
            (&device.events, &device.monitor.progress, self.last_on_gpu.load(Relaxed) + 1);
        let starts_early =
            self.has_early_start.load(Relaxed) && plan.is_queued_by_worker() && other.is_none() && !changes_stream;
        if !starts_early {
            self.withdraw_early_start(deadline)?;
        }
        let has_kernels = marks != Marks::Events;
        let ends_by_event = marks == Marks::KernelsOrEvent && number - progress.done() > LONG_QUEUE;
        if !has_kernels && !starts_early {
            events.start(number_on_gpu).record(target.stream)?;
        }
        let submission = Submission {
            number,
            number_on_gpu,
            follows_kernel: std::mem::replace(&mut launched.last_has_kernels, has_kernels),
            ends_by_event,
            stream: target.stream,
            deadline,
        };
        let enqueued = plan.enqueue(submission);
        launched.in_flight.push_back(InFlight { number, number_on_gpu, load, _plan: plan.clone() });
        launched.load += load;
        let recorded = events.end(number_on_gpu).record(target.stream);
        self.last_on_gpu.store(number_on_gpu, SeqCst);
        enqueued.and(recorded)?;
        self.has_early_start.store(false, Relaxed);
        if !has_kernels || ends_by_event {
            events.watch(number_on_gpu, !has_kernels, progress);
        }
        match (order, other) {
            (StreamOrder::Within(_), Some(callers)) => self.last_ending().hold(callers.stream),
            _ => Ok(()),
        }
    }

    /// Adds to the last operation, which is on our own stream.
    pub fn extend_last(&self, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<()> {
        let (_entered, _launched) = (self.device.context.enter()?, lock(&self.launched));
        if self.device.monitor.is_failing() {
            return Ok(());
        }
        enqueue(self.device.own.stream).and(self.last_ending().record(self.device.own.stream))
    }

    /// Holds the stream's later work until the operation is done. All of it must have been queued.
    pub fn join(&self, number: u64, stream: ValidStream) -> Result<()> {
        let launched = lock(&self.launched);
        let is_unfinished = number > self.device.monitor.progress.done();
        match launched.in_flight.iter().rfind(|operation| is_unfinished && operation.number == number) {
            Some(operation) => {
                let _entered = self.device.context.enter()?;
                self.device.events.end(operation.number_on_gpu).hold(stream.stream)
            }
            None => Ok(()),
        }
    }

    /// Gives an error if the context has a fault, as from one of the application's kernels.
    pub fn has_run_out(&self) -> Result<bool> {
        self.device.context.with(|| self.last_ending().has_happened())
    }

    /// Waits until the streams have run out, when nothing holds them and no more will be launched. Only for our threads.
    pub fn settle(&self) {
        drop(lock(&self.launched));
        // An error means that the context is dead, and then nothing runs either.
        clock::poll_until(Time::NEVER, || self.has_run_out() != Ok(false));
        let synced = self.device.context.with(|| self.device.sync_own_stream());
        self.device.is_context_dead.store(synced.is_err(), SeqCst);
        self.device.has_settled.store(true, SeqCst);
    }

    /// Only once it has settled.
    pub fn forget_all(&self) {
        let mut launched = lock(&self.launched);
        let in_flight = std::mem::take(&mut launched.in_flight);
        launched.load = 0;
        drop(launched);
        drop(in_flight);
    }
}
