//! All of a rank's connections to other hosts. It makes and ends them when told to, and says what becomes of them.

use super::frame;
use super::link::{Link, LinkEnd, LinkPhase};
use super::message::ControlMessage;
use crate::Rank;
use crate::clock::{Time, Timeout};
use crate::error::{Error, Result};
use crate::model::Topology;
use crate::os::fork::CloseOnFork;
use crate::os::net;
use crate::timing::{ACCEPT_PAUSE, CONNECT_LIMIT};
use socket2::{Domain, Socket, Type};
use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

/// Connections that have not shown the token. Beyond it the oldest is dropped; a real peer dials again.
const MAX_STRANGERS: usize = 128;

pub struct Listener {
    socket: CloseOnFork<Socket>,
    pub address: Option<SocketAddr>,
}

impl Listener {
    pub fn open(interface: IpAddr) -> Result<Listener> {
        let address = SocketAddr::new(interface, 0);
        let open = || {
            let socket =
                CloseOnFork::open(|| Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None))?;
            socket.bind(&address.into())?;
            socket.listen(4096)?;
            Ok(Listener { address: socket.local_addr()?.as_socket(), socket })
        };
        open().map_err(|cause| Error::system("open the control channel's socket", cause))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum LinkLoss {
    /// By the peer, by its death, or by anything on the way.
    Closed,
    /// Nothing of this communicator's listens there.
    Refused,
    /// A new connection was neither made nor refused in time.
    NoAnswer,
    Unreachable(String),
    /// This rank has run out of something.
    Local(Error),
}

impl From<io::Error> for LinkLoss {
    fn from(error: io::Error) -> LinkLoss {
        match (error.kind(), error.raw_os_error()) {
            (ErrorKind::ConnectionRefused, _) => LinkLoss::Refused,
            (ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe, _) => LinkLoss::Closed,
            (_, Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS)) => {
                LinkLoss::Local(Error::system("open a control link", error))
            }
            _ => LinkLoss::Unreachable(error.to_string()),
        }
    }
}

#[derive(Clone, Debug)]
pub enum LinkEvent {
    /// Messages now go over another connection. Those sent on an earlier one may have been lost.
    Up,
    /// No connection is left, or one that was dialled has failed.
    Down(LinkLoss),
    Message(ControlMessage),
}

type LinkId = u64;

pub struct Links {
    topology: Arc<Topology>,
    listener: Option<Listener>,
    deaf_until: Time,
    poller: net::Poller,
    links: BTreeMap<LinkId, Link>,
    /// The open link on which this rank speaks to a peer. Two ranks that dial each other at once have a second.
    in_use: HashMap<Rank, LinkId>,
    last_id: LinkId,
    timeout: Timeout,
    events: Vec<(Rank, LinkEvent)>,
}

impl Links {
    pub fn new(topology: Arc<Topology>, listener: Option<Listener>, timeout: Timeout) -> Links {
        let (poller, links, in_use, events) = Default::default();
        Links { topology, listener, deaf_until: Time::default(), poller, links, in_use, last_id: 0, timeout, events }
    }

    pub fn set_timeout(&mut self, timeout: Timeout) {
        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            self.links.values().for_each(|link| link.tune(timeout));
        }
    }

    fn add(&mut self, link: Link) -> LinkId {
        self.last_id += 1;
        self.links.insert(self.last_id, link);
        self.last_id
    }

    fn links_to(&self, peer: Rank) -> impl DoubleEndedIterator<Item = (&LinkId, &Link)> {
        self.links.iter().filter(move |(_, link)| link.phase != LinkPhase::Stranger && link.peer == peer)
    }

    /// An `Up` or a `Down` follows, unless the peer's process is stopped.
    pub fn dial(&mut self, peer: Rank) {
        if self.in_use.contains_key(&peer) {
            self.events.push((peer, LinkEvent::Up));
        } else if self.links_to(peer).next().is_none() {
            match Link::dial(&self.topology, peer, self.timeout) {
                Ok(link) => drop(self.add(link)),
                Err(error) => self.events.push((peer, LinkEvent::Down(error.into()))),
            }
        }
    }

    pub fn hang_up(&mut self, peer: Rank) {
        self.in_use.remove(&peer);
        self.links.retain(|_, link| link.phase == LinkPhase::Stranger || link.peer != peer);
    }

    pub fn send(&mut self, peer: Rank, message: &ControlMessage) {
        match self.in_use.get(&peer).and_then(|id| self.links.get_mut(id)) {
            Some(link) => link.send(&frame::encode(message)),
            None => self.events.push((peer, LinkEvent::Down(LinkLoss::Closed))),
        }
    }

    /// Whether what was sent has not even reached the kernel of the peer's host.
    pub fn is_cut(&self, peer: Rank) -> bool {
        // A reset empties the kernel's queue too, and shows here before the link is next read.
        let is_lost = |link: &Link| link.socket.peer_addr().is_err() || net::has_unacknowledged_bytes(&link.socket);
        self.links_to(peer).all(|(_, link)| link.has_unsent() || is_lost(link))
    }

    /// Waits for at most `limit`, or until one of `others` can be read.
    pub fn poll(&mut self, others: &[BorrowedFd], limit: Duration) -> Vec<(Rank, LinkEvent)> {
        let listener = self.listener.as_ref().filter(|_| Time::now() >= self.deaf_until);
        let links = self.links.values().map(|link| (link.socket.as_fd(), link.has_unsent()));
        let readers = listener.map(|listener| listener.socket.as_fd()).into_iter().chain(others.iter().copied());
        let limit = if self.events.is_empty() { limit } else { Duration::ZERO };
        let ready = self.poller.wait(links.chain(readers.map(|file| (file, false))), limit);

        let is_ready = |index: usize| ready.binary_search(&index).is_ok();
        let has_callers = listener.is_some() && is_ready(self.links.len());
        let ready: Vec<_> =
            self.links.keys().enumerate().filter_map(|(index, &id)| is_ready(index).then_some(id)).collect();
        ready.into_iter().for_each(|id| self.pump(id));
        if has_callers {
            self.accept();
        }
        self.end_unanswered_dials();
        std::mem::take(&mut self.events)
    }

    fn accept(&mut self) {
        for _ in 0..MAX_STRANGERS / 4 {
            let Some(listener) = &self.listener else { return };
            let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
            match CloseOnFork::open(|| listener.socket.accept4(flags).map(|(socket, _)| socket)) {
                Ok(socket) => {
                    let link = Link::accepted(socket);
                    link.tune(self.timeout);
                    let id = self.add(link);
                    self.pump(id);
                }
                Err(error) if net::is_transient(&error) || error.kind() == ErrorKind::ConnectionAborted => break,
                Err(error) => {
                    log::warn!("rank {}: {}", self.topology.rank, Error::system("accept a control link", error).text);
                    self.deaf_until = Time::now() + ACCEPT_PAUSE;
                    break;
                }
            }
        }
        let strangers = self.links.iter().rev().filter(|(_, link)| link.phase == LinkPhase::Stranger);
        for id in strangers.skip(MAX_STRANGERS).map(|(&id, _)| id).collect::<Vec<_>>() {
            self.links.remove(&id);
        }
    }

    fn pump(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let (was_open, mut messages) = (link.phase == LinkPhase::Open, Vec::new());
        let outcome = link.pump(&self.topology, &mut messages);
        if link.phase == LinkPhase::Open && !was_open {
            // The newest is the likeliest to work: the peer may have dialled because an older one has broken.
            self.in_use.insert(link.peer, id);
            self.events.push((link.peer, LinkEvent::Up));
        }
        self.events.extend(messages.into_iter().map(|message| (link.peer, LinkEvent::Message(message))));
        let loss = match outcome {
            Ok(()) => return,
            Err(LinkEnd::Garbage) if link.phase != LinkPhase::Open => LinkLoss::Refused,
            Err(LinkEnd::Closed | LinkEnd::Garbage) => LinkLoss::Closed,
            Err(LinkEnd::Broken(error)) => error.into(),
        };
        self.end(id, loss);
    }

    fn end_unanswered_dials(&mut self) {
        // The greeting goes out as soon as there is a connection.
        let is_unanswered = |link: &Link| matches!(link.phase, LinkPhase::Dialling(since) if link.has_unsent() && since.elapsed() > CONNECT_LIMIT);
        for id in self.links.iter().filter(|(_, link)| is_unanswered(link)).map(|(&id, _)| id).collect::<Vec<_>>() {
            self.pump(id);
            if self.links.get(&id).is_some_and(is_unanswered) {
                self.end(id, LinkLoss::NoAnswer);
            }
        }
    }

    fn end(&mut self, id: LinkId, loss: LinkLoss) {
        let Some(Link { phase, peer, .. }) = self.links.remove(&id) else { return };
        let spare = self.links_to(peer).rfind(|(_, link)| link.phase == LinkPhase::Open).map(|(&id, _)| id);
        match (phase, spare) {
            (LinkPhase::Stranger, _) | (LinkPhase::Dialling(_), Some(_)) => {}
            (LinkPhase::Open, Some(spare)) => {
                self.in_use.insert(peer, spare);
                self.events.push((peer, LinkEvent::Up));
            }
            (_, None) => {
                self.in_use.remove(&peer);
                self.events.push((peer, LinkEvent::Down(loss)));
            }
        }
    }
}
