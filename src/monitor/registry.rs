//! The communicators of this process, so that a wait on one can explain a delay on another.

use super::handle::Monitor;
use crate::Rank;
use crate::error::catching;
use crate::os::fork::PerProcess;
use crate::os::process::at_exit;
use std::sync::{Arc, Once, Weak};

static MONITORS: PerProcess<Vec<Weak<Monitor>>> = PerProcess::new();

pub fn register(monitor: &Arc<Monitor>) {
    extern "C" fn announce_exit() {
        let _ = catching(|| {
            all().iter().for_each(|monitor| monitor.announce_exit());
            Ok(())
        });
    }
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(|| at_exit(announce_exit));
    let mut monitors = MONITORS.lock();
    monitors.retain(|known| known.strong_count() > 0);
    monitors.push(Arc::downgrade(monitor));
}

fn all() -> Vec<Arc<Monitor>> {
    MONITORS.lock().iter().filter_map(Weak::upgrade).collect()
}

/// A communicator's id, and this participant's rank in it.
pub fn key(monitor: &Monitor) -> (u64, Rank) {
    (monitor.topology.token.id(), monitor.topology.rank)
}

pub fn find(wanted: (u64, Rank)) -> Option<Arc<Monitor>> {
    all().into_iter().find(|monitor| key(monitor) == wanted)
}

/// Another live communicator on which the same participant is waiting for a peer. No machine may be locked.
pub fn waiting_beside(monitor: &Monitor) -> Option<Arc<Monitor>> {
    let thread = |monitor: &Monitor| monitor.topology.identity(monitor.topology.rank).thread;
    let topology = &monitor.topology;
    // Where ranks are threads, another thread's wait explains nothing.
    let is_whole_process = || !topology.local_peers().any(|(_, peer)| topology.shares_process_with(peer));
    all().into_iter().find(|other| {
        other.topology.token.id() != topology.token.id()
            && (thread(other) == thread(monitor) || is_whole_process())
            && !other.is_failing()
            && other.lock().machine().is_waiting()
    })
}
