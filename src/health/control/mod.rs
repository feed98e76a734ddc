//! The control thread: the watchdog, and this rank's end of the control channel.

mod aftermath;
mod frame;
mod inquiry;
pub mod interface;
mod link;
mod links;
mod message;
mod replies;
mod watch;

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
#[cfg(test)]
mod tests;

pub use links::Listeners;
pub use message::Message;

use super::Health;
use super::failure::Failure;
use super::ledger::Spot;
use super::roster::relays;
use crate::clock::millis;
use crate::error::{Error, catching};
use crate::group::Direction;
use crate::{Rank, lock};
use aftermath::Aftermath;
use inquiry::{Inquiry, Reason};
use links::Links;
use message::Finding;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// How often it looks round. Nothing wakes it for a post, which would cost the post a system call.
const IDLE_TICK: Duration = millis(200);
const BUSY_TICK: Duration = millis(50);
const ALERT_TICK: Duration = millis(2);

/// Something that will kill the communicator, held for a moment in case a peer can explain it.
pub enum Suspicion {
    Mismatch(Spot),
    /// Often only the echo of a peer's death or abort.
    Transport(Error),
    /// The seal of this reduction was broken.
    Seal(u64),
}

/// What other threads hand to the control thread.
pub enum Errand {
    Suspect(Suspicion),
    FollowOn { other: Arc<Health>, asker: Rank, visited: Vec<(u64, Rank)> },
    PassFinding(Rank, Finding),
    Stop,
}

struct Control {
    health: Arc<Health>,
    links: Links,
    started: Instant,
    last_round: Instant,
    suspicion: Option<(Suspicion, Instant)>,
    /// A peer that is gone without a word, held for a moment in case the notice that explains it is on its way.
    loss: Option<(Failure, Instant)>,
    inquiries: Vec<Inquiry>,
    /// Peers that wait to hear that this rank has received up to a place, and since when.
    leavers: Vec<(Rank, u64, Instant)>,
    departed: HashSet<Rank>,
    /// The last operation whose signatures were sent round because it was stuck.
    last_probed: u64,
    /// How many operations had been posted, and done, at the last round.
    last_posted: u64,
    last_done: u64,
    /// The grace before an abort counts from here: the last lease given, or the first sign of trouble.
    grace_began: Instant,
    aftermath: Aftermath,
    is_stopping: bool,
}

pub fn run(health: Arc<Health>, listeners: Listeners) {
    let now = Instant::now();
    let mut control = Control {
        links: Links::new(health.clone(), listeners),
        health: health.clone(),
        started: now,
        last_round: now,
        suspicion: None,
        loss: None,
        inquiries: Vec::new(),
        leavers: Vec::new(),
        departed: HashSet::new(),
        last_probed: 0,
        last_posted: 0,
        last_done: 0,
        grace_began: now,
        aftermath: Aftermath::default(),
        is_stopping: false,
    };
    health.board.attend(move || {
        for relay in control.relays() {
            control.links.route(relay);
        }
        let mut pause = Some(Duration::ZERO);
        while let Some(limit) = pause {
            pause = catching(|| Ok(control.round(limit))).unwrap_or_else(|bug| {
                control.health.publish(Failure::own(control.health.roster.rank, &bug));
                (!control.is_stopping).then_some(BUSY_TICK)
            });
        }
        control.say_goodbye();
    });
    // The transport holds the health in turn.
    let transport = lock(&health.transport).take();
    drop(transport);
}

impl Control {
    fn relays(&self) -> Vec<Rank> {
        let roster = &self.health.roster;
        relays(roster.rank, roster.size()).filter(|_| roster.spans_hosts()).collect()
    }

    /// Handles whatever comes within `limit`. Gives the limit of the next round, or `None` to stop.
    fn round(&mut self, limit: Duration) -> Option<Duration> {
        for event in self.links.poll(limit) {
            self.handle(event);
        }
        let errands = std::mem::take(&mut *lock(&self.health.errands));
        errands.into_iter().for_each(|errand| self.run_errand(errand));

        let health = self.health.clone();
        let mut pause = if health.death().is_none() { self.watch() } else { IDLE_TICK };
        self.send_outbox();
        if let Some(death) = health.death() {
            let is_over = self.wind_up(death);
            pause = if is_over { IDLE_TICK } else { ALERT_TICK };
            return (!(is_over && self.is_stopping)).then_some(pause);
        }
        // A rank must not leave in good order while it is about to find that it failed.
        (!self.is_stopping || health.is_troubled.load(SeqCst)).then_some(pause)
    }

    fn run_errand(&mut self, errand: Errand) {
        match errand {
            Errand::Suspect(suspicion) => self.suspect(suspicion),
            Errand::FollowOn { other, asker, visited } => {
                self.inquiries.push(Inquiry::new(Reason::FollowingOn { other, asker, visited }, &self.health));
            }
            Errand::PassFinding(asker, finding) => self.links.send(asker, &Message::Finding(finding)),
            Errand::Stop => self.is_stopping = true,
        }
    }

    fn send_outbox(&mut self) {
        // Drained rather than taken, so that the next post finds its capacity.
        let outbox: Vec<_> = lock(&self.health.ledger).outbox.drain(..).collect();
        for (peer, message) in outbox.iter().filter(|(peer, _)| !self.departed.contains(peer)) {
            self.links.send(*peer, message);
        }
    }

    fn say_goodbye(self) {
        let health = self.health;
        let last_words = |peer| match health.death() {
            Some(death) => Message::Notice(death.failure.clone()),
            None => {
                let ledger = lock(&health.ledger);
                let (sent, received) =
                    (ledger.posted_to(peer, Direction::Send), ledger.posted_to(peer, Direction::Receive));
                Message::Goodbye { sent, received }
            }
        };
        self.links.close(last_words, Instant::now() + millis(100));
    }
}
