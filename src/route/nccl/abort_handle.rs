//! Lets any thread free the stream, whatever the NCCL thread is doing.
//!
//! NCCL's abort raises a flag, and then frees the communicator even under another thread's call. So the work is done by
//! a child that is split off with shared resources, and has the same flag as its parent. Nobody calls the parent after
//! that, so aborting it is always safe. The child may then be blocking, which spares a thread for each group, while its
//! own start, a call on the parent, is not.

use crate::error::Result;
use crate::gpu::nccl::{Nccl, NcclCommunicator};
use crate::sync::lock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

pub struct AbortHandle {
    parent: NcclCommunicator,
    /// Where NCCL stores the child's handle.
    child: NcclCommunicator,
    is_armed: AtomicBool,
    /// Locked while the parent ends. The child must not end meanwhile: whichever is last stops the proxy that they share.
    ending: Mutex<()>,
}

impl AbortHandle {
    pub fn new(library: Arc<Nccl>) -> AbortHandle {
        let [parent, child] = [(); 2].map(|()| NcclCommunicator::new(library.clone()));
        AbortHandle { parent, child, is_armed: false.into(), ending: Mutex::default() }
    }

    /// Puts a child in the place of `working`, and keeps that as the parent. Every rank must call it.
    /// `await_working` returns when `working` is ready again.
    pub fn arm(&self, working: &NcclCommunicator, await_working: impl FnOnce() -> Result<()>) -> Result<()> {
        working.split_into(&self.child)?;
        await_working()?;
        let _ending = lock(&self.ending);
        self.is_armed.store(working.make_way_for(&self.child, &self.parent), SeqCst);
        Ok(())
    }

    pub fn is_armed(&self) -> bool {
        self.is_armed.load(SeqCst)
    }

    /// Whether there is no parent, or some thread has begun to end it.
    pub fn is_spent(&self) -> bool {
        self.parent.is_ended()
    }

    /// Returns when the parent has gone, whichever thread ended it, and so has a child that a split cut short has left.
    pub fn abort(&self) {
        let _ending = lock(&self.ending);
        for outcome in [&self.child, &self.parent].into_iter().filter_map(NcclCommunicator::abort) {
            outcome.unwrap_or_else(|error| log::info!("{}", error.text));
        }
    }

    /// Gives the parent up to be ended in good order. `None` if there is none, or it has been aborted.
    pub fn disarm(&self) -> Option<NcclCommunicator> {
        let _ending = lock(&self.ending);
        self.parent.take()
    }
}
