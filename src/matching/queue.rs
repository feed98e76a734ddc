//! The operations that this rank has posted. They are numbered from 1, and run one at a time.

use super::channel::{Channel, REPLAYED, first_of};
use super::history::PostingCall;
use super::operation::{Leg, Operation, Post, Request};
use super::pairs::Pair;
use super::progress::Position;
use super::signatures;
use crate::Rank;
use crate::clock::Time;
use crate::hash::IntegerMap;
use crate::model::{CallKind, Direction, GroupLabel, Label, Origin, Purpose};
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

/// Posts and reductions that may be unfinished at once.
pub const MAX_UNFINISHED: u64 = 64;
/// Finished operations that a report shows.
pub(super) const SHOWN_OPERATIONS: u64 = 3;

pub struct Record {
    pub number: u64,
    pub collective: Option<u64>,
    pub operation: Arc<Operation>,
    pub label: Label,
    pub posted_at: Time,
}

/// What `Queue` has for other operations, for replays of the caller's graphs.
pub struct Replays {
    records: VecDeque<Record>,
    pub posted: u64,
    collectives: u64,
    calls: [u64; CallKind::COUNT],
    pub position: Position,
}

impl Default for Replays {
    fn default() -> Replays {
        let position = Position { done: REPLAYED, running: None };
        Replays {
            records: VecDeque::new(),
            posted: REPLAYED,
            collectives: REPLAYED,
            calls: Default::default(),
            position,
        }
    }
}

#[derive(Default)]
pub struct Queue {
    pub channels: Vec<Channel>,
    channel_index: IntegerMap<(Rank, Direction, u64), usize>,
    departed: HashSet<Rank>,
    /// Consecutive operations: the unfinished ones, and a few before.
    records: VecDeque<Record>,
    pub posted: u64,
    pub collectives: u64,
    /// By `CallKind`.
    calls: [u64; CallKind::COUNT],
    /// The application's own step number, once it has given one.
    pub step: Option<i64>,
    /// As last read.
    pub position: Position,
    pub replays: Replays,
}

impl Queue {
    /// The index of a channel, which is opened if it is new. `pair` is `None` for a peer on another host.
    pub fn channel(&mut self, peer: Rank, direction: Direction, pair: Option<Pair>) -> usize {
        self.open((peer, direction, 0), pair)
    }

    /// Like `channel` with no pair, for the channel that has a sequence number or an operation such as `number`.
    pub fn channel_for(&mut self, peer: Rank, direction: Direction, number: u64) -> usize {
        self.open((peer, direction, first_of(number)), None)
    }

    fn open(&mut self, key @ (peer, ..): (Rank, Direction, u64), pair: Option<Pair>) -> usize {
        *self.channel_index.entry(key).or_insert_with(|| {
            self.channels.push(Channel::new(key, pair, self.departed.contains(&peer)));
            self.channels.len() - 1
        })
    }

    pub fn find_channel(&self, peer: Rank, direction: Direction) -> Option<usize> {
        self.find_channel_for(peer, direction, 0)
    }

    pub fn find_channel_for(&self, peer: Rank, direction: Direction, number: u64) -> Option<usize> {
        self.channel_index.get(&(peer, direction, first_of(number))).copied()
    }

    pub fn channels_with(&self, peer: Rank) -> impl Iterator<Item = usize> + use<> {
        let find = |first| Direction::BOTH.map(|direction| self.find_channel_for(peer, direction, first));
        [0, REPLAYED].map(find).into_iter().flatten().flatten()
    }

    /// Of the operations that `number`, which may be a sequence number, counts with.
    pub fn position_for(&self, number: u64) -> Position {
        if first_of(number) == 0 { self.position } else { self.replays.position }
    }

    /// There are two only if a graph runs beside other operations.
    pub fn running(&self) -> impl Iterator<Item = u64> + use<> {
        self.position.running.into_iter().chain(self.replays.position.running)
    }

    pub fn last_record(&self) -> Option<&Record> {
        self.records.back().into_iter().chain(self.replays.records.back()).max_by_key(|record| record.posted_at)
    }

    pub fn mark_departed(&mut self, peer: Rank) {
        self.departed.insert(peer);
        self.channels_with(peer).for_each(|channel| self.channels[channel].peer_has_left = true);
    }

    pub fn has_departed(&self, peer: Rank) -> bool {
        self.departed.contains(&peer)
    }

    /// For the simulation, which has no `Monitor` to open its channels.
    #[cfg(test)]
    pub fn operation(
        &mut self,
        purpose: Purpose,
        legs: impl Iterator<Item = (Rank, Direction, crate::model::Envelope, super::Guarantees, Option<Pair>)>,
    ) -> Arc<Operation> {
        let mut operation = Operation::new(purpose, 0);
        for (peer, direction, envelope, guarantees, pair) in legs {
            operation.add_leg(self.channel(peer, direction, pair), direction, envelope, guarantees);
        }
        Arc::new(operation)
    }

    /// Makes room, so that posting `operation` allocates nothing. Gives the sequence number of each leg's last post.
    pub fn reserve(&mut self, operation: &Operation) -> Vec<u64> {
        self.records.reserve(((MAX_UNFINISHED + SHOWN_OPERATIONS + 2) as usize).saturating_sub(self.records.len()));
        operation.legs.iter().for_each(|leg| self.channels[leg.channel].reserve());
        operation.legs.iter().map(|leg| self.channels[leg.channel].posted).collect()
    }

    pub fn record(&self, number: u64) -> Option<&Record> {
        let records = if first_of(number) == 0 { &self.records } else { &self.replays.records };
        records.get(number.checked_sub(records.front()?.number)? as usize)
    }

    pub fn has_unfinished(&self) -> bool {
        self.posted > self.position.done || self.replays.position.running.is_some()
    }

    pub fn posts_of(&self, number: u64) -> Vec<Post> {
        let legs = self.record(number).into_iter().flat_map(|record| &record.operation.legs);
        let post =
            |leg: &Leg| Some(Post { channel: leg.channel, sequence: self.channels[leg.channel].sequence_of(number)? });
        legs.filter_map(post).collect()
    }

    /// The posts that the same call made, this one among them.
    pub fn posts_beside(&self, Post { channel, sequence }: Post) -> impl Iterator<Item = Post> {
        let posted = self.channels[channel].post_at(sequence);
        let channels = self.channels.iter().enumerate();
        channels.filter_map(move |(channel, other)| Some(Post { channel, sequence: other.sequence_like(posted?)? }))
    }

    pub fn calls(&self, kind: CallKind) -> u64 {
        self.calls[kind as usize]
    }

    /// How many calls that list peers this rank has made.
    pub fn listings(&self) -> u64 {
        self.calls(CallKind::Exchange) + self.calls(CallKind::Commit) + self.calls(CallKind::WarmUp)
    }

    #[inline]
    fn label(&mut self, operation: &Operation, origin: Origin) -> Label {
        let group = match (origin, self.records.back()) {
            (Origin::SameCall, Some(before)) => return before.label.clone(),
            (Origin::Group(group), _) => group.clone(),
            _ => GroupLabel::default(),
        };
        let kind = operation.purpose.call_kind();
        self.calls[kind as usize] += 1;
        Label { kind, count: self.calls(kind), group, commit: operation.commit, step: self.step, is_replayed: false }
    }

    /// The last post of each channel that `is_wanted` picks.
    pub fn last_posts(&self, is_wanted: impl Fn(&Channel) -> bool) -> Vec<Post> {
        let used = self
            .channels
            .iter()
            .enumerate()
            .filter(|(_, channel)| channel.posted > first_of(channel.posted) && is_wanted(channel));
        used.map(|(index, channel)| Post { channel: index, sequence: channel.posted }).collect()
    }

    /// For an operation that is about to be entered. Its signatures would else miss the cache twice in a row: when they are
    /// written, and when the peers' are read.
    #[inline]
    pub fn prefetch_signatures(&self, operation: &Operation) {
        let compared = operation.legs.iter().filter(|leg| !leg.guarantees.is_checked_by_route);
        compared.for_each(|leg| self.channels[leg.channel].prefetch_signatures());
    }

    #[inline]
    pub fn is_too_far_ahead(&mut self, operation: &Operation) -> bool {
        self.lagging(operation).next().is_some()
    }

    /// What peers on this host must post before this rank may run further ahead of them.
    #[inline]
    pub fn lagging(&mut self, operation: &Operation) -> impl Iterator<Item = Post> {
        operation.legs.iter().filter_map(|&Leg { channel, .. }| {
            let sequence = self.channels[channel].needed_for_room();
            (!self.channels[channel].peer_has_posted(sequence)).then_some(Post { channel, sequence })
        })
    }

    /// Numbers the operation and its posts, and compares them with what the peers have posted.
    pub fn enter(&mut self, operation: &Arc<Operation>, origin: Origin, now: Time) -> Request {
        let (purpose, done) = (operation.purpose, self.position.done);
        let mut request = Request { came_last: true, ..Request::default() };
        let (label, listing) = (self.label(operation, origin), self.listings());
        request.number = if purpose.has_work() { self.posted + 1 } else { 0 };
        let call = PostingCall { operation: request.number, label: &label, listing };
        let is_rendezvous = matches!(purpose, Purpose::Commit | Purpose::WarmUp);
        let compares = |leg: &Leg| is_rendezvous || !leg.guarantees.is_checked_by_route;
        let mut reads_signatures = false;
        for leg in &operation.legs {
            let channel = &mut self.channels[leg.channel];
            channel.post(call, &leg.envelope, done);
            reads_signatures |= channel.is_local() && compares(leg);
        }
        if purpose.has_work() {
            self.posted += 1;
            self.collectives += u64::from(purpose.is_collective());
            request.collective = purpose.is_collective().then_some(self.collectives);
            while self.records.front().is_some_and(|oldest| oldest.number + SHOWN_OPERATIONS <= done) {
                self.records.pop_front();
            }
            let Request { number, collective, .. } = request;
            self.records.push_back(Record { number, collective, operation: operation.clone(), label, posted_at: now });
        }
        // Each store misses the cache. With no atomic count between them, the misses overlap.
        operation.legs.iter().for_each(|leg| self.channels[leg.channel].sign(leg.envelope.signature));
        if reads_signatures {
            signatures::finish_signing();
        }
        for leg in &operation.legs {
            let channel = &mut self.channels[leg.channel];
            let post = Post { channel: leg.channel, sequence: channel.posted };
            match compares(leg).then(|| channel.peer_agrees(leg.envelope.signature)).flatten() {
                Some(true) => {}
                Some(false) => request.mismatch = Some(post),
                None if channel.is_abandoned() => request.abandoned_by = Some(channel.peer),
                None => request.came_last = false,
            }
            let connects = leg.guarantees.connects_on_first_use
                && !std::mem::replace(&mut channel.is_connected[usize::from(!purpose.is_pairwise())], true);
            if connects || is_rendezvous {
                request.rendezvous.push(post);
            }
        }
        request
    }

    /// Like `enter`, for a replay that has begun. No peer's post is known unless the peer has announced it.
    pub fn enter_replay(&mut self, operation: &Arc<Operation>, group: &GroupLabel, now: Time) -> Request {
        let Replays { records, posted, collectives, calls, position } = &mut self.replays;
        let (kind, is_collective) = (operation.purpose.call_kind(), operation.purpose.is_collective());
        (*posted, *collectives) = (*posted + 1, *collectives + u64::from(is_collective));
        calls[kind as usize] += 1;
        let (count, group, commit) = (calls[kind as usize], group.clone(), operation.commit);
        let label = Label { kind, count, group, commit, step: self.step, is_replayed: true };
        let mut request =
            Request { number: *posted, collective: is_collective.then_some(*collectives), ..Request::default() };
        for leg in &operation.legs {
            let channel = &mut self.channels[leg.channel];
            channel.post(PostingCall { operation: *posted, label: &label, listing: 0 }, &leg.envelope, position.done);
            match channel.peer_agrees(leg.envelope.signature) {
                Some(false) => request.mismatch = Some(Post { channel: leg.channel, sequence: channel.posted }),
                None if channel.is_abandoned() => request.abandoned_by = Some(channel.peer),
                _ => {}
            }
        }
        while records.front().is_some_and(|oldest| oldest.number + SHOWN_OPERATIONS <= position.done) {
            records.pop_front();
        }
        let (number, collective, operation) = (request.number, request.collective, operation.clone());
        records.push_back(Record { number, collective, operation, label, posted_at: now });
        request
    }
}
