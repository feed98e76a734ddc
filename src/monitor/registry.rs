//! The communicators of this process, so that a wait, a failure or an announced delay on one can explain a stall on
//! another.

use super::handle::Monitor;
use super::machine::{Delay, Event};
use crate::Rank;
use crate::clock::{Time, Timeout};
use crate::error::catching;
use crate::model::Name;
use crate::os::fork::PerProcess;
use crate::os::process::at_exit;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

static MONITORS: PerProcess<Vec<Weak<Monitor>>> = PerProcess::new();

pub fn register(monitor: &Arc<Monitor>) {
    extern "C" fn on_exit() {
        let _ = catching(|| {
            announce_exit();
            Ok(())
        });
    }
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(|| at_exit(on_exit));
    if let Some(delay) = beside(monitor).find_map(|other| other.lock().machine().announced_delay().cloned()) {
        monitor.tell(Event::DelayAnnounced(Some(delay)));
    }
    let mut monitors = MONITORS.lock();
    monitors.retain(|known| known.strong_count() > 0);
    monitors.push(Arc::downgrade(monitor));
}

pub fn announce_exit() {
    all().iter().for_each(|monitor| monitor.announce_exit());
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

/// The same participant's other communicators. No machine may be locked while they are used.
fn beside(monitor: &Monitor) -> impl Iterator<Item = Arc<Monitor>> {
    let thread = |monitor: &Monitor| monitor.topology.identity(monitor.topology.rank).thread;
    let topology = &monitor.topology;
    // Where ranks are threads, another thread's wait explains nothing.
    let is_whole_process = || !topology.local_peers().any(|(_, peer)| topology.shares_process_with(peer));
    all().into_iter().filter(move |other| {
        other.topology.token.id() != topology.token.id() && (thread(other) == thread(monitor) || is_whole_process())
    })
}

/// Another live communicator on which the same participant is waiting for a peer.
pub fn waiting_beside(monitor: &Monitor) -> Option<Arc<Monitor>> {
    beside(monitor).find(|other| !other.is_failing() && other.lock().machine().is_waiting())
}

/// The least `WaitState::held_up` of the participant's other communicators.
pub fn held_up_beside(monitor: &Monitor) -> Option<Duration> {
    beside(monitor).filter_map(|other| other.lock().machine().held_up(Time::now())).min()
}

pub fn share_delay_news(monitor: &Monitor, at: Time) {
    beside(monitor).for_each(|other| other.tell(Event::DelayNews(at)));
}

pub fn share_failure(monitor: &Monitor, culprit: Option<Rank>) {
    let culprit = culprit.map(|culprit| *monitor.topology.identity(culprit));
    beside(monitor).for_each(|other| other.tell(Event::FailedBeside(culprit)));
}

/// Announces a delay on all of the participant's communicators, or with no `length` ends it.
pub fn expect_delay(monitor: &Monitor, length: Option<Timeout>, reason: Option<Name>) {
    let delay = length.map(|length| Delay { until: length.deadline(), length, reason });
    beside(monitor).for_each(|other| other.tell(Event::DelayAnnounced(delay.clone())));
    monitor.tell(Event::DelayAnnounced(delay));
}
