//! Threads of our own, and one that runs jobs which may never return.

use crate::clock;
use crate::error::{Error, Result, catching};
use std::mem::MaybeUninit;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Starts a thread that takes no signals: those are the application's.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read. Faults stay unblocked, or crash handlers would not run.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::sigdelset(all.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = thread::Builder::new().name(name.into()).spawn(|| {
        use_default_floating_point();
        work();
    });
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    spawned.map_err(|cause| Error::system("start a thread", cause))
}

/// A new thread inherits the traps that a simulation has enabled, as with gfortran's -ffpe-trap.
fn use_default_floating_point() {
    #[link(name = "m")]
    unsafe extern "C" {
        fn fesetenv(environment: *const libc::c_void) -> libc::c_int;
    }
    const FE_DFL_ENV: *const libc::c_void = usize::MAX as _;
    // SAFETY: it selects the environment that Rust assumes.
    unsafe { fesetenv(FE_DFL_ENV) };
}

type Job = Box<dyn FnOnce() + Send>;

/// A queue of jobs for one long-lived thread, which ends when every handle is dropped.
#[derive(Clone)]
pub struct Worker {
    jobs: Sender<Job>,
}

impl Worker {
    /// After each job the thread stays awake for `linger`, which spares the next job the wake-up.
    pub fn start(name: &str, linger: Duration) -> Result<(Worker, JoinHandle<()>)> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = spawn(name, move || {
            while let Some(job) = next(&queue, linger) {
                job();
            }
        })?;
        Ok((Worker { jobs }, thread))
    }

    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Pending<T> {
        let (reply, result) = mpsc::sync_channel(1);
        // Either send fails only when nobody wants the result any more.
        let _ = self.jobs.send(Box::new(move || drop(reply.send(catching(job)))));
        Pending(result)
    }
}

fn next<T>(queue: &Receiver<T>, linger: Duration) -> Option<T> {
    let began = Instant::now();
    loop {
        match queue.try_recv() {
            Err(TryRecvError::Empty) if began.elapsed() < linger => clock::pause(began.elapsed()),
            Err(TryRecvError::Empty) => return queue.recv().ok(),
            received => return received.ok(),
        }
    }
}

/// A job's result. Dropping it abandons the job, which still runs.
pub struct Pending<T>(Receiver<Result<T>>);

impl<T> Pending<T> {
    pub fn take(&self) -> Option<Result<T>> {
        self.0.try_recv().ok()
    }
}

/// Joins the thread if it ends by the deadline, and abandons it otherwise.
pub fn join_by(thread: JoinHandle<()>, deadline: Instant) -> bool {
    clock::poll_until(deadline, || thread.is_finished()) && thread.join().is_ok()
}
