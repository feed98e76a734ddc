//! Runs operations on host memory. The caller's own thread moves the bytes while it is in a call, and a progress
//! thread takes over when it is not.

mod engine;
mod own_work;
mod queue;
mod unawaited;
mod work;

pub use queue::HostQueue;
pub use work::{HostExtras, HostWork};
