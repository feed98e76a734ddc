//! Every duration that the library uses, and the inequalities that its promises rest on.

use std::time::Duration;

const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

// The promises.

/// How late a call may return, and how soon every rank learns of a failure.
const PROMISED: Duration = seconds(1);
pub const DEFAULT_TIMEOUT: Duration = seconds(300);
/// About 30 years. Any longer timeout means never, and adding this to a clock cannot overflow.
pub const NEVER: Duration = seconds(1_000_000_000);
/// How long past its deadline a call waits to learn what went wrong.
pub const OVERTIME: Duration = millis(850);
/// A wait whose deadline is this close to the watchdog's waits for the watchdog's verdict, rather than say BUSY.
pub const NEARLY_DUE: Duration = millis(250);

/// What the commit of a very large group allows its peers, on top of the timeout. Planning takes a fifth of it.
pub const PLANNING_PER_MESSAGE: Duration = micros(10);

// The clock.

/// A longer gap between two readings of the clock means that the process was suspended.
pub const SUSPENSION: Duration = millis(300);
/// Readings are recorded at most this often, so that threads do not fight over the cache line.
pub const CLOCK_GRANULE: Duration = millis(5);
/// The kernel moves its coarse clock on at least this often.
pub const COARSE_TICK: Duration = millis(10);

// The monitor thread's sleeps. A post does not wake it, since that would cost a system call.

pub const IDLE_TICK: Duration = millis(200);
pub const BUSY_TICK: Duration = millis(50);
/// While a failure is being investigated or announced.
pub const ALERT_TICK: Duration = millis(10);
/// While it waits for a rank of this host to publish its state, or to make room for a message.
pub const LOCAL_TICK: Duration = millis(1);
/// A tick this late shows that the host is overloaded, so that a peer's silence proves nothing.
pub const STARVED: Duration = millis(100);

// Leases.

/// A rank that grants a lease aborts its transfers no sooner than this, unless the holder has been told.
pub const LEASE_GRACE: Duration = millis(500);
/// How long the holder relies on a lease.
pub const LEASE_TERM: Duration = millis(450);
/// Renewing this early means that ranks which exchange often never wait for a lease.
pub const LEASE_RENEWAL: Duration = millis(250);

// Finding the cause of a failure.

/// After this long a stuck operation's signatures go to peers on other hosts, since a mismatch may be the cause.
pub const ANNOUNCE_STUCK_AFTER: Duration = millis(100);
/// A peer's death is held back for this long, in case an earlier one, or a notice, explains it.
pub const LOSS_HOLD: Duration = millis(150);
/// Links that break within this time of each other show no order.
pub const SAME_MOMENT: Duration = millis(2);
/// How long a suspected failure waits for a peer's explanation.
pub const SUSPICION_HOLD: Duration = millis(400);
/// How long the two ends of a mismatch wait for their other peers to post, which shows the odd one out.
pub const WITNESS_HOLD: Duration = millis(150);
/// How long a rank has to say what it is waiting for.
pub const SILENCE: Duration = millis(400);
pub const SEARCH_LIMIT: Duration = millis(600);
/// For a search on behalf of another communicator.
pub const NESTED_SEARCH_LIMIT: Duration = millis(500);
/// A search that finds nobody may have caught ranks on the move, and is made again.
pub const SEARCH_RETRY: Duration = millis(100);

/// An entry in the log of replays may reach the host after the mark of that replay's end, but not so much later.
pub const LOG_LAG: Duration = millis(200);

// Announced delays.

/// A rank that has waited this long for a peer may have been held up by a delay, and may pass it on.
pub const LONG_WAIT: Duration = millis(100);
/// How often the news that a delay is under way goes round, and for how long it is then taken to hold.
pub const DELAY_NEWS_PERIOD: Duration = millis(500);
pub const DELAY_NEWS_LIFE: Duration = seconds(2);

// Announcing a failure.

/// Many hosts may find a failure at once. Each waits this long to hear of a lower rank that did, which then prints.
pub const ELECTION: Duration = millis(100);
/// How long peers get to acknowledge a notice before NCCL's own errors, or this rank's exit, reach them.
pub const NOTICE_PATIENCE: Duration = millis(500);
/// Callers learn of a failure once their rank has printed it and sent its notices, or else after this long.
pub const ANNOUNCEMENT_LIMIT: Duration = millis(150);
/// `gpuwire_abort` returns at once, so it gives the notices only this head start on the caller's exit.
pub const ABORT_HEAD_START: Duration = millis(3);
/// A rank that exits without printing lingers, or the launcher might kill the one that prints.
pub const EXIT_LINGER: Duration = millis(250);
/// A caller ends the process itself if the monitor thread has not by then.
pub const EXIT_LIMIT: Duration = seconds(2);
/// For so long after a communicator's failure, a rank's exit or stall on another is put down to that failure.
pub const CONSEQUENCE_LIMIT: Duration = seconds(5);

// Control links.

/// Links that take longer to come up in create are taken to be blocked.
pub const LINKING_LIMIT: Duration = seconds(30);
/// A connection that is not made by then is dialled afresh, since the kernel's own retries slow down.
pub const CONNECT_LIMIT: Duration = millis(500);
pub const MIN_REDIAL_PAUSE: Duration = millis(10);
pub const MAX_REDIAL_PAUSE: Duration = millis(500);
/// Bounds on how long the kernel lets a link be silent, and its shortest keepalive interval.
pub const MIN_LINK_SILENCE: Duration = millis(1500);
pub const MAX_LINK_SILENCE: Duration = seconds(60);
pub const MIN_KEEPALIVE: Duration = seconds(1);
/// How long a leaving rank waits for an answer to a goodbye that has reached the peer's host.
pub const GOODBYE_PATIENCE: Duration = millis(100);
/// After a failed accept, or the listener would keep the thread spinning.
pub const ACCEPT_PAUSE: Duration = seconds(1);

// Passing the time in a wait.

/// Most waits are over sooner, and need not tell the monitor.
pub const BRIEF_WAIT: Duration = millis(1);
pub const SPIN_WITH_SPARE_CORES: Duration = micros(400);
pub const YIELD_LIMIT: Duration = millis(2);
pub const MAX_POLL_SLEEP: Duration = millis(1);
pub const DEVICE_SPIN: Duration = micros(100);
/// With nothing moving in shared memory, a thread spins, then yields, then sleeps until a peer rings.
pub const HOST_SPIN: Duration = micros(4);
pub const HOST_YIELD: Duration = micros(200);
pub const HOST_SLEEP: Duration = millis(20);
/// Uncommitted posts that follow each other this closely find the NCCL thread awake.
pub const NCCL_THREAD_LINGER: Duration = micros(300);

// The caller's MPI.

/// A shorter wait leaves MPI alone.
pub const MPI_PROGRESS_AFTER: Duration = micros(100);
/// A call for progress that takes this long has moved data, and the wait then does not sleep for a while.
pub const MPI_BUSY_CALL: Duration = micros(5);
pub const MPI_BUSY_LINGER: Duration = micros(100);
/// A caller that has been out of gpuwire for this long is computing, and not polling.
pub const CALLER_AWAY: Duration = millis(100);
/// After a failure, what peers still send is thrown away until nothing has come for this long.
pub const MPI_SILENCE: Duration = millis(50);
/// How long destroy then waits for MPI to let go of the caller's buffers, which it may never do.
pub const MPI_RELEASE_PATIENCE: Duration = seconds(3);
/// How long create stays in MPI's reach for ranks that have yet to come out of its last round.
pub const LAST_ROUND_PATIENCE: Duration = millis(750);

// GPU resources.

/// How long create waits for a peer's test pattern, before it leaves that pair to another route.
pub const PROBE_PATIENCE: Duration = seconds(3);
/// How long a call stays for a free or a graph that it can do without.
pub const CLEANUP_PATIENCE: Duration = millis(50);
/// After a failure, an NCCL group gets this long to be queued, so that a capture can end in good order.
pub const NCCL_LAST_CHANCE: Duration = millis(50);
/// An NCCL thread that has not begun the abort by then is stuck, and the cleanup thread aborts instead.
pub const NCCL_STUCK_AFTER: Duration = millis(200);
/// The least that NCCL's finalize gets, however late destroy is.
pub const MIN_FINALIZE: Duration = millis(200);
/// NCCL's destroy can wait for peers that leave much later, and is then left to finish in the background.
pub const JOIN_PATIENCE: Duration = seconds(3);
/// At the process's exit: for exchanges in flight, and for an abort or destroy, which takes over 5 s on a crowded GPU.
pub const LAST_EXCHANGES: Duration = millis(200);
pub const TEARDOWN_AT_EXIT: Duration = seconds(10);

// Output.

/// How long a call waits for its report to be printed, and how long the process's exit does.
pub const PRINT_PATIENCE: Duration = millis(100);
pub const PRINT_AT_EXIT: Duration = millis(250);
/// For the trace file's lock: in create, after a failure, and at the end.
pub const TRACE_OPEN_PATIENCE: Duration = seconds(10);
pub const TRACE_SAVE_PATIENCE: Duration = millis(20);
pub const TRACE_CLOSE_PATIENCE: Duration = millis(500);

const fn sum<const N: usize>(parts: [Duration; N]) -> u128 {
    let (mut total, mut at) = (0, 0);
    while at < N {
        (total, at) = (total + parts[at].as_nanos(), at + 1);
    }
    total
}

macro_rules! assert_shorter {
    ($($part:ident),+ ; $whole:ident ; $why:literal) => {
        const _: () = assert!(sum([$($part),+]) < $whole.as_nanos(), $why);
    };
}

assert_shorter!(OVERTIME, TRACE_SAVE_PATIENCE, PRINT_PATIENCE; PROMISED; "a call that overruns still returns in time");
assert_shorter!(SEARCH_LIMIT, ALERT_TICK, ANNOUNCEMENT_LIMIT; OVERTIME; "a caller hears the search's verdict");
assert_shorter!(IDLE_TICK, SEARCH_LIMIT, ALERT_TICK, ELECTION; PROMISED; "an unattended stall is reported in time");
assert_shorter!(IDLE_TICK, LOSS_HOLD, ELECTION, PRINT_PATIENCE; PROMISED; "a death is reported in time");
assert_shorter!(IDLE_TICK, ANNOUNCE_STUCK_AFTER, BUSY_TICK, SUSPICION_HOLD, ELECTION; PROMISED; "so is a mismatch");
assert_shorter!(WITNESS_HOLD; SUSPICION_HOLD; "witnesses do not make a mismatch's report any later than that");
assert_shorter!(DELAY_NEWS_PERIOD, DELAY_NEWS_PERIOD, IDLE_TICK, SEARCH_LIMIT; DELAY_NEWS_LIFE; "one may be missed");
assert_shorter!(IDLE_TICK; NEARLY_DUE; "a wait that began with its operation gets the watchdog's verdict");
assert_shorter!(IDLE_TICK, CLOCK_GRANULE; SUSPENSION; "the monitor's sleep is no suspension");
assert_shorter!(HOST_SLEEP, CLOCK_GRANULE; SUSPENSION; "nor is a caller's");
assert_shorter!(IDLE_TICK, LOSS_HOLD; SUSPICION_HOLD; "a death explains the errors that it causes");
assert_shorter!(IDLE_TICK; SILENCE; "a rank of this host answers even if its wake-up is lost");
assert_shorter!(SILENCE, ALERT_TICK; NESTED_SEARCH_LIMIT; "every search outlasts a silent rank");
assert_shorter!(NESTED_SEARCH_LIMIT, ALERT_TICK; SEARCH_LIMIT; "a nested search ends before the one that asked");
assert_shorter!(LEASE_TERM; LEASE_GRACE; "a lease is safe between clocks that run at different rates");
assert_shorter!(LEASE_RENEWAL; LEASE_TERM; "a fresh lease needs no renewal");
assert_shorter!(ELECTION, ALERT_TICK; ANNOUNCEMENT_LIMIT; "the report is printed before callers can exit");
assert_shorter!(ELECTION, PRINT_PATIENCE; EXIT_LINGER; "the report is printed before any rank exits");
assert_shorter!(LEASE_GRACE, TRACE_CLOSE_PATIENCE, PRINT_AT_EXIT, EXIT_LINGER; EXIT_LIMIT; "the monitor exits first");
assert_shorter!(NCCL_LAST_CHANCE; NCCL_STUCK_AFTER; "an NCCL thread that is only polling aborts by itself");
assert_shorter!(EXIT_LIMIT; CONSEQUENCE_LIMIT; "a rank that exits for a failure is not blamed");
assert_shorter!(BUSY_TICK, MAX_POLL_SLEEP; CALLER_AWAY; "a caller that waits is never taken to be away");
assert_shorter!(LAST_ROUND_PATIENCE; PROMISED; "create's last step ends in time");
