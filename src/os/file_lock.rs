//! Locks on single bytes of a file. They belong to the open file, and work over NFS.

use super::checked;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

#[derive(Clone, Copy)]
pub enum Lock {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
    None = libc::F_UNLCK as isize,
}

/// Changes this file's lock on `byte`. False if another holder is in the way.
pub fn try_set(file: &File, byte: i64, lock: Lock) -> io::Result<bool> {
    let range = libc::flock { l_type: lock as i16, l_whence: libc::SEEK_SET as i16, l_start: byte, l_len: 1, l_pid: 0 };
    // SAFETY: the struct is alive for the call.
    match checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range) }) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        result => result.map(|_| true),
    }
}
