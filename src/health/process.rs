//! The communicators of this process, so that a wait on one can explain a delay on another.

use super::Health;
use crate::lock;
use std::sync::{Arc, Mutex, Weak};

static COMMUNICATORS: Mutex<Vec<Weak<Health>>> = Mutex::new(Vec::new());

pub fn register(health: &Arc<Health>) {
    let mut communicators = lock(&COMMUNICATORS);
    communicators.retain(|known| known.strong_count() > 0);
    communicators.push(Arc::downgrade(health));
}

/// Another live communicator on which the same participant is waiting for a peer.
pub fn waiting_beside(health: &Health) -> Option<Arc<Health>> {
    let others: Vec<_> = lock(&COMMUNICATORS).iter().filter_map(Weak::upgrade).collect();
    let own = health.roster.identity(health.roster.rank);
    // Where ranks are threads, another thread's wait explains nothing.
    let is_whole_process =
        health.roster.seated.iter().filter(|&&rank| health.roster.identity(rank).shares_process_with(own)).count() == 1;
    others.into_iter().find(|other| {
        other.roster.token.id() != health.roster.token.id()
            && (is_whole_process || other.roster.identity(other.roster.rank).thread == own.thread)
            && !other.is_failing()
            && lock(&other.ledger).is_waiting(&other.progress)
    })
}
