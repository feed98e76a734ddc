//! The control channel alone, between threads that act as ranks on several hosts.

use super::*;
use crate::Rank;
use crate::group::{Direction, Manifest, Purpose};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Barrier;

const PATIENCE: Duration = Duration::from_secs(30);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub struct Started(Arc<Health>);

impl std::ops::Deref for Started {
    type Target = Health;

    fn deref(&self) -> &Health {
        &self.0
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.0.stop(Instant::now() + PATIENCE);
    }
}

fn member(host: u64, rank: usize, listeners: &Listeners) -> Member {
    Member {
        identity: Identity { host, process: rank as u64, thread: 0 },
        host_name: format!("node{host}"),
        address: listeners.address,
    }
}

fn start(roster: Roster, file: &impl AsFd, listeners: Listeners, timeout_s: f64) -> Started {
    let segment = Segment::map(file.as_fd(), Board::bytes(roster.seated.len())).unwrap();
    Started(
        Health::start(roster, segment.into(), listeners, Timeout::from_seconds(timeout_s).unwrap().unwrap(), false)
            .unwrap(),
    )
}

/// A rank on each of these hosts.
pub fn start_hosts(hosts: &[u64], timeout_s: f64) -> Vec<Started> {
    let token = Token(os::identity::random_words().unwrap());
    let listeners: Vec<_> =
        (0..hosts.len()).map(|rank| Listeners::open(&token, rank as Rank, Some(LOOPBACK)).unwrap()).collect();
    let members: Vec<_> =
        listeners.iter().enumerate().map(|(rank, listeners)| member(hosts[rank], rank, listeners)).collect();
    let mut files = std::collections::HashMap::new();
    let start_rank = |(rank, listeners): (usize, Listeners)| {
        let file = files.entry(hosts[rank]).or_insert_with(|| Segment::create_file(Board::bytes(hosts.len())).unwrap());
        start(Roster::new(rank as Rank, members.clone(), token), file, listeners, 300.0)
    };
    let ranks: Vec<_> = listeners.into_iter().enumerate().map(start_rank).collect();
    for rank in &ranks {
        rank.await_links(Instant::now() + PATIENCE).unwrap();
        rank.set_timeout(Timeout::from_seconds(timeout_s).unwrap().unwrap());
        rank.open();
    }
    ranks
}

#[track_caller]
pub fn assert_dies(health: &Health, code: Code, culprit: Option<Rank>, words: &str) {
    assert!(clock::poll_until(Instant::now() + PATIENCE, || health.is_failing()));
    let error = health.verdict().unwrap_err();
    assert!((error.code, error.culprit) == (code, culprit) && error.text.contains(words), "{error:?}");
}

/// Posts one message, and plays the stream that reaches it.
fn post(health: &Health, direction: Direction, peer: Rank, bytes: u64) -> u64 {
    let leg = (peer, direction, Manifest::new(Purpose::Exchange, vec![(5, bytes)]));
    let itinerary = health.itinerary(Purpose::Exchange, [leg].into_iter());
    let number = health.enter(&itinerary, false, Instant::now() + PATIENCE).unwrap().number;
    health.progress.mark_reached();
    number
}

#[test]
fn an_abort_reaches_every_host_and_one_rank_prints_it() {
    let ranks = start_hosts(&[1, 1, 1, 2, 3, 3, 4, 5, 6, 6, 7], 300.0);
    ranks[4].abort("bad cell");
    for (rank, health) in ranks.iter().enumerate() {
        assert_dies(health, if rank == 4 { Code::Aborted } else { Code::Peer }, Some(4), "aborted: bad cell");
    }
    clock::poll_until(Instant::now() + PATIENCE, || ranks.iter().all(|rank| rank.is_announced.load(SeqCst)));
    assert_eq!(ranks.iter().filter(|rank| rank.has_printed.load(SeqCst)).count(), 1);
}

#[test]
fn a_stall_is_traced_from_host_to_host() {
    let ranks = start_hosts(&[1, 2, 3, 4, 5, 6, 7], 300.0);
    for (waiter, peer) in [(6, 1), (3, 6), (0, 3)] {
        post(&ranks[waiter], Direction::Receive, peer, 8);
    }
    ranks[0].set_timeout(Timeout::from_seconds(0.2).unwrap().unwrap());
    for health in &ranks {
        assert_dies(health, Code::Timeout, Some(1), "rank 6 (node7, pid 6) is waiting for rank 1");
    }
}

#[test]
fn a_stuck_mismatch_between_hosts_is_found_long_before_the_timeout() {
    let ranks = start_hosts(&[1, 2, 3], 300.0);
    post(&ranks[0], Direction::Send, 1, 4096);
    post(&ranks[1], Direction::Receive, 0, 8192);
    for (health, culprit) in ranks.iter().zip([1, 0, 0]) {
        assert_dies(health, Code::Mismatch, Some(culprit), "tag 5 with 4096 bytes");
        assert_dies(health, Code::Mismatch, Some(culprit), "tag 5 with 8192 bytes");
    }
}

#[test]
fn leaving_is_no_failure_but_posting_to_the_leaver_is() {
    let mut ranks = start_hosts(&[1, 2, 3], 300.0);
    drop(ranks.pop());
    std::thread::sleep(millis(600));
    assert!(ranks.iter().all(|rank| rank.verdict().is_ok()));
    let leg = (2, Direction::Send, Manifest::new(Purpose::Exchange, vec![(0, 8)]));
    let _ = ranks[0].enter(&ranks[0].itinerary(Purpose::Exchange, [leg].into_iter()), true, Instant::now() + PATIENCE);
    ranks.iter().for_each(|health| assert_dies(health, Code::Peer, Some(2), "has left"));
}

#[test]
fn links_that_cannot_be_made_are_reported_with_the_remedy() {
    let token = Token(os::identity::random_words().unwrap());
    let [listeners, closed] = [0, 1].map(|rank| Listeners::open(&token, rank, Some(LOOPBACK)).unwrap());
    let roster = Roster::new(0, vec![member(1, 0, &listeners), member(2, 1, &closed)], token);
    drop(closed);
    let health = start(roster, &Segment::create_file(Board::bytes(1)).unwrap(), listeners, 300.0);
    assert_eq!(health.await_links(Instant::now() + PATIENCE).unwrap_err().code, Code::System);
    let (error, _) = health.cause().unwrap();
    assert!(error.culprit == Some(1) && error.text.contains("GPUWIRE_SOCKET_IFNAME"), "{error:?}");
}

/// Moves this thread, and whatever it starts, into a network namespace of its own. Gives the thread's id.
#[allow(unsafe_code)]
fn become_a_host() -> Option<i32> {
    // SAFETY: neither call takes a pointer.
    unsafe { (libc::unshare(libc::CLONE_NEWNET) == 0).then(|| libc::gettid()) }
}

fn ip(arguments: &str) -> bool {
    Command::new("ip").args(arguments.split(' ')).status().is_ok_and(|status| status.success())
}

#[test]
fn a_cut_link_is_reported_as_unreachable_within_the_timeout() {
    const TIMEOUT_S: f64 = 8.0;
    if !std::thread::spawn(|| become_a_host().is_some() && ip("link add wire type veth peer other")).join().unwrap() {
        assert!(std::env::var_os("CI").is_none(), "CI must be able to make network namespaces");
        return logging::print("SKIPPED: the cut link needs root and iproute2");
    }
    let (token, together) = (Token(os::identity::random_words().unwrap()), Barrier::new(2));
    let (second_host, members) = (OnceLock::new(), [OnceLock::new(), OnceLock::new()]);
    let host = |rank: usize| {
        let thread = become_a_host().unwrap();
        let mut is_wired = rank == 1 && second_host.set(thread).is_ok()
            || ip(&format!("link add wire type veth peer wire netns {}", second_host.wait()));
        together.wait();
        is_wired &= ip(&format!("address add 198.18.0.{}/30 dev wire", rank + 1)) && ip("link set wire up");
        together.wait();
        assert!(is_wired && clock::poll_until(Instant::now() + PATIENCE, || interface::address(Some("wire")).is_ok()));
        let listeners = Listeners::open(&token, rank as Rank, interface::address(Some("wire")).ok()).unwrap();
        members[rank].set(member(rank as u64, rank, &listeners)).unwrap();
        let roster = Roster::new(rank as Rank, members.iter().map(|member| member.wait().clone()).collect(), token);
        let health = start(roster, &Segment::create_file(Board::bytes(1)).unwrap(), listeners, TIMEOUT_S);
        let linked = health.await_links(Instant::now() + PATIENCE);
        health.open();
        together.wait();
        assert!(linked.is_ok() && (rank == 0 || ip("link set wire down")));
        let cut_at = Instant::now();
        assert_dies(&health, Code::Peer, Some(1 - rank as Rank), "is unreachable");
        assert!(cut_at.elapsed().as_secs_f64() < TIMEOUT_S, "{:?}", cut_at.elapsed());
    };
    std::thread::scope(|scope| [0, 1].map(|rank| scope.spawn(move || host(rank))).map(|host| host.join().unwrap()));
}
