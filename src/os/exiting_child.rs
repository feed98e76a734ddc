//! Keeps a library's exit handlers, when they run in a forked child, from reaching the parent.
//!
//! NCCL's handler tells one of its threads to stop, through a pipe that the child shares. It is the parent's thread that
//! obeys, and from NCCL 2.29 the parent then aborts in its next init, or at its own exit. NCCL does not say which pipe
//! that is, so all that appear during an init are cut off. That happens only as the child exits, in case one of them is
//! the application's.

use super::fork::Generation;
use super::process::at_exit;
use crate::sync::lock;
use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Mutex;

/// A descriptor, and the inode by which it can be told from a later one of the same number.
type OpenPipe = (RawFd, u64);

/// With the process that opened each.
static PIPES: Mutex<Vec<(Generation, OpenPipe)>> = Mutex::new(Vec::new());

/// Sockets count too. Without /proc there seem to be none.
fn open_pipes() -> BTreeSet<OpenPipe> {
    let identify = |entry: DirEntry| {
        let file = fs::metadata(entry.path()).ok()?;
        let is_pipe = file.file_type().is_fifo() || file.file_type().is_socket();
        is_pipe.then_some((entry.file_name().to_str()?.parse().ok()?, file.ino()))
    };
    fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().filter_map(identify).collect()
}

/// Runs `init`. In a forked child, the exit handlers that it adds will find its pipes leading nowhere.
pub fn isolating_pipes<T>(init: impl FnOnce() -> T) -> T {
    let before = open_pipes();
    let (outcome, after) = (init(), open_pipes());
    let mut pipes = lock(&PIPES);
    pipes.retain(|(_, pipe)| after.contains(pipe));
    pipes.extend(after.difference(&before).map(|&pipe| (Generation::current(), pipe)));
    at_exit(cut_inherited_pipes);
    outcome
}

extern "C" fn cut_inherited_pipes() {
    // A thread that the child lacks may have held the lock at the fork.
    let Ok(mut pipes) = PIPES.try_lock() else { return };
    let inherited = BTreeSet::from_iter(pipes.extract_if(.., |(opener, _)| !opener.is_current()).map(|(_, pipe)| pipe));
    if !inherited.is_empty()
        && let Ok(nowhere) = File::options().read(true).write(true).open("/dev/null")
    {
        for &(descriptor, _) in inherited.intersection(&open_pipes()) {
            // SAFETY: the descriptor stays open, so its owner can still use and close it.
            unsafe { libc::dup2(nowhere.as_raw_fd(), descriptor) };
        }
    }
}
