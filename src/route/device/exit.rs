//! What becomes of communicators on a GPU when the process exits.
//!
//! NCCL's and CUDA's exit handlers would pull their state from under an abort or destroy, and the program would end
//! with a crash instead of its own status. They also wait for exchanges in flight, while the peers hear nothing.

use crate::clock::{self, Time};
use crate::error::catching;
use crate::monitor::Monitor;
use crate::os::fork::PerProcess;
use crate::os::process::at_exit;
use crate::os::thread::{join_by, spawn};
use crate::sync::lock;
use crate::timing::{LAST_EXCHANGES, TEARDOWN_AT_EXIT};
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

#[derive(Clone, Copy, PartialEq)]
enum TeardownState {
    NotBegun,
    Halting,
    Halted,
    /// Our exit handler found the communicator healthy and idle, so CUDA's may be running now.
    LeftAlone,
    /// It has failed since then.
    HaltPostponed,
    /// Our exit handler is waiting for its destroy, or has waited in vain.
    Overdue,
}

/// The end of one communicator's use of the GPU. It begins with a failure or a destroy, and finishes at the latest
/// when it is dropped.
pub struct Teardown {
    monitor: Arc<Monitor>,
    state: Mutex<TeardownState>,
}

static TEARDOWNS: PerProcess<Vec<Weak<Teardown>>> = PerProcess::new();
/// Those that a destroy has left running.
static THREADS: PerProcess<Vec<JoinHandle<()>>> = PerProcess::new();
static IS_EXITING: AtomicBool = AtomicBool::new(false);

impl Teardown {
    pub fn new(monitor: &Arc<Monitor>) -> Arc<Teardown> {
        let teardown = Arc::new(Teardown { monitor: monitor.clone(), state: Mutex::new(TeardownState::NotBegun) });
        let mut teardowns = TEARDOWNS.lock();
        teardowns.retain(|known| known.strong_count() > 0);
        teardowns.push(Arc::downgrade(&teardown));
        teardown
    }

    fn state(&self) -> TeardownState {
        *lock(&self.state)
    }

    /// Says whether it was in the state `from`.
    fn advance(&self, from: TeardownState, to: TeardownState) -> bool {
        let mut state = lock(&self.state);
        let applies = *state == from;
        if applies {
            *state = to;
        }
        applies
    }

    /// Says whether to go ahead. Once our exit handler has run, a halt is worth the risk only to free a stream.
    pub fn begin_halt(&self, is_quiet: bool) -> bool {
        let mut state = lock(&self.state);
        *state = match *state {
            TeardownState::LeftAlone if is_quiet => TeardownState::HaltPostponed,
            TeardownState::Overdue => TeardownState::Overdue,
            _ => TeardownState::Halting,
        };
        *state != TeardownState::HaltPostponed
    }

    /// For a destroy from a later exit handler. Says whether the routes have yet to be halted.
    pub fn resume_halt(&self) -> bool {
        self.advance(TeardownState::HaltPostponed, TeardownState::Halting)
    }

    pub fn finish_halt(&self) {
        self.advance(TeardownState::Halting, TeardownState::Halted);
    }

    /// Whether the process's exit is waiting, so that a destroy must no longer wait for peers.
    pub fn is_overdue(&self) -> bool {
        self.state() == TeardownState::Overdue
    }

    fn is_busy(&self) -> bool {
        let is_busy = !self.monitor.is_stopping() && !self.monitor.is_failing() && self.monitor.has_unfinished();
        if is_busy {
            self.monitor.look_for_progress();
        }
        is_busy
    }

    fn meet_exit(&self) {
        if self.monitor.is_stopping() {
            *lock(&self.state) = TeardownState::Overdue;
        } else if self.is_busy() {
            self.monitor.report_unclean_exit();
        } else if !self.monitor.is_failing() {
            // A later exit handler may still destroy it in good order.
            self.advance(TeardownState::NotBegun, TeardownState::LeftAlone);
        }
    }

    fn is_under_way(&self) -> bool {
        match self.state() {
            TeardownState::NotBegun => self.monitor.is_failing(),
            TeardownState::Halting | TeardownState::Overdue => true,
            TeardownState::Halted | TeardownState::LeftAlone | TeardownState::HaltPostponed => false,
        }
    }
}

/// Puts our exit handler ahead of those that CUDA and NCCL have added so far. NCCL adds more as it goes, so this is
/// called after its first init, and again whenever an abort or destroy is left running.
pub fn hold_exit() {
    extern "C" fn end_teardowns() {
        let outcome = catching(|| {
            end_before_exit();
            Ok(())
        });
        outcome.unwrap_or_else(|bug| log::error!("{}", bug.text));
    }
    at_exit(end_teardowns);
}

/// Has the exit wait for these threads to end: they call CUDA until their last moment.
pub fn hold_exit_for(threads: Vec<JoinHandle<()>>) {
    let mut held = THREADS.lock();
    held.retain(|thread| !thread.is_finished());
    held.extend(threads);
    hold_exit();
}

/// For what a graph of the caller's has kept beyond its communicator. Dropping that calls CUDA, which the calling thread
/// may not. Once the process is exiting it is left alone.
pub fn drop_in_background(memory: impl Send + 'static) {
    let memory = ManuallyDrop::new(memory);
    let mut held = THREADS.lock();
    if !IS_EXITING.load(SeqCst) {
        held.retain(|thread| !thread.is_finished());
        let thread = spawn("gpuwire-cleanup", move || drop(ManuallyDrop::into_inner(memory)));
        held.extend(thread.inspect_err(|error| log::info!("a graph's memory is not freed: {}", error.text)));
    }
}

fn end_before_exit() {
    IS_EXITING.store(true, SeqCst);
    let teardowns = TEARDOWNS.lock().clone();
    let living = || teardowns.iter().filter_map(Weak::upgrade);
    clock::poll_until(Time::now() + LAST_EXCHANGES, || !living().any(|teardown| teardown.is_busy()));
    living().for_each(|teardown| teardown.meet_exit());

    let deadline = Time::now() + TEARDOWN_AT_EXIT;
    if !clock::poll_until(deadline, || !living().any(|teardown| teardown.is_under_way())) {
        // The handler's other registrations must not wait for them again.
        let stuck = Vec::from_iter(living().filter(|teardown| teardown.is_under_way()));
        TEARDOWNS.lock().retain(|known| !stuck.iter().any(|teardown| Arc::as_ptr(teardown) == known.as_ptr()));
    }
    let threads = std::mem::take(&mut *THREADS.lock());
    threads.into_iter().for_each(|thread| _ = join_by(thread, deadline));
}
