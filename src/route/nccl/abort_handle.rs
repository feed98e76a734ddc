//! Lets any thread free the stream, whatever the NCCL thread is doing.
//!
//! NCCL's abort raises a flag, and then frees the communicator even under another thread's call. A child that is split
//! off with shared resources has the same flag. Nobody calls the child, so aborting it is always safe.

use crate::Rank;
use crate::error::Result;
use crate::gpu::nccl::{Nccl, NcclCommunicator};
use crate::sync::lock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

pub struct AbortHandle {
    child: NcclCommunicator,
    is_armed: AtomicBool,
    /// Locked while the child ends. The parent must end later: whichever is last stops the proxy that they share.
    was_aborted: Mutex<bool>,
}

impl AbortHandle {
    pub fn new(library: Arc<Nccl>) -> AbortHandle {
        AbortHandle { child: NcclCommunicator::new(library), is_armed: false.into(), was_aborted: Mutex::default() }
    }

    /// Every rank must call it. `await_parent` returns when the parent is ready again.
    pub fn arm(&self, parent: &NcclCommunicator, rank: Rank, await_parent: impl FnOnce() -> Result<()>) -> Result<()> {
        parent.split_into(&self.child, rank)?;
        await_parent()?;
        self.is_armed.store(!self.child.is_ended(), SeqCst);
        Ok(())
    }

    pub fn is_armed(&self) -> bool {
        self.is_armed.load(SeqCst)
    }

    /// Whether there is no child, or some thread has begun to end it.
    pub fn is_spent(&self) -> bool {
        self.child.is_ended()
    }

    /// Returns when the child has gone, whichever thread ended it.
    pub fn abort(&self) {
        let mut was_aborted = lock(&self.was_aborted);
        if let Some(outcome) = self.child.abort() {
            *was_aborted = true;
            outcome.unwrap_or_else(|error| log::info!("{}", error.text));
        }
    }

    /// Ends the child in good order. Says whether the parent can end so too.
    pub fn release(&self) -> bool {
        let was_aborted = lock(&self.was_aborted);
        let outcome = self.child.destroy().unwrap_or(Ok(()));
        outcome.inspect_err(|error| log::info!("{}", error.text)).is_ok() && !*was_aborted
    }
}
