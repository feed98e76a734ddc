//! The two kinds of wait: for this rank's own operations, which ends in BUSY, and for a peer, which kills.

use super::failure::Failure;
use super::ledger::Blocked;
use super::{Health, OVERTIME};
use crate::clock::{self, millis};
use crate::error::{Code, Error, Result};
use crate::{Rank, lock};
use std::time::{Duration, Instant};

/// A wait that began just before the watchdog's clock did holds on for its verdict, rather than say BUSY.
const NEARLY_DUE: Duration = millis(250);

/// Most waits are over sooner, and need not take the ledger's lock.
const BRIEF: Duration = millis(1);

/// A deadline that gives a process which was stopped, and resumes too late, a moment to read what it has missed.
struct Patience {
    deadline: Instant,
    last_seen: Option<Instant>,
    is_extended: bool,
}

impl Patience {
    const MOMENT: Duration = millis(300);

    fn new(deadline: Instant) -> Patience {
        Patience { deadline, last_seen: None, is_extended: false }
    }

    fn at(&mut self, now: Instant) -> Instant {
        let was_stopped =
            self.last_seen.replace(now).map_or(now >= self.deadline, |last| now - last > Patience::MOMENT);
        if was_stopped && !self.is_extended && now + Patience::MOMENT > self.deadline {
            (self.deadline, self.is_extended) = (now + Patience::MOMENT, true);
        }
        self.deadline
    }
}

impl Health {
    /// Waits until `is_ready`, calling `idle` with the time waited so far. Gives BUSY at the deadline.
    pub fn await_own(
        &self,
        deadline: Instant,
        mut is_ready: impl FnMut() -> Result<bool>,
        idle: impl Fn(Duration),
    ) -> Result<()> {
        let (mut began, mut deadline) = (None, Patience::new(deadline));
        loop {
            let is_ready = is_ready();
            self.verdict()?;
            if is_ready? {
                return Ok(());
            }
            let now = Instant::now();
            let waited = now - *began.get_or_insert(now);
            let deadline = deadline.at(now);
            if waited >= BRIEF || now >= deadline {
                let mut ledger = lock(&self.ledger);
                ledger.observe(&self.progress);
                let is_nearly_due = ledger.next_due(self.timeout()).is_some_and(|due| due <= deadline + NEARLY_DUE);
                if now >= deadline + if is_nearly_due { OVERTIME } else { Duration::ZERO } {
                    let activity = ledger.activity(&self.progress, None);
                    drop(ledger);
                    self.verdict()?;
                    return Err(if is_nearly_due { self.give_up() } else { self.busy(activity) });
                }
            }
            idle(waited);
        }
    }

    fn busy(&self, activity: Option<String>) -> Error {
        let what = match activity {
            Some(activity) => format!("its stream has not reached, or only lately, {activity}"),
            None => "its stream still has work to do".into(),
        };
        let (rank, timeout) = (self.roster.rank, self.timeout());
        Error::new(
            Code::Busy,
            format!("rank {rank} is still busy after {timeout}: {what}; nothing has failed, so call again"),
        )
    }

    pub(super) fn timeout_event(&self, awaited: Option<Rank>) -> String {
        let activity = lock(&self.ledger).activity(&self.progress, awaited);
        format!("timed out after {}{}", self.timeout(), activity.map_or(String::new(), |what| format!(" in {what}")))
    }

    /// For when the control thread, starved of CPU time, has not given its verdict.
    fn give_up(&self) -> Error {
        let lines = vec!["there was no time left to find out which rank is at fault".into()];
        self.publish(Failure::timeout(self.roster.rank, self.timeout_event(None), None, lines));
        self.await_death()
    }

    /// Gives an operation a deadline of its own, which may come before the watchdog's.
    pub fn expect_by(&self, expectation: Option<(u64, Instant)>) {
        lock(&self.ledger).expectation = expectation;
    }

    pub(super) fn await_peers<T>(&self, blocked: Blocked, mut poll: impl FnMut() -> Option<T>) -> Result<T> {
        let mut last_moment = Patience::new(blocked.deadline + OVERTIME);
        lock(&self.ledger).blocked = Some(blocked);
        let mut result = None;
        clock::poll_until(clock::never(), || {
            result = poll();
            let now = Instant::now();
            result.is_some() || self.is_failing() || now >= last_moment.at(now)
        });
        let result = self.verdict().and_then(|()| result.ok_or_else(|| self.give_up()));
        lock(&self.ledger).blocked = None;
        result
    }

    /// Waits for something that takes the peers of operation `number`, or of the last commit if that is 0.
    pub fn await_with_peers<T>(
        &self,
        number: u64,
        deadline: Instant,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let mut result = None;
        clock::poll_until(Instant::now() + BRIEF, || {
            result = poll();
            result.is_some()
        });
        if let Some(result) = result {
            return self.verdict().map(|()| result);
        }
        let ledger = lock(&self.ledger);
        let (what, spots) = match number {
            0 => ("a commit".into(), ledger.commit_spots()),
            _ => (ledger.describe_operation(number), ledger.spots_of(number)),
        };
        drop(ledger);
        self.await_peers(Blocked { what, spots, until_finished: false, deadline }, poll)
    }

    /// Whether all that had completed by `moment` is vouched for. If not, the senders have been asked.
    pub fn is_confirmed(&self, moment: &mut Option<Instant>) -> bool {
        if !self.roster.spans_hosts() {
            return true;
        }
        let mut ledger = lock(&self.ledger);
        ledger.observe(&self.progress);
        if !ledger.outbox.is_empty() {
            self.waker.wake();
        }
        let moment = *moment.get_or_insert_with(Instant::now);
        ledger.doubts().all(|(_, since)| since > moment)
    }

    /// OK only if every operation that has completed delivered the right bytes.
    pub fn confirm(&self, deadline: Instant) -> Result<()> {
        let mut moment = None;
        self.await_own(deadline, || Ok(self.is_confirmed(&mut moment)), clock::pause)
    }
}
