//! TCP between hosts: latency, resets and outages. It gives the events that `control::Links` would.

use crate::Rank;
use crate::clock::Timeout;
use crate::control::{ControlMessage, LinkEvent, LinkLoss, tolerated_silence};
use crate::hash::Random;
use crate::timing::CONNECT_LIMIT;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

type ConnectionId = usize;

pub enum Packet {
    /// A new connection, which the rank's process has yet to accept.
    Dial,
    Accepted(ConnectionId),
    DialFailed(LinkLoss),
    Data(ConnectionId, ControlMessage),
    Broken(ConnectionId, LinkLoss),
}

pub struct Arrival {
    pub at: Duration,
    pub from: Rank,
    pub to: Rank,
    pub packet: Packet,
}

#[derive(Default)]
struct Connection {
    /// What has not arrived by then is lost.
    broken_at: Option<Duration>,
    /// Nothing overtakes what was sent before it.
    last_arrival: Duration,
}

pub struct Network {
    random: Random,
    hosts: Vec<u64>,
    max_latency: Duration,
    /// A host, and when it is cut off from the others.
    outage: Option<(u64, Range<Duration>)>,
    connections: Vec<Connection>,
    /// The connection that a rank takes to be open to a peer.
    open: BTreeMap<(Rank, Rank), ConnectionId>,
    pub sent: Vec<Arrival>,
}

impl Network {
    pub fn new(random: Random, hosts: Vec<u64>, max_latency: Duration) -> Network {
        Network {
            random,
            hosts,
            max_latency,
            outage: None,
            connections: Vec::new(),
            open: BTreeMap::new(),
            sent: Vec::new(),
        }
    }

    fn latency(&mut self) -> Duration {
        self.max_latency / 10 + self.random.duration_below(self.max_latency / 10 * 9)
    }

    /// When the outage between two ranks ends, if there is one.
    fn cut_until(&self, a: Rank, b: Rank, now: Duration) -> Option<Duration> {
        let (host, during) = self.outage.as_ref()?;
        let is_crossed = (self.hosts[a as usize] == *host) != (self.hosts[b as usize] == *host);
        (is_crossed && during.contains(&now)).then_some(during.end)
    }

    /// As `Links::is_cut` would find it.
    pub fn is_cut(&self, rank: Rank, peer: Rank, now: Duration) -> bool {
        let is_broken = |&id: &ConnectionId| self.connections[id].broken_at.is_some();
        self.cut_until(rank, peer, now).is_some() || self.open.get(&(rank, peer)).is_some_and(is_broken)
    }

    pub fn is_open(&self, rank: Rank, peer: Rank) -> bool {
        self.open.contains_key(&(rank, peer))
    }

    pub fn peers_of(&self, rank: Rank) -> Vec<Rank> {
        self.open.range((rank, 0)..=(rank, Rank::MAX)).map(|(&(_, peer), _)| peer).collect()
    }

    fn transmit(&mut self, id: ConnectionId, from: Rank, to: Rank, packet: Packet, now: Duration) {
        let at = (self.cut_until(from, to, now).unwrap_or(now) + self.latency()).max(self.connections[id].last_arrival);
        self.connections[id].last_arrival = at;
        self.sent.push(Arrival { at, from, to, packet });
    }

    pub fn dial(&mut self, from: Rank, to: Rank, now: Duration) {
        let arrival = match self.cut_until(from, to, now) {
            Some(_) => {
                Arrival { at: now + CONNECT_LIMIT, from: to, to: from, packet: Packet::DialFailed(LinkLoss::NoAnswer) }
            }
            None => Arrival { at: now + self.latency(), from, to, packet: Packet::Dial },
        };
        self.sent.push(arrival);
    }

    /// The kernel's answer to a dial, when the rank's process is gone.
    pub fn refuse(&mut self, gone: Rank, dialler: Rank, now: Duration) {
        let at = now + self.latency();
        self.sent.push(Arrival { at, from: gone, to: dialler, packet: Packet::DialFailed(LinkLoss::Refused) });
    }

    pub fn send(&mut self, from: Rank, to: Rank, message: ControlMessage, now: Duration) {
        match self.open.get(&(from, to)) {
            Some(&id) => self.transmit(id, from, to, Packet::Data(id, message), now),
            None => {
                self.sent.push(Arrival { at: now, from: to, to: from, packet: Packet::DialFailed(LinkLoss::Closed) })
            }
        }
    }

    /// In good order: what has been sent still arrives.
    pub fn close(&mut self, rank: Rank, peer: Rank, now: Duration) {
        if let Some(id) = self.open.remove(&(rank, peer)) {
            self.transmit(id, rank, peer, Packet::Broken(id, LinkLoss::Closed), now);
        }
    }

    /// `rank` learns of it at once, and `peer` after `peers_delay`. Ranks that once dialled each other at the same
    /// time have a second connection, to which each then turns without dialling.
    pub fn reset(&mut self, rank: Rank, peer: Rank, peers_delay: Duration, has_spare: bool, now: Duration) {
        let Some(&id) = self.open.get(&(rank, peer)) else { return };
        self.connections[id].broken_at.get_or_insert(now);
        let spare = (has_spare && self.is_open(peer, rank)).then_some(self.connections.len());
        self.connections.extend(spare.map(|_| Connection::default()));
        for (to, from, at) in [(rank, peer, now), (peer, rank, now + peers_delay)] {
            let packet = spare.map_or(Packet::Broken(id, LinkLoss::Closed), Packet::Accepted);
            self.sent.push(Arrival { at, from, to, packet });
        }
    }

    /// Each end's kernel breaks a connection that stays silent for long enough.
    pub fn cut_off(&mut self, host: u64, during: Range<Duration>, timeout: Timeout) {
        self.outage = Some((host, during.clone()));
        let silence = tolerated_silence(timeout);
        for ((rank, peer), id) in self.open.clone() {
            let at = during.start + silence * 2 / 3 + self.random.duration_below(silence * 4 / 3);
            if self.cut_until(rank, peer, at).is_some() {
                self.connections[id].broken_at = Some(during.start);
                let silent = Packet::Broken(id, LinkLoss::Unreachable("timed out".into()));
                self.sent.push(Arrival { at, from: peer, to: rank, packet: silent });
                let at = during.end + self.latency();
                self.sent.push(Arrival { at, from: rank, to: peer, packet: Packet::Broken(id, LinkLoss::Closed) });
            }
        }
    }

    /// What a rank's monitor thread makes of a packet.
    pub fn receive(&mut self, Arrival { at, from, to, packet }: Arrival, now: Duration) -> Option<LinkEvent> {
        // Of two connections that were dialled at once, both ends keep the later.
        let is_in_use = |id| self.open.get(&(to, from)) == Some(&id);
        match packet {
            Packet::Dial => {
                let id = self.connections.len();
                self.connections.push(Connection::default());
                self.open.insert((to, from), id);
                self.transmit(id, to, from, Packet::Accepted(id), now);
                Some(LinkEvent::Up)
            }
            Packet::Accepted(id) => {
                self.open.entry((to, from)).and_modify(|open| *open = id.max(*open)).or_insert(id);
                Some(LinkEvent::Up)
            }
            Packet::DialFailed(loss) => (!self.is_open(to, from)).then_some(LinkEvent::Down(loss)),
            Packet::Data(id, message) => {
                let is_lost = self.connections[id].broken_at.is_some_and(|broken_at| broken_at <= at);
                (!is_lost && self.is_open(to, from)).then_some(LinkEvent::Message(message))
            }
            Packet::Broken(id, loss) if is_in_use(id) => self.open.remove(&(to, from)).map(|_| LinkEvent::Down(loss)),
            Packet::Broken(..) => None,
        }
    }
}
