//! The monitor threads alone, over real sockets, between threads that act as ranks on several hosts.

use super::{Monitor, MonitorSettings, Sockets};
use crate::clock::{self, Time, Timeout};
use crate::control::{ControlBlock, Listener, LocalSocket, interface};
use crate::error::Code;
use crate::matching::{Guarantees, Operation, Pairs};
use crate::model::{Direction, Envelope, Identity, Member, Origin, Purpose, Token, Topology};
use crate::os::segment::SharedRange;
use crate::sync::lock;
use crate::{Rank, os};
use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;
use std::sync::{Arc, Barrier, Mutex, MutexGuard, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Communicators of one process tell each other of their waits and failures, so one test's would show in another's report.
pub fn run_alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    lock(&TURN)
}

pub struct Started(Arc<Monitor>, Option<JoinHandle<()>>);

impl std::ops::Deref for Started {
    type Target = Monitor;

    fn deref(&self) -> &Monitor {
        &self.0
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.0.stop(Time::now() + Duration::from_secs(1));
        self.1.take().unwrap().join().unwrap();
    }
}

fn member(host: u64, rank: usize, listener: &Listener) -> Member {
    let identity = Identity { host, process: rank as u64, thread: 0 };
    Member {
        identity,
        host_name: format!("node{host}"),
        pid: rank as u32,
        address: listener.address,
        ..Member::default()
    }
}

fn shared_file() -> SharedRange {
    SharedRange::create(64 << 20).unwrap()
}

fn start(topology: Topology, file: &SharedRange, listener: Listener, timeout_s: f64) -> Started {
    let pairs = file.part(ControlBlock::bytes(&topology), Pairs::bytes(topology.local_size(), 0));
    let shared = (ControlBlock::map(file, &topology).unwrap(), Pairs::new(pairs, topology.local_rank, 0));
    let sockets = Sockets { local: LocalSocket::open(&topology).unwrap(), listener: Some(listener) };
    let settings = MonitorSettings {
        timeout: Timeout::from_seconds(timeout_s).unwrap().unwrap(),
        exits_on_failure: false,
        mpi: None,
    };
    let (monitor, thread) = super::start(Arc::new(topology), shared, sockets, settings).unwrap();
    Started(monitor, Some(thread))
}

/// A rank on each of these hosts.
pub fn start_hosts(hosts: &[u64], timeout_s: f64) -> Vec<Started> {
    let token = Token(os::identity::random_words().unwrap());
    let listeners: Vec<_> = hosts.iter().map(|_| Listener::open(LOOPBACK).unwrap()).collect();
    let members: Arc<[_]> =
        listeners.iter().enumerate().map(|(rank, listener)| member(hosts[rank], rank, listener)).collect();
    let mut files = std::collections::HashMap::new();
    let start_rank = |(rank, listener): (usize, Listener)| {
        let file = files.entry(hosts[rank]).or_insert_with(shared_file);
        start(Topology::new(rank as Rank, members.clone(), token), file, listener, 300.0)
    };
    let ranks: Vec<_> = listeners.into_iter().enumerate().map(start_rank).collect();
    for rank in &ranks {
        rank.await_links(Time::now() + PATIENCE).unwrap();
        rank.set_timeout(Timeout::from_seconds(timeout_s).unwrap().unwrap());
        rank.open();
    }
    ranks
}

#[track_caller]
pub fn assert_dies(monitor: &Monitor, code: Code, culprit: Option<Rank>, words: &str) {
    assert!(clock::poll_until(Time::now() + PATIENCE, || monitor.is_failing()));
    let error = monitor.verdict().unwrap_err();
    assert!((error.code, error.culprit) == (code, culprit) && error.text.contains(words), "{error:?}");
}

fn one_message(
    monitor: &Monitor,
    direction: Direction,
    peer: Rank,
    bytes: u64,
    guarantees: Guarantees,
) -> Arc<Operation> {
    let leg = (
        peer,
        direction,
        Envelope::new(Purpose::Exchange, vec![crate::model::MessageSize::fixed(5, bytes)]),
        guarantees,
    );
    monitor.operation(Purpose::Exchange, [leg].into_iter()).unwrap()
}

/// Posts one message, and plays the stream that reaches it.
fn post(monitor: &Monitor, direction: Direction, peer: Rank, bytes: u64) {
    monitor
        .enter(
            &one_message(monitor, direction, peer, bytes, Guarantees::default()),
            Origin::Call,
            Time::now() + PATIENCE,
        )
        .unwrap();
    monitor.progress.mark_reached();
}

#[test]
fn an_abort_reaches_every_host() {
    let _alone = run_alone();
    let ranks = start_hosts(&[1, 1, 1, 2, 3, 3, 4, 5, 6, 6, 7], 300.0);
    ranks[4].abort("bad cell".into());
    for (rank, monitor) in ranks.iter().enumerate() {
        assert_dies(monitor, if rank == 4 { Code::Aborted } else { Code::Peer }, Some(4), "aborted: bad cell");
    }
}

#[test]
fn a_stall_is_traced_from_host_to_host() {
    let _alone = run_alone();
    let ranks = start_hosts(&[1, 2, 3, 4, 5, 6, 7], 300.0);
    for (waiter, peer) in [(6, 1), (3, 6), (0, 3)] {
        post(&ranks[waiter], Direction::Receive, peer, 8);
    }
    ranks[0].set_timeout(Timeout::from_seconds(0.2).unwrap().unwrap());
    for monitor in &ranks {
        assert_dies(monitor, Code::Timeout, Some(1), "rank 6 (node7, pid 6) is waiting for rank 1");
    }
}

#[test]
fn a_stuck_mismatch_between_hosts_is_found_long_before_the_timeout() {
    let _alone = run_alone();
    let ranks = start_hosts(&[1, 2, 3], 300.0);
    post(&ranks[0], Direction::Send, 1, 4096);
    post(&ranks[1], Direction::Receive, 0, 8192);
    for (monitor, culprit) in ranks.iter().zip([1, 0, 0]) {
        assert_dies(monitor, Code::Mismatch, Some(culprit), "tag 5 with 4096 bytes");
        assert_dies(monitor, Code::Mismatch, Some(culprit), "tag 5 with 8192 bytes");
    }
}

#[test]
fn leaving_is_no_failure_but_posting_to_the_leaver_is() {
    let _alone = run_alone();
    let mut ranks = start_hosts(&[1, 2, 3], 300.0);
    drop(ranks.pop());
    std::thread::sleep(Duration::from_millis(600));
    assert!(ranks.iter().all(|rank| rank.verdict().is_ok()));
    let connects = Guarantees { connects_on_first_use: true, ..Guarantees::default() };
    let _ =
        ranks[0].enter(&one_message(&ranks[0], Direction::Send, 2, 8, connects), Origin::Call, Time::now() + PATIENCE);
    ranks.iter().for_each(|monitor| assert_dies(monitor, Code::Peer, Some(2), "has left"));
}

#[test]
fn links_that_cannot_be_made_are_reported_with_the_remedy() {
    let _alone = run_alone();
    let token = Token(os::identity::random_words().unwrap());
    let [listener, closed] = [0, 1].map(|_| Listener::open(LOOPBACK).unwrap());
    let topology = Topology::new(0, [member(1, 0, &listener), member(2, 1, &closed)].into(), token);
    drop(closed);
    let monitor = start(topology, &shared_file(), listener, 300.0);
    assert_eq!(monitor.await_links(Time::now() + PATIENCE).unwrap_err().code, Code::System);
    let (error, _) = monitor.cause().unwrap();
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
    /// For a busy machine. The simulation allows none.
    const SLACK_S: f64 = 2.0;
    if !std::thread::spawn(|| become_a_host().is_some() && ip("link add wire type veth peer other")).join().unwrap() {
        assert!(std::env::var_os("CI").is_none(), "CI must be able to make network namespaces");
        return crate::logging::print("SKIPPED: the cut link needs root and iproute2");
    }
    let _alone = run_alone();
    let (token, together) = (Token(os::identity::random_words().unwrap()), Barrier::new(2));
    let (second_host, members) = (OnceLock::new(), [OnceLock::new(), OnceLock::new()]);
    let host = |rank: usize| {
        let thread = become_a_host().unwrap();
        let mut is_wired = rank == 1 && second_host.set(thread).is_ok()
            || ip(&format!("link add wire type veth peer wire netns {}", second_host.wait()));
        together.wait();
        is_wired &= ip(&format!("address add 198.18.0.{}/30 dev wire", rank + 1)) && ip("link set wire up");
        together.wait();
        assert!(is_wired && clock::poll_until(Time::now() + PATIENCE, || interface::address(Some("wire")).is_ok()));
        let listener = Listener::open(interface::address(Some("wire")).unwrap()).unwrap();
        members[rank].set(member(rank as u64, rank, &listener)).unwrap();
        let topology = Topology::new(rank as Rank, members.iter().map(|member| member.wait().clone()).collect(), token);
        let monitor = start(topology, &shared_file(), listener, TIMEOUT_S);
        let linked = monitor.await_links(Time::now() + PATIENCE);
        monitor.open();
        together.wait();
        assert!(linked.is_ok() && (rank == 0 || ip("link set wire down")));
        let cut_at = Time::now();
        assert_dies(&monitor, Code::Peer, Some(1 - rank as Rank), "is unreachable");
        assert!(cut_at.elapsed().as_secs_f64() < TIMEOUT_S + SLACK_S, "{:?}", cut_at.elapsed());
    };
    std::thread::scope(|scope| [0, 1].map(|rank| scope.spawn(move || host(rank))).map(|host| host.join().unwrap()));
}
