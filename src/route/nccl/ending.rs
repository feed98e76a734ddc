//! How the NCCL communicator ends: by an abort after a failure, or in good order.

use super::session::Session;
use crate::clock::{self, Time};
use crate::error::Result;
use crate::gpu::nccl::NcclCommunicator;
use crate::route::interface::Released;
use crate::timing::NCCL_STUCK_AFTER;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

impl Session {
    /// With no abort handle, both threads come here after a failure. The first aborts, with no CUDA call before it
    /// that the application could be blocking; the second destroys the graphs that the abort waits for.
    fn abort(&self, released: &Released) -> Result<()> {
        match self.communicator.abort() {
            Some(outcome) => {
                outcome.unwrap_or_else(|error| log::info!("{}", error.text));
                // That is the parent, or a child that a split cut short has left.
                self.abort_handle.abort();
                released();
            }
            None => self.destroy_graphs(),
        }
        Ok(())
    }

    pub fn halt(&self, released: Released) {
        self.is_halted.store(true, SeqCst);
        let (session, shared) = (self.shared(), released.clone());
        self.worker.run_unattended(move || {
            if session.abort_handle.is_armed() {
                session.abort_handle.abort();
                session.destroy_graphs();
                if session.callers_graphs.adopt(&session.communicator) {
                    shared();
                    return Ok(());
                }
            }
            session.abort(&shared)
        });
        let session = self.shared();
        self.device.cleanup.run_unattended(move || {
            let has_handle = || !session.is_starting.load(SeqCst) || !session.communicator.is_ended();
            clock::poll_until(session.device.monitor.timeout().deadline(), has_handle);
            let handle = &session.abort_handle;
            let has_begun = || if handle.is_armed() { handle.is_spent() } else { session.communicator.is_ended() };
            let is_stuck = !clock::poll_until(Time::now() + NCCL_STUCK_AFTER, has_begun);
            if !handle.is_armed() {
                return session.abort(&released);
            }
            // The communicator itself is left to the NCCL thread, and leaks if that never returns.
            if is_stuck {
                handle.abort();
            }
            Ok(())
        });
    }

    /// From NCCL 2.32 a finalize waits for the host's other ranks. They may never come, so the exit cuts it short.
    fn is_late(&self, deadline: Time) -> bool {
        Time::now() >= deadline || self.device.teardown.is_overdue()
    }

    /// Ends the communicator in good order if it is healthy.
    pub fn close(self: Arc<Self>, deadline: Time) {
        // The job takes the last reference, since dropping it waits for the device.
        let (worker, session) = (self.worker.clone(), self);
        worker.run_unattended(move || {
            session.destroy_graphs();
            if session.is_halted.load(SeqCst) || session.communicator.is_ended() {
                return Ok(());
            }
            // The peers have received all that was sent, so raising the flag does them no harm.
            if session.callers_graphs.is_held() {
                session.abort_handle.abort();
                if session.callers_graphs.adopt(&session.communicator) {
                    return Ok(());
                }
            }
            session.device.context.with(|| session.finish(deadline))
        });
    }

    /// Only for the NCCL thread.
    fn finish(&self, deadline: Time) -> Result<()> {
        if self.abort_handle.is_armed() {
            // Only another thread can cut a blocking finalize short.
            let session = self.shared();
            self.device.cleanup.run_unattended(move || {
                clock::poll_until(Time::NEVER, || session.abort_handle.is_spent() || session.is_late(deadline));
                session.abort_handle.abort();
                Ok(())
            });
        }
        let is_finalized = self.finalize(&self.communicator, deadline);
        let parent = self.abort_handle.disarm();
        let is_orderly = is_finalized && (parent.is_some() || !self.abort_handle.is_armed());
        let ended = if is_orderly { self.communicator.destroy() } else { self.communicator.abort() };
        let parent_ended = parent.and_then(|parent| {
            if is_orderly && self.finalize(&parent, deadline) { parent.destroy() } else { parent.abort() }
        });
        ended.into_iter().chain(parent_ended).collect()
    }

    fn finalize(&self, communicator: &NcclCommunicator, deadline: Time) -> bool {
        let await_end = || self.await_ready_of(communicator, "ncclCommFinalize", || self.is_late(deadline));
        let finalized = communicator.finalize().and_then(|()| await_end());
        finalized.inspect_err(|error| log::info!("{}; aborting instead", error.text)).is_ok()
    }
}
