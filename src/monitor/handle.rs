//! The machine behind its lock, as every thread of a communicator uses it.

use super::machine::{Action, Event, Machine, Outcome};
use crate::clock::{self, Now, Time, Timeout};
use crate::control::{ControlBlock, Failure};
use crate::error::{Code, Error, Result};
use crate::matching::{Operation, Pairs, Progress, ReplayLog, Request};
use crate::model::{BadCount, Name, Origin, Topology};
use crate::mpi::Mpi;
use crate::os::net::Waker;
use crate::os::thread::Worker;
use crate::sync::lock;
use crate::timing::{
    ABORT_HEAD_START, EXIT_LIMIT, EXIT_LINGER, LAST_ROUND_PATIENCE, OVERTIME, PRINT_AT_EXIT, PRINT_PATIENCE,
};
use crate::{Rank, logging, os};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

/// The exit status under `GPUWIRE_ON_FAILURE_EXIT`: EX_SOFTWARE of sysexits.h.
pub const EXIT_STATUS: i32 = 70;

/// What the monitor may ask of the executor. None of these makes a CUDA call, or waits without a bound.
pub trait Supervised: Send + Sync {
    /// Operations are unfinished: look for progress and for errors.
    fn check(&self);
    /// The communicator is dead and the peers know it: free the streams. Called once.
    fn halt(&self);
    /// The process is about to end, with no exit handlers.
    fn before_exit(&self);
}

pub struct MonitorSettings {
    pub timeout: Timeout,
    pub exits_on_failure: bool,
    pub mpi: Option<Arc<Mpi>>,
}

pub(super) struct Inner {
    pub machine: Machine,
    /// For the monitor thread to carry out.
    pub actions: Vec<Action>,
    /// The control block's count when the machine was last told who has left.
    departures: u64,
    /// After how many entries the log of replays was found to lack one, and when first.
    pub gap_in_log: Option<(u64, Time)>,
}

pub struct Monitor {
    pub topology: Arc<Topology>,
    pub block: ControlBlock,
    pub pairs: Pairs,
    pub progress: Progress,
    pub replay_log: Arc<ReplayLog>,
    pub(super) has_captured: AtomicBool,
    /// Waits drive it.
    pub mpi: Option<Arc<Mpi>>,
    inner: Mutex<Inner>,
    /// Copies of the machine's state, for the paths that take no lock.
    is_unsound: AtomicBool,
    timeout: AtomicU64,
    pub(super) uses_leases: AtomicBool,
    pub(super) waker: Waker,
    pub(super) supervised: Mutex<Option<Arc<dyn Supervised>>>,
}

/// The machine, brought up to date with what the GPU and the host's other ranks have written.
pub(super) struct Locked<'a> {
    pub monitor: &'a Monitor,
    pub inner: MutexGuard<'a, Inner>,
    pub now: Now,
    /// Whether the monitor thread has to be woken when the lock is released.
    pub wakes_thread: bool,
}

impl Locked<'_> {
    pub fn machine(&mut self) -> &mut Machine {
        &mut self.inner.machine
    }

    pub fn step(&mut self, event: Event) {
        let Inner { machine, actions, .. } = &mut *self.inner;
        let before = actions.len();
        actions.extend(machine.step(event, self.now));
        self.settle(before);
    }

    #[inline]
    pub fn post(&mut self, operation: &Arc<Operation>, origin: Origin) -> Request {
        let request = self.inner.machine.post(operation, origin, self.now);
        self.take_any_actions();
        request
    }

    #[inline]
    fn take_any_actions(&mut self) {
        if self.inner.machine.has_actions() || !self.inner.machine.is_sound() {
            self.take_actions();
        }
    }

    #[cold]
    fn take_actions(&mut self) {
        let Inner { machine, actions, .. } = &mut *self.inner;
        let before = actions.len();
        actions.extend(machine.take_actions());
        self.settle(before);
    }

    #[inline]
    fn settle(&mut self, first_new: usize) {
        if !self.inner.machine.is_sound() && !self.monitor.is_unsound.swap(true, SeqCst) {
            self.wakes_thread = true;
        }
        if self.inner.actions.len() > first_new {
            self.act_at_once(first_new);
        }
    }

    /// Carries out the actions that cannot wait for the monitor thread. None of them blocks.
    #[cold]
    fn act_at_once(&mut self, first_new: usize) {
        self.wakes_thread = true;
        let is_urgent =
            |action: &mut Action| matches!(action, Action::Claim(_) | Action::Print { .. } | Action::Warn(_));
        for action in self.inner.actions.extract_if(first_new.., is_urgent).collect::<Vec<_>>() {
            match action {
                Action::Claim(failure) => {
                    self.monitor.block.claim_failure(failure);
                    self.adopt_host_failure();
                }
                Action::Print { report, is_elected: true, exits } => print_failure(&report, exits),
                Action::Print { report, .. } => log::info!("{}", report.text),
                Action::Warn(text) => log::warn!("{text}"),
                _ => unreachable!("only urgent actions were taken"),
            }
        }
    }

    fn adopt_host_failure(&mut self) {
        let Monitor { topology, block, .. } = self.monitor;
        let corrupt = || Failure::own(topology.rank, &Error::new(Code::Internal, "shared memory is corrupt"));
        self.monitor.release_kernels();
        self.step(Event::HostFailed(block.failure().unwrap_or_else(corrupt)));
    }

    #[cold]
    fn read_failures_and_departures(&mut self) {
        let Monitor { topology, block, progress, .. } = self.monitor;
        if std::mem::replace(&mut self.inner.departures, block.departures()) != self.inner.departures {
            let departed = topology.local_peers().filter(|&(local, _)| block.has_left(local));
            departed.for_each(|(_, peer)| self.step(Event::Left(peer)));
        }
        if block.has_failure() && !self.inner.machine.has_failed() {
            self.adopt_host_failure();
        }
        if let Some((number, label)) = progress.alarm() {
            self.hear_alarm(progress, number, label);
        }
    }

    pub fn hear_alarm(&mut self, progress: &Progress, number: u64, label: u32) {
        let bad_count = progress.bad_count(label).map(|count| Event::BadCount { number, count });
        self.step(bad_count.unwrap_or(Event::Alarm { number, peer: label }));
    }

    pub fn read_deaths(&mut self) {
        let Monitor { topology, block, .. } = self.monitor;
        for (local, peer) in topology.local_peers().filter(|&(local, _)| block.has_died(local)) {
            self.step(Event::Died { peer, exit_order: block.exit_order(local), exit_cause: block.exit_cause(local) });
        }
    }

    /// A rank that may have received wrong bytes confirms nothing.
    pub fn publish_done(&self) {
        if self.inner.machine.is_sound() {
            self.monitor.block.publish_done(self.inner.machine.queue.position.done);
        }
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.monitor.block.publish_activity(self.inner.machine.activity());
        if self.wakes_thread {
            self.monitor.waker.wake();
        }
    }
}

impl Monitor {
    pub(super) fn new(
        topology: Arc<Topology>,
        block: ControlBlock,
        pairs: Pairs,
        settings: MonitorSettings,
    ) -> Result<Monitor> {
        let machine = Machine::new(topology.clone(), settings.timeout, settings.exits_on_failure, Now::read());
        Ok(Monitor {
            topology,
            block,
            pairs,
            progress: Progress::new()?,
            replay_log: Arc::new(ReplayLog::new()?),
            has_captured: false.into(),
            mpi: settings.mpi,
            inner: Mutex::new(Inner { machine, actions: Vec::new(), departures: 0, gap_in_log: None }),
            is_unsound: false.into(),
            timeout: settings.timeout.nanos().into(),
            uses_leases: false.into(),
            waker: Waker::new().map_err(|cause| Error::system("make an eventfd", cause))?,
            supervised: Mutex::default(),
        })
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_> {
        let inner = lock(&self.inner);
        // A lease vouches for a completion only if the clock is read after it.
        let position = self.progress.position();
        let replays_done = self.has_captured.load(Relaxed).then(|| self.replay_log.progress.done());
        let mut locked = Locked { monitor: self, inner, now: Now::read(), wakes_thread: false };
        if position != locked.inner.machine.queue.position {
            locked.inner.machine.observe(position, locked.now);
            locked.take_any_actions();
        }
        if let Some(done) = replays_done {
            locked.read_replays(done);
        }
        if self.is_failing() || self.block.departures() != locked.inner.departures {
            locked.read_failures_and_departures();
        }
        locked
    }

    /// For an event after which the monitor thread should look at once.
    pub(super) fn tell(&self, event: Event) {
        let mut locked = self.lock();
        locked.step(event);
        locked.wakes_thread = true;
    }

    /// Waits until this rank's death would be noticed, and its notices would get round.
    pub fn await_links(&self, deadline: Time) -> Result<()> {
        let is_linked = self.poll_until(deadline + OVERTIME, || self.is_failing() || self.lock().machine().is_linked());
        self.verdict()?;
        if is_linked { Ok(()) } else { Err(self.fail(Error::new(Code::Timeout, "the control channel did not start"))) }
    }

    pub fn supervise(&self, executor: Arc<dyn Supervised>) {
        *lock(&self.supervised) = Some(executor);
        self.waker.wake();
    }

    /// Keeps MPI moving until every rank is out of create's last round: one may need that of this rank, which could
    /// next block in NCCL or CUDA. The verdict of create stands, whatever comes of this.
    pub fn await_last_round(&self) {
        let deadline = Time::now() + LAST_ROUND_PATIENCE;
        for (above, below) in self.topology.relays_above().zip(self.topology.relays_below()) {
            self.tell(Event::Created(above));
            self.poll_until(deadline, || self.is_failing() || self.lock().machine().has_heard_created(below));
        }
    }

    pub fn open(&self) {
        self.tell(Event::Opened);
    }

    /// Has the monitor thread say goodbye, and end. A dead communicator's routes are halted first.
    pub fn stop(&self, deadline: Time) {
        self.tell(Event::Stop(deadline));
    }

    pub fn is_stopping(&self) -> bool {
        self.lock().machine().is_stopping()
    }

    pub fn timeout(&self) -> Timeout {
        Timeout::from_nanos(self.timeout.load(Relaxed))
    }

    pub fn set_timeout(&self, timeout: Timeout) {
        self.timeout.store(timeout.nanos(), Relaxed);
        self.tell(Event::TimeoutSet(timeout));
    }

    pub fn set_name(&self, name: Option<Name>) {
        self.lock().step(Event::Named(name));
    }

    pub fn set_step(&self, step: i64) {
        self.lock().step(Event::Stepped(step));
    }

    /// True as soon as `verdict` would give an error. It takes no lock and never waits.
    #[inline]
    pub fn is_failing(&self) -> bool {
        self.is_unsound.load(SeqCst)
            || self.block.has_failure()
            || self.progress.has_alarm()
            || self.replay_log.progress.has_alarm()
    }

    /// From now on no kernel of ours waits for a peer.
    pub fn release_kernels(&self) {
        [&self.progress, &self.replay_log.progress].into_iter().for_each(Progress::mark_failed);
    }

    /// OK, or what killed the communicator. Read it after seeing a completion, and before believing one.
    #[inline]
    pub fn verdict(&self) -> Result<()> {
        if self.is_failing() { Err(self.await_failure()) } else { Ok(()) }
    }

    /// The machine's own timers bound this wait. It is ticked from here too, in case its thread gets no CPU time.
    #[cold]
    pub(super) fn await_failure(&self) -> Error {
        let report = clock::poll_for(Time::now() + OVERTIME, || {
            let mut locked = self.lock();
            if let Outcome::Failed(report) = locked.machine().outcome() {
                return Some(report.clone());
            }
            locked.step(Event::Tick);
            None
        });
        self.exit_if_asked();
        logging::flush_unless_blocked(PRINT_PATIENCE);
        report.unwrap_or_else(|| Error::new(Code::Internal, "a bug in gpuwire: a failure got no report"))
    }

    /// The monitor thread ends the process once the peers know. The application must not run on meanwhile.
    fn exit_if_asked(&self) {
        if self.lock().machine().exits() {
            clock::poll_until(Time::now() + EXIT_LIMIT, || false);
            os::process::exit_at_once(EXIT_STATUS);
        }
    }

    /// Reports an error of this rank's own, without waiting for the verdict.
    pub fn report_error(&self, error: Error) {
        self.tell(Event::Error(error));
    }

    /// For what has come from `peer` in the running operation.
    pub fn report_wrong_signature(&self, peer: Rank) {
        self.tell(Event::WrongSignature { number: self.progress.done() + 1, peer });
    }

    /// For a send of the running operation.
    pub fn report_bad_count(&self, count: BadCount) {
        self.tell(Event::BadCount { number: self.progress.done() + 1, count });
    }

    /// The number that the next collective will have, on every rank.
    pub fn next_collective(&self) -> u64 {
        self.lock().machine().queue.collectives + 1
    }

    /// Tells every rank that this one cannot call MPI for that collective.
    pub fn report_without_mpi(&self, collective: u64) {
        self.tell(Event::WithoutMpi(collective));
    }

    pub fn is_without_mpi(&self, collective: u64) -> bool {
        self.lock().machine().without_mpi_from().is_some_and(|first| first <= collective)
    }

    /// Starts a thread for jobs. One that fails with nobody waiting for it kills the communicator.
    pub fn start_worker(self: &Arc<Self>, name: &str, linger: Duration) -> Result<(Worker, JoinHandle<()>)> {
        let monitor = self.clone();
        Worker::start(name, linger, move |error| match error.code {
            // A refusal is given again when its call is repeated.
            code if code.leaves_usable() => {}
            Code::Internal if monitor.is_stopping() || monitor.is_failing() => log::error!("{}", error.text),
            _ if monitor.is_stopping() => log::info!("{}", error.text),
            _ => monitor.report_error(error),
        })
    }

    /// Kills the communicator with an error of this rank's own, and gives what it died of.
    pub fn fail(&self, error: Error) -> Error {
        // These two promise a communicator that can go on.
        let code = match error.code {
            Code::Busy => Code::Timeout,
            Code::Unsupported => Code::System,
            code => code,
        };
        self.report_error(Error { code, ..error });
        self.await_failure()
    }

    /// The error that killed the communicator, without the report round it, and the rank whose own error it was.
    pub fn cause(&self) -> Option<(Error, Rank)> {
        self.lock().machine().cause()
    }

    pub fn abort(&self, reason: String) {
        self.tell(Event::Aborted(reason));
        // The caller may exit next, and the reason should be out by then.
        self.give_actions_a_head_start();
        logging::flush_unless_blocked(PRINT_PATIENCE);
        self.exit_if_asked();
    }

    fn give_actions_a_head_start(&self) {
        clock::poll_until(Time::now() + ABORT_HEAD_START, || self.topology.is_one_host());
    }

    pub fn has_unfinished(&self) -> bool {
        self.lock().machine().queue.has_unfinished()
    }

    /// Has the executor bring `progress` up to date, in the background.
    pub fn look_for_progress(&self) {
        let executor = lock(&self.supervised).clone();
        executor.into_iter().for_each(|executor| executor.check());
    }

    /// For when the executor has found progress that the monitor thread has yet to see.
    pub fn wake(&self) {
        self.waker.wake();
    }

    /// Tells the peers that this process is exiting with exchanges unfinished.
    pub fn report_unclean_exit(&self) {
        self.tell(Event::UncleanExit);
    }

    /// Lets the peers tell this rank's death from those that the launcher causes afterwards.
    pub(super) fn announce_exit(&self) {
        let mut locked = self.lock();
        if locked.machine().is_stopping() || !locked.machine().is_sound() {
            return;
        }
        locked.read_deaths();
        if locked.machine().knows_of_a_loss() {
            // This exit may be the launcher's doing, and this rank the only witness of the death that came first.
            return locked.step(Event::Tick);
        }
        self.block.mark_exiting(locked.inner.machine.earlier_failure(locked.now.time));
        locked.step(Event::Exiting);
        drop(locked);
        self.give_actions_a_head_start();
    }

    pub fn warn(&self, text: &str) {
        let mut locked = self.lock();
        let heading = locked.machine().heading();
        locked.step(Event::Warning(format!("{heading}: {text}")));
    }

    /// The failure's report, or else the state of a live communicator.
    pub fn report(&self) -> String {
        self.verdict()
            .err()
            .map(|error| error.text)
            .unwrap_or_else(|| self.lock().machine().healthy_report(Time::now()))
    }
}

/// Prints a failure. One that ends the process is printed whatever the log level.
pub fn print_failure(error: &Error, exits: bool) {
    if exits { logging::print(&error.text) } else { log::error!("{}", error.text) }
}

/// Gives the report time to get out, whichever rank prints it, before the launcher learns of an exit and kills them all.
pub fn await_report(has_printed: bool) {
    logging::flush(PRINT_AT_EXIT);
    if !has_printed {
        std::thread::sleep(EXIT_LINGER);
    }
}

pub fn exit_after_failure(has_printed: bool) -> ! {
    await_report(has_printed);
    os::process::exit_at_once(EXIT_STATUS)
}
