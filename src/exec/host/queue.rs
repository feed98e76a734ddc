//! Decides which thread drives the engine, and how each passes the time.

use super::engine::Engine;
use super::unawaited;
use crate::clock::Time;
use crate::error::{Result, catching};
use crate::model::{Buffer, Stage};
use crate::monitor::Monitor;
use crate::os;
use crate::os::doorbell::Doorbell;
use crate::route::{HostPart, HostStage, Planning, Routes};
use crate::sync::lock;
use crate::timing::{HOST_SLEEP, HOST_SPIN, HOST_YIELD, NEVER};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub struct HostQueue {
    monitor: Arc<Monitor>,
    pub routes: Routes<Buffer, HostPart>,
    engine: Mutex<Engine>,
    /// A caller that waits drives the engine itself, and the progress thread stands aside.
    is_caller_waiting: AtomicBool,
    is_closed: AtomicBool,
    /// The last operation that the caller has asked after.
    awaited: AtomicU64,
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
        })
    }

    pub fn start_progress_thread(self: &Arc<Self>) -> Result<JoinHandle<()>> {
        let queue = self.clone();
        os::thread::spawn("gpuwire-shm", move || {
            let outcome = catching(|| {
                queue.make_progress();
                Ok(())
            });
            outcome.unwrap_or_else(|bug| queue.monitor.report_error(bug));
        })
    }

    /// Merges the routes' parts, stage by stage.
    pub fn plan(&self, stages: Vec<Stage<Buffer>>, planning: Planning) -> Result<Arc<[HostStage]>> {
        let mut parts = self.routes.split(stages).map(|(route, share)| route.plan(share, planning));
        let mut merged = parts.next().expect("a queue has a route")?;
        for part in parts {
            for (stage, mut part) in merged.iter_mut().zip(part?) {
                stage.sends.append(&mut part.sends);
                stage.receives.append(&mut part.receives);
                stage.own_copies.append(&mut part.own_copies);
            }
        }
        Ok(merged.into())
    }

    /// With `is_awaited` the caller waits for it at once.
    pub fn launch(&self, stages: &Arc<[HostStage]>, number: u64, is_awaited: bool) {
        let mut engine = lock(&self.engine);
        engine.push(stages.clone());
        engine.advance(&self.monitor);
        if is_awaited {
            return;
        }
        let (is_pressing, is_suspect) =
            (engine.is_pressing(), engine.unawaited.add(stages, number, self.awaited.load(Relaxed)));
        drop(engine);
        if is_pressing {
            self.wake_progress_thread();
        }
        if is_suspect && self.monitor.block.claim_warning() {
            self.monitor.warn(&unawaited::warning(&self.monitor.label(number).to_string()));
        }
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

    /// `has_news` is asked once more when a peer's ring can no longer be missed.
    fn idle(&self, still_for: Duration, has_news: impl FnOnce() -> bool) {
        if still_for < HOST_SPIN {
            std::hint::spin_loop();
        } else if still_for < HOST_YIELD {
            thread::yield_now();
        } else {
            lock(&self.engine).wake_peers();
            self.doorbell().sleep_unless(HOST_SLEEP, || has_news() || self.monitor.is_failing());
        }
    }

    fn make_progress(&self) {
        let has_work =
            || !self.is_caller_waiting.load(Acquire) && !self.monitor.is_failing() && !lock(&self.engine).is_idle();
        while !self.is_closed.load(Acquire) {
            if !has_work() {
                self.progress_doorbell().sleep_unless(NEVER, || self.is_closed.load(Acquire) || has_work());
            } else if !self.advance() {
                // It never spins: the core is the application's.
                self.idle(HOST_YIELD, || self.is_closed.load(Acquire) || self.advance());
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

    /// Whether the operation is done, after at most one pass.
    pub fn try_finish(&self, number: u64) -> bool {
        let is_done = || self.monitor.progress.done() >= number;
        is_done() || {
            self.poll();
            is_done()
        }
    }

    /// `expected` is as for `Monitor::await_operation`.
    pub fn wait(&self, number: u64, expected: Option<u64>, deadline: Time) -> Result<()> {
        let is_done = || self.monitor.progress.done() >= number;
        if is_done() {
            return self.monitor.verdict();
        }
        self.is_caller_waiting.store(true, Release);
        let (has_moved, last_move) = (Cell::new(false), Cell::new(Duration::ZERO));
        let step = || {
            has_moved.set(self.advance() || has_moved.get());
            has_moved.get()
        };
        let idle = |waited: Duration| match has_moved.take() {
            true => last_move.set(waited),
            false => self.idle(waited.saturating_sub(last_move.get()), || step() || is_done()),
        };
        let result = self.monitor.await_operation(expected, deadline, || Ok(is_done() || step() && is_done()), idle);
        self.is_caller_waiting.store(false, Release);
        if lock(&self.engine).is_pressing() {
            self.wake_progress_thread();
        }
        result
    }

    /// Whether nothing touches the caller's buffers. A peer may still read one, but not with success once the failure
    /// is in the control block. A failure that this rank only suspects does not stop the peer.
    pub fn is_quiet(&self) -> bool {
        let engine = lock(&self.engine);
        engine.is_idle() || self.monitor.block.has_failure()
    }

    pub fn close(&self, deadline: Time) {
        self.is_closed.store(true, Release);
        self.wake_progress_thread();
        self.doorbell().ring();
        self.routes.all.iter().for_each(|(_, route)| route.clone().close(deadline));
    }
}
