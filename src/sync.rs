//! Locking, and the atomics of the lock-free protocols, which tests/loom.rs replaces with loom's.
//!
//! # Lock order
//!
//! A thread that holds one of these locks takes only later ones:
//!
//! 1. A communicator's calls (`comm::Shared`), held for the whole of a call.
//! 2. The host engine; or the device's deferred launches, and then its stream order.
//! 3. A route's own state: slot counts, scratch memory, recorded reductions, MPI's requests; then the right to call MPI.
//! 4. The monitor's machine. No thread holds two communicators' at once.
//! 5. Locks under which no other is taken: tables, garbage, graphs, the trace, the log and the process-wide lists.
//!
//! The monitor thread takes only 4 and 5, and never waits for CUDA or for I/O under either.

use std::ops::Deref;
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks through poison: after a panic the communicator is already dead, and it must still be torn down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For what each post writes, beside fields that another thread reads at each post.
#[derive(Default)]
#[repr(align(128))]
pub struct OwnCacheLine<T>(pub T);

impl<T> Deref for OwnCacheLine<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
