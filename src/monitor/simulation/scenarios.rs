//! Faults, and what must hold after each. A failure names its seed, which repeats it exactly.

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
const SECOND: Duration = Duration::from_secs(1);
const SEEDS: u64 = 150;

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn timeout(seconds: u64) -> Timeout {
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

fn thousand_ranks(barrier_every: u64) -> Shape {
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

/// `GPUWIRE_SEEDS` asks for more than CI runs.
fn for_each_seed(adjust: impl Fn(&mut Shape), scenario: impl Fn(&mut Job)) {
    for seed in 0..std::env::var("GPUWIRE_SEEDS").map_or(SEEDS, |count| count.parse().unwrap()) {
        let mut random = Random(seed);
        let mut shape = random_shape(&mut random);
        adjust(&mut shape);
        let _seed = Seed(seed, shape.clone());
        let mut job = started(shape, random);
        scenario(&mut job);
        assert_eq!(job.deceived, [], "these ranks got OK for an aborted sender's data");
    }
}

fn on_several_hosts(shape: &mut Shape) {
    shape.ranks_per_host = shape.ranks_per_host.min(shape.ranks / 2);
}

fn started(shape: Shape, random: Random) -> Job {
    let mut job = Job::new(shape, random);
    assert!(job.run_until(SECOND, |job| job.ranks.iter().all(|rank| rank.activity != Activity::Creating)));
    job
}

impl Job {
    fn any_rank(&mut self) -> Rank {
        self.random.below(self.shape.ranks.into()) as Rank
    }

    fn pause(&mut self, below: Duration) {
        let duration = self.random.duration_below(below);
        self.run_for(duration);
    }

    fn reset_a_link(&mut self) {
        let (rank, delay) = (self.any_rank(), self.random.duration_below(millis(20)));
        let peers = self.network.peers_of(rank);
        if !peers.is_empty() {
            self.network.reset(rank, peers[self.random.below(peers.len() as u64) as usize], delay, self.now);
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

    fn cut_a_host_off(&mut self, duration: Duration) -> u64 {
        let rank = self.any_rank();
        self.network.cut_off(self.host_of(rank), self.now..self.now + duration, self.shape.timeout);
        self.host_of(rank)
    }

    /// What a healthy job meets.
    fn disturb(&mut self) {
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

    fn run_healthily(&mut self) {
        (0..self.random.below(6)).for_each(|_| self.disturb());
        self.pause(SECOND);
        self.expect_no_alarm();
    }

    fn expect_no_alarm(&self) {
        for rank in &self.ranks {
            assert!(rank.machine.is_sound(), "a healthy job failed: {:?}", rank.verdict);
        }
    }

    /// Every running rank must have its verdict by `limit` after `fault`, with links being reset meanwhile, and
    /// its streams back soon after. Gives how long the slowest took.
    fn expect_verdicts(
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
    fn stall(&mut self, victim: Rank) -> Range<Duration> {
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
    fn expect_timeout(&mut self, victim: Rank, began: Range<Duration>) -> Duration {
        // The job is looked at only every millisecond.
        let (earliest, timeout) = (began.start - millis(1), self.shape.timeout.duration());
        let is_right = |_, code, culprit| (code, culprit) == (Code::Timeout, Some(victim));
        self.expect_verdicts(earliest + timeout, began.end - earliest + SECOND, is_right)
            .saturating_sub(began.end - earliest)
    }

    fn abort(&mut self, victim: Rank) -> Duration {
        self.tell(victim, Event::Aborted("no more".into()));
        let is_right = |rank, code, culprit| {
            code == if rank == victim { Code::Aborted } else { Code::Peer } && culprit == Some(victim)
        };
        self.expect_verdicts(self.now, SECOND, is_right)
    }

    fn kill(&mut self, victim: Rank) -> Duration {
        self.set_process(victim, Process::Dead);
        self.expect_verdicts(self.now, SECOND, |_, code, culprit| (code, culprit) == (Code::Peer, Some(victim)))
    }

    /// The receiver holds a fresh lease and is about to post. The sender's send is in flight when its links break,
    /// with no word to the other ends, and it aborts.
    fn abort_behind_broken_links(&mut self, sender: Rank, receiver: Rank) {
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
            .for_each(|peer| self.network.reset(sender, peer, 3 * SECOND, self.now));
        self.network.cut_off(self.host_of(sender), self.now..self.now + 3 * SECOND, self.shape.timeout);
        self.tell(sender, Event::Aborted("no more".into()));
        let is_late = self.random.below(4) == 0;
        self.pause(if is_late { SECOND } else { millis(100) });
        (self.rank(receiver).stalls_at, self.rank(receiver).activity) = (u64::MAX, Activity::ComputingUntil(self.now));
        self.wake(receiver);
        assert!(self.run_until(20 * SECOND, |job| job.ranks.iter().all(|rank| rank.verdict.is_some())));
    }
}

#[test]
fn a_healthy_job_survives_resets_outages_and_suspensions_up_to_its_last_goodbye() {
    for_each_seed(
        |shape| shape.operations = 12,
        |job| {
            let has_left = |job: &Job| job.ranks.iter().all(|rank| rank.process == Process::Left);
            for _ in 0..1000 {
                job.disturb();
                job.expect_no_alarm();
                if has_left(job) {
                    return assert!(job.ranks.iter().all(|rank| rank.done == 12));
                }
            }
            panic!("it never ended");
        },
    );
}

#[test]
fn an_abort_reaches_every_rank_and_is_printed_once() {
    for_each_seed(
        |_| {},
        |job| {
            job.run_healthily();
            let victim = job.any_rank();
            job.abort(victim);
            assert_eq!(job.reports_printed, 1);
        },
    );
}

#[test]
fn a_death_reaches_every_rank() {
    for_each_seed(
        |_| {},
        |job| {
            job.run_healthily();
            let victim = job.any_rank();
            job.kill(victim);
        },
    );
}

#[test]
fn the_rank_that_exited_is_blamed_and_never_one_that_the_launcher_killed_for_it() {
    for_each_seed(
        |shape| shape.ranks += 1,
        |job| {
            job.run_healthily();
            let first = job.any_rank();
            let second = (first + 1 + job.random.below((job.shape.ranks - 1).into()) as Rank) % job.shape.ranks;
            job.rank(first).exit_order = Some(1);
            job.step(first, Event::Exiting);
            job.set_process(first, Process::Dead);
            let fault = job.now;
            job.run_for(3 * job.shape.max_latency + millis(10));
            job.pause(millis(100));
            job.set_process(second, Process::Dead);
            job.expect_verdicts(fault, SECOND, |_, code, culprit| (code, culprit) == (Code::Peer, Some(first)));
        },
    );
}

#[test]
fn a_rank_that_does_not_post_is_named_after_one_timeout() {
    for_each_seed(
        |_| {},
        |job| {
            job.run_healthily();
            let victim = job.any_rank();
            let began = job.stall(victim);
            job.expect_timeout(victim, began);
        },
    );
}

#[test]
fn a_stopped_rank_is_named_and_agrees_when_it_resumes() {
    for_each_seed(
        |_| {},
        |job| {
            job.run_healthily();
            let victim = job.any_rank();
            let began = job.stall(victim);
            // By then it has granted the leases for its earlier sends.
            job.run_for(job.shape.max_compute + millis(200));
            job.set_process(victim, Process::Suspended);
            job.expect_timeout(victim, began);
            job.set_process(victim, Process::Running);
            assert!(job.run_until(SECOND, |job| job.ranks[victim as usize].verdict.is_some()));
            assert_eq!(job.rank(victim).verdict.as_ref().unwrap().0.culprit, Some(victim));
        },
    );
}

#[test]
fn a_lost_host_is_known_on_both_sides_within_the_timeout() {
    for_each_seed(on_several_hosts, |job| {
        job.run_healthily();
        let (host, per_host) = (job.cut_a_host_off(1000 * SECOND), job.shape.ranks_per_host);
        let is_on_it = move |rank: Rank| u64::from(rank / per_host) == host;
        let limit = job.shape.timeout.duration().max(3 * SECOND) + SECOND;
        job.expect_verdicts(job.now, limit, |rank, code, culprit| {
            matches!(code, Code::Peer | Code::Timeout)
                && culprit.is_some_and(|culprit| is_on_it(culprit) != is_on_it(rank))
        });
    });
}

#[test]
fn a_mismatch_reaches_every_rank_long_before_the_timeout() {
    for_each_seed(
        |shape| (shape.barrier_every, shape.timeout) = (u64::MAX, timeout(300)),
        |job| {
            job.pause(SECOND);
            let (victim, number) =
                (job.any_rank(), job.ranks.iter().map(|rank| rank.machine.queue.posted).max().unwrap() + 1);
            job.rank(victim).errs_at = number;
            let (neighbours, has_posted) = (job.neighbours(victim), |job: &Job, rank: Rank| {
                job.ranks[rank as usize].machine.queue.posted >= number
            });
            assert!(job.run_until(100 * SECOND, |job| has_posted(job, victim)
                && neighbours.iter().any(|&peer| has_posted(job, peer))));
            job.expect_verdicts(job.now - millis(2), SECOND, |rank, code, culprit| {
                code == Code::Mismatch
                    && culprit
                        .is_some_and(|culprit| culprit == victim || rank == victim && neighbours.contains(&culprit))
            });
        },
    );
}

fn exchanging_often(shape: &mut Shape) {
    (shape.ranks_per_host, shape.barrier_every, shape.max_compute) = (1, u64::MAX, millis(20));
}

#[test]
fn an_abort_behind_broken_links_deceives_nobody() {
    for_each_seed(exchanging_often, |job| {
        job.run_for(millis(300));
        job.abort_behind_broken_links(0, 1);
    });
}

#[test]
fn taking_a_lost_link_for_an_acknowledgement_would_deceive_the_receiver() {
    let is_deceived = |&seed: &u64| {
        let (mut random, mut shape) = (Random(seed), Shape { ranks: 2, ..thousand_ranks(u64::MAX) });
        exchanging_often(&mut shape);
        let mut job = started(shape, Random(random.below(u64::MAX)));
        job.takes_loss_for_acknowledgement = true;
        job.run_for(millis(300));
        job.abort_behind_broken_links(0, 1);
        job.deceived == [1]
    };
    assert!((0..20).filter(is_deceived).count() >= 10);
}

#[test]
fn at_scale_a_thousand_ranks_all_know_in_time() {
    type Fault = fn(&mut Job, Rank) -> Duration;
    let stall: Fault = |job, victim| {
        let began = job.stall(victim);
        job.expect_timeout(victim, began)
    };
    let among_the_dead: Fault = |job, victim| {
        job.tell(victim, Event::Aborted("no more".into()));
        let dead = Vec::from_iter((0..job.shape.ranks).filter(|&rank| rank != victim && job.random.below(10) == 0));
        dead.iter().for_each(|&rank| job.set_process(rank, Process::Dead));
        job.expect_verdicts(job.now, SECOND, |_, _, culprit| culprit == Some(victim))
    };
    let faults: [(&str, u64, Fault); 5] = [
        ("an abort", u64::MAX, Job::abort),
        ("an abort as a tenth of the ranks die", u64::MAX, among_the_dead),
        ("a death", u64::MAX, Job::kill),
        ("a rank missing from a halo exchange, after the timeout", u64::MAX, stall),
        ("a rank missing from a barrier, after the timeout", 1, stall),
    ];
    for (name, barrier_every, fault) in faults {
        let mut job = started(thousand_ranks(barrier_every), Random(1));
        job.run_for(millis(300));
        let before = job.messages_sent;
        let taken = fault(&mut job, 777);
        assert_eq!(job.deceived, []);
        println!("{name}: {taken:.1?}, {} messages a rank", (job.messages_sent - before) / 1000);
    }
}
