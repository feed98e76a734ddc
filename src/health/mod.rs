//! Everything that keeps a communicator from hanging or lying, and that says who is at fault.
//!
//! Nothing here calls CUDA: an application stuck behind an exchange may be holding the driver's lock.

mod board;
mod control;
mod diagnosis;
mod failure;
mod lane;
mod lease;
mod ledger;
mod posting;
mod process;
mod progress;
mod roster;
mod standing;
mod waiting;

#[cfg(test)]
mod tests;

pub use board::Board;
#[cfg(fuzzing)]
pub use control::fuzzing::parse_control_bytes;
pub use control::{Listeners, interface};
pub use ledger::{Itinerary, MAX_UNFINISHED, Ticket};
pub use progress::Progress;
pub use roster::{Identity, Member, Roster, Token};

use crate::clock::{self, Timeout, millis};
use crate::error::{Code, Error, Result};
use crate::os::net::Waker;
use crate::os::segment::Segment;
use crate::{Rank, lock, logging, os};
use control::{Errand, Suspicion};
use failure::Failure;
use ledger::Ledger;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// The exit status under `GPUWIRE_ON_FAILURE_EXIT`: EX_SOFTWARE of sysexits.h.
pub const EXIT_STATUS: i32 = 70;

/// How long past its deadline a call waits to learn what went wrong. The promise is 1 s.
pub const OVERTIME: Duration = millis(900);

/// What the control thread may ask of a transport. Both return at once, and make no CUDA call.
pub trait Supervised: Send + Sync {
    /// Operations are unfinished: look for progress and for errors.
    fn nudge(&self);
    /// The communicator is dead and the peers know it: free the streams. Called once.
    fn halt(&self);
}

struct Death {
    failure: Failure,
    error: Error,
}

pub struct Health {
    pub roster: Roster,
    pub board: Board,
    pub progress: Progress,
    ledger: Mutex<Ledger>,
    timeout: AtomicU64,
    exits_on_failure: bool,
    /// Create has succeeded. Until then it reports failures itself.
    is_open: AtomicBool,
    /// There is a death, or a suspicion that will become one.
    is_troubled: AtomicBool,
    death: OnceLock<Death>,
    /// Held while this rank writes its record on the board.
    publishing: Mutex<()>,
    /// The failure has been passed on and printed, so the application may be told, and exit.
    is_announced: AtomicBool,
    has_printed: AtomicBool,
    is_linked: AtomicBool,
    errands: Mutex<Vec<Errand>>,
    waker: Waker,
    transport: Mutex<Option<Arc<dyn Supervised>>>,
    control_thread: Mutex<Option<JoinHandle<()>>>,
}

impl Health {
    /// Takes this rank's seat on the board in `segment`, and starts the control thread.
    pub fn start(
        roster: Roster,
        segment: Arc<Segment>,
        listeners: Listeners,
        timeout: Timeout,
        exits_on_failure: bool,
    ) -> Result<Arc<Health>> {
        let own_seat = roster.seat(roster.rank).expect("a rank is on its own host");
        let health = Arc::new(Health {
            board: Board::new(segment, roster.seated.len(), own_seat),
            roster,
            progress: Progress::new()?,
            ledger: Mutex::default(),
            timeout: timeout.to_bits().into(),
            exits_on_failure,
            is_open: false.into(),
            is_troubled: false.into(),
            death: OnceLock::new(),
            publishing: Mutex::default(),
            is_announced: false.into(),
            has_printed: false.into(),
            is_linked: false.into(),
            errands: Mutex::default(),
            waker: Waker::new().map_err(|cause| Error::system("make an eventfd", cause))?,
            transport: Mutex::default(),
            control_thread: Mutex::default(),
        });
        let shared = health.clone();
        *lock(&health.control_thread) = Some(os::thread::spawn("gpuwire-control", || control::run(shared, listeners))?);
        process::register(&health);
        Ok(health)
    }

    /// Waits until this rank's death would be noticed, and its notices would get round.
    pub fn await_links(&self, deadline: Instant) -> Result<()> {
        let is_linked = clock::poll_until(deadline + OVERTIME, || self.is_linked.load(SeqCst) || self.is_failing());
        self.verdict()?;
        if is_linked { Ok(()) } else { Err(self.fail(Error::new(Code::Timeout, "the control channel did not start"))) }
    }

    pub fn supervise(&self, transport: Arc<dyn Supervised>) {
        *lock(&self.transport) = Some(transport);
        self.waker.wake();
    }

    pub fn open(&self) {
        self.is_open.store(true, SeqCst);
        self.waker.wake();
    }

    /// Says goodbye, and ends the control thread. A dead communicator's transport is halted first.
    pub fn stop(&self, deadline: Instant) {
        self.send_errand(Errand::Stop);
        if let Some(thread) = lock(&self.control_thread).take() {
            os::thread::join_by(thread, deadline);
        }
    }

    fn send_errand(&self, errand: Errand) {
        lock(&self.errands).push(errand);
        self.waker.wake();
    }

    pub fn timeout(&self) -> Timeout {
        Timeout::from_bits(self.timeout.load(Relaxed))
    }

    pub fn set_timeout(&self, timeout: Timeout) {
        self.timeout.store(timeout.to_bits(), Relaxed);
        self.waker.wake();
    }

    /// True as soon as `verdict` would give an error. It takes no lock and never waits.
    pub fn is_failing(&self) -> bool {
        self.is_troubled.load(SeqCst) || self.board.has_failure() || self.progress.alarm().is_some()
    }

    /// OK, or what killed the communicator. Read it after seeing a completion, and before believing one.
    #[inline]
    pub fn verdict(&self) -> Result<()> {
        if self.is_failing() { Err(self.await_death()) } else { Ok(()) }
    }

    #[cold]
    fn await_death(&self) -> Error {
        if !self.is_announced.load(SeqCst) {
            self.waker.wake();
            let deadline = Instant::now() + OVERTIME;
            if !clock::poll_until(deadline, || self.death().is_some()) {
                self.publish(Failure::own(
                    self.roster.rank,
                    &Error::new(Code::Internal, "the control thread is stuck"),
                ));
            }
            self.await_announcement(millis(200));
        }
        self.exit_if_asked();
        self.death().expect("it has just been published").error.clone()
    }

    fn await_announcement(&self, limit: Duration) {
        clock::poll_until(Instant::now() + limit, || self.is_announced.load(SeqCst) || !self.is_open.load(SeqCst));
    }

    fn exits(&self) -> bool {
        self.exits_on_failure && self.is_open.load(SeqCst)
    }

    /// The control thread ends the process once the peers know. The application must not run on meanwhile.
    fn exit_if_asked(&self) {
        if self.exits() {
            std::thread::sleep(2 * OVERTIME);
            os::exit_at_once(EXIT_STATUS);
        }
    }

    fn death(&self) -> Option<&Death> {
        if self.death.get().is_none()
            && let Some(record) = self.board.failure()
        {
            let unreadable = || Failure::own(self.roster.rank, &Error::new(Code::Internal, "shared memory is corrupt"));
            let failure = postcard::from_bytes(&record).ok();
            let failure = failure.filter(|failure: &Failure| failure.names_only_ranks_below(self.roster.size()));
            self.adopt(failure.unwrap_or_else(unreadable));
        }
        self.death.get()
    }

    fn adopt(&self, failure: Failure) {
        self.is_troubled.store(true, SeqCst);
        self.progress.mark_failed();
        self.death.get_or_init(|| {
            let ledger = lock(&self.ledger);
            let activity = ledger.activity(&self.progress, failure.culprit);
            let error = failure.report(&self.roster, activity, &ledger.recent(&self.progress));
            Death { failure, error }
        });
        self.waker.wake();
    }

    /// Kills the communicator, unless something on this host has already. The ledger must not be locked.
    fn publish(&self, mut failure: Failure) {
        let _publishing = lock(&self.publishing);
        let encode = |failure: &Failure| postcard::to_stdvec(failure).expect("plain data");
        if encode(&failure).len() > board::RECORD_BYTES {
            let share = board::RECORD_BYTES / 2 / failure.lines.len().max(1);
            let lines = failure.lines.iter_mut().chain(&mut failure.event);
            lines.for_each(|line| line.truncate(crate::text::clipped(line, share).len()));
        }
        self.board.post_failure(&encode(&failure));
        self.death();
    }

    /// Reports an error of this rank's own, without waiting for the verdict.
    pub fn report_error(&self, error: Error) {
        if self.is_failing() {
            // It is an effect of the failure, such as a call that was aborted.
        } else if matches!(error.code, Code::Nccl | Code::Peer) && self.roster.size() > 1 && self.is_open.load(SeqCst) {
            self.suspect(Suspicion::Transport(error));
        } else {
            self.publish(Failure::own(self.roster.rank, &error));
        }
    }

    /// Kills the communicator with an error of this rank's own, and gives what it died of.
    pub fn fail(&self, error: Error) -> Error {
        self.report_error(error);
        self.await_death()
    }

    /// The death, if it is of something that this rank found rather than heard of.
    fn own_death(&self) -> Option<&Death> {
        self.death().filter(|death| death.failure.origin == self.roster.rank)
    }

    /// The error that killed the communicator, without the report round it, and the rank whose own error it was.
    pub fn cause(&self) -> Option<(Error, Rank)> {
        let Failure { origin, code, culprit, ref event, .. } = self.death()?.failure;
        let text = event.as_ref()?.strip_prefix("failed: ")?.into();
        Some((Error { code, culprit: culprit.filter(|&culprit| culprit != origin), text }, origin))
    }

    fn suspect(&self, suspicion: Suspicion) {
        self.is_troubled.store(true, SeqCst);
        self.send_errand(Errand::Suspect(suspicion));
    }

    pub fn abort(&self, reason: &str) {
        self.publish(Failure::own(self.roster.rank, &Error::new(Code::Aborted, reason)));
        // The caller may exit next, and the reason should be out by then.
        if let Some(death) = self.own_death().filter(|_| !self.roster.spans_hosts()) {
            self.print_once(death);
        }
        self.await_announcement(millis(3));
        self.exit_if_asked();
    }

    pub fn has_unfinished(&self) -> bool {
        lock(&self.ledger).posted > self.progress.done()
    }

    /// Tells the peers that this process is exiting with exchanges unfinished.
    pub fn desert(&self) {
        self.publish(Failure::died(&self.roster, self.roster.rank));
    }

    fn print_once(&self, death: &Death) {
        if self.is_open.load(SeqCst) && !self.has_printed.swap(true, SeqCst) {
            print_failure(&death.error, self.exits());
        }
    }

    /// The failure's report, or else the state of a live communicator.
    pub fn report(&self) -> String {
        self.verdict().err().map(|error| error.text).unwrap_or_else(|| {
            let ledger = lock(&self.ledger);
            let state = ledger
                .activity(&self.progress, None)
                .map_or("no failure".into(), |what| format!("no failure, in {what}"));
            failure::compose(&self.roster, &state, [].iter(), &ledger.recent(&self.progress))
        })
    }
}

/// Prints a failure. One that ends the process is printed whatever the log level.
pub fn print_failure(error: &Error, exits: bool) {
    if exits { logging::print(&error.text) } else { log::error!("{}", error.text) }
}

/// Ends the process. A rank that printed nothing lingers, or the launcher might kill the one that prints.
pub fn exit_after_failure(has_printed: bool) -> ! {
    if !has_printed {
        std::thread::sleep(millis(250));
    }
    os::exit_at_once(EXIT_STATUS)
}
