//! One direction between this rank and a peer. Its posts take sequence numbers 1, 2, 3 and so on.

use super::history::{History, KEPT_POSTS, Posted, PostingCall};
use super::pairs::Pair;
use super::signatures::{self, MAX_LEAD};
use crate::Rank;
use crate::model::{CallKind, Direction, Envelope};
use crate::os::prefetch;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The host learns of a replay only after posts that may follow it. So replays have channels of their own, and their
/// sequence numbers, and their numbers as operations, count on from here.
pub const REPLAYED: u64 = 1 << 62;

/// What a sequence number, or an operation's number, counts on from.
pub fn first_of(number: u64) -> u64 {
    number & REPLAYED
}

pub struct Channel {
    pub peer: Rank,
    pub direction: Direction,
    /// `None` if the peer is on another host, or the channel is for replays.
    pair: Option<Pair>,
    pub posted: u64,
    last_operation: u64,
    /// The last sequence number that the peer is known to have posted.
    peer_posted: u64,
    /// The peer has destroyed its communicator, and so will post no more.
    pub peer_has_left: bool,
    /// A peer on another host has confirmed that it has received everything, for this rank's destroy.
    pub is_delivered: bool,
    /// Whether it has carried a group, and a reduction: NCCL connects the two separately.
    pub is_connected: [bool; 2],
    /// Whether a group of this rank's has ever listed the peer.
    pub is_listed: bool,
    /// The last post whose signature has been sent to a peer on another host.
    pub last_announced: u64,
    history: History,
    /// Sequence numbers and signatures that a peer on another host has announced ahead of this rank.
    heard: VecDeque<(u64, u64)>,
    last_heard: Option<(u64, u64)>,
}

impl Channel {
    pub(super) fn new(
        (peer, direction, first): (Rank, Direction, u64),
        pair: Option<Pair>,
        peer_has_left: bool,
    ) -> Channel {
        Channel {
            peer,
            direction,
            pair,
            posted: first,
            last_operation: 0,
            peer_posted: first,
            peer_has_left,
            is_delivered: false,
            is_connected: [false; 2],
            is_listed: false,
            last_announced: first,
            history: History::default(),
            heard: VecDeque::new(),
            last_heard: None,
        }
    }

    pub fn is_local(&self) -> bool {
        self.pair.is_some()
    }

    /// So that later posts allocate nothing.
    pub(super) fn reserve(&mut self) {
        self.history.reserve();
    }

    #[inline]
    pub(super) fn post(&mut self, call: PostingCall, envelope: &Arc<Envelope>, done: u64) {
        (self.posted, self.last_operation) = (self.posted + 1, self.last_operation.max(call.operation));
        self.is_listed |= matches!(call.label.kind, CallKind::Exchange | CallKind::Commit);
        self.history.add(call, envelope, done);
    }

    /// Starts fetching the cache lines that the next post shares with a peer on this host.
    #[inline]
    pub(super) fn prefetch_signatures(&self) {
        let Some(pair) = &self.pair else { return };
        prefetch::for_writing(pair.own_signature(self.direction, self.posted + 1).as_ptr().addr() as u64);
        prefetch::for_reading(pair.peers_signature(self.direction, self.posted + 1).as_ptr().addr() as u64);
    }

    /// Shows the last post to a peer on this host.
    pub(super) fn sign(&self, signature: u64) {
        if let Some(pair) = &self.pair {
            if self.direction == Direction::Receive {
                pair.receiving_operation(self.direction, self.posted).store(self.last_operation, Relaxed);
            }
            signatures::sign(pair.own_signature(self.direction, self.posted), self.posted, signature);
        }
    }

    fn local_peer_agrees(&self, sequence: u64, signature: u64) -> Option<bool> {
        signatures::agrees(self.pair.as_ref()?.peers_signature(self.direction, sequence), sequence, signature)
    }

    /// Whether the peer's post agrees with the one just made, if the peer is known to have made it.
    #[inline]
    pub(super) fn peer_agrees(&mut self, signature: u64) -> Option<bool> {
        let agrees = match self.heard.front() {
            Some(&(sequence, _)) if sequence == self.posted => self.heard.pop_front()?.1 == signature,
            _ => self.local_peer_agrees(self.posted, signature)?,
        };
        self.peer_posted = self.peer_posted.max(self.posted);
        Some(agrees)
    }

    /// Whether the peer has made the post, and is not known to differ. One that differs fails the communicator.
    pub fn peer_has_matched(&mut self, sequence: u64) -> bool {
        let agrees = |channel: &Channel| channel.local_peer_agrees(sequence, channel.envelope_at(sequence)?.signature);
        self.peer_has_posted(sequence) && agrees(self) != Some(false)
    }

    /// Whether the peer's post agrees with this rank's, if that is known.
    pub fn comparison(&self, sequence: u64) -> Option<bool> {
        let signature = self.envelope_at(sequence)?.signature;
        let heard = self.last_heard.filter(|&(at, _)| at == sequence);
        heard.map(|(_, theirs)| theirs == signature).or_else(|| self.local_peer_agrees(sequence, signature))
    }

    /// Takes in a remote peer's signature. False if this rank has posted something else under that number.
    pub fn hear(&mut self, sequence: u64, signature: u64) -> bool {
        self.last_heard = Some((sequence, signature));
        if self.envelope_at(sequence).is_some_and(|envelope| envelope.signature != signature) {
            return false;
        }
        if sequence > self.posted && sequence > self.peer_posted && self.heard.len() < KEPT_POSTS {
            self.heard.push_back((sequence, signature));
        }
        self.peer_posted = self.peer_posted.max(sequence);
        true
    }

    /// Takes in the number of posts with which a remote peer has left.
    pub fn hear_final_count(&mut self, peer_posted: u64) {
        self.peer_posted = peer_posted;
    }

    #[inline]
    pub fn peer_has_posted(&mut self, sequence: u64) -> bool {
        self.peer_posted >= sequence || self.read_peers_posts(sequence)
    }

    fn read_peers_posts(&mut self, sequence: u64) -> bool {
        // The peer is seldom far behind, and reading all its entries would take their cache lines from it.
        let recent = self.posted.saturating_sub(1);
        if sequence <= recent && self.local_peer_agrees(recent, 0).is_some() {
            self.peer_posted = recent;
        }
        while self.peer_posted < sequence && self.local_peer_agrees(self.peer_posted + 1, 0).is_some() {
            self.peer_posted += 1;
        }
        self.peer_posted >= sequence
    }

    /// Whether the peer has received all that this rank has sent. `peer_done` counts a local peer's operations.
    pub fn has_delivered_all(&mut self, peer_done: Option<u64>) -> bool {
        let is_finished = |channel: &Channel| {
            let needed = channel.pair.as_ref()?.receiving_operation(channel.direction, channel.posted).load(Relaxed);
            Some(peer_done? >= needed)
        };
        self.is_delivered
            || self.peer_has_posted(self.posted) && (self.peer_has_left || is_finished(self) == Some(true))
    }

    /// The sequence number that the peer must have posted before this rank may post again.
    pub(super) fn needed_for_room(&self) -> u64 {
        if self.is_local() { (self.posted + 1).saturating_sub(MAX_LEAD) } else { 0 }
    }

    /// Whether the peer has left without matching all of this rank's posts.
    #[inline]
    pub fn is_abandoned(&mut self) -> bool {
        self.peer_has_left && !self.peer_has_posted(self.posted)
    }

    /// Newest first.
    fn posts(&self) -> impl Iterator<Item = (u64, &Posted)> {
        (1..=self.posted).rev().zip(self.history.newest_first())
    }

    pub fn post_at(&self, sequence: u64) -> Option<&Posted> {
        self.posts().find(|&(at, _)| at == sequence).map(|(_, post)| post)
    }

    pub fn envelope_at(&self, sequence: u64) -> Option<&Arc<Envelope>> {
        self.post_at(sequence).map(|post| &post.envelope)
    }

    /// The sequence number of the post that was made here together with `other`, a post on any channel.
    pub(super) fn sequence_like(&self, other: &Posted) -> Option<u64> {
        let key = |post: &Posted| (post.operation, post.label.kind, post.label.count);
        self.posts().find(|(_, post)| key(post) == key(other)).map(|(sequence, _)| sequence)
    }

    pub(super) fn sequence_of(&self, operation: u64) -> Option<u64> {
        self.posts().find(|(_, post)| post.operation == operation).map(|(sequence, _)| sequence)
    }

    /// The last sequence number up to which every post belongs to `operation` or an earlier one.
    pub fn covered_by(&self, operation: u64) -> u64 {
        let later =
            self.posts().filter(|(_, post)| post.operation != 0).take_while(|(_, post)| post.operation > operation);
        later.last().map_or(self.posted, |(sequence, _)| sequence - 1)
    }
}
