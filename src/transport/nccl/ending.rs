//! What becomes of NCCL communicators when the process exits.
//!
//! NCCL's and CUDA's exit handlers would pull their state from under an abort or destroy, and the program would end
//! with a crash instead of its own status. They also wait for exchanges in flight, while the peers hear nothing.

use crate::error::catching;
use crate::health::Health;
use crate::{clock, lock, os};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

const LAST_EXCHANGES: Duration = Duration::from_millis(200);
/// On a crowded GPU a destroy takes over 5 s. It may also wait for peers that leave much later, so there is a bound.
const PATIENCE: Duration = Duration::from_secs(10);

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

/// Puts our exit handler ahead of those that NCCL has added so far. NCCL adds more as it goes, so this is called
/// after its first init, and again whenever an abort or destroy is left running.
pub fn hold_exit() {
    static RANK_PROCESS: OnceLock<u32> = OnceLock::new();
    extern "C" fn at_exit() {
        static HAS_RUN: AtomicBool = AtomicBool::new(false);
        // A forked child has the communicators' memory, but is no rank.
        if RANK_PROCESS.get() == Some(&std::process::id()) && !HAS_RUN.swap(true, SeqCst) {
            let _ = catching(|| {
                end_before_exit();
                Ok(())
            });
        }
    }
    RANK_PROCESS.get_or_init(std::process::id);
    os::at_exit(at_exit);
}

fn end_before_exit() {
    let endings = lock(&ENDINGS).clone();
    let living = || endings.iter().filter_map(Weak::upgrade);
    // An idle communicator is left alone: a later exit handler may still destroy it in good order.
    let is_busy = |state: &Arc<State>| !state.has_begun.load(SeqCst) && state.health.has_unfinished();
    clock::poll_until(Instant::now() + LAST_EXCHANGES, || !living().any(|state| is_busy(&state)));
    living().filter(is_busy).for_each(|state| state.health.desert());

    let is_under_way = |state: Arc<State>| {
        (state.has_begun.load(SeqCst) || state.health.is_failing()) && !state.has_finished.load(SeqCst)
    };
    clock::poll_until(Instant::now() + PATIENCE, || !living().any(is_under_way));
}
