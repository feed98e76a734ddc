//! A doorbell in shared memory that costs the ringer no system call unless someone sleeps on it.

use crate::os::futex;
use crate::sync::{AtomicU32, fence};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

#[repr(C)]
#[derive(Default)]
pub struct Doorbell {
    rings: AtomicU32,
    armed: AtomicU32,
}

impl Doorbell {
    /// Call it after the stores that a sleeper waits for.
    pub fn ring(&self) {
        fence(SeqCst);
        if self.armed.load(SeqCst) != 0 && self.armed.swap(0, SeqCst) != 0 {
            self.rings.fetch_add(1, SeqCst);
            futex::wake_all(&self.rings);
        }
    }

    /// Sleeps for at most `limit`, unless `has_news` finds something once a ring can no longer be missed.
    pub fn sleep_unless(&self, limit: Duration, has_news: impl FnOnce() -> bool) {
        let rings = self.rings.load(SeqCst);
        self.armed.swap(1, SeqCst);
        fence(SeqCst);
        if !has_news() {
            futex::wait(&self.rings, rings, limit);
        }
    }
}
