//! gpuwire moves GPU buffers between the ranks of an MPI simulation. docs/architecture.md is the map.
//!
//! Each module imports only from those below it.

#[allow(unsafe_code)]
mod capi;

mod comm;

mod transport;

mod health;

mod group;

#[allow(unsafe_code)]
mod gpu;

#[allow(unsafe_code)]
mod os;

mod clock;
mod error;
mod hash;
mod logging;
mod text;

#[cfg(fuzzing)]
pub use health::parse_control_bytes;

/// A rank of a communicator.
type Rank = u32;

/// Locks through poison: after a panic the communicator is already dead, and it must still be torn down.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
