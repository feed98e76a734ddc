//! All the connections of one rank: Unix sockets on its host, and TCP beyond. They are made when first needed.

use super::frame;
use super::link::{Ending, Link, Stage};
use super::message::Message;
use crate::Rank;
use crate::clock::{Timeout, until};
use crate::error::{Error, Result};
use crate::health::Health;
use crate::health::roster::Token;
use crate::os::net::{self, Poller};
use socket2::{SockAddr, Socket, Type};
use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Connections that have not shown the token. Beyond it the oldest is dropped; a real peer dials again.
const MAX_STRANGERS: usize = 128;
const MAX_REDIALS: u32 = 5;

pub struct Listeners {
    sockets: Vec<Socket>,
    pub address: Option<SocketAddr>,
}

impl Listeners {
    /// Opens a network socket only if given an interface's address.
    pub fn open(token: &Token, rank: Rank, interface: Option<IpAddr>) -> Result<Listeners> {
        let listen = |address: SockAddr| {
            let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
            socket.bind(&address)?;
            socket.listen(4096).map(|()| socket)
        };
        let open = || {
            let mut sockets = vec![listen(net::local_address(&token.socket_name("control", rank))?)?];
            sockets.extend(interface.map(|interface| listen(SocketAddr::new(interface, 0).into())).transpose()?);
            let address = sockets.get(1).map(Socket::local_addr).transpose()?.and_then(|address| address.as_socket());
            Ok(Listeners { sockets, address })
        };
        open().map_err(|cause| Error::system("open the control channel's socket", cause))
    }
}

pub type LinkId = u64;

#[derive(Debug)]
pub enum Loss {
    /// The peer closed its end of an open link.
    Closed,
    /// Nothing listens there any more.
    Refused,
    Unreachable(io::Error),
    /// This rank has run out of something.
    Local(io::Error),
}

pub enum Event {
    Message(LinkId, Rank, Message),
    Lost { peer: Rank, loss: Loss, was_passing: bool },
}

pub struct Links {
    health: Arc<Health>,
    listeners: Vec<Socket>,
    links: BTreeMap<LinkId, Link>,
    /// The one lasting link on which this rank speaks to a peer, so that its messages stay in order.
    routes: HashMap<Rank, LinkId>,
    last_id: LinkId,
    tuned_for: Timeout,
    /// After a failed accept, or the listener would keep the thread spinning.
    deaf_until: Instant,
    poller: Poller,
    events: Vec<Event>,
}

impl Links {
    pub fn new(health: Arc<Health>, listeners: Listeners) -> Links {
        Links {
            tuned_for: health.timeout(),
            health,
            listeners: listeners.sockets,
            links: BTreeMap::new(),
            routes: HashMap::new(),
            last_id: 0,
            deaf_until: Instant::now(),
            poller: Poller::default(),
            events: Vec::new(),
        }
    }

    fn add(&mut self, link: Link) -> LinkId {
        self.last_id += 1;
        self.links.insert(self.last_id, link);
        self.last_id
    }

    fn dial(&mut self, peer: Rank, is_passing: bool) -> Option<LinkId> {
        let dialled = Link::dial(&self.health.roster, peer, is_passing, self.tuned_for);
        dialled.map_err(|error| self.lose(peer, is_passing, loss_of(error))).ok().map(|link| self.add(link))
    }

    /// The lasting link to `peer`, which is dialled if there is none.
    pub fn route(&mut self, peer: Rank) -> Option<LinkId> {
        let id = self.routes.get(&peer).copied().or_else(|| self.dial(peer, false))?;
        self.routes.insert(peer, id);
        Some(id)
    }

    pub fn send(&mut self, peer: Rank, message: &Message) {
        if let Some(id) = self.route(peer) {
            self.reply(id, message);
        }
    }

    /// Like `send`, but a link made for it is closed by the answer: a walk may visit thousands of ranks.
    pub fn ask(&mut self, peer: Rank, message: &Message) -> Option<LinkId> {
        let id = self.routes.get(&peer).copied().or_else(|| self.dial(peer, true))?;
        self.reply(id, message);
        Some(id)
    }

    pub fn reply(&mut self, id: LinkId, message: &Message) {
        if let (Some(link), Some(frame)) = (self.links.get_mut(&id), frame::encode(message)) {
            link.send(&frame);
        }
    }

    pub fn close_if_passing(&mut self, id: LinkId) {
        if self.links.get(&id).is_some_and(|link| link.is_passing) {
            self.links.remove(&id);
        }
    }

    pub fn peers(&self) -> Vec<Rank> {
        self.routes.keys().copied().collect()
    }

    pub fn is_open(&self, peer: Rank) -> bool {
        self.routes.get(&peer).is_some_and(|id| self.links[id].stage == Stage::Open)
    }

    /// Whether what was sent on the link has not even reached the kernel of the peer's host.
    pub fn is_cut(&self, id: LinkId) -> bool {
        self.links.get(&id).is_some_and(|link| {
            self.health.roster.seat(link.peer).is_none()
                && (link.has_unsent() || net::has_unacknowledged_bytes(&link.socket))
        })
    }

    /// Waits for at most `limit`, or until the waker is rung.
    pub fn poll(&mut self, limit: Duration) -> Vec<Event> {
        if self.tuned_for != self.health.timeout() {
            self.tuned_for = self.health.timeout();
            self.links.values().for_each(|link| link.tune(self.tuned_for));
        }
        let listening = if Instant::now() >= self.deaf_until { self.listeners.len() } else { 0 };
        self.poller.clear();
        self.poller.watch(self.health.waker.as_fd(), false);
        self.listeners[..listening].iter().for_each(|socket| self.poller.watch(socket.as_fd(), false));
        self.links.values().for_each(|link| self.poller.watch(link.socket.as_fd(), link.has_unsent()));

        let mut ready = self.poller.wait(if self.events.is_empty() { limit } else { Duration::ZERO });
        if ready.next() == Some(true) {
            self.health.waker.reset();
        }
        let callers: Vec<_> = (0..listening).filter(|_| ready.next() == Some(true)).collect();
        let speakers: Vec<_> =
            self.links.keys().zip(ready).filter_map(|(&id, is_ready)| is_ready.then_some(id)).collect();
        speakers.into_iter().for_each(|id| self.pump(id));
        callers.into_iter().for_each(|listener| self.accept(listener));
        std::mem::take(&mut self.events)
    }

    fn accept(&mut self, listener: usize) {
        for _ in 0..MAX_STRANGERS / 4 {
            match self.listeners[listener].accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
                Ok((socket, _)) => {
                    let link = Link::accepted(socket);
                    link.tune(self.tuned_for);
                    let id = self.add(link);
                    self.pump(id);
                }
                Err(error) if net::is_transient(&error) => break,
                Err(error) => {
                    log::warn!("the control channel could not accept a connection: {error}");
                    self.deaf_until = Instant::now() + Duration::from_secs(1);
                    break;
                }
            }
        }
        let strangers = self.links.iter().rev().filter(|(_, link)| link.stage == Stage::Stranger);
        for id in strangers.skip(MAX_STRANGERS).map(|(&id, _)| id).collect::<Vec<_>>() {
            self.links.remove(&id);
        }
    }

    fn pump(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let mut messages = Vec::new();
        let outcome = link.pump(&self.health.roster, &mut messages);
        if link.stage == Stage::Open && !link.is_passing {
            self.routes.entry(link.peer).or_insert(id);
        }
        self.events.extend(messages.into_iter().map(|message| Event::Message(id, link.peer, message)));
        if let Err(ending) = outcome {
            self.end(id, ending);
        }
    }

    fn end(&mut self, id: LinkId, ending: Ending) {
        let Some(link) = self.links.remove(&id) else { return };
        let (peer, was_passing) = (link.peer, link.is_passing);
        let loss = match (link.stage, ending) {
            (Stage::Stranger, _) => None,
            (Stage::Open, Ending::Garbage) => None,
            (Stage::Dialling, Ending::Garbage) => Some(Loss::Refused),
            (_, Ending::Closed) => Some(Loss::Closed),
            (_, Ending::Broken(error)) => Some(loss_of(error)),
        };
        let loss = match loss {
            Some(Loss::Closed) if link.stage == Stage::Dialling && link.redials < MAX_REDIALS => {
                match link.redial(&self.health.roster, self.tuned_for) {
                    Ok(link) => return drop(self.links.insert(id, link)),
                    Err(error) => Some(loss_of(error)),
                }
            }
            Some(Loss::Closed) if was_passing && link.stage == Stage::Open => None,
            loss => loss,
        };
        // Two ranks that dial each other at once have two links, and lose each other only with the second.
        if self.routes.get(&peer) == Some(&id) {
            self.routes.remove(&peer);
            let is_spare = |link: &Link| link.peer == peer && link.stage == Stage::Open && !link.is_passing;
            self.routes.extend(self.links.iter().find(|(_, link)| is_spare(link)).map(|(&spare, _)| (peer, spare)));
        }
        if let Some(loss) = loss.filter(|_| was_passing || !self.routes.contains_key(&peer)) {
            self.lose(peer, was_passing, loss);
        }
    }

    fn lose(&mut self, peer: Rank, was_passing: bool, loss: Loss) {
        self.events.push(Event::Lost { peer, loss, was_passing });
    }

    /// Says `last_words` on every link to another host, and waits a little for the peers to close their ends:
    /// closing ours with bytes unread would reset the link, and might lose those words.
    pub fn close(mut self, last_words: impl Fn(Rank) -> Message, deadline: Instant) {
        self.listeners.clear();
        let roster = &self.health.roster;
        self.links
            .retain(|_, link| link.stage != Stage::Stranger && !link.is_passing && roster.seat(link.peer).is_none());
        for link in self.links.values_mut() {
            link.send(&frame::encode(&last_words(link.peer)).unwrap_or_default());
        }
        while !self.links.is_empty() && Instant::now() < deadline {
            for link in self.links.values().filter(|link| link.stage == Stage::Open && !link.has_unsent()) {
                let _ = link.socket.shutdown(Shutdown::Write);
            }
            self.poll(until(deadline));
        }
    }
}

fn loss_of(error: io::Error) -> Loss {
    match (error.kind(), error.raw_os_error()) {
        (ErrorKind::ConnectionRefused, _) => Loss::Refused,
        (ErrorKind::ConnectionReset | ErrorKind::BrokenPipe, _) => Loss::Closed,
        (_, Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS)) => Loss::Local(error),
        _ => Loss::Unreachable(error),
    }
}
