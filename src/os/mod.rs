//! What gpuwire needs from Linux, behind safe interfaces.

pub mod bytes;
pub mod doorbell;
pub mod exiting_child;
pub mod file_lock;
pub mod floating_point;
pub mod fork;
pub mod futex;
pub mod handover;
pub mod identity;
pub mod library;
pub mod liveness;
pub mod net;
pub mod prefetch;
pub mod process;
pub mod segment;
pub mod stderr;
pub mod thread;
