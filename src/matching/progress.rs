//! How far this rank's operations have got. The GPU writes it, so reading it takes no CUDA call.

use crate::error::{Error, Result};
use crate::gpu::kernel::{FAILED_WORD, LABEL_BITS, SENDS_BAD_COUNT};
use crate::model::BadCount;
use crate::os::segment::{EARLY_WORDS, PAGE, Segment};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

/// Word numbers, as in the kernel's `Progress`.
const REACHED: usize = 0;
const DONE: usize = 1;
const ALARM: usize = 2;
const BAD_COUNT: usize = 4;
const CAPACITY: usize = 5;
/// The GPU counts only its own operations. This counts each beginning and each end of one that the CPU carries out.
const CPU_MARKS: usize = 16;
/// Not 0 while an operation moves only in the caller's calls. It changes with each pass that the caller makes.
const CALLER_PASSES: usize = 17;
/// As `REACHED` and `DONE`, for what the GPU's operations leave to their events. Whoever polls those writes these.
const REACHED_BY_EVENT: usize = 18;
const DONE_BY_EVENT: usize = 19;
/// Device memory passes through the host in rounds. The GPU counts those that it has packed, and the CPU those moved.
const ROUNDS_PACKED: usize = 32;
const ROUNDS_MOVED: usize = 48;
/// Satisfies any wait for a count.
const RELEASED: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub done: u64,
    /// The operation that the stream has reached and not finished.
    pub running: Option<u64>,
}

pub struct Progress(Segment);

impl Progress {
    pub fn new() -> Result<Progress> {
        Progress::with_bytes(PAGE)
    }

    /// With room for more behind its page.
    pub(super) fn with_bytes(bytes: usize) -> Result<Progress> {
        Segment::private(bytes).map(Progress).map_err(|cause| Error::system("map a page", cause))
    }

    #[inline]
    pub(super) fn word(&self, index: usize) -> &AtomicU64 {
        if index < EARLY_WORDS { self.0.early_word(index) } else { self.0.at(8 * index) }
    }

    /// The address of its page, which begins with `reached`.
    pub fn address(&self) -> u64 {
        self.0.address(0, PAGE)
    }

    #[inline]
    pub fn done(&self) -> u64 {
        self.done_on_gpu() + self.word(CPU_MARKS).load(Acquire) / 2
    }

    #[inline]
    pub fn done_on_gpu(&self) -> u64 {
        self.word(DONE).load(Acquire).max(self.word(DONE_BY_EVENT).load(Acquire))
    }

    pub fn is_reached_on_gpu(&self, number: u64) -> bool {
        self.word(REACHED).load(Acquire).max(self.word(REACHED_BY_EVENT).load(Acquire)) >= number
    }

    #[inline]
    pub fn position(&self) -> Position {
        // The operations before one that has begun have ended, though nobody may have looked at their events.
        let on_gpu = self.done_on_gpu().max(self.word(REACHED).load(Acquire).saturating_sub(1));
        let marks = self.word(CPU_MARKS).load(Acquire);
        let done = on_gpu + marks / 2;
        Position { done, running: (marks % 2 == 1 || self.is_reached_on_gpu(on_gpu + 1)).then_some(done + 1) }
    }

    pub fn mark_reached_by_event(&self, number_on_gpu: u64) {
        self.word(REACHED_BY_EVENT).fetch_max(number_on_gpu, SeqCst);
    }

    pub fn mark_done_by_event(&self, number_on_gpu: u64) {
        self.word(DONE_BY_EVENT).fetch_max(number_on_gpu, SeqCst);
    }

    /// The CPU has begun the next operation. One thread at a time makes these marks.
    pub fn mark_reached(&self) {
        self.word(CPU_MARKS).store(self.word(CPU_MARKS).load(Acquire) | 1, Release);
    }

    pub fn mark_done(&self) {
        self.word(CPU_MARKS).store((self.word(CPU_MARKS).load(Acquire) | 1) + 1, Release);
    }

    #[inline]
    pub fn has_alarm(&self) -> bool {
        self.word(ALARM).load(Acquire) != 0
    }

    /// The first operation in which the GPU found a wrong check word, and the label of that check.
    /// The CPU's operations all came before it: one begins only when those of the GPU have finished with no alarm.
    pub fn alarm(&self) -> Option<(u64, u32)> {
        let alarm = self.word(ALARM).load(Acquire);
        let number = || (alarm >> LABEL_BITS) + self.word(CPU_MARKS).load(Acquire) / 2;
        (alarm != 0).then(|| (number(), alarm as u32 & ((1 << LABEL_BITS) - 1)))
    }

    /// What an alarm with this label is about, if it is a count that this rank was to send.
    pub fn bad_count(&self, label: u32) -> Option<BadCount> {
        (label & SENDS_BAD_COUNT != 0).then(|| BadCount {
            count: self.word(BAD_COUNT).load(Acquire) as i64,
            capacity: self.word(CAPACITY).load(Acquire),
            peer: label & !SENDS_BAD_COUNT,
        })
    }

    pub fn caller_passes(&self) -> u64 {
        self.word(CALLER_PASSES).load(Acquire)
    }

    pub fn set_caller_passes(&self, passes: u64) {
        self.word(CALLER_PASSES).store(passes, Release);
    }

    /// Where in the page the counts of packed and of moved rounds are.
    pub const ROUND_OFFSETS: [u64; 2] = [8 * ROUNDS_PACKED as u64, 8 * ROUNDS_MOVED as u64];

    pub fn rounds_moved(&self) -> u64 {
        self.word(ROUNDS_MOVED).load(Acquire)
    }

    pub fn is_next_round_packed(&self) -> bool {
        self.word(ROUNDS_PACKED).load(Acquire) > self.rounds_moved()
    }

    pub fn mark_round_moved(&self) {
        self.word(ROUNDS_MOVED).fetch_add(1, SeqCst);
    }

    /// After a failure: ends every wait of a stream for a round, present and future.
    pub fn release_rounds(&self) {
        self.word(ROUNDS_MOVED).fetch_or(RELEASED, SeqCst);
    }

    /// From now on the GPU spoils the check words of reductions, and its kernels stop waiting for peers.
    pub fn mark_failed(&self) {
        self.word(FAILED_WORD).store(1, SeqCst);
    }
}
