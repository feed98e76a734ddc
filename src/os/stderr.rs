//! Standard error, without Rust's lock on it, which a forked child could inherit locked.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::io::stderr;
use std::os::fd::AsFd;

fn is_writable_within(limit: PollTimeout) -> bool {
    let stderr = stderr();
    let mut watched = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
    poll(&mut watched, limit).is_ok() && watched[0].revents() == Some(PollFlags::POLLOUT)
}

/// False for a pipe that is full or closed.
pub fn has_room() -> bool {
    is_writable_within(PollTimeout::ZERO)
}

/// Blocks until all is written. A closed standard error is no failure.
pub fn write(text: &str) {
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        match nix::unistd::write(stderr(), rest) {
            Ok(written @ 1..) => rest = &rest[written..],
            Err(Errno::EINTR) => {}
            Err(Errno::EAGAIN) if is_writable_within(PollTimeout::NONE) => {}
            _ => return,
        }
    }
}
