//! How the NCCL communicator ends: by an abort after a failure, or in good order.

use super::session::Session;
use crate::clock::{self, Time};
use crate::error::Result;
use crate::route::interface::Released;
use crate::timing::NCCL_STUCK_AFTER;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

impl Session {
    /// Both threads come here after a failure. The first aborts, with no CUDA call before it that the application
    /// could be blocking; the second destroys the graphs that the abort waits for.
    fn abort(&self, released: &Released) -> Result<()> {
        match self.communicator.abort() {
            Some(outcome) => {
                outcome.unwrap_or_else(|error| log::info!("{}", error.text));
                released();
            }
            None => self.destroy_graphs(),
        }
        Ok(())
    }

    pub fn halt(&self, released: Released) {
        self.is_halted.store(true, SeqCst);
        let (session, shared) = (self.shared(), released.clone());
        self.worker.run_unattended(move || session.abort(&shared));
        let session = self.shared();
        self.device.cleanup.run_unattended(move || {
            let has_handle = || !session.is_starting.load(SeqCst) || !session.communicator.is_ended();
            clock::poll_until(session.device.monitor.timeout().deadline(), has_handle);
            clock::poll_until(Time::now() + NCCL_STUCK_AFTER, || session.communicator.is_ended());
            session.abort(&released)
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
            let communicator = &session.communicator;
            session.device.context.with(|| {
                let finalized = communicator
                    .finalize()
                    .and_then(|()| session.await_ready("ncclCommFinalize", || session.is_late(deadline)));
                let finalized = finalized.inspect_err(|error| log::info!("{}; aborting instead", error.text));
                if finalized.is_ok() { communicator.destroy() } else { communicator.abort() }.unwrap_or(Ok(()))
            })
        });
    }
}
