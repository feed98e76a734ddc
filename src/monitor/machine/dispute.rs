//! Follows up a mismatch: what each end posted, and with which end their other peers agree.

use super::state::{Dispute, Health, Machine, Suspicion};
use crate::Rank;
use crate::clock::Time;
use crate::control::{ControlMessage, Description, Failure, Witnesses};
use crate::matching::Post;
use crate::model::Direction;
use crate::monitor::mismatch::End;
use crate::timing::{ALERT_TICK, SUSPICION_HOLD, WITNESS_HOLD};

/// A few tell as much as all the peers of an all-to-all.
const MAX_WITNESSES: usize = 8;

impl Machine {
    /// This rank's post for the one that `peer` has made in `direction`, if it has made it too.
    pub(super) fn counterpart(&self, peer: Rank, direction: Direction, sequence: u64) -> Option<Post> {
        let channel = self.queue.find_channel_for(peer, direction.opposite(), sequence)?;
        (sequence <= self.queue.channels[channel].posted).then_some(Post { channel, sequence })
    }

    pub(super) fn description(&self, Post { channel, sequence }: Post) -> Option<Description> {
        let channel = &self.queue.channels[channel];
        let (post, is_unlisted) = (channel.post_at(sequence)?, !channel.is_listed && self.queue.listings() > 0);
        Some(Description { envelope: post.envelope.clone(), label: post.label.clone(), is_unlisted })
    }

    fn posts_to_witnesses(&self, disputed: Post) -> impl Iterator<Item = Post> {
        let peer_of = |post: &Post| self.queue.channels[post.channel].peer;
        self.queue.posts_beside(disputed).filter(move |post| peer_of(post) != peer_of(&disputed)).take(MAX_WITNESSES)
    }

    /// How the call's other posts compare with their peers', as far as that is known.
    pub(super) fn witnesses(&self, disputed: Post) -> Witnesses {
        let signature = |post: Post| Some(self.queue.channels[post.channel].envelope_at(post.sequence)?.signature);
        let mut witnesses = if signature(disputed).is_some() { Witnesses::default() } else { Witnesses::UNKNOWN };
        for post in self.posts_to_witnesses(disputed) {
            let agrees = self.queue.channels[post.channel].comparison(post.sequence);
            witnesses.any_agrees |= agrees == Some(true);
            witnesses.like_one_agrees |= agrees == Some(true) && signature(post) == signature(disputed);
            witnesses.any_differs |= agrees == Some(false);
            witnesses.any_unknown |= agrees.is_none();
        }
        witnesses
    }

    /// Those on this host need no asking: their signatures are in shared memory.
    pub(super) fn ask_own_witnesses(&mut self, disputed: Post, now: Time) {
        for Post { channel, sequence } in Vec::from_iter(self.posts_to_witnesses(disputed)) {
            let channel = &self.queue.channels[channel];
            if !channel.is_local() && channel.comparison(sequence).is_none() {
                self.send(channel.peer, ControlMessage::AskSignature { direction: channel.direction, sequence }, now);
            }
        }
    }

    pub(super) fn dispute_with(&mut self, peer: Rank) -> Option<&mut Dispute> {
        let Health::Suspect(Suspicion::Mismatch(dispute), _) = &mut self.health else { return None };
        (self.queue.channels[dispute.post.channel].peer == peer).then_some(dispute)
    }

    pub(super) fn ask_for_description(&mut self, post: Post, now: Time) {
        let (channel, sequence) = (&self.queue.channels[post.channel], post.sequence);
        self.send(channel.peer, ControlMessage::Describe { direction: channel.direction, sequence }, now);
        self.ask_for_witnesses(post, now);
    }

    fn ask_for_witnesses(&mut self, post: Post, now: Time) {
        let (channel, sequence) = (&self.queue.channels[post.channel], post.sequence);
        self.send(channel.peer, ControlMessage::AskWitnesses { direction: channel.direction, sequence }, now);
        self.ask_own_witnesses(post, now);
    }

    /// Fails the communicator once enough is known, or there is no time to learn more.
    pub(super) fn follow_up_dispute(&mut self, now: Time) {
        let Health::Suspect(Suspicion::Mismatch(dispute), since) = &self.health else { return };
        let (Dispute { post, description, witnesses: theirs, asked_at }, waited) = (dispute.clone(), now - *since);
        let ours = self.witnesses(post);
        let is_clear = ours.lose_to(theirs) || theirs.lose_to(ours) || !ours.any_unknown && !theirs.any_unknown;
        // A death that follows a mismatch must not be reported in its place.
        let may_wait = waited < WITNESS_HOLD && self.losses.is_empty();
        if waited < SUSPICION_HOLD && (description.is_none() || may_wait && !is_clear) {
            let peer = self.queue.channels[post.channel].peer;
            if may_wait && now - asked_at >= ALERT_TICK {
                self.dispute_with(peer).into_iter().for_each(|dispute| dispute.asked_at = now);
                self.ask_for_witnesses(post, now);
            }
            return;
        }
        let (topology, channel) = (&self.topology, &self.queue.channels[post.channel]);
        let ours = End { rank: topology.rank, post: self.description(post), witnesses: ours };
        let theirs = End { rank: channel.peer, post: description.flatten(), witnesses: theirs };
        let are_alike = ours.post.as_ref().zip(theirs.post.as_ref()).is_some_and(|(a, b)| a.envelope == b.envelope);
        self.fail(match channel.direction {
            // A replay's check word differs from a post's.
            _ if are_alike && !self.captured.is_empty() => Failure::peer(
                topology,
                channel.peer,
                "has replayed a graph where this rank has posted, or the reverse; or else sent data that arrived damaged",
            ),
            // Only the check word was wrong, as after an abort that the notice has not caught up with.
            _ if are_alike => Failure::peer(topology, channel.peer, "sent data that arrived damaged"),
            Direction::Send => Failure::mismatch(topology, [ours, theirs]),
            Direction::Receive => Failure::mismatch(topology, [theirs, ours]),
        });
    }
}
