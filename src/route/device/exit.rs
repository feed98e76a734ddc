//! What becomes of communicators on a GPU when the process exits.
//!
//! NCCL's and CUDA's exit handlers would pull their state from under an abort or destroy, and the program would end
//! with a crash instead of its own status. They also wait for exchanges in flight, while the peers hear nothing.

use crate::clock::{self, Time};
use crate::error::catching;
use crate::monitor::Monitor;
use crate::os::fork::PerProcess;
use crate::os::process::at_exit;
use crate::timing::{LAST_EXCHANGES, TEARDOWN_AT_EXIT};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

/// The end of one communicator's use of the GPU. It begins with a failure or a destroy, and finishes at the latest
/// when it is dropped.
pub struct Teardown {
    monitor: Arc<Monitor>,
    has_finished: AtomicBool,
}

static TEARDOWNS: PerProcess<Vec<Weak<Teardown>>> = PerProcess::new();

impl Teardown {
    pub fn new(monitor: &Arc<Monitor>) -> Arc<Teardown> {
        let teardown = Arc::new(Teardown { monitor: monitor.clone(), has_finished: false.into() });
        let mut teardowns = TEARDOWNS.lock();
        teardowns.retain(|known| known.strong_count() > 0);
        teardowns.push(Arc::downgrade(&teardown));
        teardown
    }

    pub fn finish(&self) {
        self.has_finished.store(true, SeqCst);
    }
}

/// Puts our exit handler ahead of those that CUDA and NCCL have added so far. NCCL adds more as it goes, so this is
/// called after its first init, and again whenever an abort or destroy is left running.
pub fn hold_exit() {
    extern "C" fn end_teardowns() {
        let _ = catching(|| Ok(end_before_exit()));
    }
    at_exit(end_teardowns);
}

fn end_before_exit() {
    // Taken, so that the handler's other registrations find nothing to wait for again.
    let teardowns = std::mem::take(&mut *TEARDOWNS.lock());
    let living = || teardowns.iter().filter_map(Weak::upgrade);
    // An idle communicator is left alone: a later exit handler may still destroy it in good order.
    let is_busy = |teardown: &Arc<Teardown>| !teardown.monitor.is_stopping() && teardown.monitor.has_unfinished();
    clock::poll_until(Time::now() + LAST_EXCHANGES, || !living().any(|teardown| is_busy(&teardown)));
    living().filter(is_busy).for_each(|teardown| teardown.monitor.report_unclean_exit());

    let is_under_way = |teardown: Arc<Teardown>| {
        teardown.monitor.is_stopping() || teardown.monitor.is_failing() && !teardown.has_finished.load(SeqCst)
    };
    clock::poll_until(Time::now() + TEARDOWN_AT_EXIT, || !living().any(is_under_way));
}
