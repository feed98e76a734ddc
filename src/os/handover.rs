//! Passes a file descriptor to another process of the host, through an abstract Unix socket.

use super::checked;
use socket2::{Domain, MsgHdr, SockAddr, Socket, Type};
use std::io::{self, IoSlice};
use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

/// A control message that holds one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    file: i32,
    padding: i32,
}

const RIGHTS_LENGTH: usize = size_of::<libc::cmsghdr>() + size_of::<i32>();

pub struct Mailbox(Socket);

impl Mailbox {
    pub fn open(address: &SockAddr) -> io::Result<Mailbox> {
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        socket.bind(address)?;
        Ok(Mailbox(socket))
    }

    /// The first descriptor that comes with `secret`, or `None` at the deadline.
    pub fn receive(&self, secret: &[u8; 16], deadline: Instant) -> io::Result<Option<OwnedFd>> {
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            self.0.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
            match self.receive_any() {
                Ok((sent, Some(file))) if sent == *secret => return Ok(Some(file)),
                Ok((sent, None)) if sent == *secret => return Err(io::Error::from_raw_os_error(libc::EMFILE)),
                Err(error) if !super::net::is_transient(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    fn receive_any(&self) -> io::Result<([u8; 16], Option<OwnedFd>)> {
        let mut secret = [0; 16];
        let mut payload = libc::iovec { iov_base: secret.as_mut_ptr().cast(), iov_len: secret.len() };
        // SAFETY: zeros are valid for these C structs, the buffers outlive the call, and a descriptor
        // that the kernel has just installed has no other owner.
        unsafe {
            let (mut message, mut rights): (libc::msghdr, Rights) = mem::zeroed();
            message.msg_iov = &mut payload;
            message.msg_iovlen = 1;
            message.msg_control = (&raw mut rights).cast();
            message.msg_controllen = RIGHTS_LENGTH;
            checked(libc::recvmsg(self.0.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC))?;
            let holds_file = rights.header.cmsg_len == RIGHTS_LENGTH && rights.header.cmsg_type == libc::SCM_RIGHTS;
            Ok((secret, holds_file.then(|| OwnedFd::from_raw_fd(rights.file))))
        }
    }
}

pub fn send(file: BorrowedFd, secret: &[u8; 16], to: &SockAddr) -> io::Result<()> {
    let header = libc::cmsghdr { cmsg_len: RIGHTS_LENGTH, cmsg_level: libc::SOL_SOCKET, cmsg_type: libc::SCM_RIGHTS };
    let rights = Rights { header, file: file.as_raw_fd(), padding: 0 };
    // SAFETY: `Rights` has no implicit padding, so all its bytes are initialised.
    let control = unsafe { std::slice::from_raw_parts((&raw const rights).cast(), size_of::<Rights>()) };
    let payload = [IoSlice::new(secret)];
    let message = MsgHdr::new().with_addr(to).with_buffers(&payload).with_control(control);
    Socket::new(Domain::UNIX, Type::DGRAM, None)?.sendmsg(&message, libc::MSG_DONTWAIT).map(drop)
}
