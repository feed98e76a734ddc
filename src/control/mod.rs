//! How ranks reach each other outside the payload, and what they can say. The monitor decides what to say.
//!
//! The ranks of a host share a control block and exchange datagrams. Between hosts there are TCP links.

mod block;
mod failure;
mod frame;
pub mod interface;
mod link;
mod links;
mod local;
mod message;
mod wait_state;

pub use block::ControlBlock;
pub use failure::{Cause, EarlierFailure, Failure};
pub use link::tolerated_silence;
pub use links::{LinkEvent, LinkLoss, Links, Listener};
pub use local::LocalSocket;
pub use message::{ControlMessage, Description, Finding, Probe, Witnesses};
pub use wait_state::{ChannelState, Edge, Overrun, WaitState};

#[cfg(test)]
pub use frame::{Greeting, MAX_FRAME_BYTES, encode as encode_frame};
#[cfg(any(test, fuzzing))]
pub use link::Link;
