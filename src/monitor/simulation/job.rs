//! The event loop: it plays each rank's monitor thread, application and GPU.

use super::network::{Arrival, Network, Packet};
use super::rank::{Activity, Process, SimulatedRank};
use crate::Rank;
use crate::clock::Timeout;
use crate::control::{ControlMessage, Failure, LinkEvent};
use crate::hash::Random;
use crate::matching::Position;
use crate::matching::{Channel, Pairs};
use crate::model::{Identity, Member, Origin, Token, Topology};
use crate::monitor::diagnosis::Answer;
use crate::monitor::machine::{Action, BlockedCall, Event, Outcome};
use crate::os::segment::SharedRange;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// To wake a thread, or pass a datagram within a host.
const LOCAL_LATENCY: Duration = Duration::from_micros(100);
const TRANSFER: Duration = Duration::from_micros(300);

#[derive(Clone, Debug)]
pub struct Shape {
    pub ranks: Rank,
    pub ranks_per_host: Rank,
    /// Rank r exchanges halos with r ± each of these.
    pub distances: Vec<Rank>,
    /// Every operation with a multiple of this number is a barrier.
    pub barrier_every: u64,
    pub operations: u64,
    pub max_compute: Duration,
    pub max_latency: Duration,
    pub timeout: Timeout,
}

enum Happening {
    Round(Rank),
    Packet(Arrival),
    Transferred(Rank, u64),
}

pub struct Job {
    pub shape: Shape,
    pub random: Random,
    pub now: Duration,
    pub ranks: Vec<SimulatedRank>,
    pub network: Network,
    /// The control block's failure, by host.
    failures: Vec<Option<Failure>>,
    agenda: BTreeMap<(Duration, u64), Happening>,
    scheduled: u64,
    linked: Rank,
    in_barrier: BTreeMap<u64, Rank>,
    /// gpuwire 1.0's rule, for showing that the checks can fail: a lost link counts as its peer's acknowledgement.
    pub takes_loss_for_acknowledgement: bool,
    /// Ranks whose wait gave OK for bytes that were not their sender's.
    pub deceived: Vec<Rank>,
    pub reports_printed: u64,
    pub messages_sent: u64,
}

impl Job {
    pub fn new(shape: Shape, mut random: Random) -> Job {
        let hosts = Vec::from_iter((0..shape.ranks).map(|rank| u64::from(rank / shape.ranks_per_host)));
        let member = |(process, &host)| Member { identity: Identity { host, process, thread: 0 }, ..Member::default() };
        let members: Arc<[Member]> = (0..).zip(&hosts).map(member).collect();
        let file = || SharedRange::create(Pairs::bytes(shape.ranks_per_host as usize, 0)).unwrap();
        let files = Vec::from_iter((0..shape.ranks.div_ceil(shape.ranks_per_host)).map(|_| file()));
        let rank = |(rank, &host): (Rank, &u64)| {
            SimulatedRank::new(
                Topology::new(rank, members.clone(), Token::default()),
                files[host as usize].clone(),
                shape.timeout,
            )
        };
        let mut job = Job {
            ranks: (0..).zip(&hosts).map(rank).collect(),
            network: Network::new(Random(random.below(u64::MAX)), hosts, shape.max_latency),
            failures: vec![None; files.len()],
            shape,
            random,
            now: Duration::ZERO,
            agenda: BTreeMap::new(),
            scheduled: 0,
            linked: 0,
            in_barrier: BTreeMap::new(),
            takes_loss_for_acknowledgement: false,
            deceived: Vec::new(),
            reports_printed: 0,
            messages_sent: 0,
        };
        (0..job.shape.ranks).for_each(|rank| job.wake(rank));
        job
    }

    pub fn rank(&mut self, rank: Rank) -> &mut SimulatedRank {
        &mut self.ranks[rank as usize]
    }

    pub fn host_of(&self, rank: Rank) -> u64 {
        (rank / self.shape.ranks_per_host).into()
    }

    fn host_failure(&mut self, rank: Rank) -> &mut Option<Failure> {
        &mut self.failures[(rank / self.shape.ranks_per_host) as usize]
    }

    fn local_peers(&self, rank: Rank) -> Vec<Rank> {
        self.ranks[rank as usize].topology.local_peers().map(|(_, peer)| peer).collect()
    }

    pub fn neighbours(&self, rank: Rank) -> Vec<Rank> {
        let size = self.shape.ranks;
        let both_ways = self.shape.distances.iter().flat_map(|distance| [distance % size, size - distance % size]);
        let mut peers = Vec::from_iter(both_ways.map(|distance| (rank + distance) % size).filter(|&peer| peer != rank));
        peers.sort_unstable();
        peers.dedup();
        peers
    }

    pub fn is_barrier(&self, number: u64) -> bool {
        number.is_multiple_of(self.shape.barrier_every)
    }

    fn schedule(&mut self, at: Duration, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((at, self.scheduled), happening);
    }

    fn wake_at(&mut self, rank: Rank, at: Duration) {
        if at < self.rank(rank).next_round {
            self.rank(rank).next_round = at;
            self.schedule(at, Happening::Round(rank));
        }
    }

    pub fn wake(&mut self, rank: Rank) {
        self.wake_at(rank, self.now + LOCAL_LATENCY);
    }

    pub fn tell(&mut self, rank: Rank, event: Event) {
        self.rank(rank).events.push(event);
        self.wake(rank);
    }

    pub fn set_process(&mut self, rank: Rank, process: Process) {
        self.rank(rank).process = process;
        self.wake(rank);
        if matches!(process, Process::Dead | Process::Left) {
            self.network.peers_of(rank).into_iter().for_each(|peer| self.network.close(rank, peer, self.now));
            std::mem::take(&mut self.rank(rank).packets).into_iter().for_each(|arrival| self.deliver(arrival));
        }
    }

    pub fn run_for(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Says whether `is_over` came true within `limit`. It is asked every virtual millisecond.
    pub fn run_until(&mut self, limit: Duration, is_over: impl Fn(&Job) -> bool) -> bool {
        let (end, mut next_look) = (self.now + limit, self.now);
        loop {
            std::mem::take(&mut self.network.sent)
                .into_iter()
                .for_each(|arrival| self.schedule(arrival.at, Happening::Packet(arrival)));
            let Some(&(at, _)) = self.agenda.keys().next().filter(|(at, _)| *at <= end) else { break };
            if at >= next_look {
                if is_over(self) {
                    return true;
                }
                next_look = at + Duration::from_millis(1);
            }
            let next = self.agenda.first_entry().expect("it was there just now");
            self.now = next.key().0.max(self.now);
            match next.remove() {
                Happening::Round(rank) if self.ranks[rank as usize].next_round <= self.now => self.round(rank),
                Happening::Round(_) => {}
                Happening::Packet(arrival) => self.deliver(arrival),
                Happening::Transferred(rank, number) => self.finish_transfer(rank, number),
            }
        }
        let is_over = is_over(self);
        self.now = if is_over { self.now } else { end };
        is_over
    }

    fn deliver(&mut self, arrival: Arrival) {
        let rank = arrival.to;
        match (self.rank(rank).process, &arrival.packet) {
            (Process::Dead | Process::Left, Packet::Dial) => self.network.refuse(rank, arrival.from, self.now),
            (Process::Dead | Process::Left, Packet::Accepted(_)) => {
                let peer = arrival.from;
                self.network.receive(arrival, self.now);
                self.network.close(rank, peer, self.now);
            }
            (Process::Dead | Process::Left, _) => {}
            _ => {
                self.rank(rank).packets.push(arrival);
                self.wake(rank);
            }
        }
    }

    pub fn step(&mut self, rank: Rank, event: Event) {
        let now = self.ranks[rank as usize].now(self.now);
        let actions: Vec<_> = self.rank(rank).machine.step(event, now).collect();
        actions.into_iter().for_each(|action| self.carry_out(rank, action));
    }

    fn observe(&mut self, rank: Rank, position: Position) {
        let now = self.ranks[rank as usize].now(self.now);
        self.rank(rank).machine.observe(position, now);
        self.take_actions(rank);
    }

    fn take_actions(&mut self, rank: Rank) {
        let actions: Vec<_> = self.rank(rank).machine.take_actions().collect();
        actions.into_iter().for_each(|action| self.carry_out(rank, action));
    }

    /// What `Monitor::lock` and the monitor thread do, and then what the application can.
    fn round(&mut self, rank: Rank) {
        self.rank(rank).next_round = Duration::MAX;
        if self.rank(rank).process != Process::Running {
            return;
        }
        let position = self.rank(rank).position();
        self.observe(rank, position);
        if let Some(failure) = self.host_failure(rank).clone() {
            self.step(rank, Event::HostFailed(failure));
        }
        for arrival in std::mem::take(&mut self.rank(rank).packets) {
            let peer = arrival.from;
            self.network
                .receive(arrival, self.now)
                .into_iter()
                .for_each(|event| self.step(rank, Event::Link(peer, event)));
        }
        std::mem::take(&mut self.rank(rank).events).into_iter().for_each(|event| self.step(rank, event));
        for peer in self.local_peers(rank) {
            match self.rank(peer) {
                &mut SimulatedRank { process: Process::Dead, exit_order, .. } => {
                    self.step(rank, Event::Died { peer, exit_order, exit_cause: None })
                }
                SimulatedRank { process: Process::Left, .. } => self.step(rank, Event::Left(peer)),
                _ => {}
            }
        }
        if self.takes_loss_for_acknowledgement && self.rank(rank).machine.has_failed() {
            for peer in (0..self.shape.ranks).filter(|&peer| !self.network.is_open(rank, peer)).collect::<Vec<_>>() {
                self.step(rank, Event::Link(peer, LinkEvent::Message(ControlMessage::NoticeHeard)));
            }
        }
        self.step(rank, Event::Tick);
        if self.rank(rank).machine.is_sound() {
            self.rank(rank).published_done = position.done;
        }
        while self.run_application(rank) {}

        let (monotonic, own) = (self.now, &mut self.ranks[rank as usize]);
        if let Outcome::Failed(report) = own.machine.outcome() {
            own.verdict.get_or_insert_with(|| (report.clone(), monotonic));
        }
        let next_tick = monotonic + own.machine.next_tick(own.now(monotonic).time);
        let due = if let Activity::ComputingUntil(until) = own.activity { until.min(next_tick) } else { next_tick };
        self.wake_at(rank, due);
    }

    fn carry_out(&mut self, rank: Rank, action: Action) {
        let is_local = |job: &Job, peer| job.host_of(peer) == job.host_of(rank);
        match action {
            Action::Claim(failure) => {
                let first = self.host_failure(rank).get_or_insert(failure).clone();
                self.step(rank, Event::HostFailed(first));
                self.wake_blocked_callers(rank);
            }
            Action::Print { is_elected, .. } => self.reports_printed += u64::from(is_elected),
            Action::ConfirmNotices => self.tell(rank, Event::NoticesSent),
            Action::Halt => self.rank(rank).halted_at = Some(self.now),
            Action::Send(peer, message) => {
                self.messages_sent += 1;
                match is_local(self, peer) {
                    true => self.tell(peer, Event::Link(rank, LinkEvent::Message(message))),
                    false => self.network.send(rank, peer, message, self.now),
                }
            }
            Action::Dial(peer) => self.network.dial(rank, peer, self.now),
            Action::HangUp(peer) => self.network.close(rank, peer, self.now),
            Action::Wake(peer) => self.wake(peer),
            Action::RequestState(peer) if self.rank(peer).process == Process::Left => {
                self.tell(rank, Event::Examined(peer, Answer::Gone))
            }
            Action::RequestState(peer) => {
                self.rank(peer).askers.push(rank);
                self.tell(peer, Event::StateWanted);
            }
            Action::Examine(peer) => {
                let answer = match self.ranks[peer as usize].process {
                    Process::Suspended if is_local(self, peer) => Answer::Stopped,
                    _ if self.network.is_cut(rank, peer, self.now) => Answer::Unreachable,
                    _ => Answer::Silent,
                };
                self.tell(rank, Event::Examined(peer, answer));
            }
            Action::Tell { state, to: Some(peer), .. } => {
                self.carry_out(rank, Action::Send(peer, ControlMessage::Answer(state)))
            }
            Action::Tell { state, to: None, .. } => {
                for asker in std::mem::take(&mut self.rank(rank).askers) {
                    self.tell(asker, Event::Examined(rank, Answer::State(state.clone())));
                }
            }
            Action::CheckRoutes | Action::ShareDelayNews(_) | Action::ShareFailure(_) => {}
            Action::Exit { .. } | Action::Warn(_) | Action::FollowOn(_) | Action::PassFinding(..) => {
                unreachable!("not in this job")
            }
        }
    }

    /// A call that waits polls the host's shared memory. A rank that computes does not.
    fn wake_blocked_callers(&mut self, rank: Rank) {
        for peer in self.local_peers(rank) {
            if !matches!(self.rank(peer).activity, Activity::ComputingUntil(_) | Activity::Failed) {
                self.wake(peer);
            }
        }
    }

    fn compute(&mut self, rank: Rank) {
        let until = self.now + self.random.duration_below(self.shape.max_compute);
        self.rank(rank).activity = Activity::ComputingUntil(until);
    }

    /// Takes one step of the application, as the executor would, and says whether there may be another.
    fn run_application(&mut self, rank: Rank) -> bool {
        let (before, now) = (self.rank(rank).activity, self.ranks[rank as usize].now(self.now).time);
        let (deadline, next) = (now + self.shape.timeout.duration(), self.rank(rank).machine.queue.posted + 1);
        match before {
            Activity::Failed => {}
            Activity::Stopping if self.rank(rank).machine.is_stopped() => self.set_process(rank, Process::Left),
            Activity::Stopping => {}
            _ if !self.rank(rank).machine.is_sound() => self.rank(rank).activity = Activity::Failed,
            Activity::Creating if self.rank(rank).machine.is_linked() => {
                self.rank(rank).activity = Activity::ComputingUntil(Duration::MAX);
                self.linked += 1;
                for rank in (0..self.shape.ranks).filter(|_| self.linked == self.shape.ranks).collect::<Vec<_>>() {
                    self.tell(rank, Event::Opened);
                    self.compute(rank);
                }
            }
            Activity::Creating => {}
            Activity::ComputingUntil(until) if until > self.now => {}
            Activity::ComputingUntil(_) if next >= self.rank(rank).stalls_at => {
                self.rank(rank).activity = Activity::ComputingUntil(Duration::MAX)
            }
            Activity::ComputingUntil(_) if next > self.shape.operations => {
                self.rank(rank).activity = Activity::Leaving;
                self.step(rank, Event::Leaving(deadline));
                self.wake_blocked_callers(rank);
            }
            Activity::ComputingUntil(_) => {
                let neighbours = (!self.is_barrier(next)).then(|| self.neighbours(rank));
                let own = &mut self.ranks[rank as usize];
                let operation = own.operation(neighbours.as_deref(), if next == own.errs_at { 16 } else { 8 });
                let request = own.machine.post(&operation, Origin::Call, own.now(self.now));
                self.take_actions(rank);
                let call = BlockedCall {
                    what: "a first post".into(),
                    posts: request.rendezvous,
                    until_finished: false,
                    deadline,
                };
                if !call.posts.is_empty() {
                    self.wake_blocked_callers(rank);
                }
                self.step(rank, Event::Blocked(Some(call)));
                self.rank(rank).activity = Activity::Connecting;
            }
            Activity::Connecting if self.rank(rank).machine.is_unblocked(Channel::peer_has_matched) => {
                self.step(rank, Event::Blocked(None));
                self.rank(rank).activity = Activity::Waiting(None);
                self.start_transfer(rank, next - 1);
            }
            Activity::Connecting => {}
            Activity::Waiting(None) if self.rank(rank).machine.queue.has_unfinished() => {}
            Activity::Waiting(None) => {
                self.rank(rank).activity = Activity::Waiting(Some(self.ranks[rank as usize].now(self.now)))
            }
            Activity::Waiting(Some(moment)) if self.rank(rank).machine.is_confirmed(moment) => {
                let is_deceived = self.rank(rank).corrupt.is_some();
                self.deceived.extend(is_deceived.then_some(rank));
                self.compute(rank);
            }
            Activity::Waiting(Some(_)) => {}
            Activity::Leaving => {
                let done = BTreeMap::from_iter(
                    self.local_peers(rank).into_iter().map(|peer| (peer, self.ranks[peer as usize].published_done)),
                );
                if self
                    .rank(rank)
                    .machine
                    .is_unblocked(|channel, _| channel.has_delivered_all(done.get(&channel.peer).copied()))
                {
                    self.step(rank, Event::Blocked(None));
                    self.tell(rank, Event::Stop(deadline));
                    self.rank(rank).activity = Activity::Stopping;
                }
            }
        }
        self.rank(rank).activity != before
    }

    fn start_transfer(&mut self, rank: Rank, number: u64) {
        self.rank(rank).reached = number;
        let position = self.rank(rank).position();
        self.observe(rank, position);
        let ready: Vec<_> = if self.is_barrier(number) {
            let arrived = *self.in_barrier.entry(number).and_modify(|arrived| *arrived += 1).or_insert(1);
            (0..self.shape.ranks).filter(|_| arrived == self.shape.ranks).collect()
        } else {
            // Sizes that differ make NCCL hang.
            let is_there =
                |rank: Rank| self.ranks[rank as usize].reached >= number && self.ranks[rank as usize].errs_at != number;
            let can_finish = |&rank: &Rank| is_there(rank) && self.neighbours(rank).into_iter().all(is_there);
            self.neighbours(rank).into_iter().chain([rank]).filter(can_finish).collect()
        };
        ready.into_iter().for_each(|rank| self.schedule(self.now + TRANSFER, Happening::Transferred(rank, number)));
    }

    fn finish_transfer(&mut self, rank: Rank, number: u64) {
        let is_barrier = self.is_barrier(number);
        let senders = if is_barrier { Vec::from_iter(0..self.shape.ranks) } else { self.neighbours(rank) };
        let unfinished =
            || senders.iter().map(|&sender| &self.ranks[sender as usize]).filter(|sender| sender.done < number);
        let is_hung = unfinished().any(|sender| sender.process == Process::Dead);
        let is_aborted = unfinished().any(|sender| sender.halted_at.is_some());
        if is_hung || self.rank(rank).done >= number || self.rank(rank).halted_at.is_some() {
            return;
        }
        match is_aborted {
            true if is_barrier => self.rank(rank).events.push(Event::Alarm { number, peer: 0 }),
            true => self.rank(rank).corrupt = Some(number),
            false => {}
        }
        self.rank(rank).done = number;
        self.wake(rank);
    }
}
