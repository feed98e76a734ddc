//! Timeouts, deadlines, and how to pass the time until one.

use crate::error::{Error, Result};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// About 30 years. Anything longer means never, and adding it to the clock cannot overflow.
const NEVER_S: f64 = 1e9;

/// A positive number of seconds, possibly infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeout(f64);

impl Timeout {
    pub const DEFAULT: Timeout = Timeout(300.0);

    /// `None` for zero, whose meaning is the caller's.
    pub fn from_seconds(seconds: f64) -> Result<Option<Timeout>> {
        if seconds.is_nan() || seconds < 0.0 {
            return Err(Error::argument(format!(
                "a timeout of {seconds} s: it must not be negative or NaN (INFINITY means never)"
            )));
        }
        Ok((seconds > 0.0).then_some(Timeout(if seconds < NEVER_S { seconds } else { f64::INFINITY })))
    }

    pub fn seconds(self) -> f64 {
        self.0
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs_f64(self.0.min(NEVER_S))
    }

    pub fn deadline(self) -> Instant {
        Instant::now() + self.duration()
    }

    /// For a step of create: early enough to say why before the other ranks' callbacks give up.
    pub fn step_deadline(self) -> Instant {
        Instant::now() + self.duration() / 4 * 3
    }

    pub fn to_bits(self) -> u64 {
        self.0.to_bits()
    }

    pub fn from_bits(bits: u64) -> Timeout {
        Timeout(f64::from_bits(bits))
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 < 1.0 { write!(f, "{} s", self.0) } else { write!(f, "{:.1} s", self.0) }
    }
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn never() -> Instant {
    Timeout(f64::INFINITY).deadline()
}

pub fn until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

/// Passes the time in a wait that nothing can signal: it spins, then yields the core, and later sleeps.
pub fn pause(waited: Duration) {
    // A rank that is bound to a core or two shares them with the very threads that it waits for.
    static HAS_SPARE_CORES: LazyLock<bool> =
        LazyLock::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() >= 4));
    if waited < Duration::from_micros(400) && *HAS_SPARE_CORES {
        std::hint::spin_loop();
    } else if waited < millis(2) {
        thread::yield_now();
    } else {
        // Oversleeping then costs under 1% of the wait.
        thread::sleep((waited / 128).min(millis(1)));
    }
}

/// Polls until `ready` or the deadline, and says which came first.
pub fn poll_until(deadline: Instant, mut ready: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !ready() {
        let now = Instant::now();
        if now >= deadline {
            return false;
        }
        pause(now - began);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn huge_means_never_and_nonsense_is_refused() {
        for huge in [1e9, 1e300, f64::INFINITY] {
            let timeout = Timeout::from_seconds(huge).unwrap().unwrap();
            assert_eq!(timeout.seconds(), f64::INFINITY);
            assert!(until(timeout.deadline()) > Duration::from_secs(900_000_000));
        }
        assert_eq!(Timeout::from_seconds(0.0), Ok(None));
        for bad in [-1e-9, f64::NAN, f64::NEG_INFINITY] {
            assert!(Timeout::from_seconds(bad).is_err());
        }
    }
}
