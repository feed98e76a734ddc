//! Which captured operation each replay of the caller's graphs is. No call of ours sees a replay, so its first kernel
//! writes that here.

use super::progress::Progress;
use crate::error::Result;
use crate::gpu::kernel::{LABEL_BITS, LOG_ENTRIES};
use crate::os::segment::PAGE;
use std::sync::atomic::Ordering::{Acquire, Release};

/// As in the kernel's `Progress`.
const ENTRIES_READ: usize = 6;
const FIRST_ENTRY: usize = 512;

/// Replays are counted from 1, apart from other operations, and have a `Progress` of their own.
pub struct ReplayLog {
    pub progress: Progress,
}

impl ReplayLog {
    pub const BYTES: usize = (8 * (FIRST_ENTRY + LOG_ENTRIES as usize)).next_multiple_of(PAGE);

    /// Its pages take no memory until a graph needs them.
    pub fn new() -> Result<ReplayLog> {
        Ok(ReplayLog { progress: Progress::with_bytes(ReplayLog::BYTES)? })
    }

    /// The id of the captured operation that this replay is, once it has begun.
    pub fn entry(&self, replay: u64) -> Option<u32> {
        let entry = self.progress.word(FIRST_ENTRY + (replay % LOG_ENTRIES) as usize).load(Acquire);
        ((entry ^ replay << LABEL_BITS) >> LABEL_BITS == 0).then_some(entry as u32 & ((1 << LABEL_BITS) - 1))
    }

    /// The GPU waits rather than overwrite an entry beyond these.
    pub fn mark_read(&self, replays: u64) {
        self.progress.word(ENTRIES_READ).store(replays, Release);
    }

    /// Whether every replay that has begun has ended.
    pub fn is_idle(&self) -> bool {
        self.entry(self.progress.done() + 1).is_none()
    }
}
