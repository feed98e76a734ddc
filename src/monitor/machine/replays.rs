//! Replays of the caller's graphs. The machine hears of each only once it has begun, and then treats it as a post, on
//! channels that only replays use.

use super::state::{Captured, Machine, Suspicion};
use crate::Rank;
use crate::clock::{Now, Time};
use crate::control::{ControlMessage, Failure};
use crate::error::{Code, Error};
use crate::matching::{Position, REPLAYED};
use crate::model::Direction;

const OVERLAPPING: &str = "two replays of captured operations ran at once; launch all graphs that hold \
                                       operations of one communicator in one stream, or order them with events";

impl Machine {
    /// Gives its id, which is not 0.
    pub fn add_captured(&mut self, captured: Captured) -> u32 {
        self.has_leases |= captured.operation.needs_leases;
        let index = self.captured.iter().position(Option::is_none).unwrap_or(self.captured.len());
        self.captured.resize_with(self.captured.len().max(index + 1), || None);
        self.captured[index] = Some(captured);
        index as u32 + 1
    }

    /// Once no graph holds it, and its replays have been read.
    pub fn remove_captured(&mut self, id: u32) {
        self.captured[id as usize - 1] = None;
        while self.captured.last().is_some_and(Option::is_none) {
            self.captured.pop();
        }
    }

    pub(super) fn hear_replay(&mut self, id: u32, now: Now) {
        let Some(Some(Captured { operation, group })) = self.captured.get((id as usize).wrapping_sub(1)) else {
            let bug = Error::new(Code::Internal, "a bug in gpuwire: a graph has replayed an operation that is unknown");
            return self.fail(Failure::own(self.topology.rank, &bug));
        };
        let request = self.queue.enter_replay(operation, group, now.time);
        (self.failed_beside, self.activity) = (None, self.activity + 1);
        if let Some(post) = request.mismatch {
            self.suspect(Suspicion::mismatch(post, now.time), now.time);
        } else if let Some(peer) = request.abandoned_by {
            self.fail(Failure::left(&self.topology, peer));
        }
        self.observe_replays(request.number - 1, now);
    }

    pub(super) fn hear_overlapping_replays(&mut self) {
        if self.is_sound() {
            self.fail(Failure::own(self.topology.rank, &Error::new(Code::Mismatch, OVERLAPPING)));
        }
    }

    /// All up to the operation with the number `done` have ended.
    pub(super) fn observe_replays(&mut self, done: u64, now: Now) {
        let (before, posted) = (self.queue.replays.position, self.queue.replays.posted);
        let done = done.clamp(before.done, posted);
        let position = Position { done, running: (done < posted).then_some(done + 1) };
        if position != before {
            (self.queue.replays.position, self.activity) = (position, self.activity + 1);
            self.note_position(before, position, now);
        }
    }

    /// A peer on this host reads no count of replays from shared memory, so it is told like any other.
    pub(super) fn ask_for_replay_receipt(&mut self, peer: Rank, now: Time) {
        let [sent, received] = [Direction::Send, Direction::Receive].map(|direction| {
            let channel = self.queue.find_channel_for(peer, direction, REPLAYED);
            channel.map_or(REPLAYED, |channel| self.queue.channels[channel].posted)
        });
        if sent.max(received) > REPLAYED {
            self.send(peer, ControlMessage::LeavingReplays { sent, received }, now);
        }
    }

    pub(super) fn hear_last_replays(&mut self, peer: Rank, [sent, received]: [u64; 2]) {
        for (direction, posted) in [(Direction::Receive, sent), (Direction::Send, received)] {
            let channel = self.queue.channel_for(peer, direction, REPLAYED);
            self.queue.channels[channel].hear_final_count(posted);
        }
        self.leavers.insert((peer, REPLAYED), sent);
    }

    pub(super) fn hear_replay_receipt(&mut self, peer: Rank) {
        for channel in Direction::BOTH.map(|direction| self.queue.find_channel_for(peer, direction, REPLAYED)) {
            channel.into_iter().for_each(|channel| self.queue.channels[channel].is_delivered = true);
        }
    }
}
