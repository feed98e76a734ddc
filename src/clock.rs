//! Time, timeouts, and how to pass the time until a deadline.
//!
//! Deadlines are on a clock that stands still while the process is suspended, as by a scheduler or Ctrl-Z.

use crate::error::{Error, Result};
use crate::timing::{
    CLOCK_GRANULE, COARSE_TICK, DEFAULT_TIMEOUT, MAX_POLL_SLEEP, NEVER, SPIN_WITH_SPARE_CORES, SUSPENSION, YIELD_LIMIT,
};
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{fmt, thread};

static CLOCK: RunningClock = RunningClock::new();

/// Nanoseconds for which the process has been running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    pub const NEVER: Time = Time(u64::MAX);

    pub fn now() -> Time {
        Now::read().time
    }

    /// No earlier than `now`, and at most `COARSE_TICK` later. It is several times as quick to read.
    pub fn soon() -> Time {
        let coarse = || clock_gettime(ClockId::CLOCK_MONOTONIC_COARSE).expect("Linux has this clock").into();
        CLOCK.read(coarse).time + COARSE_TICK
    }

    pub fn elapsed(self) -> Duration {
        Time::now() - self
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(duration.as_nanos() as u64))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is later.
    fn sub(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Now {
    pub time: Time,
    /// The host's monotonic clock, which runs on through a suspension, as other hosts do.
    pub monotonic: Duration,
}

impl Now {
    pub fn read() -> Now {
        CLOCK.read(monotonic)
    }
}

pub fn monotonic() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has this clock").into()
}

/// Takes a long gap between readings for a suspension. Every wait, and every monitor thread, reads it far more often.
pub struct RunningClock {
    /// Nanoseconds that the monotonic clock is ahead.
    suspended: AtomicU64,
    latest: AtomicU64,
}

impl RunningClock {
    pub const fn new() -> RunningClock {
        RunningClock { suspended: AtomicU64::new(0), latest: AtomicU64::new(0) }
    }

    pub fn read(&self, monotonic: impl Fn() -> Duration) -> Now {
        loop {
            // In this order, a suspension between any two of the three reads is either seen or harmless.
            let (suspended, monotonic, latest) = (self.suspended.load(SeqCst), monotonic(), self.latest.load(SeqCst));
            let time = Time((monotonic.as_nanos() as u64).saturating_sub(suspended));
            let gap = time.0.saturating_sub(latest);
            if gap > SUSPENSION.as_nanos() as u64 {
                // Readings up to a granule past `latest` went unrecorded, and the clock must not fall behind them.
                let credit = gap - CLOCK_GRANULE.as_nanos() as u64;
                // If this fails, another thread has accounted for the same gap.
                let _ = self.suspended.compare_exchange(suspended, suspended + credit, SeqCst, SeqCst);
                continue;
            }
            if gap >= CLOCK_GRANULE.as_nanos() as u64 {
                self.latest.fetch_max(time.0, SeqCst);
            }
            // A thread that was suspended before it recorded its reading may have moved `latest` ahead.
            return Now { time: time.max(Time(latest)), monotonic };
        }
    }
}

/// A positive time to wait, possibly for ever.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeout {
    nanos: u64,
}

impl Timeout {
    pub const DEFAULT: Timeout = Timeout::from_nanos(DEFAULT_TIMEOUT.as_nanos() as u64);

    /// `None` for zero, whose meaning is the caller's.
    pub fn from_seconds(seconds: f64) -> Result<Option<Timeout>> {
        if seconds.is_nan() || seconds < 0.0 {
            return Err(Error::argument(format!(
                "a timeout of {seconds} s: it must not be negative or NaN (INFINITY means never)"
            )));
        }
        let duration = Duration::from_secs_f64(seconds.min(NEVER.as_secs_f64()));
        Ok((seconds > 0.0).then_some(Timeout::from_nanos((duration.as_nanos() as u64).max(1))))
    }

    pub const fn from_nanos(nanos: u64) -> Timeout {
        Timeout { nanos }
    }

    pub fn nanos(self) -> u64 {
        self.nanos
    }

    pub fn is_never(self) -> bool {
        self.duration() >= NEVER
    }

    pub fn seconds(self) -> f64 {
        if self.is_never() { f64::INFINITY } else { self.nanos as f64 / 1e9 }
    }

    pub fn duration(self) -> Duration {
        Duration::from_nanos(self.nanos)
    }

    pub fn deadline(self) -> Time {
        Time::now() + self.duration()
    }

    /// For a step of create: short enough to say why before the other ranks' callbacks give up.
    pub fn of_a_step(self) -> Timeout {
        if self.is_never() { self } else { Timeout::from_nanos((self.nanos / 4 * 3).max(1)) }
    }

    pub fn step_deadline(self) -> Time {
        self.of_a_step().deadline()
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.seconds();
        if seconds < 1.0 { write!(f, "{seconds} s") } else { write!(f, "{seconds:.1} s") }
    }
}

/// A rank that is bound to a core or two shares them with the very threads that it waits for.
static HAS_SPARE_CORES: LazyLock<bool> =
    LazyLock::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() >= 4));

/// Polls for a microsecond or two, with no look at the clock in between to delay the answer.
#[inline]
pub fn spin_until(is_ready: impl Fn() -> bool) -> bool {
    let polls = if *HAS_SPARE_CORES { 32 } else { 1 };
    (0..polls).any(|_| {
        is_ready() || {
            std::hint::spin_loop();
            false
        }
    })
}

/// Passes the time in a wait that nothing can signal: it spins, then yields the core, and later sleeps.
pub fn pause(waited: Duration) {
    if waited < SPIN_WITH_SPARE_CORES && *HAS_SPARE_CORES {
        std::hint::spin_loop();
    } else if waited < YIELD_LIMIT {
        thread::yield_now();
    } else {
        // Oversleeping then costs under 1% of the wait.
        thread::sleep((waited / 128).min(MAX_POLL_SLEEP));
    }
}

/// Polls until there is a value, or gives `None` at the deadline.
pub fn poll_for<T>(deadline: Time, poll: impl FnMut() -> Option<T>) -> Option<T> {
    poll_with(deadline, poll, pause)
}

/// Like `poll_for`. Between polls `idle` gets the time waited so far.
pub fn poll_with<T>(deadline: Time, mut poll: impl FnMut() -> Option<T>, idle: impl Fn(Duration)) -> Option<T> {
    let began = Time::now();
    loop {
        if let Some(value) = poll() {
            return Some(value);
        }
        let now = Time::now();
        if now >= deadline {
            return None;
        }
        idle(now - began);
    }
}

/// Polls until `ready` or the deadline, and says which came first.
pub fn poll_until(deadline: Time, mut ready: impl FnMut() -> bool) -> bool {
    poll_for(deadline, || ready().then_some(())).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn huge_means_never_and_nonsense_is_refused() {
        for huge in [1e9, 1e300, f64::INFINITY] {
            let timeout = Timeout::from_seconds(huge).unwrap().unwrap();
            assert_eq!(timeout.seconds(), f64::INFINITY);
            assert!(timeout.deadline() - Time::now() > Duration::from_secs(900_000_000));
        }
        assert_eq!(Timeout::from_seconds(0.0), Ok(None));
        for bad in [-1e-9, f64::NAN, f64::NEG_INFINITY] {
            assert!(Timeout::from_seconds(bad).is_err());
        }
    }

    #[test]
    fn suspended_time_does_not_count() {
        let clock = RunningClock::new();
        let read = |millis| clock.read(|| Duration::from_millis(millis)).time - Time::default();
        let running = [7000, 7200, 7450, 60_000, 60_100].map(read);
        assert_eq!(running, [5, 205, 455, 460, 560].map(Duration::from_millis));
    }

    #[test]
    fn it_never_runs_backwards_and_never_stands_still() {
        let clock = RunningClock::new();
        let running =
            [7000, 7004, 60_000, 61_000, 62_000].map(|millis| clock.read(|| Duration::from_millis(millis)).time);
        assert!(running.is_sorted_by(|earlier, later| earlier < later), "{running:?}");
    }
}
