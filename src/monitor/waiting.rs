//! The two kinds of wait: for this rank's own operations, which ends in BUSY, and for a peer, which kills.

use super::handle::Monitor;
use super::machine::{BlockedCall, Event};
use crate::clock::{self, Now, Time};
use crate::error::{Code, Error, Result};
use crate::matching::Channel;
use crate::model::Purpose;
use crate::mpi::Mpi;
use crate::timing::{BRIEF_WAIT, NEARLY_DUE, OVERTIME};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Whose peers a wait depends on.
#[derive(Clone, Copy)]
pub enum Awaited {
    Operation(u64),
    LastCommit,
    /// It is no post, so no peer is known to be late.
    Capture,
}

impl Monitor {
    /// `clock::poll_for`, during which MPI moves.
    pub fn poll_for<T>(&self, deadline: Time, poll: impl FnMut() -> Option<T>) -> Option<T> {
        Mpi::poll_for(self.mpi.as_deref(), deadline, poll)
    }

    pub fn poll_until(&self, deadline: Time, mut is_ready: impl FnMut() -> bool) -> bool {
        self.poll_for(deadline, || is_ready().then_some(())).is_some()
    }

    /// As `Mpi::drive`.
    pub fn drive_mpi(&self, waited: Duration) -> bool {
        self.mpi.as_ref().is_some_and(|mpi| mpi.drive(waited))
    }

    /// Waits until `is_ready`, calling `idle` with the time waited so far. Gives BUSY at the deadline.
    pub fn await_own(
        &self,
        deadline: Time,
        is_ready: impl FnMut() -> Result<bool>,
        idle: impl Fn(Duration),
    ) -> Result<()> {
        self.await_operation(None, deadline, is_ready, idle)
    }

    /// Like `await_own`. If the operation `expected` is running at the deadline, the communicator times out.
    pub fn await_operation(
        &self,
        mut expected: Option<u64>,
        mut deadline: Time,
        mut is_ready: impl FnMut() -> Result<bool>,
        idle: impl Fn(Duration),
    ) -> Result<()> {
        let mut began = None;
        loop {
            let is_ready = is_ready();
            self.verdict()?;
            if is_ready? {
                return Ok(());
            }
            let now = Time::now();
            let waited = now - *began.get_or_insert(now);
            if waited >= BRIEF_WAIT || now >= deadline {
                let mut locked = self.lock();
                expected.take().into_iter().for_each(|number| locked.step(Event::Expecting(number, deadline)));
                deadline = locked.inner.machine.extended(deadline, now);
                let is_nearly_due = locked.machine().next_deadline().is_some_and(|due| due <= deadline + NEARLY_DUE);
                if now >= deadline + if is_nearly_due { OVERTIME } else { Duration::ZERO } {
                    let doing = locked.machine().doing(None);
                    drop(locked);
                    self.verdict()?;
                    return Err(if is_nearly_due { self.give_up() } else { self.busy(doing) });
                }
            }
            if !self.drive_mpi(waited) {
                idle(waited);
            }
        }
    }

    /// Waits for work that needs no peer, and gives BUSY at the deadline. `what` says what is going on.
    pub fn await_local<T>(&self, what: &str, deadline: Time, poll: impl FnMut() -> Option<T>) -> Result<T> {
        let result = self.poll_until_failure(deadline, Duration::ZERO, poll);
        self.verdict()?;
        result.ok_or_else(|| self.busy_with(what))
    }

    /// Gives up on a failure, or `overtime` after the deadline, which a peer's announced delay may put off.
    fn poll_until_failure<T>(
        &self,
        mut deadline: Time,
        overtime: Duration,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        loop {
            let polled = self.poll_for(deadline + overtime, || poll().map(Some).or(self.is_failing().then_some(None)));
            if let Some(outcome) = polled {
                return outcome;
            }
            deadline = Some(self.extended(deadline)).filter(|&extended| extended > deadline)?;
        }
    }

    /// A call's deadline, put off by the time that it has waited for ranks which announced a delay.
    pub fn extended(&self, deadline: Time) -> Time {
        let locked = self.lock();
        locked.inner.machine.extended(deadline, locked.now.time)
    }

    fn busy(&self, doing: Option<String>) -> Error {
        self.busy_with(&match doing {
            Some(doing) => format!("its stream has not reached, or only lately, {doing}"),
            None => "its stream still has work to do".into(),
        })
    }

    fn busy_with(&self, what: &str) -> Error {
        let (rank, timeout) = (self.topology.rank, self.timeout());
        Error::new(Code::Busy, format!("rank {rank} is still busy after {timeout}: {what}"))
    }

    /// For when the monitor thread, starved of CPU time, has not given its verdict.
    fn give_up(&self) -> Error {
        self.tell(Event::GaveUp);
        self.await_failure()
    }

    /// `blocking` tells the machine what the call waits for, and the machine times it.
    pub(super) fn await_peers<T>(&self, blocking: Event, deadline: Time, poll: impl FnMut() -> Option<T>) -> Result<T> {
        self.lock().step(blocking);
        let result = self.poll_until_failure(deadline, OVERTIME, poll);
        let result = self.verdict().and_then(|()| result.ok_or_else(|| self.give_up()));
        self.lock().step(Event::Blocked(None));
        result
    }

    /// Waits for something that takes the peers' part too, such as an NCCL call.
    pub fn await_with_peers<T>(
        &self,
        awaited: Awaited,
        deadline: Time,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        if let Some(result) = clock::poll_for(Time::now() + BRIEF_WAIT, &mut poll) {
            return self.verdict().map(|()| result);
        }
        let mut locked = self.lock();
        let queue = &locked.machine().queue;
        let (what, posts) = match awaited {
            Awaited::Operation(number) => (queue.describe(number, None).unwrap_or_default(), queue.posts_of(number)),
            Awaited::Capture => ("a capture".into(), Vec::new()),
            Awaited::LastCommit => {
                let last_purpose = |channel: &Channel| Some(channel.envelope_at(channel.posted)?.purpose);
                let posts = queue.last_posts(|channel| last_purpose(channel) == Some(Purpose::Commit));
                (queue.describe_commit(&posts), posts)
            }
        };
        drop(locked);
        self.await_peers(
            Event::Blocked(Some(BlockedCall { what, posts, until_finished: false, deadline })),
            deadline,
            poll,
        )
    }

    /// Whether all that had completed by `moment` is vouched for. If not, the senders have been asked.
    pub fn is_confirmed(&self, moment: &mut Option<Now>) -> bool {
        // Taking the lock reads the log of replays, and so finds any that a rank which has left had no part in.
        !(self.uses_leases.load(Relaxed) || self.has_captured.load(Relaxed)) || {
            let locked = self.lock();
            locked.inner.machine.is_confirmed(*moment.get_or_insert(locked.now))
        }
    }

    /// OK only if every operation that has completed delivered the right bytes.
    pub fn confirm(&self, deadline: Time) -> Result<()> {
        let mut moment = None;
        self.await_own(deadline, || Ok(self.is_confirmed(&mut moment)), clock::pause)
    }
}
