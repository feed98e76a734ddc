//! A doorbell in shared memory that costs the ringer no system call unless someone sleeps on it.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst, fence};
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
            // SAFETY: the word is alive for the call.
            unsafe { libc::syscall(libc::SYS_futex, self.rings.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
        }
    }

    /// Sleeps for at most `limit`, unless `has_news` finds something once a ring can no longer be missed.
    pub fn sleep_unless(&self, limit: Duration, has_news: impl FnOnce() -> bool) {
        let rings = self.rings.load(SeqCst);
        self.armed.store(1, SeqCst);
        fence(SeqCst);
        if !has_news() {
            let limit = libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
            // SAFETY: both pointers are alive for the call. Waking early is harmless, so errors are ignored.
            unsafe { libc::syscall(libc::SYS_futex, self.rings.as_ptr(), libc::FUTEX_WAIT, rings, &limit) };
        }
    }
}
