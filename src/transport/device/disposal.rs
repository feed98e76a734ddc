//! Frees GPU resources where that cannot block the caller, and when it cannot deadlock with an exchange.
//!
//! A free waits for the device while holding a driver lock. If an exchange were in flight, the application's
//! next launch would then wait for a peer.

use super::Gpu;
use crate::{clock, lock};
use std::ops::Deref;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A wait stays for the frees, so that they are over before the application queues more. They take longer than this
/// only behind its work on other streams.
const PATIENCE: Duration = Duration::from_millis(50);

pub type Bin = Arc<Mutex<Vec<Box<dyn Send>>>>;

/// Goes to the bin when dropped.
pub struct Disposable<T: Send + 'static> {
    resource: Option<T>,
    bin: Bin,
}

impl<T: Send + 'static> Deref for Disposable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.resource.as_ref().expect("taken only by drop")
    }
}

impl<T: Send + 'static> Drop for Disposable<T> {
    fn drop(&mut self) {
        lock(&self.bin).push(Box::new(self.resource.take()));
    }
}

impl Gpu {
    pub fn disposable<T: Send + 'static>(&self, resource: T) -> Disposable<T> {
        Disposable { resource: Some(resource), bin: self.bin.clone() }
    }

    /// Lets go of the programs that have finished, and has the bin emptied.
    pub fn tidy(self: &Arc<Self>) {
        lock(&self.order).forget_finished(self.health.progress.done());
        if !lock(&self.bin).is_empty() && self.is_quiet() && !self.is_tidying.swap(true, SeqCst) {
            let gpu = self.clone();
            let job = self.janitor.run(move || {
                gpu.empty_bin_if_quiet();
                gpu.is_tidying.store(false, SeqCst);
                Ok(())
            });
            clock::poll_until(Instant::now() + PATIENCE, || job.take().is_some());
        }
    }

    /// Only for the janitor.
    pub fn empty_bin_if_quiet(&self) {
        while self.is_quiet() {
            let Some(resource) = lock(&self.bin).pop() else { break };
            drop(resource);
        }
    }
}
