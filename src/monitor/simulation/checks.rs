//! Seeded jobs, what can be done to them, and the checks of the outcome. A failure names its seed, which repeats it.

use super::job::{Job, Shape};
use super::rank::{Activity, Process};
use crate::Rank;
use crate::clock::Timeout;
use crate::error::Code;
use crate::hash::Random;
use crate::monitor::machine::Event;
use std::ops::Range;
use std::time::Duration;

/// The promise, with no slack.
pub const SECOND: Duration = Duration::from_secs(1);
const SEEDS: u64 = 75;

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn timeout(seconds: u64) -> Timeout {
    Timeout::from_seconds(seconds as f64).unwrap().unwrap()
}

fn random_shape(random: &mut Random) -> Shape {
    let ranks = 2 + if random.below(4) == 0 { random.below(60) } else { random.below(8) } as Rank;
    Shape {
        ranks,
        ranks_per_host: [1, 1, 2, 3, 8, ranks][random.below(6) as usize],
        distances: [1]
            .into_iter()
            .chain((0..random.below(3)).map(|_| 1 + random.below(ranks.into()) as Rank))
            .collect(),
        barrier_every: [1, 2, 5, u64::MAX][random.below(4) as usize],
        operations: u64::MAX,
        max_compute: millis([20, 100, 700][random.below(3) as usize]),
        max_latency: Duration::from_micros([100, 2000, 10_000][random.below(3) as usize]),
        timeout: timeout([2, 6, 10][random.below(3) as usize]),
    }
}

pub fn thousand_ranks(barrier_every: u64) -> Shape {
    Shape {
        ranks: 1000,
        ranks_per_host: 8,
        distances: vec![1, 10, 100],
        barrier_every,
        operations: u64::MAX,
        max_compute: millis(200),
        max_latency: millis(1),
        timeout: timeout(2),
    }
}

/// Prints how to repeat a job when one of its checks fails.
struct Seed(u64, Shape);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("seed {}: {:?}", self.0, self.1);
        }
    }
}

pub fn for_each_seed(adjust: impl Fn(&mut Shape), scenario: impl Fn(&mut Job)) {
    for_seeds(SEEDS, adjust, scenario);
}

/// `GPUWIRE_SEEDS` asks for more than CI runs.
pub fn for_seeds(in_ci: u64, adjust: impl Fn(&mut Shape), scenario: impl Fn(&mut Job)) {
    for seed in 0..std::env::var("GPUWIRE_SEEDS").map_or(in_ci, |count| count.parse().unwrap()) {
        let mut random = Random(seed);
        let mut shape = random_shape(&mut random);
        adjust(&mut shape);
        let _seed = Seed(seed, shape.clone());
        let mut job = started(shape, random);
        scenario(&mut job);
        assert_eq!(job.deceived, [], "these ranks got OK for an aborted sender's data");
    }
}

pub fn on_several_hosts(shape: &mut Shape) {
    shape.ranks_per_host = shape.ranks_per_host.min(shape.ranks / 2);
}

pub fn started(shape: Shape, random: Random) -> Job {
    let mut job = Job::new(shape, random);
    assert!(job.run_until(SECOND, |job| job.ranks.iter().all(|rank| rank.activity != Activity::Creating)));
    job
}

impl Job {
    pub fn any_rank(&mut self) -> Rank {
        self.random.below(self.shape.ranks.into()) as Rank
    }

    pub fn pause(&mut self, below: Duration) {
        let duration = self.random.duration_below(below);
        self.run_for(duration);
    }

    pub fn reset_a_link(&mut self) {
        let (rank, delay) = (self.any_rank(), self.random.duration_below(millis(20)));
        let peers = self.network.peers_of(rank);
        if !peers.is_empty() {
            let peer = peers[self.random.below(peers.len() as u64) as usize];
            self.network.reset(rank, peer, delay, self.random.below(2) == 0, self.now);
        }
    }

    /// As a scheduler does it: one rank after another, and for much longer than the timeout.
    fn suspend_everyone(&mut self) {
        for (from, to) in [(Process::Running, Process::Suspended), (Process::Suspended, Process::Running)] {
            for rank in 0..self.shape.ranks {
                if self.rank(rank).process == from {
                    self.set_process(rank, to);
                }
                self.pause(millis(200) / self.shape.ranks);
            }
            self.run_for(if to == Process::Suspended { 3 * self.shape.timeout.duration() } else { Duration::ZERO });
        }
    }

    pub fn cut_a_host_off(&mut self, duration: Duration) -> u64 {
        let rank = self.any_rank();
        self.network.cut_off(self.host_of(rank), self.now..self.now + duration, self.shape.timeout);
        self.host_of(rank)
    }

    /// What a healthy job meets.
    pub fn disturb(&mut self) {
        match self.random.below(12) {
            0 => self.suspend_everyone(),
            1 if self.shape.timeout.seconds() >= 6.0 => {
                let duration = self.random.duration_below(self.shape.timeout.duration() / 2);
                self.cut_a_host_off(duration);
                self.run_for(duration + SECOND);
            }
            _ => self.reset_a_link(),
        }
        self.pause(self.shape.max_compute / 2);
    }

    pub fn run_healthily(&mut self) {
        (0..self.random.below(6)).for_each(|_| self.disturb());
        self.pause(SECOND);
        self.expect_no_alarm();
    }

    pub fn expect_no_alarm(&self) {
        for rank in &self.ranks {
            assert!(rank.machine.is_sound(), "a healthy job failed: {:?}", rank.verdict);
        }
    }

    /// Every running rank must have its verdict by `limit` after `fault`, with links being reset meanwhile, and
    /// its streams back soon after. Gives how long the slowest took.
    pub fn expect_verdicts(
        &mut self,
        fault: Duration,
        limit: Duration,
        is_right: impl Fn(Rank, Code, Option<Rank>) -> bool,
    ) -> Duration {
        let is_over = |job: &Job| {
            job.ranks
                .iter()
                .all(|rank| rank.process != Process::Running || rank.verdict.is_some() && rank.halted_at.is_some())
        };
        while !self.run_until(millis(100), is_over) && self.now < fault + limit + SECOND {
            self.reset_a_link();
        }
        let running = (0..).zip(&self.ranks).filter(|(_, rank)| rank.process == Process::Running);
        let taken = running.map(|(number, rank)| {
            let (error, at) = rank.verdict.as_ref().unwrap_or_else(|| panic!("rank {number} has no verdict"));
            assert!(is_right(number, error.code, error.culprit), "{error:?}");
            assert!(fault <= *at && *at <= fault + limit, "{:?} after the fault: {error:?}", at.checked_sub(fault));
            assert!(
                rank.halted_at.is_some_and(|halted_at| halted_at <= *at + SECOND * 6 / 10),
                "rank {number} is still held"
            );
            *at - fault
        });
        taken.max().unwrap_or_default()
    }

    /// Has `victim` post no more, and gives when the first rank began a wait that may last, and the first one for `victim`.
    pub fn stall(&mut self, victim: Rank) -> Range<Duration> {
        // A first post waits for its peers with a timeout of its own, before the watchdog's begins.
        let first_barrier = if self.shape.barrier_every == u64::MAX { 1 } else { self.shape.barrier_every };
        assert!(self.run_until(100 * SECOND, |job| job.ranks.iter().all(|rank| rank.done >= first_barrier)));
        let number = self.ranks.iter().map(|rank| rank.machine.queue.posted).max().unwrap() + 1;
        self.rank(victim).stalls_at = number;
        let waiters =
            if self.is_barrier(number) { Vec::from_iter(0..self.shape.ranks) } else { self.neighbours(victim) };
        assert!(self.run_until(100 * SECOND, |job| job.ranks.iter().any(|rank| rank.machine.queue.posted >= number)));
        let earliest = self.now;
        let is_waiting =
            |job: &Job| waiters.iter().any(|&rank| job.ranks[rank as usize].machine.queue.posted >= number);
        assert!(self.run_until(100 * SECOND, is_waiting));
        earliest..self.now
    }

    /// Gives how long after the timeout the slowest rank knew.
    pub fn expect_timeout(&mut self, victim: Rank, began: Range<Duration>) -> Duration {
        // The job is looked at only every millisecond.
        let (earliest, timeout) = (began.start - millis(1), self.shape.timeout.duration());
        let is_right = |_, code, culprit| (code, culprit) == (Code::Timeout, Some(victim));
        self.expect_verdicts(earliest + timeout, began.end - earliest + SECOND, is_right)
            .saturating_sub(began.end - earliest)
    }

    pub fn abort(&mut self, victim: Rank) -> Duration {
        self.tell(victim, Event::Aborted("no more".into()));
        let is_right = |rank, code, culprit| {
            code == if rank == victim { Code::Aborted } else { Code::Peer } && culprit == Some(victim)
        };
        self.expect_verdicts(self.now, SECOND, is_right)
    }

    pub fn kill(&mut self, victim: Rank) -> Duration {
        self.set_process(victim, Process::Dead);
        self.expect_verdicts(self.now, SECOND, |_, code, culprit| (code, culprit) == (Code::Peer, Some(victim)))
    }

    /// The receiver holds a fresh lease and is about to post. The sender's send is in flight when its links break,
    /// with no word to the other ends, and it aborts.
    pub fn abort_behind_broken_links(&mut self, sender: Rank, receiver: Rank) {
        let number = self.ranks.iter().map(|rank| rank.machine.queue.posted).max().unwrap() + 1;
        self.rank(receiver).stalls_at = number;
        let is_set = |job: &Job| {
            job.ranks[sender as usize].reached >= number
                && job.ranks[receiver as usize].activity == Activity::ComputingUntil(Duration::MAX)
        };
        assert!(self.run_until(100 * SECOND, is_set));
        self.network
            .peers_of(sender)
            .into_iter()
            .for_each(|peer| self.network.reset(sender, peer, 3 * SECOND, false, self.now));
        self.network.cut_off(self.host_of(sender), self.now..self.now + 3 * SECOND, self.shape.timeout);
        self.tell(sender, Event::Aborted("no more".into()));
        let is_late = self.random.below(4) == 0;
        self.pause(if is_late { SECOND } else { millis(100) });
        (self.rank(receiver).stalls_at, self.rank(receiver).activity) = (u64::MAX, Activity::ComputingUntil(self.now));
        self.wake(receiver);
        assert!(self.run_until(20 * SECOND, |job| job.ranks.iter().all(|rank| rank.verdict.is_some())));
    }
}
