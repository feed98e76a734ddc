//! What follows a failure, in this order: tell the peers, print one report, then halt the transport or exit.

use super::Control;
use super::message::Message;
use crate::clock::millis;
use crate::health::failure::Failure;
use crate::health::lease::GRACE;
use crate::health::{Death, exit_after_failure};
use crate::{Rank, lock};
use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// Many hosts may find a failure at once. Each waits this long to hear of a lower rank that did, which then prints.
const ELECTION: Duration = millis(100);

#[derive(Default)]
pub struct Aftermath {
    /// When the inquiry that ended in this failure began.
    pub trouble_began: Option<Instant>,
    lowest_origin: Option<Rank>,
    spread_at: Option<Instant>,
    unacknowledged: HashSet<Rank>,
    has_printed: Option<bool>,
    has_halted: bool,
}

impl Aftermath {
    /// The peer knows of a failure, or is gone.
    pub fn settle_with(&mut self, peer: Rank) {
        self.unacknowledged.remove(&peer);
    }
}

impl Control {
    pub(super) fn hear_notice(&mut self, failure: Failure, from: Rank) {
        self.health.publish(failure.clone());
        self.spread(&failure);
        self.aftermath.settle_with(from);
    }

    /// Passes a notice on, unless one from a lower rank has been.
    fn spread(&mut self, failure: &Failure) {
        if self.aftermath.lowest_origin.is_some_and(|lowest| lowest <= failure.origin) {
            return;
        }
        self.aftermath.lowest_origin = Some(failure.origin);
        let peers = if self.health.roster.spans_hosts() { self.links.peers() } else { Vec::new() };
        if self.aftermath.spread_at.is_none() {
            self.aftermath.spread_at = Some(Instant::now());
            self.aftermath.unacknowledged =
                peers.iter().copied().filter(|&peer| self.health.roster.seat(peer).is_none()).collect();
        }
        let notice = Message::Notice(failure.clone());
        peers.into_iter().for_each(|peer| self.links.send(peer, &notice));
    }

    /// Takes the next steps that are due, and says whether none is left.
    pub(super) fn wind_up(&mut self, death: &Death) -> bool {
        self.spread(&death.failure);
        self.inquiries.clear();
        let (health, aftermath) = (&self.health, &mut self.aftermath);
        let spread_at = aftermath.spread_at.unwrap_or_else(Instant::now);

        let is_open = health.is_open.load(SeqCst);
        let is_candidate = aftermath.lowest_origin == Some(health.roster.rank);
        let is_elected = !health.roster.spans_hosts() || spread_at.elapsed() >= ELECTION;
        if is_open && aftermath.has_printed.is_none() && (is_elected || !is_candidate) {
            if is_candidate {
                health.print_once(death);
            } else {
                log::info!("{}", death.error.text);
            }
            aftermath.has_printed = Some(is_candidate);
            health.is_announced.store(true, SeqCst);
        }

        // An aborted NCCL kernel still signals completion, so the peers must know first.
        let grace_began = self.grace_began.max(aftermath.trouble_began.unwrap_or(spread_at));
        if !aftermath.unacknowledged.is_empty() && grace_began.elapsed() < GRACE {
            return false;
        }
        if health.exits() {
            return aftermath.has_printed.is_some_and(|has_printed| exit_after_failure(has_printed));
        }
        if let Some(transport) = lock(&health.transport).as_ref().filter(|_| !aftermath.has_halted) {
            aftermath.has_halted = true;
            transport.halt();
        }
        !is_open || aftermath.has_printed.is_some()
    }
}
