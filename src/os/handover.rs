//! Passes a file descriptor to another process of the host, through an abstract Unix socket.

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, UnixAddr, recvmsg, sendmsg};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;

/// The sender and the descriptor in the next datagram, if one has come with `secret`. It does not wait.
pub fn receive(socket: &UnixDatagram, secret: &[u8; 16]) -> io::Result<Option<(u32, OwnedFd)>> {
    let (mut sent, mut sender, mut space) = ([0; 16], [0; 4], nix::cmsg_space!(RawFd));
    let (mut payload, flags) = (
        [IoSliceMut::new(&mut sent), IoSliceMut::new(&mut sender)],
        MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_DONTWAIT,
    );
    let message = match recvmsg::<()>(socket.as_raw_fd(), &mut payload, Some(&mut space), flags) {
        Err(Errno::EAGAIN | Errno::EINTR) => return Ok(None),
        message => message?,
    };
    let mut files = Vec::new();
    for control in message.cmsgs().into_iter().flatten() {
        if let ControlMessageOwned::ScmRights(descriptors) = control {
            // SAFETY: the kernel has just installed them, so they have no other owner.
            files.extend(descriptors.into_iter().map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) }));
        }
    }
    if sent != *secret {
        return Ok(None);
    }
    // The kernel drops a descriptor for which the process has no room.
    files.pop().map(|file| Some((u32::from_ne_bytes(sender), file))).ok_or(Errno::EMFILE.into())
}

pub fn send(file: BorrowedFd, sender: u32, secret: &[u8; 16], socket_name: &str) -> io::Result<()> {
    let (socket, address) = (UnixDatagram::unbound()?, UnixAddr::new_abstract(socket_name.as_bytes())?);
    let rights = [ControlMessage::ScmRights(&[file.as_raw_fd()])];
    let sender = sender.to_ne_bytes();
    sendmsg(
        socket.as_raw_fd(),
        &[IoSlice::new(secret), IoSlice::new(&sender)],
        &rights,
        MsgFlags::MSG_DONTWAIT,
        Some(&address),
    )?;
    Ok(())
}
