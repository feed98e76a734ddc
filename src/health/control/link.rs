//! One non-blocking connection of the control channel.

use super::frame::{self, GREETING_BYTES, Garbage, Greeting};
use super::message::Message;
use crate::Rank;
use crate::clock::Timeout;
use crate::health::roster::Roster;
use crate::os::net::{self, is_transient};
use socket2::{Socket, TcpKeepalive, Type};
use std::io::{self, Read};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Accepted, and yet to show the token.
    Stranger,
    /// Dialled, and yet to be greeted back.
    Dialling,
    Open,
}

pub enum Ending {
    Closed,
    Broken(io::Error),
    Garbage,
}

pub struct Link {
    pub socket: Socket,
    pub stage: Stage,
    /// Meaningless for a stranger.
    pub peer: Rank,
    pub is_passing: bool,
    pub redials: u32,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    /// Frames wait here until the peer has greeted back, so that a link that is dropped early can be dialled again.
    held: Vec<u8>,
}

impl Link {
    pub fn accepted(socket: Socket) -> Link {
        let (inbox, outbox, held) = Default::default();
        Link { socket, stage: Stage::Stranger, peer: 0, is_passing: false, redials: 0, inbox, outbox, held }
    }

    pub fn dial(roster: &Roster, peer: Rank, is_passing: bool, timeout: Timeout) -> io::Result<Link> {
        let address = match roster.members[peer as usize].address {
            Some(address) if roster.seat(peer).is_none() => address.into(),
            _ => net::local_address(&roster.token.socket_name("control", peer))?,
        };
        let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
        let mut link = Link { stage: Stage::Dialling, peer, is_passing, ..Link::accepted(socket) };
        link.tune(timeout);
        link.outbox = Greeting { secret: roster.token.challenge(), from: roster.rank, to: peer, is_passing }.encode();
        match link.socket.connect(&address) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(link),
        }
    }

    pub fn redial(self, roster: &Roster, timeout: Timeout) -> io::Result<Link> {
        let fresh = Link::dial(roster, self.peer, self.is_passing, timeout)?;
        Ok(Link { redials: self.redials + 1, held: self.held, ..fresh })
    }

    /// Has the kernel notice a lost host within the timeout. That costs us no time, and a stopped process passes.
    /// Unix sockets refuse these options, and need none.
    pub fn tune(&self, timeout: Timeout) {
        let _ = self.socket.set_tcp_nodelay(true);
        let patience = timeout
            .seconds()
            .is_finite()
            .then(|| (timeout.duration() / 2).clamp(Duration::from_millis(1500), Duration::from_secs(3600)));
        let _ = self.socket.set_tcp_user_timeout(patience);
        let _ = match patience.map(|patience| (patience / 4).max(Duration::from_secs(1))) {
            Some(gap) => self.socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(gap).with_interval(gap)),
            None => self.socket.set_keepalive(false),
        };
    }

    pub fn send(&mut self, frame: &[u8]) {
        if self.stage == Stage::Open { &mut self.outbox } else { &mut self.held }.extend_from_slice(frame);
        // An open link's error shows again when it is read.
        if self.stage == Stage::Open && self.flush().is_err() {
            self.outbox.clear();
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.outbox.is_empty()
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.has_unsent() {
            match self.socket.send_with_flags(&self.outbox, libc::MSG_NOSIGNAL) {
                Ok(sent) => drop(self.outbox.drain(..sent)),
                Err(error) if is_transient(&error) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Writes and reads what it can. Messages that came before the link's end are still delivered.
    pub fn pump(&mut self, roster: &Roster, messages: &mut Vec<Message>) -> Result<(), Ending> {
        if let Err(error) = self.flush() {
            self.outbox.clear();
            if self.stage != Stage::Open {
                return Err(Ending::Broken(error));
            }
        }
        let mut buffer = [0; 16 << 10];
        match (&self.socket).read(&mut buffer) {
            Ok(0) => Err(Ending::Closed),
            Ok(count) => self.take_in(&buffer[..count], roster, messages).map_err(|Garbage| Ending::Garbage),
            Err(error) if is_transient(&error) => Ok(()),
            Err(error) => Err(Ending::Broken(error)),
        }
    }

    pub fn take_in(&mut self, bytes: &[u8], roster: &Roster, messages: &mut Vec<Message>) -> Result<(), Garbage> {
        self.inbox.extend_from_slice(bytes);
        if self.stage != Stage::Open {
            let Some(&greeting) = self.inbox.first_chunk() else { return Ok(()) };
            self.inbox.drain(..GREETING_BYTES);
            self.hear_greeting(&greeting, roster)?;
        }
        let mut rest = &self.inbox[..];
        while let Some(message) = frame::decode::<Message>(&mut rest)? {
            if !message.names_only_ranks_below(roster.size()) {
                return Err(Garbage);
            }
            messages.push(message);
        }
        self.inbox.drain(..self.inbox.len() - rest.len());
        Ok(())
    }

    fn hear_greeting(&mut self, bytes: &[u8; GREETING_BYTES], roster: &Roster) -> Result<(), Garbage> {
        let is_stranger = self.stage == Stage::Stranger;
        let secret = if is_stranger { roster.token.challenge() } else { roster.token.response() };
        let greeting = Greeting::decode(bytes, secret).ok_or(Garbage)?;
        let is_expected = if is_stranger { greeting.from < roster.size() } else { greeting.from == self.peer };
        if !is_expected || greeting.from == roster.rank || greeting.to != roster.rank {
            return Err(Garbage);
        }
        if is_stranger {
            (self.peer, self.is_passing) = (greeting.from, greeting.is_passing);
            self.held =
                Greeting { secret: roster.token.response(), from: roster.rank, to: self.peer, ..greeting }.encode();
        }
        self.stage = Stage::Open;
        let held = std::mem::take(&mut self.held);
        self.send(&held);
        Ok(())
    }
}
