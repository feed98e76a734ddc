//! Sockets, interfaces and polling for the control channel.

use super::checked;
use socket2::{SockAddr, Socket};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::time::Duration;

/// An address in the abstract namespace, which leaves no file behind.
pub fn local_address(name: &str) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0{name}"))
}

pub fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// Whether the other host's kernel has yet to acknowledge something: a stopped process's kernel still would.
pub fn has_unacknowledged_bytes(socket: &Socket) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one int.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) == 0 && bytes > 0 }
}

/// The name and address of each interface that is up, IPv4 first.
pub fn interfaces() -> io::Result<Vec<(String, IpAddr)>> {
    let mut found = Vec::new();
    let mut list = std::ptr::null_mut();
    // SAFETY: the list is walked only until it is freed, and each address is read as its own family's type.
    unsafe {
        checked(libc::getifaddrs(&mut list))?;
        let mut next = list;
        while let Some(entry) = next.as_ref() {
            next = entry.ifa_next;
            let running = (libc::IFF_UP | libc::IFF_RUNNING) as u32;
            let address = match entry.ifa_addr.as_ref().map(|address| i32::from(address.sa_family)) {
                _ if entry.ifa_flags & running != running => continue,
                Some(libc::AF_INET) => {
                    Ipv4Addr::from(u32::from_be((*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr)).into()
                }
                Some(libc::AF_INET6) => {
                    Ipv6Addr::from((*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr).into()
                }
                _ => continue,
            };
            found.push((super::library::c_text(entry.ifa_name), address));
        }
        libc::freeifaddrs(list);
    }
    // A link-local address means nothing on another host without a scope.
    found.retain(|(_, address)| !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()));
    found.sort_by_key(|(_, address)| address.is_ipv6());
    Ok(found)
}

/// Wakes a thread out of `Poller::wait`.
pub struct Waker(File);

impl Waker {
    pub fn new() -> io::Result<Waker> {
        // SAFETY: the new descriptor has no other owner.
        Ok(Waker(unsafe { File::from_raw_fd(checked(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?) }))
    }

    pub fn wake(&self) {
        // It fails only when a wake-up is already pending.
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        let _ = (&self.0).read(&mut [0; 8]);
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[derive(Default)]
pub struct Poller(Vec<libc::pollfd>);

impl Poller {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn watch(&mut self, file: BorrowedFd, for_writing: bool) {
        let events = if for_writing { libc::POLLIN | libc::POLLOUT } else { libc::POLLIN };
        self.0.push(libc::pollfd { fd: file.as_raw_fd(), events, revents: 0 });
    }

    /// Whether each watched file is ready, in the order they were added.
    pub fn wait(&mut self, limit: Duration) -> impl Iterator<Item = bool> {
        let limit = limit.as_micros().div_ceil(1000).min(i32::MAX as u128) as i32;
        // SAFETY: the array is alive for the call. After an error nothing is marked ready, and the caller comes back.
        unsafe { libc::poll(self.0.as_mut_ptr(), self.0.len() as _, limit) };
        self.0.iter().map(|entry| entry.revents != 0)
    }
}
