//! Ranks that announce that they will be slow.

use super::checks::{SECOND, for_seeds, millis, started, thousand_ranks, timeout};
use super::job::{Job, Shape};
use super::rank::Activity;
use crate::Rank;
use crate::clock::Timeout;
use crate::error::Code;
use crate::hash::Random;
use crate::model::Name;
use crate::monitor::machine::{Delay, Event};
use std::time::Duration;

/// These jobs last for many timeouts, so they get a short one, and few seeds.
fn for_each_seed(scenario: impl Fn(&mut Job)) {
    let adjust = |shape: &mut Shape| {
        shape.timeout = timeout(2);
        // After its delay a rank has the timeout to catch up with those that wait in the next barrier.
        if shape.barrier_every == 5 {
            shape.max_compute = shape.max_compute.min(millis(350));
        }
    };
    for_seeds(30, adjust, scenario);
}

impl Job {
    /// Has `slow` announce a delay of `length`, and post no more.
    fn begin_delay(&mut self, slow: Rank, length: Duration) {
        self.stall(slow);
        self.announce(slow, Some(length));
    }

    fn announce(&mut self, slow: Rank, length: Option<Duration>) {
        let now = self.ranks[slow as usize].now(self.now).time;
        let delay = length.map(|length| Delay {
            until: now + length,
            length: Timeout::from_nanos(length.as_nanos() as u64),
            reason: Name::new("a checkpoint"),
        });
        self.tell(slow, Event::DelayAnnounced(delay));
    }

    fn resume(&mut self, slow: Rank) {
        (self.rank(slow).stalls_at, self.rank(slow).activity) = (u64::MAX, Activity::ComputingUntil(self.now));
        self.wake(slow);
    }

    fn expect_progress(&mut self, operations: u64) {
        let goal = self.ranks.iter().map(|rank| rank.done).max().unwrap() + operations;
        let is_over = |job: &Job| {
            job.ranks.iter().all(|rank| rank.done >= goal) || job.ranks.iter().any(|rank| !rank.machine.is_sound())
        };
        assert!(self.run_until(1000 * SECOND, is_over));
        self.run_for(SECOND);
        self.expect_no_alarm();
    }

    fn expect_blame(&mut self, culprit: Rank, earliest: Duration, limit: Duration) {
        self.expect_verdicts(earliest, limit, |_, code, blamed| (code, blamed) == (Code::Timeout, Some(culprit)));
    }
}

#[test]
fn a_delay_of_several_timeouts_fails_nobody() {
    for_each_seed(|job| {
        job.run_healthily();
        let slow = job.any_rank();
        job.begin_delay(slow, 7 * SECOND);
        for _ in 0..job.random.below(8) {
            job.run_for(SECOND);
            job.reset_a_link();
        }
        if job.random.below(2) == 0 {
            job.announce(slow, None);
        }
        job.pause(SECOND);
        job.resume(slow);
        job.expect_progress(10);
    });
}

/// Far ranks begin to wait long after the delay is over, and then wait for as long as it lasted.
#[test]
fn the_wave_that_a_delay_sends_round_a_long_ring_fails_nobody() {
    for seed in 0..2 {
        let shape = Shape { ranks: 120, distances: vec![1], max_compute: millis(700), ..thousand_ranks(u64::MAX) };
        let mut job = started(shape, Random(seed));
        job.begin_delay(7, 10 * SECOND);
        job.run_for(10 * SECOND);
        job.resume(7);
        job.expect_progress(100);
    }
}

#[test]
fn an_overrun_is_reported_one_timeout_later_with_its_reason() {
    for_each_seed(|job| {
        let (slow, length) = (job.any_rank(), job.random.duration_below(5 * SECOND) + millis(1));
        job.begin_delay(slow, length);
        job.expect_blame(slow, job.now + length + 2 * SECOND - millis(1), SECOND);
        let report = &job.rank(slow).verdict.as_ref().unwrap().0.text;
        assert!(report.contains("for \"a checkpoint\", which ran out 2."), "{report}");
    });
}

#[test]
fn zero_starts_the_timeout_at_once() {
    for_each_seed(|job| {
        let slow = job.any_rank();
        job.begin_delay(slow, 3600 * SECOND);
        job.pause(5 * SECOND);
        job.announce(slow, None);
        job.expect_blame(slow, job.now + 2 * SECOND - millis(1), SECOND);
    });
}

#[test]
fn a_delay_excuses_no_other_rank() {
    for_each_seed(|job| {
        let slow = job.any_rank();
        let stalled = (slow + 1 + job.random.below((job.shape.ranks - 1).into()) as Rank) % job.shape.ranks;
        job.announce(slow, Some(3600 * SECOND));
        let began = job.stall(stalled);
        // A long wait that it ended just before it stalled may have been for the slow rank, and so is allowed for.
        let limit = began.end - began.start + 2 * job.shape.max_compute + SECOND;
        job.expect_blame(stalled, began.start + 2 * SECOND - millis(1), limit);
    });
}

#[test]
fn a_death_in_a_delay_is_reported_at_once() {
    for_each_seed(|job| {
        let slow = job.any_rank();
        job.begin_delay(slow, 3600 * SECOND);
        job.pause(5 * SECOND);
        job.kill(slow);
    });
}

#[test]
fn once_a_delay_has_died_away_timeouts_are_as_prompt_as_before() {
    for_each_seed(|job| {
        let (slow, stalled) = (job.any_rank(), job.any_rank());
        job.begin_delay(slow, 3 * SECOND);
        job.run_for(3 * SECOND);
        job.resume(slow);
        job.expect_progress(2);
        job.run_for(7 * SECOND);
        let began = job.stall(stalled);
        job.expect_timeout(stalled, began);
    });
}

#[test]
fn at_scale_a_thousand_ranks_in_a_barrier_allow_a_delay() {
    let mut job = started(thousand_ranks(1), Random(1));
    job.begin_delay(777, 3 * SECOND);
    job.run_for(4 * SECOND);
    job.resume(777);
    job.expect_progress(1);
    println!("a delay in a barrier: {} messages a rank", job.messages_sent / 1000);
}
