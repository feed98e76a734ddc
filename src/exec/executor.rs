//! The path that every operation takes: make room, take a number, launch, wait, and confirm.

use super::backends::Backends;
use super::device::StreamOrder;
use super::messages::{Messages, SELECT_A_GPU};
use super::planning::{Plan, Work};
use super::recent_plans::RecentPlans;
use crate::Rank;
use crate::clock::{self, Time};
use crate::error::{Code, Error, Result};
use crate::gpu::Stream;
use crate::matching::MAX_UNFINISHED;
use crate::model::{GroupLabel, MemoryKind, Origin};
use crate::monitor::Monitor;
use crate::os::thread::{Pending, Worker};
use crate::route::device::ValidStream;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// When a blocking call began, and when it must return.
#[derive(Clone, Copy)]
pub struct CallTimes {
    /// On the monotonic clock, for the trace.
    began: Duration,
    pub deadline: Time,
}

impl Backends {
    /// Checks with the peers that their groups match, and plans. `deadline` is asked at the start of each step that waits.
    pub fn commit(&self, messages: &Messages, group: &GroupLabel, deadline: impl Fn() -> Time) -> Result<Plan> {
        let sorted = self.sort_for_commit(messages, deadline())?;
        self.monitor.enter(&sorted.operation, Origin::Group(group), deadline())?;
        self.plan_commit(sorted, deadline())
    }
}

/// One thread at a time uses it.
pub struct Executor {
    pub backends: Backends,
    pub last_posted: u64,
    recent_plans: RecentPlans,
    /// Started for the first very large group.
    planner: Option<Worker>,
    /// Each job that is planning in the background holds a reference.
    planners: Arc<()>,
}

impl Executor {
    pub fn new(backends: Backends) -> Executor {
        Executor { backends, last_posted: 0, recent_plans: RecentPlans::new(), planner: None, planners: Arc::default() }
    }

    pub fn monitor(&self) -> &Monitor {
        &self.backends.monitor
    }

    pub fn times(&self) -> CallTimes {
        self.part_of_call(Time::soon() + self.monitor().timeout().duration())
    }

    /// The start of a call that plans or posts.
    #[inline]
    pub fn begin(&self) -> Result<CallTimes> {
        let times = self.times();
        self.monitor().verdict()?;
        self.drive_if_needed(self.last_posted, None, times.deadline)?;
        self.await_planners(times.deadline).map(|()| times)
    }

    pub fn validate_stream(&self, stream: Stream) -> Result<ValidStream> {
        match &self.backends.device {
            Some(queue) => queue.device.validate_stream(stream),
            None if stream == Stream::NULL => Ok(ValidStream { stream, id: 0, capture: None }),
            None => Err(Error::argument(format!("the stream is not NULL, {SELECT_A_GPU}"))),
        }
    }

    pub fn plan_exchange(&mut self, messages: &Messages, deadline: Time) -> Result<Plan> {
        self.recent_plans
            .find_or_plan(messages, self.backends.plan_changes(), || self.backends.plan_exchange(messages, deadline))
    }

    /// Runs a job on a thread of its own, since its caller may have to return before that is done, as from planning a very
    /// large group.
    pub fn plan_in_background<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&Backends) -> Result<T> + Send + 'static,
    ) -> Result<Pending<T>> {
        let worker = match &mut self.planner {
            Some(worker) => worker,
            planner => {
                let started = self.backends.monitor.start_worker("gpuwire-plan", Duration::ZERO);
                let refuse = |error: Error| {
                    Error::unsupported(format!("{}; there is too little memory, or too many threads", error.text))
                };
                planner.insert(started.map_err(refuse)?.0)
            }
        };
        let held = (self.backends.clone(), self.planners.clone());
        Ok(worker.run(move || {
            let (backends, _planner) = held;
            job(&backends)
        }))
    }

    /// A commit that is still being planned talks to its peers, and captures our stream. Nothing else may meanwhile.
    #[inline]
    fn await_planners(&self, deadline: Time) -> Result<()> {
        if Arc::strong_count(&self.planners) == 1 { Ok(()) } else { self.await_planning(deadline) }
    }

    #[cold]
    fn await_planning(&self, deadline: Time) -> Result<()> {
        self.monitor().await_local("a large group is being planned", deadline, || {
            (Arc::strong_count(&self.planners) == 1).then_some(())
        })
    }

    /// Sends what it can of a plan on host memory, so that the checks and records of its post are made while that is on
    /// its way. If it says that it has, the plan must be posted next, or the communicator fail.
    #[inline]
    pub fn send_ahead(&self, plan: &Plan) -> bool {
        let Work::Host(work) = &plan.work else { return false };
        // The engine knows nothing of operations on the GPU, which may yet write what this one sends.
        let may_go = (self.backends.device.is_none() || self.has_finished_all())
            && !work.needs_mpi
            && !work.may_have_counts
            && Arc::strong_count(&self.planners) == 1;
        may_go && !self.monitor().is_failing() && self.backends.host_queue().send_ahead(work)
    }

    /// For a call whose plan is likely to be queued by a worker. One that must wait for room has nothing to gain.
    /// If the call then posts nothing, it must call `withdraw_early_start`.
    pub fn start_early(&self, order: StreamOrder) {
        if self.last_posted - self.monitor().progress.done() < MAX_UNFINISHED {
            self.backends.device_queue().start_early(order);
        }
    }

    /// Gives the call's error back, unless there is a worse one.
    #[cold]
    pub fn withdraw_early_start(&self, error: Error, deadline: Time) -> Error {
        let withdrawn = self.backends.device.iter().try_for_each(|queue| queue.streams.withdraw_early_start(deadline));
        withdrawn.err().unwrap_or(error)
    }

    /// Gives the operation's number.
    #[inline]
    pub fn post(&mut self, plan: &Plan, origin: Origin, order: StreamOrder, times: CallTimes) -> Result<u64> {
        match plan.work.on_host().filter(|work| work.needs_mpi || work.needs_caller) {
            Some(work) => self.post_through_mpi(plan, work.needs_caller, origin, order, times),
            None => self.submit(plan, origin, order, times),
        }
    }

    pub(super) fn submit(
        &mut self,
        plan: &Plan,
        origin: Origin,
        order: StreamOrder,
        CallTimes { began, deadline }: CallTimes,
    ) -> Result<u64> {
        if self.last_posted - self.monitor().progress.done() >= MAX_UNFINISHED {
            self.await_done(self.backends.routing.memory, self.last_posted + 1 - MAX_UNFINISHED, None, deadline)?;
        }
        match &plan.work {
            Work::Host(work) => work.prefetch_arrivals(),
            Work::Device(work) => self.backends.device_queue().await_room(work, order, deadline)?,
        }
        let request = self.monitor().enter(&plan.operation, origin, deadline)?;
        self.last_posted = request.number;
        match &plan.work {
            Work::Host(work) => self.backends.host_queue().launch(work, request.number, order.stream().is_none()),
            Work::Device(work) => {
                // The peers expect it now, so no error can leave the communicator usable.
                let launched = self.backends.device_queue().launch(work, &request, order, deadline);
                launched.map_err(|error| self.monitor().fail(error))?;
            }
        }
        if let Some(trace) = &self.backends.trace {
            trace.posted(began, &request, &plan.operation, self.monitor().label(request.number));
        }
        Ok(request.number)
    }

    /// Posts an operation and waits for it. Calling again would post it twice, so running out of time is a failure.
    pub fn post_and_finish(&mut self, plan: &Plan, origin: Origin, deadline: Time) -> Result<()> {
        let number = self.post(plan, origin, StreamOrder::Alone, self.part_of_call(deadline))?;
        let memory = if matches!(plan.work, Work::Host(_)) { MemoryKind::Host } else { MemoryKind::Device };
        if memory == MemoryKind::Host && self.finishes_on_host_at_once(number) {
            return Ok(());
        }
        let times = self.part_of_call(deadline);
        self.confirm("wait", times, self.await_done(memory, number, Some(number), deadline))
            .map_err(|error| self.monitor().fail(error))
    }

    pub(super) fn part_of_call(&self, deadline: Time) -> CallTimes {
        CallTimes { began: self.backends.trace.as_ref().map_or(Duration::ZERO, |_| clock::monotonic()), deadline }
    }

    pub(super) fn await_done(
        &self,
        memory: MemoryKind,
        number: u64,
        expected: Option<u64>,
        deadline: Time,
    ) -> Result<()> {
        self.drive_if_needed(number, expected, deadline)?;
        match memory {
            MemoryKind::Host => self.backends.host_queue().wait(number, expected, deadline),
            MemoryKind::Device => self.backends.device_queue().wait(number, expected, deadline),
        }
    }

    /// Ends a wait: OK only if all that has completed delivered the right bytes.
    pub(super) fn confirm(&self, call: &str, times: CallTimes, waited: Result<()>) -> Result<()> {
        let outcome = waited.and_then(|()| self.monitor().confirm(times.deadline));
        self.trace_call(call, times);
        outcome
    }

    /// Kills the communicator. The program may well end without a destroy now, so the trace is written first.
    pub fn fail(&self, error: Error) -> Error {
        self.backends.trace.iter().for_each(|trace| trace.save());
        self.monitor().fail(error)
    }

    pub fn trace_call(&self, call: &str, times: CallTimes) {
        self.backends.trace.iter().for_each(|trace| trace.waited(call, times.began, self.monitor().progress.done()));
    }

    /// Waits until the operation and all before it have delivered the right bytes.
    pub fn finish(&self, number: u64, deadline: Time) -> Result<()> {
        let times = self.part_of_call(deadline);
        self.confirm("wait", times, self.await_done(self.backends.routing.memory, number, None, deadline))
    }

    /// `finish` for all that has been posted, which before a blocking call is seldom anything.
    pub fn finish_all(&self, deadline: Time) -> Result<()> {
        if self.backends.trace.is_none() && self.has_finished_all() {
            return Ok(());
        }
        self.finish(self.last_posted, deadline)
    }

    #[inline]
    fn has_finished_all(&self) -> bool {
        self.monitor().progress.done() >= self.last_posted && self.can_report_ok()
    }

    /// `finish`, as a call of the application's.
    pub fn wait(&self, number: u64) -> Result<()> {
        self.backends.note_awaited(number);
        if self.finishes_at_once(number) { Ok(()) } else { self.finish(number, self.times().deadline) }
    }

    /// Spares a wait its deadline. Reading the clock is a twentieth of a small exchange in host memory.
    pub(super) fn finishes_at_once(&self, number: u64) -> bool {
        self.backends.device.is_none() && self.finishes_on_host_at_once(number)
    }

    fn finishes_on_host_at_once(&self, number: u64) -> bool {
        self.backends.trace.is_none() && self.backends.host_queue().try_finish(number) && self.can_report_ok()
    }

    /// Whether what has finished may be reported as OK without waiting for a peer.
    #[inline]
    fn can_report_ok(&self) -> bool {
        self.monitor().is_confirmed(&mut None) && !self.monitor().is_failing()
    }

    /// Whether `finish` would give OK at once.
    pub fn test(&self, number: u64) -> Result<bool> {
        let _reservation = self.reserve_for(number)?;
        self.backends.poll();
        let done = self.monitor().progress.done();
        if done < number {
            self.monitor().mpi.iter().for_each(|mpi| mpi.drive_once());
        }
        let is_confirmed = self.monitor().is_confirmed(&mut None);
        self.backends.trace.iter().for_each(|trace| trace.saw_done(done));
        self.backends.note_awaited(number);
        self.monitor().verdict().map(|()| done >= number && is_confirmed)
    }

    pub fn wait_stream(&self, stream: Stream) -> Result<()> {
        self.backends.note_awaited(self.last_posted);
        if self.finishes_at_once(self.last_posted) {
            return self.validate_stream(stream).map(drop);
        }
        let (times, stream) = (self.begin()?, self.validate_stream(stream)?);
        if stream.capture.is_some() {
            return Err(Error::argument(
                "the stream is capturing a CUDA graph, so there is nothing to wait for yet; end the capture, launch the \
                 graph, and then call gpuwire_wait_stream",
            ));
        }
        let waited = match &self.backends.device {
            Some(queue) => queue.wait_stream(stream, times.deadline),
            None => self.await_done(MemoryKind::Host, self.last_posted, None, times.deadline),
        };
        self.confirm("wait_stream", times, waited)
    }

    /// Holds the stream's later work until the operation is done. Nothing holds the host's.
    pub fn join(&self, number: u64, stream: ValidStream) -> Result<()> {
        let Some(queue) = &self.backends.device else { return Ok(()) };
        if queue.has_deferred() {
            self.drive_if_needed(number, None, self.times().deadline)?;
        }
        queue.streams.join(number, stream)
    }

    pub fn warm_up(&mut self, mut peers: BTreeSet<Rank>, deadline: Time) -> Result<()> {
        peers.remove(&self.monitor().topology.rank);
        if peers.is_empty() {
            return Ok(());
        }
        let plan = self.backends.plan_warm_up(peers, deadline)?;
        let needs_caller = plan.work.on_host().is_some_and(|work| work.needs_caller);
        if needs_caller {
            self.finish(self.last_posted, deadline)?;
        }
        self.backends.poll();
        if self.monitor().progress.done() == self.last_posted {
            return self.post_and_finish(&plan, Origin::Call, deadline);
        }
        // Behind this rank's own queued work, the rendezvous with the peers is enough.
        self.post(&plan, Origin::Call, StreamOrder::Alone, self.part_of_call(deadline)).map(|_| self.backends.poll())
    }

    /// Lets this rank's operations finish, and the peers receive what it has sent.
    pub fn leave(&mut self, deadline: Time) -> Result<()> {
        self.monitor().verdict()?;
        let finished = self
            .await_planners(deadline)
            .and_then(|()| self.await_done(self.backends.routing.memory, self.last_posted, None, deadline))
            .and_then(|()| self.await_replays(deadline));
        finished.map_err(|error| match error.code {
            Code::Busy => {
                Error::new(Code::Timeout, "gpuwire_destroy ran out of time with exchanges queued behind other work")
            }
            Code::Unsupported => {
                Error::new(Code::System, format!("gpuwire_destroy cannot finish the last exchange: {}", error.text))
            }
            _ => error,
        })?;
        self.monitor().await_delivery(deadline)
    }
}
