//! Everything that keeps a communicator from hanging or lying, and that says who is at fault.
//!
//! `machine` makes every decision, as a pure function of events and the time. The rest feeds it and carries out its
//! actions. Nothing here calls CUDA: an application stuck behind an exchange may be holding the driver's lock.

mod diagnosis;
mod handle;
mod machine;
mod mismatch;
mod posting;
mod registry;
mod replays;
mod report;
mod stall;
mod thread;
mod waiting;

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod wire_tests;

pub use handle::{EXIT_STATUS, Monitor, MonitorSettings, Supervised, await_report, exit_after_failure, print_failure};
pub use registry::expect_delay;
pub use replays::CapturedId;
pub use thread::{Sockets, start};
pub use waiting::Awaited;
