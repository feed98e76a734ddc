//! When to dial, and when a link that will not come back means that its peer is lost.
//!
//! A broken link is no failure: the peer may be dead, or a switch may have reset the connection. Dialling tells which.

use super::event::Action;
use crate::Rank;
use crate::clock::{Time, Timeout};
use crate::control::{ControlMessage, LinkLoss, tolerated_silence};
use crate::model::Topology;
use crate::timing::{ANNOUNCEMENT_LIMIT, CONNECT_LIMIT, LOSS_HOLD, MAX_REDIAL_PAUSE, MIN_REDIAL_PAUSE, NEVER};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy)]
enum LinkState {
    Up,
    /// `redial_at` is `None` while a dial is under way.
    Down {
        since: Time,
        redial_at: Option<Time>,
    },
}

struct PeerLink {
    state: LinkState,
    has_been_up: bool,
    backlog: Vec<ControlMessage>,
}

/// A link that has been given up.
pub struct LostLink {
    pub since: Time,
    pub has_been_up: bool,
}

/// Everything that the machine says goes through here.
pub struct Outbox {
    topology: Arc<Topology>,
    links: BTreeMap<Rank, PeerLink>,
    pub actions: Vec<Action>,
}

/// How long to go on dialling after the kernel has broken a silent link, so that a lost host is known in time.
fn redial_patience(timeout: Timeout) -> Duration {
    if timeout.is_never() {
        return NEVER;
    }
    let longest = timeout.duration().saturating_sub(2 * tolerated_silence(timeout) + CONNECT_LIMIT);
    // A short timeout has no room for the report too, which then takes the second that a call may be late.
    let outlasts_outage = (timeout.duration() / 2).saturating_sub(CONNECT_LIMIT).min(longest);
    // The kernel may have broken the link for a single lost packet, so there is always time for one new connection.
    longest.saturating_sub(MAX_REDIAL_PAUSE + LOSS_HOLD + ANNOUNCEMENT_LIMIT).max(outlasts_outage).max(CONNECT_LIMIT)
}

impl Outbox {
    pub fn new(topology: Arc<Topology>) -> Outbox {
        Outbox { topology, links: BTreeMap::new(), actions: Vec::new() }
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    /// Dials a peer on another host, unless there is a link.
    pub fn link_to(&mut self, peer: Rank, now: Time) {
        if !self.topology.is_local(peer) && !self.links.contains_key(&peer) {
            let state = LinkState::Down { since: now, redial_at: None };
            self.links.insert(peer, PeerLink { state, has_been_up: false, backlog: Vec::new() });
            self.act(Action::Dial(peer));
        }
    }

    pub fn send(&mut self, peer: Rank, message: ControlMessage, now: Time) {
        self.link_to(peer, now);
        match self.links.get_mut(&peer) {
            Some(PeerLink { state: LinkState::Down { .. }, backlog, .. }) => backlog.push(message),
            _ => self.act(Action::Send(peer, message)),
        }
    }

    /// The peers on other hosts to which there is a link, up or not.
    pub fn linked_peers(&self) -> Vec<Rank> {
        self.links.keys().copied().collect()
    }

    pub fn is_up(&self, peer: Rank) -> bool {
        self.links.get(&peer).is_some_and(|link| matches!(link.state, LinkState::Up))
    }

    pub fn has_been_up(&self, peer: Rank) -> bool {
        self.links.get(&peer).is_some_and(|link| link.has_been_up)
    }

    pub fn is_any_down(&self) -> bool {
        self.links.values().any(|link| matches!(link.state, LinkState::Down { .. }))
    }

    pub fn forget(&mut self, peer: Rank) {
        if self.links.remove(&peer).is_some() {
            self.act(Action::HangUp(peer));
        }
    }

    /// Says whether earlier messages may have been lost.
    pub fn link_is_up(&mut self, peer: Rank) -> bool {
        let fresh = PeerLink { state: LinkState::Up, has_been_up: true, backlog: Vec::new() };
        let Some(before) = self.links.insert(peer, fresh) else { return false };
        self.actions.extend(before.backlog.into_iter().map(|message| Action::Send(peer, message)));
        before.has_been_up
    }

    /// Dials again, or gives the link up.
    pub fn link_is_down(&mut self, peer: Rank, loss: &LinkLoss, timeout: Timeout, now: Time) -> Option<LostLink> {
        let link = self.links.get_mut(&peer)?;
        let since = if let LinkState::Down { since, .. } = link.state { since } else { now };
        let patience = match loss {
            LinkLoss::Refused | LinkLoss::Local(_) => Duration::ZERO,
            LinkLoss::NoAnswer if !link.has_been_up => timeout.duration(),
            LinkLoss::Closed | LinkLoss::NoAnswer | LinkLoss::Unreachable(_) => redial_patience(timeout),
        };
        if now - since >= patience {
            let has_been_up = link.has_been_up;
            self.forget(peer);
            return Some(LostLink { since, has_been_up });
        }
        let pause = match (link.state, loss) {
            (LinkState::Up, _) | (_, LinkLoss::NoAnswer) => Duration::ZERO,
            _ => ((now - since) / 4).clamp(MIN_REDIAL_PAUSE, MAX_REDIAL_PAUSE),
        };
        link.state = LinkState::Down { since, redial_at: Some(now + pause) };
        self.redial(now);
        None
    }

    pub fn redial(&mut self, now: Time) {
        for (&peer, link) in &mut self.links {
            if let LinkState::Down { redial_at, .. } = &mut link.state
                && redial_at.take_if(|due| *due <= now).is_some()
            {
                self.actions.push(Action::Dial(peer));
            }
        }
    }

    pub fn next_redial(&self) -> Option<Time> {
        let due = |link: &PeerLink| if let LinkState::Down { redial_at, .. } = link.state { redial_at } else { None };
        self.links.values().filter_map(due).min()
    }
}
