//! What follows a failure, in this order: tell the peers, print one report, then halt the routes or exit.

use super::event::Action;
use super::state::{Aftermath, Health, Life, Machine};
use crate::Rank;
use crate::clock::Time;
use crate::control::{ControlMessage, Failure};
use crate::timing::{ANNOUNCEMENT_LIMIT, ELECTION, NOTICE_PATIENCE};
use std::collections::BTreeSet;

impl Machine {
    pub(super) fn adopt(&mut self, failure: Failure, now: Time) {
        if matches!(self.health, Health::Failed(_)) {
            return;
        }
        // A rank that has said goodbye has nothing in flight, and nobody to tell.
        let has_closed = matches!(self.life, Life::Closing(..) | Life::Stopped);
        self.searches.clear();
        self.health = Health::Failed(Box::new(Aftermath {
            report: failure.report(
                &self.topology,
                &self.heading(),
                self.doing(failure.culprit),
                &self.queue.recent(now),
            ),
            failure: failure.clone(),
            failed_at: now,
            uninformed: BTreeSet::from_iter(self.outbox.linked_peers()),
            patience_ends: self.trouble_began.unwrap_or(now) + NOTICE_PATIENCE,
            has_printed: has_closed.then_some(false),
            is_announced: has_closed,
            is_halted: has_closed,
        }));
        if !has_closed {
            if self.is_open() {
                self.outbox.act(Action::ShareFailure(failure.culprit));
            }
            self.spread(failure, now);
            self.wind_up(now);
        }
    }

    pub(super) fn hear_notice(&mut self, failure: Failure, from: Rank, now: Time) {
        // The claim is carried out first, so this rank's waits fail before the peer hears that they do.
        self.fail(failure.clone());
        self.outbox.send(from, ControlMessage::NoticeHeard, now);
        self.spread(failure, now);
    }

    /// The peer's own waits fail now, so an abort can no longer deceive it.
    pub(super) fn note_informed(&mut self, peer: Rank) {
        self.promises.remove(&peer);
        self.stop_awaiting(peer);
    }

    /// For a peer that cannot be told. Its lease stands all the same, since it may be alive, and relying on it.
    pub(super) fn stop_awaiting(&mut self, peer: Rank) {
        if let Health::Failed(aftermath) = &mut self.health {
            aftermath.uninformed.remove(&peer);
        }
    }

    /// Passes a notice on, unless one from as low a rank has been. One host needs none: it has the control block.
    fn spread(&mut self, failure: Failure, now: Time) {
        if self.lowest_notice.as_ref().is_some_and(|lowest| lowest.origin <= failure.origin) {
            return;
        }
        if !self.topology.is_one_host() {
            let local_relays = self.topology.relays().filter(|&relay| self.topology.is_local(relay));
            for peer in BTreeSet::from_iter(local_relays.chain(self.outbox.linked_peers())) {
                self.send(peer, ControlMessage::Notice(failure.clone()), now);
            }
        }
        self.lowest_notice = Some(failure);
    }

    /// Takes the next steps that are due.
    pub(super) fn wind_up(&mut self, now: Time) {
        let (is_open, exits) = (self.is_open(), self.exits());
        let Health::Failed(aftermath) = &mut self.health else { return };
        let is_candidate = self.lowest_notice.as_ref().is_some_and(|lowest| lowest.origin == self.topology.rank);
        let is_decided = !is_candidate || self.topology.is_one_host() || now - aftermath.failed_at >= ELECTION;
        if is_open && is_decided && aftermath.has_printed.is_none() {
            let is_elected = is_candidate && !aftermath.failure.is_consequence;
            aftermath.has_printed = Some(is_elected);
            self.outbox.act(Action::Print { report: aftermath.report.clone(), is_elected, exits });
            // The other ranks' callers wait out the election, since an exit makes the launcher kill the one that prints.
            if is_candidate || self.topology.is_one_host() {
                self.outbox.act(Action::ConfirmNotices);
            }
        }
        aftermath.is_announced |= self.topology.is_one_host() || now - aftermath.failed_at >= ANNOUNCEMENT_LIMIT;

        // An aborted NCCL kernel still signals completion, so whoever relies on a lease must know first.
        let is_bound = self.promises.values().any(|&until| now < until);
        let is_patient = !aftermath.uninformed.is_empty() && now < aftermath.patience_ends;
        let last_step = match aftermath.has_printed {
            _ if aftermath.is_halted || is_bound || is_patient => return,
            Some(has_printed) if exits => Action::Exit { has_printed },
            None if exits => return,
            _ => Action::Halt,
        };
        aftermath.is_halted = true;
        self.outbox.act(last_step);
    }

    pub(super) fn is_wound_up(&self) -> bool {
        matches!(&self.health, Health::Failed(aftermath)
            if aftermath.is_halted && (aftermath.has_printed.is_some() || !self.is_open()))
    }
}
