//! Decides which thread drives the engine, and how each passes the time.

use super::engine::Engine;
use super::unawaited;
use super::work::{HostExtras, HostWork};
use crate::clock::Time;
use crate::error::{Result, catching};
use crate::model::{Buffer, Stage};
use crate::monitor::Monitor;
use crate::mpi::ThreadLevel;
use crate::os;
use crate::os::doorbell::Doorbell;
use crate::route::{HostPart, HostRounds, Planning, Routes};
use crate::sync::lock;
use crate::timing::{HOST_SLEEP, HOST_SPIN, HOST_YIELD, MAX_POLL_SLEEP, NEVER, YIELD_LIMIT};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const UNTIMED_PASSES: usize = 64;

pub struct HostQueue {
    monitor: Arc<Monitor>,
    pub routes: Routes<Buffer, HostPart>,
    engine: Mutex<Engine>,
    /// A caller that waits drives the engine itself, and the progress thread stands aside.
    is_caller_waiting: AtomicBool,
    is_closed: AtomicBool,
    /// The last operation that the caller has asked after.
    awaited: AtomicU64,
    /// Of all the operations on device memory that it has been given.
    rounds: AtomicU64,
}

impl HostQueue {
    /// Until it has a progress thread, it serves only operations that the caller waits for at once.
    pub fn new(monitor: &Arc<Monitor>, routes: Routes<Buffer, HostPart>) -> Arc<HostQueue> {
        let engine = Mutex::new(Engine::new(2 * monitor.topology.local_size()));
        Arc::new(HostQueue {
            monitor: monitor.clone(),
            routes,
            engine,
            is_caller_waiting: false.into(),
            is_closed: false.into(),
            awaited: 0.into(),
            rounds: 0.into(),
        })
    }

    pub fn start_progress_thread(self: &Arc<Self>) -> Result<JoinHandle<()>> {
        let queue = self.clone();
        os::thread::spawn("gpuwire-host", move || {
            let outcome = catching(|| {
                queue.make_progress();
                Ok(())
            });
            outcome.unwrap_or_else(|bug| queue.monitor.report_error(bug));
        })
    }

    /// Whether the progress thread can take the caller's place in MPI too.
    pub fn moves_mpi_by_itself(&self) -> bool {
        self.monitor.mpi.as_ref().is_some_and(|mpi| mpi.thread_level() == ThreadLevel::Multiple)
    }

    pub fn plan(&self, stages: Vec<Stage<Buffer>>, extras: HostExtras, planning: Planning) -> Result<Arc<HostWork>> {
        let others_need_mpi = extras.others_need_mpi;
        let mut work = HostWork::new(&self.routes, stages, extras, planning)?;
        work.needs_caller = work.needs_mpi && !self.moves_mpi_by_itself();
        work.needs_mpi |= others_need_mpi;
        Ok(Arc::new(work))
    }

    pub fn plan_rounds(
        &self,
        HostRounds { stages, memory, .. }: HostRounds,
        planning: Planning,
    ) -> Result<Arc<HostWork>> {
        let needs_caller = !self.moves_mpi_by_itself();
        let mut work = HostWork { needs_caller, rounds: stages.len() as u64, ..HostWork::default() };
        for round in stages {
            work.extend(&self.routes, round, Some(&memory), planning)?;
            work.stages.last_mut().expect("a round has a stage").ends_round = true;
        }
        Ok(Arc::new(work))
    }

    /// As `Engine::send_ahead`.
    pub fn send_ahead(&self, work: &HostWork) -> bool {
        lock(&self.engine).send_ahead(work)
    }

    /// With `is_awaited` the caller waits for it at once.
    pub fn launch(&self, work: &Arc<HostWork>, number: u64, is_awaited: bool) {
        let mut engine = lock(&self.engine);
        engine.push(work.clone());
        engine.advance(&self.monitor);
        if is_awaited {
            return;
        }
        let (is_pressing, is_suspect) =
            (engine.is_pressing(), engine.unawaited.add(&work.stages, number, self.awaited.load(Relaxed)));
        drop(engine);
        if is_pressing {
            self.wake_progress_thread();
        }
        if is_suspect && self.monitor.block.claim_warning() {
            self.monitor.warn(&unawaited::warning(&self.monitor.label(number).to_string()));
        }
    }

    /// Gives the number of rounds before its first.
    pub fn launch_rounds(&self, work: &Arc<HostWork>) -> u64 {
        self.launch(work, 0, true);
        self.wake_progress_thread();
        self.rounds.fetch_add(work.rounds, Relaxed)
    }

    pub fn is_handed_over(&self) -> bool {
        lock(&self.engine).is_handed_over()
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.engine).is_idle()
    }

    /// Two threads may race here, at the price of a warning that is late or needless.
    pub fn note_awaited(&self, number: u64) {
        self.awaited.store(self.awaited.load(Relaxed).max(number), Relaxed);
    }

    fn advance(&self) -> bool {
        lock(&self.engine).advance(&self.monitor)
    }

    fn doorbell(&self) -> &Doorbell {
        self.monitor.block.doorbell(self.monitor.topology.local_rank)
    }

    fn progress_doorbell(&self) -> &Doorbell {
        self.monitor.block.progress_doorbell(self.monitor.topology.local_rank)
    }

    pub fn wake_progress_thread(&self) {
        self.progress_doorbell().ring();
    }

    /// Whether the operation under way waits for MPI or the GPU, neither of which rings a doorbell.
    fn needs_polling(&self) -> bool {
        let is_own_business = |work: &HostWork| !(work.needs_caller && os::thread::is_ours());
        lock(&self.engine).current().is_some_and(|work| (work.needs_mpi || work.rounds > 0) && is_own_business(work))
    }

    /// `has_news` is asked once more when a peer's ring can no longer be missed.
    fn idle(&self, still_for: Duration, has_news: impl FnOnce() -> bool) {
        if still_for < HOST_SPIN {
            std::hint::spin_loop();
        } else if still_for < HOST_YIELD || still_for < YIELD_LIMIT && self.needs_polling() {
            thread::yield_now();
        } else {
            lock(&self.engine).wake_peers();
            let drives_mpi =
                !os::thread::is_ours() && self.monitor.mpi.as_ref().is_some_and(|mpi| mpi.allows_this_thread());
            let limit =
                if drives_mpi || self.needs_polling() { (still_for / 16).min(MAX_POLL_SLEEP) } else { HOST_SLEEP };
            self.doorbell().sleep_unless(limit, || has_news() || self.monitor.is_failing());
        }
    }

    fn make_progress(&self) {
        let has_work = || !self.is_caller_waiting.load(Acquire) && !self.monitor.is_failing() && !self.is_idle();
        let mut still_since = None;
        while !self.is_closed.load(Acquire) {
            if !has_work() {
                self.progress_doorbell().sleep_unless(NEVER, || self.is_closed.load(Acquire) || has_work());
                still_since = None;
            } else if self.advance() {
                still_since = None;
            } else {
                // It never spins: the core is the application's.
                let still_for = HOST_YIELD + still_since.get_or_insert_with(Time::now).elapsed();
                if !(self.needs_polling() && self.monitor.drive_mpi(still_for)) {
                    self.idle(still_for, || self.is_closed.load(Acquire) || self.advance());
                }
            }
        }
    }

    /// Moves what it can without waiting.
    pub fn poll(&self) {
        if let Ok(mut engine) = self.engine.try_lock() {
            engine.advance(&self.monitor);
            if engine.is_pressing() {
                self.wake_progress_thread();
            }
        }
    }

    /// Whether the operation is done, after a few passes that read no clock.
    pub fn try_finish(&self, number: u64) -> bool {
        let is_done = || self.monitor.progress.done() >= number;
        is_done() || {
            let Ok(mut engine) = self.engine.try_lock() else { return false };
            for _ in 0..UNTIMED_PASSES {
                // A pass that moves much data is long, and is followed by no other.
                if engine.advance(&self.monitor) && !engine.current().is_some_and(|work| work.is_small) {
                    break;
                }
            }
            if engine.is_pressing() {
                self.wake_progress_thread();
            }
            is_done()
        }
    }

    /// `expected` is as for `Monitor::await_operation`.
    pub fn wait(&self, number: u64, expected: Option<u64>, deadline: Time) -> Result<()> {
        let is_done = || self.monitor.progress.done() >= number;
        if is_done() {
            return self.monitor.verdict();
        }
        self.drive(expected, deadline, || Ok(is_done()))
    }

    /// Moves the operations on the caller's thread until `is_over`.
    #[inline]
    pub fn drive(&self, expected: Option<u64>, deadline: Time, is_over: impl Fn() -> Result<bool>) -> Result<()> {
        self.is_caller_waiting.store(true, Release);
        let (has_moved, last_move) = (Cell::new(false), Cell::new(Duration::ZERO));
        let step = || {
            has_moved.set(self.advance() || has_moved.get());
            has_moved.get()
        };
        let idle = |waited: Duration| match has_moved.take() {
            true => last_move.set(waited),
            false => self.idle(waited.saturating_sub(last_move.get()), || step() || is_over() != Ok(false)),
        };
        let is_ready = || Ok(is_over()? || step() && is_over()?);
        let result = self.monitor.await_operation(expected, deadline, is_ready, idle);
        self.is_caller_waiting.store(false, Release);
        if lock(&self.engine).is_pressing() {
            self.wake_progress_thread();
        }
        result
    }

    /// Ends an operation that no rank can finish. Its routes are left out of step, so no other may follow it.
    pub fn abandon(&self) {
        lock(&self.engine).end_operation(&self.monitor);
        self.take_back();
    }

    fn take_back(&self) -> bool {
        self.routes.all.iter().filter(|(_, route)| !route.take_back()).count() == 0
    }

    /// Whether this rank no longer touches the caller's buffers. A peer may still read one, but not with success once
    /// the failure is in the control block. A failure that this rank only suspects does not stop the peer.
    pub fn is_quiet(&self) -> bool {
        self.is_idle() || self.monitor.block.has_failure()
    }

    /// Whether MPI has let go of the caller's buffers too. Only once it is quiet.
    pub fn is_released(&self) -> bool {
        !self.monitor.block.has_failure() || self.take_back()
    }

    pub fn linger_after_failure(&self, deadline: Time) {
        let routes = self.routes.all.iter().filter(|_| self.monitor.block.has_failure());
        routes.for_each(|(_, route)| route.linger(deadline));
    }

    pub fn close_routes(&self, deadline: Time) {
        self.routes.all.iter().for_each(|(_, route)| route.clone().close(deadline));
    }

    pub fn close(&self, deadline: Time) {
        self.is_closed.store(true, Release);
        self.wake_progress_thread();
        self.doorbell().ring();
        lock(&self.engine).forget_all();
        self.close_routes(deadline);
    }
}
