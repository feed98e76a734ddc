//! Holds back the exit of the process while an abort or destroy is under way: NCCL's and CUDA's exit handlers
//! would pull their state from under it, and the program would end with a crash instead of its own status.

use crate::health::Health;
use crate::{clock, lock, os};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(2);

struct State {
    health: Arc<Health>,
    has_begun: AtomicBool,
    has_finished: AtomicBool,
}

static ENDINGS: Mutex<Vec<Weak<State>>> = Mutex::new(Vec::new());

/// The end of one communicator. It begins by itself with a failure, and finishes at the latest when dropped.
pub struct Ending(Arc<State>);

impl Ending {
    pub fn new(health: &Arc<Health>) -> Ending {
        let state = Arc::new(State { health: health.clone(), has_begun: false.into(), has_finished: false.into() });
        let mut endings = lock(&ENDINGS);
        endings.retain(|known| known.strong_count() > 0);
        endings.push(Arc::downgrade(&state));
        Ending(state)
    }

    pub fn begin(&self) {
        self.0.has_begun.store(true, SeqCst);
    }

    pub fn finish(&self) {
        self.0.has_finished.store(true, SeqCst);
    }
}

/// Call it after NCCL has added its own handlers, so that this one runs before them.
pub fn hold_exit() {
    extern "C" fn wait() {
        let is_under_way = |state: Arc<State>| {
            (state.has_begun.load(SeqCst) || state.health.is_failing()) && !state.has_finished.load(SeqCst)
        };
        // A forked child may have inherited the lock while it was held.
        let are_over =
            || ENDINGS.try_lock().is_ok_and(|endings| !endings.iter().filter_map(Weak::upgrade).any(is_under_way));
        clock::poll_until(Instant::now() + PATIENCE, are_over);
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| os::at_exit(wait));
}
