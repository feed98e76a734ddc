//! Decides whether the calling thread may call MPI now, and closes that door at `MPI_Finalize`.

use super::attachment::{Attachment, AttachmentUser};
use super::callbacks::{Callbacks, ThreadLevel};
use crate::clock::{self, Time, Timeout};
use crate::error::{Code, Error, Result};
use crate::os::thread;
use crate::sync::lock;
use crate::timing::{MPI_BUSY_CALL, MPI_BUSY_LINGER, MPI_PROGRESS_AFTER};
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

type FinalizeHook = Box<dyn FnOnce() + Send>;

/// One communicator's use of MPI.
pub struct Mpi {
    pub(super) callbacks: Callbacks,
    attachment: Arc<Attachment>,
    creator: libc::pthread_t,
    /// Whether the program serialises its gpuwire calls with its MPI calls. One written for 1.0 does so only in create.
    is_serialized_by_caller: AtomicBool,
    /// Held by whichever thread is in MPI, unless there is only one that may be.
    turn: Mutex<()>,
    is_finalized: AtomicBool,
    /// Its handle may be any word.
    duplicate: AtomicU64,
    has_duplicate: AtomicBool,
    /// When MPI last seemed to have work.
    busy_at: Mutex<Option<Time>>,
    /// `MPI_Finalize` has begun, and waits for the reservations to end.
    is_closing: AtomicBool,
    reservations: AtomicUsize,
    finalize_hook: Mutex<Option<FinalizeHook>>,
}

/// The right to call MPI. One thread at a time has it for a communicator.
pub struct InMpi<'a> {
    pub(super) callbacks: &'a Callbacks,
    pub(super) duplicate: Option<u64>,
    _turn: Option<MutexGuard<'a, ()>>,
}

/// Holds off an `MPI_Finalize` on another thread, for a call that cannot do without MPI once it has begun.
pub struct Reservation(Option<Arc<Mpi>>);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.iter().for_each(|mpi| _ = mpi.reservations.fetch_sub(1, SeqCst));
    }
}

impl AttachmentUser for Mpi {
    fn close(&self) {
        self.is_closing.store(true, SeqCst);
        // Every call that holds one is bounded.
        clock::poll_until(Time::NEVER, || self.reservations.load(SeqCst) == 0);
        let work = lock(&self.finalize_hook).take();
        work.into_iter().for_each(|work| work());
        let _turn = lock(&self.turn);
        self.is_finalized.store(true, SeqCst);
    }
}

impl Mpi {
    /// Only in create, whose thread may call MPI.
    pub fn new(callbacks: Callbacks) -> Result<Arc<Mpi>> {
        let mpi = Arc::new(Mpi {
            attachment: Attachment::of(&callbacks)?,
            callbacks,
            creator: thread::current_handle(),
            is_serialized_by_caller: true.into(),
            turn: Mutex::default(),
            is_finalized: false.into(),
            duplicate: 0.into(),
            has_duplicate: false.into(),
            busy_at: Mutex::default(),
            is_closing: false.into(),
            reservations: 0.into(),
            finalize_hook: Mutex::default(),
        });
        mpi.attachment.add_user(Arc::<Mpi>::downgrade(&mpi));
        Ok(mpi)
    }

    pub fn thread_level(&self) -> ThreadLevel {
        self.callbacks.thread_level
    }

    /// At the end of create, on a transport that 1.0 had.
    pub fn stop_relying_on_serialization(&self) {
        self.is_serialized_by_caller.store(false, SeqCst);
    }

    /// It runs at the start of `MPI_Finalize`, while MPI still works. `None` calls that off.
    pub fn set_finalize_hook(&self, work: Option<FinalizeHook>) {
        let replaced = std::mem::replace(&mut *lock(&self.finalize_hook), work);
        drop(replaced);
    }

    pub fn is_finalized(&self) -> bool {
        self.is_finalized.load(SeqCst)
    }

    pub fn allows_this_thread(&self) -> bool {
        match self.thread_level() {
            ThreadLevel::Funneled => thread::current_handle() == self.creator,
            ThreadLevel::Serialized => self.is_serialized_by_caller.load(Relaxed) && !thread::is_ours(),
            ThreadLevel::Multiple => true,
        }
    }

    /// Otherwise the one thread that may call MPI also finalizes it, and nothing needs a lock.
    fn is_shared_by_threads(&self) -> bool {
        self.thread_level() != ThreadLevel::Funneled
    }

    #[inline(always)]
    pub fn enter(&self) -> Option<InMpi<'_>> {
        if !self.allows_this_thread() {
            return None;
        }
        let _turn = self.is_shared_by_threads().then(|| lock(&self.turn));
        if self.is_finalized() {
            return None;
        }
        let duplicate = self.has_duplicate.load(SeqCst).then(|| self.duplicate.load(SeqCst));
        Some(InMpi { callbacks: &self.callbacks, duplicate, _turn })
    }

    #[inline]
    pub fn reserve(self: &Arc<Self>) -> Result<Reservation> {
        let reservation = Reservation(self.is_shared_by_threads().then(|| {
            self.reservations.fetch_add(1, SeqCst);
            self.clone()
        }));
        let obstacle = match () {
            () if self.is_closing.load(SeqCst) => "MPI_Finalize has been called; finish exchanging before that",
            () if !self.allows_this_thread() => {
                "MPI's thread level keeps it to the thread that created the communicator; make the call there, or ask \
                 MPI_Init_thread for MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE"
            }
            () => return Ok(reservation),
        };
        Err(Error::unsupported(format!("this goes through MPI, but {obstacle}")))
    }

    fn call_progress(&self) {
        // SAFETY: the table's contract. An error is the application's, and its own calls will get it too.
        unsafe { (self.callbacks.progress)(self.attachment.handle) };
    }

    /// For a call that does not wait, but that the application may repeat in place of a wait.
    pub fn drive_once(&self) {
        self.enter().into_iter().for_each(|_right| self.call_progress());
    }

    /// Lets MPI move what is pending, the application's own messages too, in a wait that has lasted so long.
    /// Says whether it seems to have work, which a sleep would hold up. MPI does not tell, but a call then takes longer.
    pub fn drive(&self, waited: Duration) -> bool {
        let Some(_right) = (waited >= MPI_PROGRESS_AFTER).then(|| self.enter()).flatten() else { return false };
        let mut busy_at = lock(&self.busy_at);
        // The first call after a sleep is slow anyway, for want of its cache lines.
        for is_timed in [false, true] {
            let began = Time::now();
            self.call_progress();
            let limit = if is_timed { MPI_BUSY_CALL } else { MPI_BUSY_LINGER };
            *busy_at = if began.elapsed() >= limit { Some(Time::now()) } else { *busy_at };
        }
        busy_at.is_some_and(|at| at.elapsed() < MPI_BUSY_LINGER)
    }

    /// `clock::poll_for`, during which MPI moves.
    pub fn poll_for<T>(mpi: Option<&Mpi>, deadline: Time, poll: impl FnMut() -> Option<T>) -> Option<T> {
        clock::poll_with(deadline, poll, |waited| {
            if !mpi.is_some_and(|mpi| mpi.drive(waited)) {
                clock::pause(waited);
            }
        })
    }

    /// Only if no request is left on it. It is freed in a later create, or at `MPI_Finalize`.
    pub fn retire_duplicate(&self) {
        let _turn = lock(&self.turn);
        if self.has_duplicate.swap(false, SeqCst) && !self.is_finalized() {
            self.attachment.retire(self.callbacks, self.duplicate.load(SeqCst));
        }
    }

    /// Collective, and only in create.
    pub fn duplicate(&self, timeout: Timeout) -> Result<()> {
        let (_turn, mut duplicate) = (lock(&self.turn), 0);
        if self.has_duplicate.load(SeqCst) {
            return Ok(());
        }
        self.attachment.release_old_duplicates();
        let (user, limit) = (self.callbacks.user as *mut c_void, timeout.of_a_step());
        let began = clock::monotonic();
        // SAFETY: the table's contract.
        match unsafe { (self.callbacks.duplicate)(user, limit.seconds(), &mut duplicate) } {
            0 => {
                self.duplicate.store(duplicate, SeqCst);
                self.has_duplicate.store(true, SeqCst);
            }
            _ if clock::monotonic() - began >= limit.duration() / 2 => {
                let text = format!(
                    "duplicating the MPI communicator, which takes all ranks, did not finish in time (the timeout is {timeout})"
                );
                return Err(Error::new(Code::Timeout, text));
            }
            status => {
                let text = format!("duplicating the MPI communicator failed: {}", self.callbacks.explain(status));
                return Err(Error::new(Code::Callback, text));
            }
        }
        Ok(())
    }
}
