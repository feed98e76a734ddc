//! What this rank has posted, and what it is waiting for.

use super::board::Board;
use super::control::Message;
use super::lane::Lane;
use super::progress::Progress;
use super::roster::Roster;
use crate::Rank;
use crate::clock::Timeout;
use crate::group::{Direction, Manifest, Purpose};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

/// Posts and reductions that may be unfinished at once.
pub const MAX_UNFINISHED: u64 = 64;
/// Finished operations that a report shows.
pub const SHOWN_OPERATIONS: usize = 3;

/// The lanes that an operation uses, by index, and what it does on each.
pub struct Itinerary {
    pub purpose: Purpose,
    pub legs: Vec<(usize, Arc<Manifest>)>,
    /// Bytes received and sent, by `Direction`.
    pub bytes: [u64; 2],
}

pub struct Record {
    pub number: u64,
    /// How many reductions this rank has posted, if it is one: the same on every rank.
    pub collective: Option<u64>,
    pub itinerary: Arc<Itinerary>,
    pub posted_at: Instant,
}

/// A place on a lane, by the lane's index.
pub type Spot = (usize, u64);

#[derive(Default)]
pub struct Ticket {
    pub number: u64,
    pub collective: Option<u64>,
    /// Where a peer has to arrive before the transport can connect, or a commit end.
    pub meetings: Vec<Spot>,
    /// Whether every peer is known to have posted before this rank.
    pub came_last: bool,
    pub mismatch: Option<Spot>,
    pub abandoned_by: Option<Rank>,
}

/// A call that cannot go on without its peers.
pub struct Blocked {
    pub what: String,
    pub spots: Vec<Spot>,
    /// Whether the peers must finish their posts there, rather than only make them.
    pub until_finished: bool,
    pub deadline: Instant,
}

#[derive(Default)]
pub struct Ledger {
    pub lanes: Vec<Lane>,
    lane_index: HashMap<(Rank, Direction), usize>,
    /// Consecutive operations: the unfinished ones, and a few before.
    pub records: VecDeque<Record>,
    pub posted: u64,
    collectives: u64,
    /// The last operation whose completion the leases know of.
    examined: u64,
    /// Lanes whose lease may be in doubt.
    doubted: Vec<usize>,
    /// The watchdog's clock: an operation, and when it was first seen running.
    pub clock: Option<(u64, Instant)>,
    /// An operation that a blocking call has posted, and that call's deadline.
    pub expectation: Option<(u64, Instant)>,
    pub blocked: Option<Blocked>,
    /// For the control thread to send.
    pub outbox: Vec<(Rank, Message)>,
    /// What peers' transports have sent to this rank's.
    pub notes: HashMap<Rank, VecDeque<Vec<u8>>>,
}

impl Ledger {
    pub fn lane(&mut self, peer: Rank, direction: Direction, roster: &Roster) -> usize {
        *self.lane_index.entry((peer, direction)).or_insert_with(|| {
            self.lanes.push(Lane::new(peer, direction, roster.seat(peer)));
            self.lanes.len() - 1
        })
    }

    pub fn find_lane(&self, peer: Rank, direction: Direction) -> Option<&Lane> {
        self.lane_index.get(&(peer, direction)).map(|&index| &self.lanes[index])
    }

    pub fn posted_to(&self, peer: Rank, direction: Direction) -> u64 {
        self.find_lane(peer, direction).map_or(0, |lane| lane.posted)
    }

    /// So that posting `itinerary` allocates nothing.
    pub fn reserve(&mut self, itinerary: &Itinerary) {
        itinerary.legs.iter().for_each(|&(lane, _)| self.lanes[lane].reserve());
        self.records.reserve((MAX_UNFINISHED as usize + SHOWN_OPERATIONS + 2).saturating_sub(self.records.len()));
        self.outbox.reserve(itinerary.legs.len());
        self.doubted.reserve(itinerary.legs.len());
    }

    pub fn record(&self, number: u64) -> Option<&Record> {
        self.records.get(number.checked_sub(self.records.front()?.number)? as usize)
    }

    pub fn spots_of(&self, number: u64) -> Vec<Spot> {
        let legs = self.record(number).into_iter().flat_map(|record| &record.itinerary.legs);
        legs.filter_map(|&(lane, _)| Some((lane, self.lanes[lane].place_of(number)?))).collect()
    }

    /// The lanes whose last post is a commit.
    pub fn commit_spots(&self) -> Vec<Spot> {
        let is_commit = |lane: &Lane| lane.manifest_at(lane.posted).is_some_and(|last| last.purpose == Purpose::Commit);
        self.lanes
            .iter()
            .enumerate()
            .filter(|(_, lane)| is_commit(lane))
            .map(|(index, lane)| (index, lane.posted))
            .collect()
    }

    /// Where peers on this host are so far behind that this rank must wait before it posts.
    pub fn lagging(&mut self, itinerary: &Itinerary, board: &Board) -> Vec<Spot> {
        let lagging = itinerary.legs.iter().filter_map(|&(index, _)| {
            let place = self.lanes[index].place_needed_for_room();
            (!self.lanes[index].peer_has_posted(place, board)).then_some((index, place))
        });
        lagging.collect()
    }

    /// Gives the operation its place on each lane, and compares it with what the peers have posted there.
    pub fn enter(
        &mut self,
        itinerary: &Arc<Itinerary>,
        meets_first: bool,
        board: &Board,
        progress: &Progress,
    ) -> Ticket {
        let (done, now) = (progress.done(), Instant::now());
        let (is_commit, is_collective) = (itinerary.purpose == Purpose::Commit, itinerary.purpose.is_collective());
        let mut ticket = Ticket { came_last: true, ..Ticket::default() };
        if !is_commit {
            self.posted += 1;
            self.collectives += u64::from(is_collective);
            (ticket.number, ticket.collective) = (self.posted, is_collective.then_some(self.collectives));
        }
        for (lane, manifest) in &itinerary.legs {
            self.lanes[*lane].post(ticket.number, manifest, board, done);
        }
        // Of two ranks that post at once, at least one sees the other's signature, and launches nothing if it differs.
        fence(SeqCst);
        for (index, manifest) in &itinerary.legs {
            let lane = &mut self.lanes[*index];
            let spot = (*index, lane.posted);
            match lane.peer_agrees(manifest.signature, board) {
                Some(true) => {}
                Some(false) => ticket.mismatch = Some(spot),
                None if lane.is_abandoned(board) => ticket.abandoned_by = Some(lane.peer),
                None => ticket.came_last = false,
            }
            let is_first = meets_first && !std::mem::replace(&mut lane.used[usize::from(is_collective)], true);
            if lane.seat.is_none()
                && lane.direction == Direction::Receive
                && !is_collective
                && lane.lease.wants_ping(now, true)
            {
                self.outbox.push((lane.peer, Message::Ping));
            }
            if is_commit || itinerary.purpose == Purpose::WarmUp || is_first {
                ticket.meetings.push(spot);
                self.announce(spot);
            }
        }
        if !is_commit {
            self.examine_up_to(done, now);
            while self.records.front().is_some_and(|oldest| oldest.number + SHOWN_OPERATIONS as u64 <= done) {
                self.records.pop_front();
            }
            let (number, collective) = (ticket.number, ticket.collective);
            self.records.push_back(Record { number, collective, itinerary: itinerary.clone(), posted_at: now });
        }
        ticket
    }

    /// Tells a peer on another host what a peer on this one reads from the board.
    pub fn announce(&mut self, (index, place): Spot) {
        let lane = &self.lanes[index];
        if let (None, Some(manifest)) = (lane.seat, lane.manifest_at(place)) {
            let message = Message::Announce { direction: lane.direction, place, signature: manifest.signature };
            self.outbox.push((lane.peer, message));
        }
    }

    /// Starts the watchdog's clock, and asks the senders of what has arrived to vouch for it.
    pub fn observe(&mut self, progress: &Progress) {
        let (done, running) = (progress.done(), progress.running());
        let now = Instant::now();
        if running != self.clock.map(|(number, _)| number) {
            self.clock = running.map(|number| (number, now));
        }
        self.examine_up_to(done, now);
    }

    /// `now` must have been read after `done`.
    fn examine_up_to(&mut self, done: u64, now: Instant) {
        let completed = self.records.iter().filter(|record| (self.examined + 1..=done).contains(&record.number));
        // A reduction carries a seal instead, since its data comes from every rank.
        for record in completed.filter(|record| record.collective.is_none()) {
            for &(index, _) in &record.itinerary.legs {
                let lane = &mut self.lanes[index];
                if lane.seat.is_none() && lane.direction == Direction::Receive {
                    let was_trusted = lane.lease.in_doubt_since().is_none();
                    lane.lease.note_completion(now);
                    if was_trusted && lane.lease.in_doubt_since().is_some() {
                        self.doubted.push(index);
                    }
                }
            }
        }
        self.examined = self.examined.max(done);
        self.doubted.retain(|&index| {
            let lane = &mut self.lanes[index];
            if lane.lease.wants_ping(now, false) {
                self.outbox.push((lane.peer, Message::Ping));
            }
            lane.lease.in_doubt_since().is_some()
        });
    }

    /// Each lane that has a completion nobody has vouched for, and when the first of them was seen.
    pub fn doubts(&self) -> impl Iterator<Item = (usize, Instant)> {
        self.doubted.iter().filter_map(|&index| Some((index, self.lanes[index].lease.in_doubt_since()?)))
    }

    /// When the first of this rank's waits runs out of time.
    pub fn next_due(&self, timeout: Timeout) -> Option<Instant> {
        let clocks = self.clock.map(|(_, since)| since).into_iter().chain(self.doubts().map(|(_, since)| since));
        let expected = self.expectation.filter(|&(number, _)| self.clock.is_some_and(|(running, _)| running == number));
        let deadlines =
            expected.map(|(_, deadline)| deadline).into_iter().chain(self.blocked.as_ref().map(|call| call.deadline));
        clocks.map(|since| since + timeout.duration()).chain(deadlines).min()
    }
}
