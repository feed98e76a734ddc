//! Hands each operation's calls to the NCCL thread, and waits until they are on the stream.
//!
//! An ordinary job takes 2 µs to get there and back, in allocations and in cache lines that both threads write. So while
//! operations follow each other, the thread watches one slot instead.

use super::session::{Session, halted};
use super::transfer::NcclTransfer;
use crate::clock::{self, Time};
use crate::error::{Error, Result, catching};
use crate::gpu::Stream;
use crate::gpu::nccl::Call;
use crate::route::device_part::{LaunchesAround, Submission};
use crate::sync::lock;
use crate::timing::NCCL_THREAD_LINGER;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex};

const EMPTY: u8 = 0;
const REQUESTED: u8 = 1;
const SERVED: u8 = 2;
/// The communicator has failed meanwhile, so this is for good.
const ABANDONED: u8 = 3;

pub enum Calls {
    One(Call),
    Transfer(Arc<NcclTransfer>, Option<Arc<dyn LaunchesAround>>),
}

/// The NCCL thread only borrows it, so that its reference counts stay in the caller's cache.
struct Request {
    calls: Calls,
    stream: Stream,
    number_on_gpu: u64,
    error: Option<Box<Error>>,
}

#[derive(Default)]
#[repr(align(128))]
pub struct Handover {
    state: AtomicU8,
    /// A job that serves the slot is queued or running.
    is_served: AtomicBool,
    slot: Mutex<Option<Request>>,
}

impl Session {
    /// Returns when the calls are on the stream. One thread at a time may call it.
    pub fn hand_over(&self, calls: Calls, submission: Submission) -> Result<()> {
        let (Handover { state, is_served, slot }, Submission { stream, number_on_gpu, deadline, .. }) =
            (&self.handover, submission);
        if state.load(Acquire) != EMPTY {
            return Err(halted());
        }
        *lock(slot) = Some(Request { calls, stream, number_on_gpu, error: None });
        state.store(REQUESTED, SeqCst);
        if !is_served.load(SeqCst) && !is_served.swap(true, SeqCst) {
            let session = self.shared();
            self.worker.run_unattended(move || session.device.context.with(|| session.serve()));
        }
        let is_served = || (state.load(Acquire) == SERVED).then_some(());
        let waited = self.device.monitor.await_with_peers(submission.awaited(), deadline, is_served);
        if waited.is_err() && state.compare_exchange(REQUESTED, ABANDONED, SeqCst, SeqCst).is_ok() {
            return waited;
        }
        let request = lock(slot).take().expect("only an abandoned request is taken by the NCCL thread");
        state.store(EMPTY, SeqCst);
        waited.and(request.error.map_or(Ok(()), |error| Err(*error)))?;
        self.note_connected(match &request.calls {
            Calls::One(call) => std::slice::from_ref(call),
            Calls::Transfer(transfer, _) => &transfer.groups[0],
        });
        Ok(())
    }

    /// Returns when no request has come for a while, or another job is waiting.
    fn serve(&self) -> Result<()> {
        let (Handover { state, is_served, slot }, mut last_served) = (&self.handover, Time::now());
        loop {
            match state.load(Acquire) {
                REQUESTED => {
                    if let Some(request) = lock(slot).as_mut() {
                        request.error = catching(|| self.perform(request)).err().map(Box::new);
                    }
                    let _ = state.compare_exchange(REQUESTED, SERVED, SeqCst, SeqCst);
                    last_served = Time::now();
                }
                ABANDONED => {
                    return lock(slot).take().and_then(|request| request.error).map_or(Ok(()), |error| Err(*error));
                }
                _ if last_served.elapsed() < NCCL_THREAD_LINGER && !self.worker.has_queued_jobs() => {
                    clock::pause(last_served.elapsed());
                }
                _ => {
                    is_served.store(false, SeqCst);
                    // A caller that has just seen the flag relies on this job.
                    if matches!(state.load(SeqCst), EMPTY | SERVED) || is_served.swap(true, SeqCst) {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn perform(&self, &Request { ref calls, stream, number_on_gpu, .. }: &Request) -> Result<()> {
        if self.is_halted.load(SeqCst) {
            return Err(halted());
        }
        match calls {
            Calls::One(call) => self.call(&[*call], stream),
            Calls::Transfer(transfer, around) => {
                around.iter().try_for_each(|around| around.before(number_on_gpu, stream))?;
                transfer.groups.iter().try_for_each(|group| self.call(group, stream))?;
                around.iter().try_for_each(|around| around.after(number_on_gpu, stream))
            }
        }
    }
}
