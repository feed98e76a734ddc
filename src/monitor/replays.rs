//! Feeds the machine with the replays that the GPU has logged.

use super::handle::{Locked, Monitor};
use super::machine::{Captured, Event};
use crate::gpu::kernel::{OVERLAPPING_REPLAYS, SENDS_BAD_COUNT};
use crate::matching::{Leg, Operation, REPLAYED};
use crate::model::GroupLabel;
use crate::timing::LOG_LAG;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// What a captured operation's replays write in the log. No graph may hold the operation when this is dropped.
pub struct CapturedId {
    id: u32,
    monitor: Arc<Monitor>,
}

impl CapturedId {
    pub fn get(&self) -> u32 {
        self.id
    }
}

impl Drop for CapturedId {
    fn drop(&mut self) {
        self.monitor.lock().machine().remove_captured(self.id);
    }
}

impl Monitor {
    /// `operation` is the ordinary form, whose envelopes the replays have too.
    pub fn add_captured(self: &Arc<Self>, operation: &Operation, group: &GroupLabel) -> CapturedId {
        self.has_captured.store(true, SeqCst);
        let mut locked = self.lock();
        let queue = &mut locked.machine().queue;
        let replayed = |leg: &Leg| {
            let (peer, direction) = (queue.channels[leg.channel].peer, queue.channels[leg.channel].direction);
            Leg { channel: queue.channel_for(peer, direction, REPLAYED), envelope: leg.envelope.clone(), ..*leg }
        };
        let operation = Arc::new(Operation { legs: operation.legs.iter().map(replayed).collect(), ..*operation });
        let id = locked.machine().add_captured(Captured { operation, group: group.clone() });
        locked.wakes_thread = true;
        CapturedId { id, monitor: self.clone() }
    }
}

impl Locked<'_> {
    /// `done` was read before the clock, as a lease needs.
    pub(super) fn read_replays(&mut self, done: u64) {
        let log = &self.monitor.replay_log;
        let mut read = self.inner.machine.queue.replays.posted - REPLAYED;
        while read <= done && !self.inner.machine.has_failed() {
            let Some(id) = log.entry(read + 1) else { break };
            self.step(Event::Replayed(id));
            read = self.inner.machine.queue.replays.posted - REPLAYED;
        }
        log.mark_read(read);
        self.step(Event::ReplaysDone(REPLAYED + done));

        // Two that run at once take the same number, and may leave the next without an entry.
        let now = self.now.time;
        let gap = self.inner.gap_in_log.filter(|&(at, _)| at == read).unwrap_or((read, now));
        self.inner.gap_in_log = (read < done).then_some(gap);
        match log.progress.alarm() {
            _ if read < done && now - gap.1 > LOG_LAG => self.step(Event::ReplaysOverlapped),
            Some((_, OVERLAPPING_REPLAYS)) => self.step(Event::ReplaysOverlapped),
            // The block that finds a bad count waits for the failure, and may be ahead of the one that writes the log.
            Some((number, label)) if number <= read || label & SENDS_BAD_COUNT != 0 => {
                self.hear_alarm(&log.progress, REPLAYED + number, label)
            }
            _ => {}
        }
    }
}
