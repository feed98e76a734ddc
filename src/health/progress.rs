//! How far this rank's operations have got. The GPU writes it, so reading it takes no CUDA call.

use crate::error::{Error, Result};
use crate::gpu::kernel::LABEL_BITS;
use crate::os::segment::{PAGE, Segment};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

/// Word numbers, as in the kernel's `Progress`.
const REACHED: usize = 0;
const DONE: usize = 1;
const ALARM: usize = 2;
const FAILED: usize = 3;

/// Operations are numbered from 1 and run one at a time.
pub struct Progress(Segment);

impl Progress {
    pub fn new() -> Result<Progress> {
        Segment::private(PAGE).map(Progress).map_err(|cause| Error::system("map a page", cause))
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        self.0.at(8 * index)
    }

    /// The address of its page, which begins with `reached`.
    pub fn address(&self) -> u64 {
        self.0.address(0, PAGE)
    }

    pub fn done(&self) -> u64 {
        self.word(DONE).load(Acquire)
    }

    /// The operation that the stream has reached and not finished.
    pub fn running(&self) -> Option<u64> {
        let reached = self.word(REACHED).load(Acquire);
        (reached > self.done()).then_some(reached)
    }

    pub fn mark_reached(&self, number: u64) {
        self.word(REACHED).store(number, Release);
    }

    pub fn mark_done(&self, number: u64) {
        self.word(DONE).store(number, Release);
    }

    /// The first operation in which the GPU found a wrong check word, and the label of that check.
    pub fn alarm(&self) -> Option<(u64, u32)> {
        let alarm = self.word(ALARM).load(Acquire);
        (alarm != 0).then_some((alarm >> LABEL_BITS, alarm as u32 & ((1 << LABEL_BITS) - 1)))
    }

    /// From now on the GPU spoils the seals that vouch for reductions.
    pub fn mark_failed(&self) {
        self.word(FAILED).store(1, SeqCst);
    }
}
