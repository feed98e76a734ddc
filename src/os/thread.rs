//! Threads of our own, and one that runs jobs which may never return.

use super::floating_point::DefaultEnvironment;
use super::library::thread_local_bytes;
use crate::clock::{self, Time};
use crate::error::{Error, Result, catching};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// What NCCL asks for.
const STACK_BYTES: usize = 8 << 20;

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// Whether gpuwire started the calling thread.
pub fn is_ours() -> bool {
    IS_OURS.get()
}

/// Tells the calling thread from all others that are alive. It is far quicker than `thread::current`.
pub fn current_handle() -> libc::pthread_t {
    // SAFETY: it cannot fail.
    unsafe { libc::pthread_self() }
}

/// Whether the address is in the frame of one of the callers, and so in ordinary host memory. It may miss some that are.
#[inline]
pub fn is_in_callers_frame(address: u64) -> bool {
    /// A coroutine's stack could lie inside the range of a thread whose stack has no limit.
    const FURTHEST: u64 = 1 << 20;
    thread_local!(static STACK: Range<u64> = stack_range());
    let here = (&raw const address).addr() as u64;
    STACK.with(|stack| stack.contains(&here) && (here..stack.end.min(here + FURTHEST)).contains(&address))
}

/// Empty if it is unknown.
fn stack_range() -> Range<u64> {
    let (mut attributes, mut start, mut bytes) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(current_handle(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut bytes);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    start.addr() as u64..(start.addr() + bytes) as u64
}

/// Starts a thread that takes no signals: those are the application's.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let mut blocked = SigSet::all();
    // Faults stay unblocked, or crash handlers would not run.
    [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE]
        .into_iter()
        .for_each(|fault| blocked.remove(fault));
    let start = || {
        let before = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let spawned =
            thread::Builder::new().name(name.into()).stack_size(STACK_BYTES + thread_local_bytes()).spawn(|| {
                let _environment = DefaultEnvironment::enter();
                IS_OURS.set(true);
                work();
            });
        before.thread_set_mask()?;
        spawned
    };
    let remedy = |error: Error| Error {
        text: error.text + "; check the limits on threads and memory (ulimit -u, ulimit -v)",
        ..error
    };
    start().map_err(|cause| remedy(Error::system("start a thread", cause)))
}

/// Joins the thread if it ends by the deadline, and abandons it otherwise.
pub fn join_by(thread: JoinHandle<()>, deadline: Time) -> bool {
    clock::poll_until(deadline, || thread.is_finished()) && thread.join().is_ok()
}

type Job = Box<dyn FnOnce() + Send>;

/// A queue of jobs for one long-lived thread, which ends when every handle is dropped.
#[derive(Clone)]
pub struct Worker {
    jobs: Sender<Job>,
    queued: Arc<AtomicUsize>,
    report: Arc<dyn Fn(Error) + Send + Sync>,
}

impl Worker {
    /// After each job the thread stays awake for `linger`, which spares the next job the wake-up.
    /// `report` gets the errors and panics of jobs that nobody waits for.
    pub fn start(
        name: &str,
        linger: Duration,
        report: impl Fn(Error) + Send + Sync + 'static,
    ) -> Result<(Worker, JoinHandle<()>)> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queued = Arc::<AtomicUsize>::default();
        let waiting = queued.clone();
        let thread = spawn(name, move || {
            while let Some(job) = next(&queue, linger) {
                waiting.fetch_sub(1, Relaxed);
                job();
            }
        })?;
        Ok((Worker { jobs, queued, report: Arc::new(report) }, thread))
    }

    fn send(&self, job: Job) {
        self.queued.fetch_add(1, Relaxed);
        self.jobs.send(job).expect("the thread lives as long as any handle");
    }

    /// For a job that lasts for as long as there is no other.
    pub fn has_queued_jobs(&self) -> bool {
        self.queued.load(Relaxed) > 0
    }

    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Pending<T> {
        let ((reply, result), report) = (mpsc::sync_channel(1), self.report.clone());
        let job = move || {
            if let Err(mpsc::SendError(Err(error))) = reply.send(catching(job)) {
                report(error);
            }
        };
        self.send(Box::new(job));
        Pending(result)
    }

    pub fn run_unattended(&self, job: impl FnOnce() -> Result<()> + Send + 'static) {
        let report = self.report.clone();
        let job = move || catching(job).unwrap_or_else(|error| report(error));
        self.send(Box::new(job));
    }
}

fn next<T>(queue: &Receiver<T>, linger: Duration) -> Option<T> {
    let began = Time::now();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_threads_stack_is_in_a_callers_frame() {
        static STATIC: u64 = 0;
        let ask = std::hint::black_box(is_in_callers_frame as fn(u64) -> bool);
        let (local, boxed) = (std::hint::black_box(0u64), Box::new(0u64));
        let addresses = [&local, &*boxed, &STATIC].map(|value| std::ptr::from_ref(value).addr() as u64);
        assert_eq!(addresses.map(ask), [true, false, false]);
        assert!(!thread::spawn(move || ask(addresses[0])).join().unwrap());
    }
}
