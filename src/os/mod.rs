//! What gpuwire needs from Linux, behind safe interfaces.

pub mod file_lock;
pub mod futex;
pub mod handover;
pub mod identity;
pub mod library;
pub mod net;
pub mod peek;
pub mod segment;
pub mod thread;

use std::io;

/// Turns a system call's -1 into its error.
fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Ends the process without exit handlers, which would wait for the streams that are still held.
pub fn exit_at_once(status: i32) -> ! {
    // SAFETY: _exit takes no pointer and does not return.
    unsafe { libc::_exit(status) }
}

/// Handlers run in the reverse of the order in which they were added.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handler stays mapped.
    unsafe { libc::atexit(handler) };
}
