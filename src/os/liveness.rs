//! Shows the other processes of a host that this one is alive.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

/// A robust mutex that a thread holds for as long as its rank lives.
///
/// The kernel marks it as soon as that thread dies. Unlike a pid or a socket, it works across pid namespaces,
/// is not kept alive by a forked child, and does not wait for the driver to tear down the GPU's state.
#[repr(transparent)]
pub struct LivenessMutex(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: a pthread mutex is made to be shared.
unsafe impl Sync for LivenessMutex {}

impl LivenessMutex {
    /// Runs `work` while holding it. Call it once, before any other rank looks.
    pub fn hold_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised before use, and nobody else uses the mutex yet.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.0.get(), attributes.as_ptr());
            libc::pthread_mutex_lock(self.0.get());
        }
        let result = work();
        // SAFETY: this thread locked it.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
        result
    }

    pub fn is_held(&self) -> bool {
        // SAFETY: the mutex is initialised, and is unlocked only when this thread has just got it.
        unsafe {
            let status = libc::pthread_mutex_trylock(self.0.get());
            if status == libc::EOWNERDEAD {
                libc::pthread_mutex_consistent(self.0.get());
            }
            if status == 0 || status == libc::EOWNERDEAD {
                libc::pthread_mutex_unlock(self.0.get());
            }
            status == libc::EBUSY
        }
    }
}
