//! Faults, and what must hold after each.

use super::checks::{SECOND, for_each_seed, millis, on_several_hosts, started, thousand_ranks, timeout};
use super::job::{Job, Shape};
use super::rank::Process;
use crate::Rank;
use crate::error::Code;
use crate::hash::Random;
use crate::model::Direction;
use crate::monitor::machine::Event;
use std::time::Duration;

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

#[test]
fn bystanders_name_a_receiver_that_disagrees_with_all_its_senders() {
    for_each_seed(
        |shape| (shape.ranks, shape.barrier_every, shape.max_compute) = (shape.ranks + 3, u64::MAX, millis(20)),
        |job| {
            job.pause(SECOND);
            let (victim, number) =
                (job.any_rank(), job.ranks.iter().map(|rank| rank.machine.queue.posted).max().unwrap() + 1);
            (job.rank(victim).errs_at, job.rank(victim).errs_in) = (number, Direction::Receive);
            assert!(job.run_until(100 * SECOND, |job| job.ranks[victim as usize].machine.queue.posted >= number));
            job.expect_verdicts(job.now - millis(2), SECOND, |rank, code, culprit| {
                code == Code::Mismatch && (culprit == Some(victim)) != (rank == victim)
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
