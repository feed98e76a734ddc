//! All that the machine remembers, and what can be read from it.

use super::event::{Action, BlockedCall, Delay};
use super::lease::Leases;
use super::links::Outbox;
use super::losses::Losses;
use super::search::Search;
use crate::Rank;
use crate::clock::{Now, Time, Timeout};
use crate::control::{
    Cause, ChannelState, ControlMessage, Description, EarlierFailure, Edge, Failure, WaitState, Witnesses,
};
use crate::error::Error;
use crate::matching::{Channel, Operation, Position, Post, Queue};
use crate::model::{Direction, GroupLabel, Name, Topology};
use crate::monitor::report::compose;
use crate::timing::CONSEQUENCE_LIMIT;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// A mismatched post, and what the other end has said of it so far.
#[derive(Clone)]
pub(super) struct Dispute {
    pub post: Post,
    /// It holds `None` if the other end has forgotten its post.
    pub description: Option<Option<Description>>,
    pub witnesses: Witnesses,
    pub asked_at: Time,
}

/// Something that will kill the communicator, held for a moment in case a peer can explain it.
pub(super) enum Suspicion {
    Mismatch(Dispute),
    /// Often only the effect of a peer's death or abort.
    RouteError(Error),
    /// The check word of this reduction was wrong.
    BadReduction(u64),
}

impl Suspicion {
    pub fn mismatch(post: Post, now: Time) -> Suspicion {
        Suspicion::Mismatch(Dispute { post, description: None, witnesses: Witnesses::UNKNOWN, asked_at: now })
    }
}

/// It only ever moves down this list.
pub(super) enum Health {
    Sound,
    Suspect(Suspicion, Time),
    /// A failure has been offered to the control block, which may hold an earlier one.
    Claiming,
    Failed(Box<Aftermath>),
}

pub(super) struct Aftermath {
    pub failure: Failure,
    /// What this rank's calls return.
    pub report: Error,
    pub failed_at: Time,
    /// Peers on other hosts that may not know yet, and when to stop waiting for them.
    pub uninformed: BTreeSet<Rank>,
    pub patience_ends: Time,
    pub has_printed: Option<bool>,
    /// The notices are out and the report is printed, so the application may be told, and exit.
    pub is_announced: bool,
    pub is_halted: bool,
}

pub(super) enum Life {
    Linking(Time),
    Linked,
    Open,
    /// It has said goodbye, at this time, and these peers may not have heard.
    Closing(Time, BTreeSet<Rank>),
    Stopped,
}

/// What a call that asks after the communicator is to be told.
pub enum Outcome<'a> {
    Healthy,
    /// It has failed, and how will be known shortly.
    Pending,
    Failed(&'a Error),
}

/// What is known of announced delays.
#[derive(Default)]
pub(super) struct Delays {
    /// This rank's own, unless it has called that off.
    pub announced: Option<Delay>,
    /// When it last called one off, or ended a long wait.
    pub held_until: Option<Time>,
    /// Its timeouts run from no earlier than this.
    pub excused_until: Option<Time>,
    /// When a delay is last known to have held a rank up, and the last such time that was passed on.
    pub news: Option<Time>,
    pub news_passed_on: Option<Time>,
}

/// Whether the caller is there to move an exchange that needs it.
#[derive(Default)]
pub(super) struct CallerActivity {
    /// As in `Progress`, and when that was last seen to change.
    pub passes: u64,
    pub last_pass: Time,
    pub last_away: Option<Time>,
}

/// What the last tick saw.
#[derive(Default)]
pub(super) struct LastTick {
    pub time: Time,
    /// When the next was due, on the monotonic clock.
    pub next_due: Option<Duration>,
    pub starved_at: Option<Time>,
    pub seen: (u64, Position),
    pub had_activity: bool,
    pub published: Option<(u64, Position)>,
}

pub struct Machine {
    pub queue: Queue,
    pub(super) topology: Arc<Topology>,
    pub(super) name: Option<Name>,
    pub(super) timeout: Timeout,
    pub(super) exits_on_failure: bool,
    pub(super) life: Life,
    pub(super) health: Health,
    pub(super) outbox: Outbox,
    pub(super) last_tick: LastTick,
    /// Counts the caller's posts, and the starts and ends of its blocked calls.
    pub(super) activity: u64,

    /// The watchdog's clock: the running operation and the running replay, and when each was first seen running.
    pub(super) running_since: [Option<(u64, Time)>; 2],
    /// By id, from 1.
    pub(super) captured: Vec<Option<Captured>>,
    pub(super) expectation: Option<(u64, Time)>,
    pub(super) blocked: Option<BlockedCall>,
    pub(super) blocked_since: Time,
    pub(super) delays: Delays,
    pub(super) caller_activity: CallerActivity,
    /// The last operation, and the last replay, whose signatures were announced because it was stuck.
    pub(super) last_stuck: [u64; 2],
    pub(super) searches: Vec<Search>,
    /// When the search that has ended in a failure began.
    pub(super) trouble_began: Option<Time>,
    pub(super) losses: Losses,
    /// When another of the participant's communicators failed, unless it has posted here since.
    pub(super) failed_beside: Option<(EarlierFailure, Time)>,

    /// Whether anything that has been posted or captured needs one.
    pub(super) has_leases: bool,
    pub(super) leases: Leases,
    /// Until when this rank has promised each holder of a lease not to abort.
    pub(super) promises: BTreeMap<Rank, Time>,
    /// Of the notices that have been passed on, the one from the lowest rank, which prints the report.
    pub(super) lowest_notice: Option<Failure>,

    pub(super) is_leaving: bool,
    pub(super) stop_by: Option<Time>,
    /// Peers that wait to hear that this rank has received up to a sequence number, by what that counts on from.
    pub(super) leavers: BTreeMap<(Rank, u64), u64>,
    pub(super) notes: BTreeMap<Rank, VecDeque<Vec<u8>>>,
    /// The relays that have said that they are out of create's last round.
    pub(super) created: BTreeSet<Rank>,
    pub(super) without_mpi_from: Option<u64>,
    pub(super) has_warned: bool,
}

/// An operation in a graph of the caller's.
pub struct Captured {
    pub operation: Arc<Operation>,
    pub group: GroupLabel,
}

impl Machine {
    pub fn new(topology: Arc<Topology>, timeout: Timeout, exits_on_failure: bool, now: Now) -> Machine {
        let mut outbox = Outbox::new(topology.clone());
        topology.relays_above().for_each(|relay| outbox.link_to(relay, now.time));
        Machine {
            queue: Queue::default(),
            topology,
            name: None,
            timeout,
            exits_on_failure,
            life: Life::Linking(now.time),
            health: Health::Sound,
            outbox,
            last_tick: LastTick { time: now.time, ..LastTick::default() },
            activity: 0,
            running_since: [None; 2],
            captured: Vec::new(),
            expectation: None,
            blocked: None,
            blocked_since: now.time,
            delays: Delays::default(),
            caller_activity: CallerActivity::default(),
            last_stuck: [0; 2],
            searches: Vec::new(),
            trouble_began: None,
            losses: Losses::default(),
            failed_beside: None,
            has_leases: false,
            leases: Leases::default(),
            promises: BTreeMap::new(),
            lowest_notice: None,
            is_leaving: false,
            stop_by: None,
            leavers: BTreeMap::new(),
            notes: BTreeMap::new(),
            created: BTreeSet::new(),
            without_mpi_from: None,
            has_warned: false,
        }
    }

    pub fn is_sound(&self) -> bool {
        matches!(self.health, Health::Sound)
    }

    /// Whether the failure is in the control block, rather than only suspected.
    pub fn has_failed(&self) -> bool {
        matches!(self.health, Health::Claiming | Health::Failed(_))
    }

    pub fn outcome(&self) -> Outcome<'_> {
        match &self.health {
            Health::Sound => Outcome::Healthy,
            Health::Failed(aftermath) if aftermath.is_announced || !self.is_open() => {
                Outcome::Failed(&aftermath.report)
            }
            _ => Outcome::Pending,
        }
    }

    /// The error that killed the communicator, without the report round it, and the rank whose own error it was.
    pub fn cause(&self) -> Option<(Error, Rank)> {
        let Health::Failed(aftermath) = &self.health else { return None };
        let Failure { origin, code, culprit, cause: Some(Cause::Error(ref text)), .. } = aftermath.failure else {
            return None;
        };
        Some((Error { culprit: culprit.filter(|&culprit| culprit != origin), ..Error::new(code, text) }, origin))
    }

    /// Whether this rank's death would be noticed, and its notices would get round.
    pub fn is_linked(&self) -> bool {
        !matches!(self.life, Life::Linking(_))
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.life, Life::Open)
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_by.is_some()
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.life, Life::Stopped)
    }

    pub fn exits(&self) -> bool {
        self.exits_on_failure && self.is_open()
    }

    pub fn activity(&self) -> u64 {
        self.activity
    }

    pub fn knows_of_a_loss(&self) -> bool {
        !self.losses.is_empty()
    }

    pub fn earlier_failure(&self, now: Time) -> Option<EarlierFailure> {
        self.failed_beside.filter(|&(_, at)| now - at < CONSEQUENCE_LIMIT).map(|(earlier, _)| earlier)
    }

    pub fn take_note(&mut self, peer: Rank) -> Option<Vec<u8>> {
        self.notes.get_mut(&peer)?.pop_front()
    }

    /// Whether all that had completed by `moment` is vouched for.
    pub fn is_confirmed(&self, moment: Now) -> bool {
        self.leases.vouch_for(moment.monotonic)
    }

    /// Whether this rank is waiting for a peer.
    pub fn is_waiting(&self) -> bool {
        self.queue.running().next().is_some() || self.blocked.is_some() || self.leases.doubts().next().is_some()
    }

    /// Strikes out the posts that the blocked call need no longer wait for, and says whether none is left.
    pub fn is_unblocked(&mut self, is_over: impl Fn(&mut Channel, u64) -> bool) -> bool {
        self.blocked.as_mut().is_none_or(|call| {
            call.posts.retain(|post| !is_over(&mut self.queue.channels[post.channel], post.sequence));
            call.posts.is_empty()
        })
    }

    pub(super) fn longest_running(&self) -> Option<(u64, Time)> {
        self.running_since.into_iter().flatten().min_by_key(|&(_, since)| since)
    }

    /// When the first of this rank's waits runs out of time.
    pub fn next_deadline(&self) -> Option<Time> {
        let began = self
            .longest_running()
            .map(|(_, since)| since)
            .into_iter()
            .chain(self.leases.doubts().map(|(_, since)| since));
        let expected = self.expectation.filter(|&(number, _)| self.queue.position.running == Some(number));
        let calls =
            expected.map(|(_, deadline)| deadline).into_iter().chain(self.blocked.as_ref().map(|call| call.deadline));
        began
            .map(|since| since + self.timeout.duration())
            .chain(calls)
            .min()
            .map(|deadline| self.after_excuses(deadline))
    }

    /// What this rank is in the middle of, to follow the word "in".
    pub fn doing(&self, awaited: Option<Rank>) -> Option<String> {
        if let Some((number, _)) = self.longest_running() {
            return self.queue.describe(number, awaited);
        }
        let oldest_unfinished = self.queue.describe(self.queue.position.done + 1, awaited);
        let doubted = || self.leases.doubts().next().map(|(peer, _)| format!("confirming data from rank {peer}"));
        self.blocked.as_ref().map(|call| call.what.clone()).or(oldest_unfinished).or_else(doubted)
    }

    pub(super) fn describe_timeout(&self, awaited: Option<Rank>) -> String {
        format!(
            "timed out after {}{}",
            self.timeout,
            self.doing(awaited).map_or(String::new(), |what| format!(" in {what}"))
        )
    }

    pub fn heading(&self) -> String {
        self.topology.heading(self.name.as_ref())
    }

    pub fn healthy_report(&self, now: Time) -> String {
        let state = self.doing(None).map_or("no failure".into(), |what| format!("no failure, in {what}"));
        compose(&self.heading(), &state, [].iter(), &self.queue.recent(now))
    }

    pub(super) fn wait_state(&mut self, now: Time) -> Box<WaitState> {
        let posts = self.queue.running().flat_map(|number| self.queue.posts_of(number)).map(|post| (post, true));
        let blocked = self.blocked.iter().flat_map(|call| call.posts.iter().map(|&post| (post, call.until_finished)));
        let mut posts: Vec<_> = posts.chain(blocked).collect();
        // A search asks in this order, and a peer on this host that has not posted is the likeliest culprit.
        posts.sort_by_cached_key(|(post, _)| {
            let channel = &mut self.queue.channels[post.channel];
            !channel.is_local() || channel.peer_has_posted(post.sequence)
        });
        let is_two_way = posts.first().is_some_and(|&(first, _)| {
            let direction = |post: Post| self.queue.channels[post.channel].direction;
            self.queue.posts_beside(first).any(|post| direction(post) != direction(first))
        });
        let edges = posts.into_iter().map(|(Post { channel, sequence }, until_finished)| {
            let channel = &self.queue.channels[channel];
            let listing = channel
                .post_at(sequence)
                .filter(|post| post.label.kind.lists_peers() && !post.label.is_replayed)
                .map(|post| post.listing);
            Edge { peer: channel.peer, direction: channel.direction, sequence, until_finished, listing }
        });
        let doubts = self.leases.doubts();
        let doubts = doubts.map(|(peer, _)| Edge {
            peer,
            direction: Direction::Receive,
            sequence: 0,
            until_finished: false,
            listing: None,
        });
        let channels = self.queue.channels.iter().map(|channel| {
            let Position { done, running } = self.queue.position_for(channel.posted);
            ChannelState {
                peer: channel.peer,
                direction: channel.direction,
                posted: channel.posted,
                reached: channel.covered_by(running.unwrap_or(done)),
                finished: channel.covered_by(done),
                is_listed: channel.is_listed,
            }
        });
        Box::new(WaitState {
            edges: edges.chain(doubts).collect(),
            collective: self.current_collective(),
            channels: channels.collect(),
            last_post: self.queue.last_post(now),
            waits_elsewhere: false,
            is_two_way,
            listings: self.queue.listings(),
            step: self.queue.step,
            held_up: self.held_up(now),
            overrun: self.overrun(now),
            away: self.away(now),
            earlier_failure: self.earlier_failure(now),
        })
    }

    pub(super) fn current_collective(&self) -> Option<u64> {
        let blocked_in =
            self.blocked.as_ref().map(|_| self.queue.posted).filter(|&last| last > self.queue.position.done);
        self.queue.record(self.longest_running().map(|(number, _)| number).or(blocked_in)?)?.collective
    }

    /// Answers a remote peer, or with `None` the peers on this host.
    pub(super) fn tell_state(&mut self, to: Option<Rank>, now: Time) {
        let state = self.wait_state(now);
        self.outbox.act(Action::Tell { state, to, activity: self.activity });
    }

    /// A peer that has left hears nothing more.
    pub(super) fn send(&mut self, peer: Rank, message: ControlMessage, now: Time) {
        if !self.queue.has_departed(peer) {
            self.outbox.send(peer, message, now);
        }
    }

    /// Tells a peer on another host the signature that a peer on this one reads from shared memory.
    pub(super) fn announce(&mut self, Post { channel, sequence }: Post, now: Time) {
        let channel = &mut self.queue.channels[channel];
        let Some(envelope) = channel.envelope_at(sequence).filter(|_| !channel.is_local()) else { return };
        let message =
            ControlMessage::Announce { direction: channel.direction, sequence, signature: envelope.signature };
        channel.last_announced = channel.last_announced.max(sequence);
        let peer = channel.peer;
        self.send(peer, message, now);
    }

    pub(super) fn announce_operation(&mut self, number: u64, now: Time) {
        self.queue.posts_of(number).into_iter().for_each(|post| self.announce(post, now));
    }

    /// Kills the communicator, unless something has already.
    pub(super) fn fail(&mut self, failure: Failure) {
        if !self.has_failed() {
            self.health = Health::Claiming;
            self.outbox.act(Action::Claim(failure));
        }
    }
}
