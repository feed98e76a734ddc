//! This process's exit and limits, and the state of others.

use nix::sys::resource::{Resource, getrlimit};
use std::{fs, io};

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

/// Refuses a file size at which the kernel would kill the process with SIGXFSZ.
pub fn check_file_size(bytes: u64) -> io::Result<()> {
    if getrlimit(Resource::RLIMIT_FSIZE)?.0 < bytes {
        return Err(io::Error::other(format!("it takes {bytes} bytes; raise the file size limit (ulimit -f)")));
    }
    Ok(())
}

/// Whether /proc shows a process of this pid namespace as stopped by a signal or a debugger.
pub fn is_stopped(pid: u32) -> bool {
    // A /proc that was mounted for another pid namespace numbers processes differently.
    let is_ours = || fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*std::process::id().to_string());
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    status.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['T', 't'])) && is_ours()
}
