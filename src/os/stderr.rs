//! Standard error, without Rust's lock on it, which a forked child could inherit locked.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::fs::File;
use std::io::stderr;
use std::os::fd::{AsFd, AsRawFd};

/// Opens /dev/null in the place of standard input, output and error, where they are closed. Otherwise the next socket
/// or shared file would get that number, and whatever is printed would be written into it.
pub fn occupy_standard_descriptors() {
    let open = || File::options().read(true).write(true).open("/dev/null").ok();
    std::iter::from_fn(open).take_while(|file| file.as_raw_fd() <= libc::STDERR_FILENO).for_each(std::mem::forget);
}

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
