//! How an operation takes its place in the posting order, and how a rank takes its leave.

use super::Health;
use super::control::{Message, Suspicion};
use super::failure::Failure;
use super::ledger::{Blocked, Itinerary, Ledger, Spot, Ticket};
use crate::error::Result;
use crate::group::{Direction, Manifest, Purpose};
use crate::{Rank, lock, text};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

impl Health {
    pub fn itinerary(
        &self,
        purpose: Purpose,
        legs: impl Iterator<Item = (Rank, Direction, Manifest)>,
    ) -> Arc<Itinerary> {
        let mut ledger = lock(&self.ledger);
        let mut itinerary = Itinerary { purpose, legs: Vec::new(), bytes: [0; 2] };
        for (peer, direction, manifest) in legs {
            itinerary.bytes[direction as usize] += manifest.bytes();
            itinerary.legs.push((ledger.lane(peer, direction, &self.roster), Arc::new(manifest)));
        }
        Arc::new(itinerary)
    }

    /// The itinerary of a group's posts, right after its commit has been entered.
    pub fn replay_of(&self, commit: &Itinerary) -> Arc<Itinerary> {
        let mut ledger = lock(&self.ledger);
        ledger.reserve(commit);
        let legs = commit.legs.iter().map(|(lane, manifest)| {
            let purpose = Purpose::Replay(ledger.lanes[*lane].posted);
            (*lane, Arc::new(Manifest::new(purpose, manifest.messages.clone())))
        });
        Arc::new(Itinerary { purpose: Purpose::Exchange, legs: legs.collect(), bytes: commit.bytes })
    }

    /// Gives an operation its number and its places. The caller must then launch it, or fail.
    ///
    /// A commit or warm-up waits here for its peers, and with `meets_first` so does the first use of a lane.
    pub fn enter(&self, itinerary: &Arc<Itinerary>, meets_first: bool, deadline: Instant) -> Result<Ticket> {
        let mut ledger = lock(&self.ledger);
        let lagging = ledger.lagging(itinerary, &self.board);
        if !lagging.is_empty() {
            drop(ledger);
            self.meet(self.naming_peers("a post far ahead of its receivers", &lagging), lagging, deadline)?;
            ledger = lock(&self.ledger);
        }
        let mut ticket = ledger.enter(itinerary, meets_first, &self.board, &self.progress);
        if !ledger.outbox.is_empty() {
            self.waker.wake();
        }
        drop(ledger);

        if let Some(spot) = ticket.mismatch {
            self.suspect(Suspicion::Mismatch(spot));
        } else if let Some(peer) = ticket.abandoned_by {
            self.publish(Failure::left(&self.roster, peer));
        } else if !ticket.meetings.is_empty() {
            let what = match itinerary.purpose {
                Purpose::Commit => self.naming_peers("a commit", &ticket.meetings),
                _ => lock(&self.ledger).describe_operation(ticket.number),
            };
            self.meet(what, std::mem::take(&mut ticket.meetings), deadline)?;
        }
        self.verdict().map(|()| ticket)
    }

    fn naming_peers(&self, what: &str, spots: &[Spot]) -> String {
        let ledger = lock(&self.ledger);
        let peers: BTreeSet<_> = spots.iter().map(|&(lane, _)| ledger.lanes[lane].peer).collect();
        format!("{what}, with {}", text::ranks(&Vec::from_iter(peers)))
    }

    fn meet(&self, what: String, spots: Vec<Spot>, deadline: Instant) -> Result<()> {
        self.await_lanes(what, spots, false, deadline, |ledger, (index, place)| {
            let lane = &mut ledger.lanes[index];
            // A peer that differs has seen so itself, and its verdict ends the wait.
            lane.peer_has_posted(place, &self.board) && !lane.peer_differs_at(place, &self.board)
        })
    }

    fn await_lanes(
        &self,
        what: String,
        spots: Vec<Spot>,
        until_finished: bool,
        deadline: Instant,
        is_met: impl Fn(&mut Ledger, Spot) -> bool,
    ) -> Result<()> {
        self.await_peers(Blocked { what, spots, until_finished, deadline }, || {
            let mut ledger = lock(&self.ledger);
            let mut blocked = ledger.blocked.take()?;
            blocked.spots.retain(|&spot| !is_met(&mut ledger, spot));
            ledger.blocked.insert(blocked).spots.is_empty().then_some(())
        })
    }

    /// Sends bytes to a peer's transport. They arrive in order.
    pub fn send_note(&self, peer: Rank, note: Vec<u8>) {
        lock(&self.ledger).outbox.push((peer, Message::Note(note)));
        self.waker.wake();
    }

    pub fn receive_note(&self, peer: Rank, deadline: Instant) -> Result<Vec<u8>> {
        let lane = lock(&self.ledger).lane(peer, Direction::Receive, &self.roster);
        let what = format!("a commit, waiting for rank {peer}");
        let blocked = Blocked { what, spots: vec![(lane, 0)], until_finished: false, deadline };
        self.await_peers(blocked, || lock(&self.ledger).notes.get_mut(&peer)?.pop_front())
    }

    /// Waits until the peers have received all that this rank has sent.
    pub fn await_delivery(&self, deadline: Instant) -> Result<()> {
        let mut guard = lock(&self.ledger);
        let ledger = &mut *guard;
        let mut spots = Vec::new();
        for (index, lane) in ledger.lanes.iter().enumerate() {
            if lane.direction == Direction::Send && lane.posted > 0 {
                spots.push((index, lane.posted));
                ledger
                    .outbox
                    .extend((!lane.peer_has_left(&self.board)).then_some((lane.peer, Message::Leaving(lane.posted))));
            }
        }
        drop(guard);
        self.waker.wake();
        self.await_lanes(
            self.naming_peers("gpuwire_destroy", &spots),
            spots,
            true,
            deadline,
            |ledger, (lane, place)| {
                let lane = &mut ledger.lanes[lane];
                lane.delivered || lane.peer_has_left(&self.board) && lane.peer_has_posted(place, &self.board)
            },
        )
    }
}
