//! One direction between this rank and a peer. Its posts take places 1, 2, 3 and so on.

use super::board::{Board, MAX_LEAD};
use super::lease::Lease;
use crate::Rank;
use crate::group::{Direction, Manifest};
use std::collections::VecDeque;
use std::sync::Arc;

/// Posts kept so that a mismatch can be described: the unfinished ones, and as many as a transport buffers.
const HISTORY: usize = 96;
/// Finished posts with more messages than this are forgotten sooner.
const BULKY_MESSAGES: usize = 1024;

struct Post {
    /// 0 for a commit, which has no work to finish.
    operation: u64,
    manifest: Arc<Manifest>,
}

pub struct Lane {
    pub peer: Rank,
    pub direction: Direction,
    /// The peer's, if it is on this host.
    pub seat: Option<usize>,
    pub posted: u64,
    /// The last place that the peer is known to have posted.
    peer_posted: u64,
    /// A peer on another host has said goodbye, so `peer_posted` is final.
    peer_said_goodbye: bool,
    /// The peer has told a rank that is leaving that it has received everything.
    pub delivered: bool,
    /// Whether it has carried a group, and a reduction: NCCL connects the two separately.
    pub used: [bool; 2],
    pub lease: Lease,
    history: VecDeque<Post>,
    /// Places and signatures that a peer on another host has announced ahead of this rank.
    announced: VecDeque<(u64, u64)>,
}

impl Lane {
    pub fn new(peer: Rank, direction: Direction, seat: Option<usize>) -> Lane {
        Lane {
            peer,
            direction,
            seat,
            posted: 0,
            peer_posted: 0,
            peer_said_goodbye: false,
            delivered: false,
            used: [false; 2],
            lease: Lease::default(),
            history: VecDeque::new(),
            announced: VecDeque::new(),
        }
    }

    /// So that later posts allocate nothing.
    pub fn reserve(&mut self) {
        self.history.reserve((HISTORY + 1).saturating_sub(self.history.len()));
    }

    pub fn post(&mut self, operation: u64, manifest: &Arc<Manifest>, board: &Board, done: u64) {
        self.posted += 1;
        if let Some(seat) = self.seat {
            board.sign(seat, self.direction, self.posted, manifest.signature);
        }
        while self.history.front().is_some_and(|oldest| {
            let kept = if oldest.manifest.messages.len() > BULKY_MESSAGES { 4 } else { HISTORY };
            self.history.len() >= kept && oldest.operation <= done
        }) {
            self.history.pop_front();
        }
        self.history.push_back(Post { operation, manifest: manifest.clone() });
    }

    /// Whether the peer's post agrees with the one just made, if the peer is known to have made it.
    pub fn peer_agrees(&mut self, signature: u64, board: &Board) -> Option<bool> {
        let agrees = match self.seat {
            Some(seat) => board.peer_agrees(seat, self.direction, self.posted, signature)?,
            None if self.announced.front()?.0 == self.posted => self.announced.pop_front()?.1 == signature,
            None => return None,
        };
        self.peer_posted = self.peer_posted.max(self.posted);
        Some(agrees)
    }

    /// Whether a peer on this host has posted something else at `place`. One elsewhere says so through `hear`.
    pub fn peer_differs_at(&self, place: u64, board: &Board) -> bool {
        let agrees = || board.peer_agrees(self.seat?, self.direction, place, self.manifest_at(place)?.signature);
        agrees() == Some(false)
    }

    /// Takes in a remote peer's signature. False if this rank has posted something else at that place.
    pub fn hear(&mut self, place: u64, signature: u64) -> bool {
        if self.manifest_at(place).is_some_and(|manifest| manifest.signature != signature) {
            return false;
        }
        if place > self.posted && place > self.peer_posted && self.announced.len() < HISTORY {
            self.announced.push_back((place, signature));
        }
        self.peer_posted = self.peer_posted.max(place);
        true
    }

    pub fn hear_goodbye(&mut self, peer_posted: u64) {
        (self.peer_posted, self.peer_said_goodbye) = (peer_posted, true);
        self.lease.extend_for_ever();
    }

    pub fn peer_has_posted(&mut self, place: u64, board: &Board) -> bool {
        if let Some(seat) = self.seat {
            while self.peer_posted < place && board.peer_agrees(seat, self.direction, self.peer_posted + 1, 0).is_some()
            {
                self.peer_posted += 1;
            }
        }
        self.peer_posted >= place
    }

    /// The place that the peer must have posted before this rank may post again.
    pub fn place_needed_for_room(&self) -> u64 {
        if self.seat.is_some() { (self.posted + 1).saturating_sub(MAX_LEAD) } else { 0 }
    }

    pub fn peer_has_left(&self, board: &Board) -> bool {
        self.seat.map_or(self.peer_said_goodbye, |seat| board.has_left(seat))
    }

    /// Whether the peer has left without matching all of this rank's posts.
    pub fn is_abandoned(&mut self, board: &Board) -> bool {
        self.peer_has_left(board) && !self.peer_has_posted(self.posted, board)
    }

    /// Newest first.
    fn posts(&self) -> impl Iterator<Item = (u64, &Post)> {
        (1..=self.posted).rev().zip(self.history.iter().rev())
    }

    pub fn manifest_at(&self, place: u64) -> Option<&Arc<Manifest>> {
        self.posts().find(|&(at, _)| at == place).map(|(_, post)| &post.manifest)
    }

    pub fn place_of(&self, operation: u64) -> Option<u64> {
        self.posts().find(|(_, post)| post.operation == operation).map(|(place, _)| place)
    }

    /// The last place up to which every post belongs to `operation` or an earlier one.
    pub fn covered_by(&self, operation: u64) -> u64 {
        self.posts().filter(|(_, post)| post.operation > operation).last().map_or(self.posted, |(place, _)| place - 1)
    }
}
