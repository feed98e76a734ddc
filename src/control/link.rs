//! One non-blocking TCP connection to a rank on another host.

use super::frame::{self, GREETING_BYTES, Garbage, Greeting};
use super::message::ControlMessage;
use crate::Rank;
use crate::clock::{Time, Timeout};
use crate::model::Topology;
use crate::os::fork::CloseOnFork;
use crate::os::net::is_transient;
use crate::timing::{MAX_LINK_SILENCE, MIN_KEEPALIVE, MIN_LINK_SILENCE};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use std::io::{self, Read};
use std::time::Duration;

/// How long the kernel lets a link's other host be silent before it breaks the link. It may take twice that to notice.
pub fn tolerated_silence(timeout: Timeout) -> Duration {
    (timeout.duration() / 8).clamp(MIN_LINK_SILENCE, MAX_LINK_SILENCE)
}

#[derive(Clone, Copy, PartialEq)]
pub enum LinkPhase {
    /// Accepted, and yet to show the token.
    Stranger,
    /// Dialled at this time, and yet to be greeted back.
    Dialling(Time),
    Open,
}

pub enum LinkEnd {
    Closed,
    Broken(io::Error),
    Garbage,
}

pub struct Link {
    pub socket: CloseOnFork<Socket>,
    pub phase: LinkPhase,
    /// Meaningless for a stranger.
    pub peer: Rank,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
}

impl Link {
    pub fn accepted(socket: CloseOnFork<Socket>) -> Link {
        Link { socket, phase: LinkPhase::Stranger, peer: 0, inbox: Vec::new(), outbox: Vec::new() }
    }

    pub fn dial(topology: &Topology, peer: Rank, timeout: Timeout) -> io::Result<Link> {
        let address = topology.member(peer).address.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = CloseOnFork::open(|| Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None))?;
        let outbox = Greeting { secret: topology.token.challenge(), from: topology.rank, to: peer }.encode();
        let link = Link { phase: LinkPhase::Dialling(Time::now()), peer, outbox, ..Link::accepted(socket) };
        link.tune(timeout);
        match link.socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(link),
        }
    }

    /// Has the kernel notice a lost host. That costs us no time, and a process that is only stopped passes.
    pub fn tune(&self, timeout: Timeout) {
        let silence = tolerated_silence(timeout);
        let gap = (silence / 8).max(MIN_KEEPALIVE);
        // A link without these options still works.
        let _ = self.socket.set_tcp_nodelay(true);
        let _ = self.socket.set_tcp_user_timeout(Some(silence));
        let _ = self.socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(gap).with_interval(gap));
    }

    /// The link must be open. If it has broken, that shows when it is next read.
    pub fn send(&mut self, bytes: &[u8]) {
        self.outbox.extend_from_slice(bytes);
        let _ = self.flush();
    }

    pub fn has_unsent(&self) -> bool {
        !self.outbox.is_empty()
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.has_unsent() {
            match self.socket.send_with_flags(&self.outbox, libc::MSG_NOSIGNAL) {
                Ok(sent) => drop(self.outbox.drain(..sent)),
                Err(error) if is_transient(&error) => break,
                Err(error) => {
                    self.outbox.clear();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Writes and reads what it can. Messages that came before the link's end are still delivered.
    pub fn pump(&mut self, topology: &Topology, messages: &mut Vec<ControlMessage>) -> Result<(), LinkEnd> {
        if let Err(error) = self.flush()
            && self.phase != LinkPhase::Open
        {
            return Err(LinkEnd::Broken(error));
        }
        let mut buffer = [0; 16 << 10];
        match (&*self.socket).read(&mut buffer) {
            Ok(0) => Err(LinkEnd::Closed),
            Ok(count) => self.take_in(&buffer[..count], topology, messages).map_err(|Garbage| LinkEnd::Garbage),
            Err(error) if is_transient(&error) => Ok(()),
            Err(error) => Err(LinkEnd::Broken(error)),
        }
    }

    pub fn take_in(
        &mut self,
        bytes: &[u8],
        topology: &Topology,
        messages: &mut Vec<ControlMessage>,
    ) -> Result<(), Garbage> {
        self.inbox.extend_from_slice(bytes);
        if self.phase != LinkPhase::Open {
            let Some(&greeting) = self.inbox.first_chunk() else { return Ok(()) };
            self.inbox.drain(..GREETING_BYTES);
            self.hear_greeting(&greeting, topology)?;
        }
        frame::decode(&mut self.inbox, topology.size(), messages)
    }

    fn hear_greeting(&mut self, bytes: &[u8; GREETING_BYTES], topology: &Topology) -> Result<(), Garbage> {
        let (is_stranger, token) = (self.phase == LinkPhase::Stranger, &topology.token);
        let secret = if is_stranger { token.challenge() } else { token.response() };
        let from = Greeting::sender(bytes, secret, topology.rank, topology.size())?;
        if topology.is_local(from) || !is_stranger && from != self.peer {
            return Err(Garbage);
        }
        (self.phase, self.peer) = (LinkPhase::Open, from);
        if is_stranger {
            self.send(&Greeting { secret: token.response(), from: topology.rank, to: from }.encode());
        }
        Ok(())
    }
}
