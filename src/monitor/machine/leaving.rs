//! Leaving in good order: first the peers receive all that this rank has sent, and then it says goodbye.

use super::event::{Action, BlockedCall};
use super::state::{Life, Machine};
use crate::Rank;
use crate::clock::Time;
use crate::control::ControlMessage;
use crate::matching::{Post, first_of};
use crate::model::Direction;
use crate::timing::GOODBYE_PATIENCE;
use std::collections::BTreeSet;

impl Machine {
    pub(super) fn begin_leaving(&mut self, deadline: Time, now: Time) {
        // A peer must know the count of replays even in the direction in which this rank receives.
        let posts =
            self.queue.last_posts(|channel| channel.direction == Direction::Send || first_of(channel.posted) != 0);
        self.is_leaving = true;
        let (replayed, others): (Vec<&Post>, _) = posts.iter().partition(|post| first_of(post.sequence) != 0);
        others.into_iter().for_each(|post| self.ask_for_receipt(post.channel, now));
        let peers = BTreeSet::from_iter(replayed.into_iter().map(|post| self.queue.channels[post.channel].peer));
        peers.into_iter().for_each(|peer| self.ask_for_replay_receipt(peer, now));
        let what = self.queue.naming_peers("gpuwire_destroy", &posts);
        self.blocked = Some(BlockedCall { what, posts, until_finished: true, deadline });
    }

    pub(super) fn ask_for_receipt(&mut self, channel: usize, now: Time) {
        let channel = &self.queue.channels[channel];
        match channel.is_local() {
            true => self.outbox.act(Action::Wake(channel.peer)),
            false => self.send(channel.peer, ControlMessage::Leaving(channel.posted), now),
        }
    }

    pub(super) fn answer_leavers(&mut self, now: Time) {
        // What a leaver has sent through MPI needs nothing more of it, and this rank's caller may be long in looking.
        let (queue, is_with_mpi) = (&self.queue, self.caller_activity.passes != 0);
        let received = queue.position.running.filter(|_| is_with_mpi).unwrap_or(queue.position.done);
        let has_received = |&(peer, first): &(Rank, u64), &mut sequence: &mut u64| {
            let received = if first == 0 { received } else { queue.replays.position.done };
            let channel = queue.find_channel_for(peer, Direction::Receive, first);
            channel.is_some_and(|channel| queue.channels[channel].covered_by(received) >= sequence)
        };
        let mut served = Vec::new();
        self.leavers.retain(|leaver, last| {
            let is_served = has_received(leaver, last);
            served.extend(is_served.then_some(*leaver));
            !is_served
        });
        for (peer, first) in served {
            self.send(peer, if first == 0 { ControlMessage::Received } else { ControlMessage::ReplaysReceived }, now);
        }
    }

    pub(super) fn say_goodbye(&mut self, peer: Rank, now: Time) {
        let posted = |direction| {
            self.queue.find_channel(peer, direction).map_or(0, |channel| self.queue.channels[channel].posted)
        };
        self.send(
            peer,
            ControlMessage::Goodbye { sent: posted(Direction::Send), received: posted(Direction::Receive) },
            now,
        );
    }

    pub(super) fn hear_goodbye(&mut self, peer: Rank, [sent, received]: [u64; 2], now: Time) {
        self.outbox.send(peer, ControlMessage::GoodbyeHeard, now);
        for (direction, posted) in [(Direction::Receive, sent), (Direction::Send, received)] {
            let channel = self.queue.channel(peer, direction, None);
            self.queue.channels[channel].hear_final_count(posted);
        }
        self.queue.mark_departed(peer);
        self.leases.extend_for_ever(peer);
        self.losses.remove(peer);
        self.leavers.retain(|&(leaver, _), _| leaver != peer);
        self.note_informed(peer);
        self.note_goodbye_heard(peer);
    }

    pub(super) fn note_goodbye_heard(&mut self, peer: Rank) {
        if let Life::Closing(_, unheard) = &mut self.life {
            unheard.remove(&peer);
        }
    }

    /// A rank that is about to find that it has failed must not leave in good order, so a suspicion holds this up.
    pub(super) fn advance_stop(&mut self, now: Time) {
        let Some(deadline) = self.stop_by else { return };
        if self.is_sound() && matches!(self.life, Life::Linking(_) | Life::Linked | Life::Open) {
            let peers = self.outbox.linked_peers();
            peers.iter().for_each(|&peer| self.say_goodbye(peer, now));
            self.life = Life::Closing(now, peers.into_iter().filter(|&peer| !self.queue.has_departed(peer)).collect());
        }
        let is_over = match &self.life {
            // A peer that missed the goodbye would take this rank for dead, so an outage is waited out.
            Life::Closing(since, unheard) => {
                if now - *since >= GOODBYE_PATIENCE {
                    let reachable = unheard.iter().filter(|&&peer| self.outbox.is_up(peer));
                    let examinations: Vec<_> = reachable.map(|&peer| Action::Examine(peer)).collect();
                    self.outbox.actions.extend(examinations);
                }
                unheard.is_empty() || now >= deadline.max(*since + GOODBYE_PATIENCE)
            }
            _ => self.is_wound_up(),
        };
        if is_over {
            self.life = Life::Stopped;
        }
    }
}
