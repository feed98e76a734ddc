//! Hands each operation's calls to the NCCL thread, and waits until they are on the stream.

use super::call_slot::{ABANDONED, CallSlot, FAILED, HandedOver, IDLE, REQUESTED, Sequence};
use super::session::{Session, halted};
use crate::clock::{self, Time};
use crate::error::{Result, catching};
use crate::gpu::nccl::Call;
use crate::os::prefetch;
use crate::route::device::Device;
use crate::route::device_part::{LaunchesAround, Submission};
use crate::sync::lock;
use crate::timing::NCCL_THREAD_LINGER;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

impl Session {
    /// Returns when the calls are on the stream. One thread at a time may call it.
    pub fn hand_over(
        &self,
        calls: Arc<dyn Sequence>,
        around: Option<Arc<dyn LaunchesAround>>,
        submission: Submission,
    ) -> Result<()> {
        let (CallSlot { state, is_served, slot, .. }, Submission { stream, number_on_gpu, deadline, .. }) =
            (&self.call_slot, submission);
        if state.load(Acquire) != IDLE {
            return Err(halted());
        }
        let previous = lock(slot).replace(HandedOver { calls, around, stream, number_on_gpu, has_run: false });
        state.store(REQUESTED, SeqCst);
        if !is_served.load(SeqCst) && !is_served.swap(true, SeqCst) {
            let session = self.shared();
            self.worker.run_unattended(move || session.device.context.with(|| session.serve()));
        }
        drop(previous);
        let is_served = || clock::spin_until(|| state.load(Acquire) != REQUESTED).then_some(());
        let waited = self.device.monitor.await_with_peers(submission.awaited(), deadline, is_served);
        if waited.is_err() && state.compare_exchange(REQUESTED, ABANDONED, SeqCst, SeqCst).is_ok() {
            return waited;
        }
        if state.load(Acquire) == IDLE {
            prefetch::for_writing(std::ptr::from_ref(slot).addr() as u64);
            return waited;
        }
        let outcome = self.take_outcome();
        state.store(IDLE, SeqCst);
        waited.and(outcome)
    }

    fn take_outcome(&self) -> Result<()> {
        let _request = lock(&self.call_slot.slot).take();
        lock(&self.call_slot.error).take().map_or(Ok(()), Err)
    }

    /// Returns when no request has come for a while, or another job is waiting.
    fn serve(&self) -> Result<()> {
        let (CallSlot { state, is_served, slot, error }, mut last_served) = (&self.call_slot, Time::now());
        loop {
            clock::spin_until(|| state.load(Acquire) == REQUESTED || self.device.early_start.is_requested());
            // In this order, a request finds its start event recorded.
            let current = state.load(Acquire);
            let Device { early_start, events, monitor, .. } = &*self.device;
            if let Some(Err(error)) = early_start.serve(|number, stream| events.start(number).record(stream)) {
                monitor.report_error(error);
            }
            match current {
                REQUESTED => {
                    let outcome = lock(slot).as_mut().map_or(Ok(()), |request| {
                        request.has_run = true;
                        catching(|| self.perform(request))
                    });
                    let next = if outcome.is_ok() { IDLE } else { FAILED };
                    outcome.unwrap_or_else(|cause| *lock(error) = Some(cause));
                    if state.compare_exchange(REQUESTED, next, SeqCst, SeqCst).is_err() {
                        self.move_end_event();
                    }
                    last_served = Time::now();
                }
                ABANDONED => return self.take_outcome(),
                _ if last_served.elapsed() < NCCL_THREAD_LINGER && !self.worker.has_queued_jobs() => {
                    clock::pause(last_served.elapsed());
                }
                _ => {
                    // A request may hold the session that holds it.
                    let served = lock(slot).take_if(|request| request.has_run);
                    drop(served);
                    is_served.store(false, SeqCst);
                    // A caller that has just seen the flag relies on this job.
                    if matches!(state.load(SeqCst), IDLE | FAILED) || is_served.swap(true, SeqCst) {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// A caller that gives up records the operation's end event, which a drain trusts. What NCCL has launched since lies
    /// behind that.
    #[cold]
    fn move_end_event(&self) {
        let last = lock(&self.call_slot.slot).as_ref().map(|request| (request.number_on_gpu, request.stream));
        if let Some((number @ 1.., stream)) = last {
            let Device { events, monitor, .. } = &*self.device;
            events.end(number).record(stream).unwrap_or_else(|error| monitor.report_error(error));
        }
    }

    fn perform(&self, &HandedOver { ref calls, ref around, stream, number_on_gpu, .. }: &HandedOver) -> Result<()> {
        if self.is_halted.load(SeqCst) {
            return Err(halted());
        }
        // Nothing more is launched for a caller that has given up during a call.
        let call = |group: &[Call]| {
            self.call(group, stream)?;
            if self.call_slot.state.load(Acquire) == ABANDONED { Err(halted()) } else { Ok(()) }
        };
        around.iter().try_for_each(|around| around.before(number_on_gpu, stream))?;
        calls.enqueue(&call, number_on_gpu, stream)?;
        around.iter().try_for_each(|around| around.after(number_on_gpu, stream))
    }
}
