//! The watchdog's round on a live communicator.

use super::inquiry::{Inquiry, Reason, SILENCE};
use super::message::{Finding, Message};
use super::{ALERT_TICK, BUSY_TICK, Control, Errand, IDLE_TICK, Suspicion};
use crate::clock::{millis, until};
use crate::error::{Code, Error};
use crate::group::Direction;
use crate::health::failure::Failure;
use crate::lock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// After this long, an operation's signatures go to its peers on other hosts: a mismatch may be why it is stuck.
const PROBE_AFTER: Duration = millis(100);
const LOSS_HOLD: Duration = millis(150);
/// Links that take longer are taken to be blocked.
const LINK_TIME_LIMIT: Duration = Duration::from_secs(30);
/// A longer gap between rounds means that the job was suspended, and that time counts against nobody.
const SUSPENSION: Duration = Duration::from_secs(2);

impl Control {
    /// Gives how soon the next round is due.
    pub(super) fn watch(&mut self) -> Duration {
        self.watch_links();
        self.watch_peers();
        let (is_overdue, pause) = self.watch_operations();
        self.watch_suspicion();
        self.inquire(is_overdue);
        self.answer_leavers();

        let is_fresh = |since: Instant| since.elapsed() < BUSY_TICK;
        let is_alert =
            self.suspicion.is_some() || self.loss.is_some() || self.leavers.iter().any(|leaver| is_fresh(leaver.2));
        if is_alert || !self.inquiries.is_empty() {
            ALERT_TICK
        } else if !self.leavers.is_empty() {
            pause.min(BUSY_TICK)
        } else {
            pause
        }
    }

    fn watch_links(&mut self) {
        if self.health.is_linked.load(SeqCst) {
            return;
        }
        // Half the timeout, so that this rank says why before the others give up on it.
        let limit = (self.health.timeout().duration() / 2).min(LINK_TIME_LIMIT);
        match self.relays().into_iter().find(|&relay| !self.links.is_open(relay)) {
            None => self.health.is_linked.store(true, SeqCst),
            Some(relay) if self.started.elapsed() > limit => self.health.publish(self.unlinkable(relay, "no answer")),
            Some(_) => {}
        }
    }

    fn watch_peers(&mut self) {
        let health = &self.health;
        if let Some((_, &dead)) = health.roster.seated.iter().enumerate().find(|&(seat, _)| health.board.has_died(seat))
        {
            health.publish(Failure::died(&health.roster, dead));
        }
        let mut ledger = lock(&health.ledger);
        let gone = ledger.lanes.iter_mut().find_map(|lane| lane.is_abandoned(&health.board).then_some(lane.peer));
        drop(ledger);
        if let Some(peer) = gone {
            health.publish(Failure::left(&health.roster, peer));
        }
        if let Some((failure, _)) = self.loss.take_if(|(_, since)| since.elapsed() >= LOSS_HOLD)
            && !failure.culprit.is_some_and(|peer| self.departed.contains(&peer))
        {
            health.publish(failure);
        }
    }

    /// Says whether anything has run out of time, and how soon to look again.
    fn watch_operations(&mut self) -> (bool, Duration) {
        let health = &self.health;
        let mut ledger = lock(&health.ledger);
        if std::mem::replace(&mut self.last_round, Instant::now()).elapsed() > SUSPENSION {
            ledger.clock = None;
            ledger.blocked.iter_mut().for_each(|call| call.deadline = call.deadline.max(Instant::now() + SILENCE));
        }
        ledger.observe(&health.progress);
        if let Some((number, since)) = ledger.clock
            && number > self.last_probed
            && since.elapsed() >= PROBE_AFTER
        {
            self.last_probed = number;
            ledger.spots_of(number).into_iter().for_each(|spot| ledger.announce(spot));
        }
        let done = health.progress.done();
        let has_unfinished = ledger.posted > done;
        // While operations keep finishing there is nothing to look for, and looking would disturb them.
        let is_at_rest = std::mem::replace(&mut self.last_done, done) == done;
        let has_posted = std::mem::replace(&mut self.last_posted, ledger.posted) != ledger.posted;
        let due = ledger.next_due(health.timeout());
        drop(ledger);

        if let Some(transport) = lock(&health.transport).as_ref().filter(|_| has_unfinished && is_at_rest) {
            transport.nudge();
        }
        let tick = if has_unfinished || has_posted || due.is_some() { BUSY_TICK } else { IDLE_TICK };
        (due.is_some_and(|due| due <= Instant::now()), due.map_or(tick, |due| until(due).clamp(ALERT_TICK, tick)))
    }

    pub(super) fn suspect(&mut self, suspicion: Suspicion) {
        let health = &self.health;
        health.is_troubled.store(true, SeqCst);
        let is_mismatch = |suspicion: &Suspicion| matches!(suspicion, Suspicion::Mismatch(_));
        if self.suspicion.as_ref().is_some_and(|(held, _)| is_mismatch(held) || !is_mismatch(&suspicion)) {
            return;
        }
        let mut ledger = lock(&health.ledger);
        match suspicion {
            Suspicion::Mismatch((lane, place)) => {
                let (peer, direction) = (ledger.lanes[lane].peer, ledger.lanes[lane].direction);
                ledger.outbox.push((peer, Message::Describe { direction, place }));
            }
            Suspicion::Seal(number) => ledger.spots_of(number).into_iter().for_each(|spot| ledger.announce(spot)),
            Suspicion::Transport(_) => {
                let number = health.progress.done() + 1;
                ledger.spots_of(number).into_iter().for_each(|spot| ledger.announce(spot));
            }
        }
        self.suspicion = Some((suspicion, Instant::now()));
    }

    fn watch_suspicion(&mut self) {
        let health = self.health.clone();
        if let Some((number, peer)) = health.progress.alarm() {
            let ledger = lock(&health.ledger);
            let is_checked_lane = |&(lane, _): &(usize, u64)| {
                (ledger.lanes[lane].peer, ledger.lanes[lane].direction) == (peer, Direction::Receive)
            };
            let is_reduction = ledger.record(number).is_some_and(|record| record.collective.is_some());
            let spot = ledger.spots_of(number).into_iter().find(is_checked_lane).filter(|_| !is_reduction);
            drop(ledger);
            self.suspect(spot.map_or(Suspicion::Seal(number), Suspicion::Mismatch));
        }
        let Some((suspicion, _)) = self.suspicion.as_ref().filter(|(_, since)| since.elapsed() >= SILENCE) else {
            return;
        };
        match suspicion {
            Suspicion::Mismatch(_) => self.conclude_mismatch(None, None),
            Suspicion::Transport(error) => health.publish(Failure::own(health.roster.rank, error)),
            Suspicion::Seal(number) => {
                let text = format!("operation {number} failed its check: a rank aborted, or posted something else");
                health.publish(Failure::own(health.roster.rank, &Error::new(Code::Peer, text)));
            }
        }
    }

    fn inquire(&mut self, is_overdue: bool) {
        let health = self.health.clone();
        // An operation that ends during the inquiry was only late.
        self.inquiries.retain(|inquiry| match &inquiry.reason {
            Reason::Overdue => is_overdue,
            Reason::Summoned(_) => !inquiry.has_expired() && lock(&health.ledger).is_waiting(&health.progress),
            Reason::FollowingOn { .. } => true,
        });
        let is_inquiring = self.inquiries.iter().any(|inquiry| matches!(inquiry.reason, Reason::Overdue));
        if is_overdue && !is_inquiring && self.suspicion.is_none() {
            self.inquiries.push(Inquiry::new(Reason::Overdue, &health));
        }
        for mut inquiry in std::mem::take(&mut self.inquiries) {
            match inquiry.advance(&health, &mut self.links) {
                Some(finding) => self.conclude(inquiry, finding),
                None => self.inquiries.push(inquiry),
            }
        }
    }

    fn conclude(&mut self, inquiry: Inquiry, mut finding: Finding) {
        let (health, roster) = (&self.health, &self.health.roster);
        let activity = || {
            lock(&health.ledger).activity(&health.progress, inquiry.first_hop).unwrap_or_else(|| "an exchange".into())
        };
        let event = match inquiry.reason {
            Reason::Overdue => health.timeout_event(inquiry.first_hop),
            Reason::Summoned(summons) => {
                finding.lines.insert(0, summons.line);
                format!("gave up in {}", activity())
            }
            Reason::FollowingOn { other, asker, .. } => {
                finding
                    .lines
                    .insert(0, format!("there it is rank {} of {}, in {}", roster.rank, roster.size(), activity()));
                return other.send_errand(Errand::PassFinding(asker, finding));
            }
        };
        self.aftermath.trouble_began = Some(inquiry.began);
        let culprit = finding.culprit.and_then(|identity| roster.rank_of(&identity));
        health.publish(Failure::timeout(roster.rank, event, culprit, finding.lines));
    }

    fn answer_leavers(&mut self) {
        let health = &self.health;
        let done = health.progress.done();
        if health.is_failing() {
            return;
        }
        self.leavers.retain(|&(peer, place, _)| {
            let mut ledger = lock(&health.ledger);
            let has_received =
                ledger.find_lane(peer, Direction::Receive).is_some_and(|lane| lane.covered_by(done) >= place);
            ledger.outbox.extend(has_received.then_some((peer, Message::Received)));
            !has_received
        });
    }
}
