//! Locks on single bytes of a file. They belong to the open file, and work over NFS.

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use std::fs::File;
use std::io;

#[derive(Clone, Copy)]
pub enum Lock {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
    None = libc::F_UNLCK as isize,
}

/// Changes this file's lock on `byte`. False if another holder is in the way.
pub fn try_set(file: &File, byte: i64, lock: Lock) -> io::Result<bool> {
    let range = libc::flock { l_type: lock as i16, l_whence: libc::SEEK_SET as i16, l_start: byte, l_len: 1, l_pid: 0 };
    match fcntl(file, FcntlArg::F_OFD_SETLK(&range)) {
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        result => Ok(result.map(|_| true)?),
    }
}
