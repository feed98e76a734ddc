//! The failure logic, as a pure state machine: `step(event, now)` gives actions.
//!
//! It reads no clock, takes no lock and does no I/O, so the simulation runs the very code that a job does. Its one
//! other input is the signatures that peers on the host write beside its queue.

mod aftermath;
mod callers_mpi;
mod delay;
mod dispute;
mod event;
mod lease;
mod leaving;
mod links;
mod losses;
mod messages;
mod replays;
mod search;
mod state;
mod step;
mod watchdog;

pub use event::{Action, BlockedCall, Delay, Event, Requester};
pub use state::{Captured, Machine, Outcome};
