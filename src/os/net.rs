//! Sockets, interfaces and polling for the control channel.

use super::fork::CloseOnFork;
use nix::net::if_::InterfaceFlags;
use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use socket2::Socket;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::time::Duration;

/// An address in the abstract namespace, which leaves no file behind.
pub fn local_address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}

/// It does not block.
pub fn local_datagram_socket(name: &str) -> io::Result<CloseOnFork<UnixDatagram>> {
    let socket = CloseOnFork::open(|| UnixDatagram::bind_addr(&local_address(name)?))?;
    socket.set_nonblocking(true).map(|()| socket)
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

pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub is_bridge: bool,
}

/// Each address of each interface that is up, IPv4 first.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    let running = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING;
    let usable = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.flags.contains(running)).filter_map(|entry| {
        let address = entry.address?;
        // A link-local address means nothing on another host without a scope.
        let v6 = || address.as_sockaddr_in6().map(|v6| v6.ip()).filter(|ip| !ip.is_unicast_link_local());
        let address = address.as_sockaddr_in().map(|v4| v4.ip().into()).or_else(|| v6().map(IpAddr::from))?;
        let is_bridge = Path::new("/sys/class/net").join(&entry.interface_name).join("bridge").exists();
        Some(Interface { name: entry.interface_name, address, is_bridge })
    });
    let mut found: Vec<_> = usable.collect();
    found.sort_by_key(|interface| interface.address.is_ipv6());
    Ok(found)
}

/// Wakes a thread out of a `Poller`.
pub struct Waker(EventFd);

impl Waker {
    pub fn new() -> io::Result<Waker> {
        Ok(Waker(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
    }

    pub fn wake(&self) {
        // It fails only when a wake-up is already pending.
        let _ = self.0.write(1);
    }

    pub fn reset(&self) {
        let _ = self.0.read();
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Keeps its memory between waits, so that a thread which only ticks allocates nothing.
#[derive(Default)]
pub struct Poller(Vec<PollFd<'static>>);

impl Poller {
    /// Waits for files, each given with whether it has something to write. Gives the indices of those that are ready.
    pub fn wait<'a>(&mut self, files: impl Iterator<Item = (BorrowedFd<'a>, bool)>, limit: Duration) -> Vec<usize> {
        let events = |writes| if writes { PollFlags::POLLIN | PollFlags::POLLOUT } else { PollFlags::POLLIN };
        let mut watched: Vec<PollFd<'a>> = std::mem::take(&mut self.0);
        watched.extend(files.map(|(file, writes)| PollFd::new(file, events(writes))));
        let limit = PollTimeout::try_from(limit.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        // After an error nothing is marked ready, and the caller comes back.
        let _ = nix::poll::poll(&mut watched, limit);
        let ready = (0..watched.len()).filter(|&index| watched[index].any() != Some(false)).collect();
        // Collecting in place ends the borrow of the files, and keeps the allocation.
        self.0 = watched.into_iter().map_while(|_| None).collect();
        ready
    }
}
