//! Moves the posted operations, in order, as far as the peers allow. It never waits.

use super::own_work::{OwnProgress, find_bad_count};
use super::unawaited::Unawaited;
use super::work::HostWork;
use crate::matching::MAX_UNFINISHED;
use crate::model::Cursor;
use crate::monitor::Monitor;
use crate::os::thread;
use crate::route::{HostFlow, HostStage, host_arithmetic};
use std::collections::VecDeque;
use std::sync::Arc;

pub struct Engine {
    queue: VecDeque<Arc<HostWork>>,
    stage: usize,
    /// The stage's sends, then its receives. Empty until it begins.
    cursors: Vec<Cursor>,
    has_begun: bool,
    own_progress: OwnProgress,
    /// As in `Progress`, but never set back.
    caller_passes: u64,
    pub unawaited: Unawaited,
}

impl Engine {
    /// It has room for `flows` at once, so that a post allocates nothing.
    pub fn new(flows: usize) -> Engine {
        let (queue, cursors) = (VecDeque::with_capacity(MAX_UNFINISHED as usize), Vec::with_capacity(flows));
        Engine {
            queue,
            stage: 0,
            cursors,
            has_begun: false,
            own_progress: OwnProgress::default(),
            caller_passes: 0,
            unawaited: Unawaited::new(),
        }
    }

    pub fn push(&mut self, work: Arc<HostWork>) {
        self.queue.push_back(work);
    }

    /// Makes the first sends of the operation that is to be pushed next, unless another is ahead of it.
    pub fn send_ahead(&mut self, work: &HostWork) -> bool {
        let (stage, is_next) = (&work.stages[0], self.is_idle() && self.cursors.is_empty());
        if is_next {
            self.cursors.resize(stage.sends.len() + stage.receives.len(), Cursor::default());
            for (HostFlow { flow, channel, .. }, cursor) in stage.sends.iter().zip(&mut self.cursors) {
                channel.advance(flow, cursor, stage, 1);
            }
        }
        is_next
    }

    pub fn current(&self) -> Option<&HostWork> {
        self.queue.front().map(|work| &**work)
    }

    /// Whether all that can move without the caller has been set going.
    pub fn is_handed_over(&self) -> bool {
        self.is_idle() || self.has_begun && !self.any_flow(|flow, cursor| !flow.channel.is_handed_over(cursor))
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Of the stage under way. It stops at the first that passes the test.
    #[inline]
    fn any_flow(&self, test: impl Fn(&HostFlow, &Cursor) -> bool) -> bool {
        let Some(HostStage { sends, receives, .. }) = self.current().map(|work| &work.stages[self.stage]) else {
            return false;
        };
        let flow = |at: usize| sends.get(at).unwrap_or_else(|| &receives[at - sends.len()]);
        self.cursors.iter().enumerate().any(|(at, cursor)| test(flow(at), cursor))
    }

    /// For peers that may not know that this rank is waiting for them.
    pub fn wake_peers(&self) {
        let Some(HostStage { sends, receives, .. }) = self.current().map(|work| &work.stages[self.stage]) else {
            return;
        };
        for (HostFlow { flow, channel, .. }, cursor) in sends.iter().chain(receives).zip(&self.cursors) {
            if !cursor.is_at_end(flow) {
                channel.wake_peer();
            }
        }
    }

    /// Whether there is work that is worth waking the progress thread for.
    #[inline]
    pub fn is_pressing(&self) -> bool {
        let Some(HostWork { stages, .. }) = self.current() else { return false };
        self.queue.len() > 1
            || self.stage + 1 < stages.len()
            || !self.own_progress.has_copied_all(&stages[self.stage])
            || self.own_progress.is_computing()
            || !self.has_begun
            || self.any_flow(|flow, cursor| flow.channel.is_pressing(flow, cursor))
    }

    /// One pass, of bounded length. Says whether anything moved.
    pub fn advance(&mut self, monitor: &Monitor) -> bool {
        let mut has_moved = false;
        while let Some(work) = self.queue.front().filter(|_| !monitor.is_failing()) {
            let stage = &work.stages[self.stage];
            if work.needs_caller && !thread::is_ours() {
                self.caller_passes += 1;
                monitor.progress.set_caller_passes(self.caller_passes);
            }
            if !self.has_begun {
                match work.rounds {
                    0 if work.computes_first && self.stage == 0 => {}
                    0 => monitor.progress.mark_reached(),
                    _ if monitor.progress.is_next_round_packed() && !monitor.is_failing() => {}
                    _ => return has_moved,
                }
                if work.may_have_counts
                    && let Some(count) = find_bad_count(stage, monitor.topology.rank)
                {
                    monitor.report_bad_count(count);
                    return has_moved;
                }
                self.cursors.resize(stage.sends.len() + stage.receives.len(), Cursor::default());
                self.has_begun = true;
            }
            let mut is_complete = true;
            let mut advance = |flows: &[HostFlow], cursors: &mut [Cursor], slot_limit| {
                for (HostFlow { flow, channel, .. }, cursor) in flows.iter().zip(cursors) {
                    if !cursor.is_at_end(flow) {
                        has_moved |= channel.advance(flow, cursor, stage, slot_limit);
                        is_complete &= cursor.is_at_end(flow);
                    }
                }
            };
            let (sending, receiving) = self.cursors.split_at_mut(stage.sends.len());
            advance(&stage.sends, sending, u64::MAX);
            let has_copied = !stage.own_copies.is_empty() && self.own_progress.copy(stage);
            // A combination may overwrite what is being sent, so it keeps behind the packing.
            let packed = sending.first().filter(|_| stage.combine.is_some()).map_or(u64::MAX, |cursor| cursor.slots);
            advance(&stage.receives, receiving, packed);
            if !is_complete || !self.own_progress.has_copied_all(stage) {
                return has_moved || has_copied;
            }
            if !stage.computations.is_empty() && !self.own_progress.compute(stage) {
                return true;
            }
            stage.summation.iter().for_each(|summation| host_arithmetic::add_partial_sums(summation));
            if stage.ends_round {
                monitor.progress.mark_round_moved();
            }
            has_moved = true;
            self.cursors.clear();
            (self.stage, self.own_progress, self.has_begun) = (self.stage + 1, OwnProgress::default(), false);
            if self.stage == work.stages.len() {
                self.end_operation(monitor);
            }
        }
        has_moved
    }

    /// Marks the first operation as done, however far it has got.
    pub fn end_operation(&mut self, monitor: &Monitor) {
        let Some(work) = self.queue.pop_front() else { return };
        self.cursors.clear();
        (self.stage, self.own_progress, self.has_begun) = (0, OwnProgress::default(), false);
        if work.needs_caller {
            monitor.progress.set_caller_passes(0);
        }
        if work.rounds == 0 {
            monitor.progress.mark_done();
        }
    }

    /// For a communicator that has ended. Its pinned memory must not be freed on whichever thread is the last here.
    pub fn forget_all(&mut self) {
        self.queue.clear();
    }
}
