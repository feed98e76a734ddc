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
/// The GPU counts only its own operations. This counts each beginning and each end of one that the CPU carries out.
const CPU_MARKS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub done: u64,
    /// The operation that the stream has reached and not finished.
    pub running: Option<u64>,
}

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
        self.word(DONE).load(Acquire) + self.word(CPU_MARKS).load(Acquire) / 2
    }

    pub fn position(&self) -> Position {
        let (on_gpu, marks) = (self.word(DONE).load(Acquire), self.word(CPU_MARKS).load(Acquire));
        let done = on_gpu + marks / 2;
        Position { done, running: (marks % 2 == 1 || self.word(REACHED).load(Acquire) > on_gpu).then_some(done + 1) }
    }

    /// The CPU has begun the next operation. One thread at a time makes these marks.
    pub fn mark_reached(&self) {
        self.word(CPU_MARKS).store(self.word(CPU_MARKS).load(Acquire) | 1, Release);
    }

    pub fn mark_done(&self) {
        self.word(CPU_MARKS).store((self.word(CPU_MARKS).load(Acquire) | 1) + 1, Release);
    }

    /// The first operation in which the GPU found a wrong check word, and the label of that check.
    /// There are such words only between hosts, where every operation is the GPU's.
    pub fn alarm(&self) -> Option<(u64, u32)> {
        let alarm = self.word(ALARM).load(Acquire);
        (alarm != 0).then_some((alarm >> LABEL_BITS, alarm as u32 & ((1 << LABEL_BITS) - 1)))
    }

    /// From now on the GPU spoils the check words of reductions, and its kernels stop waiting for peers.
    pub fn mark_failed(&self) {
        self.word(FAILED).store(1, SeqCst);
    }
}
