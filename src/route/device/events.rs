//! The events round each operation. They order streams, and tell how far an operation is where no kernel of ours
//! says so: an event costs a fraction of a microsecond, and a kernel three.

use crate::error::Result;
use crate::gpu::{Context, CudaEvent};
use crate::matching::{MAX_UNFINISHED, Progress};
use crate::sync::{OwnCacheLine, lock};
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy)]
struct WatchedOperation {
    number: u64,
    /// If not, its start event is an earlier operation's.
    has_start: bool,
}

/// Operations are given by their number among those on the GPU.
pub struct OperationEvents {
    /// For its start and its end. Operation n has pair n modulo their number, which is more than can be unfinished.
    pairs: Vec<[CudaEvent; 2]>,
    /// Those that only their events tell of, oldest first.
    watched: OwnCacheLine<Mutex<VecDeque<WatchedOperation>>>,
    is_any_watched: OwnCacheLine<AtomicBool>,
    context: Arc<Context>,
}

impl OperationEvents {
    pub fn new(context: &Arc<Context>) -> Result<OperationEvents> {
        let pair = |_| Ok([CudaEvent::new(context)?, CudaEvent::new(context)?]);
        Ok(OperationEvents {
            pairs: (0..=MAX_UNFINISHED).map(pair).collect::<Result<_>>()?,
            watched: OwnCacheLine(Mutex::new(VecDeque::with_capacity(MAX_UNFINISHED as usize + 1))),
            is_any_watched: OwnCacheLine::default(),
            context: context.clone(),
        })
    }

    pub fn start(&self, number: u64) -> &CudaEvent {
        &self.pairs[(number % self.pairs.len() as u64) as usize][0]
    }

    pub fn end(&self, number: u64) -> &CudaEvent {
        &self.pairs[(number % self.pairs.len() as u64) as usize][1]
    }

    /// Its events must have been recorded.
    pub fn watch(&self, number: u64, has_start: bool, progress: &Progress) {
        let mut watched = self.unfinished(progress);
        watched.push_back(WatchedOperation { number, has_start });
        self.is_any_watched.store(true, Release);
    }

    pub fn is_any_watched(&self) -> bool {
        self.is_any_watched.load(Acquire)
    }

    fn unfinished(&self, progress: &Progress) -> std::sync::MutexGuard<'_, VecDeque<WatchedOperation>> {
        let (mut watched, done) = (lock(&self.watched), progress.done_on_gpu());
        while watched.front().is_some_and(|oldest| oldest.number <= done) {
            watched.pop_front();
        }
        watched
    }

    /// For an operation that is known to have finished, which spares asking its event.
    pub fn note_finished(&self, number: u64, progress: &Progress) {
        if self.unfinished(progress).back().is_some_and(|last| last.number == number) {
            progress.mark_done_by_event(number);
            self.is_any_watched.store(!self.unfinished(progress).is_empty(), Release);
        }
    }

    /// Brings `progress` up to date. An event that has been recorded again since only makes it lag.
    pub fn poll(&self, progress: &Progress) -> Result<()> {
        self.poll_up_to(u64::MAX, progress)
    }

    /// As `poll`, but it may stop once `wanted` operations are done, which are counted as in `Progress::done`.
    pub fn poll_up_to(&self, wanted: u64, progress: &Progress) -> Result<()> {
        if !self.is_any_watched() {
            return Ok(());
        }
        let ends = || {
            let watched = self.unfinished(progress);
            self.is_any_watched.store(!watched.is_empty(), Release);
            watched.front().copied().zip(watched.get(watched.len() * 3 / 4).map(|late| late.number))
        };
        self.context.with(|| {
            // A host that runs ahead finds many finished at once.
            while let Some((WatchedOperation { number: oldest, has_start }, late)) = ends() {
                match () {
                    () if late != oldest && self.end(late).has_happened()? => progress.mark_done_by_event(late),
                    () if self.end(oldest).has_happened()? => progress.mark_done_by_event(oldest),
                    () => {
                        if has_start && !progress.is_reached_on_gpu(oldest) && self.start(oldest).has_happened()? {
                            progress.mark_reached_by_event(oldest);
                        }
                        break;
                    }
                }
                // Those without a start event go back to marking their own ends only when few seem unfinished.
                if has_start && progress.done() >= wanted {
                    break;
                }
            }
            Ok(())
        })
    }
}
