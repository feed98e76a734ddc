//! The parts of a communicator that run in the background, and so must be torn down.

use crate::clock::Time;
use crate::exec::{Backends, Holder};
use crate::monitor::Monitor;
use crate::os::segment::SharedRange;
use crate::os::thread::join_by;
use crate::route::device::hold_exit_for;
use crate::timing::{JOIN_PATIENCE, MIN_FINALIZE, OVERTIME};
use std::sync::Arc;
use std::thread::JoinHandle;

pub struct Background {
    pub monitor: Arc<Monitor>,
    pub monitor_thread: JoinHandle<()>,
    /// `None` if create has not got that far.
    pub backends: Option<Backends>,
    pub threads: Vec<JoinHandle<()>>,
    pub shared_memory: SharedRange,
}

impl Background {
    /// Says what still touches the caller's buffers.
    pub fn tear_down(self, deadline: Time) -> Option<Holder> {
        let last_moment = deadline + OVERTIME;
        self.monitor.stop(deadline);
        join_by(self.monitor_thread, last_moment);
        let holder = self.backends.and_then(|backends| {
            let holder = backends.await_release(last_moment);
            backends.close(deadline.max(Time::now() + MIN_FINALIZE));
            holder
        });
        let patience = last_moment.min(Time::now() + JOIN_PATIENCE);
        self.monitor.poll_until(patience, || self.threads.iter().all(JoinHandle::is_finished));
        let (ended, left): (Vec<_>, Vec<_>) = self.threads.into_iter().partition(JoinHandle::is_finished);
        if ended.into_iter().filter_map(|thread| thread.join().err()).count() > 0 {
            log::error!("a bug in gpuwire: one of rank {}'s threads panicked", self.monitor.topology.rank);
        }
        if !left.is_empty() {
            // They keep the monitor alive, perhaps for ever, but need not keep its file open.
            self.shared_memory.close_file();
            hold_exit_for(left);
            log::info!(
                "rank {}: the transport is still shutting down, and goes on in the background",
                self.monitor.topology.rank
            );
        }
        holder
    }
}
