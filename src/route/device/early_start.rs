//! Lets the thread that will launch an operation record its start event while the caller is still checking the post.
//!
//! A thread's first call into the driver takes microseconds, for cache lines that another core has used last. This way
//! the checks and that call run side by side.

use super::events::OperationEvents;
use crate::error::Result;
use crate::gpu::Stream;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

const NONE: u64 = 0;
const RECORDING: u64 = u64::MAX;

#[derive(Default)]
#[repr(align(128))]
pub struct EarlyStart {
    /// One of the above, or the operation's number among those on the GPU.
    state: AtomicU64,
    stream: AtomicUsize,
}

impl EarlyStart {
    /// The stream must live until the request has been served or withdrawn.
    pub fn request(&self, number_on_gpu: u64, stream: Stream) {
        self.stream.store(stream.0, Relaxed);
        self.state.store(number_on_gpu, Release);
    }

    pub fn is_requested(&self) -> bool {
        !matches!(self.state.load(Acquire), NONE | RECORDING)
    }

    /// Records the event, if there is a request. The context must be current.
    pub fn serve(&self, events: &OperationEvents) -> Result<()> {
        let take = |state| (state != NONE).then_some(RECORDING);
        let Ok(number) = self.state.fetch_update(AcqRel, Acquire, take) else { return Ok(()) };
        let recorded = events.start(number).record(Stream(self.stream.load(Relaxed)));
        self.state.store(NONE, Release);
        recorded
    }

    /// False while the event is being recorded.
    pub fn withdraw(&self) -> bool {
        self.state.fetch_update(AcqRel, Acquire, |state| (state != RECORDING).then_some(NONE)).is_ok()
    }
}
