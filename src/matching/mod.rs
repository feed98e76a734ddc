//! Sequence numbers and signatures: what this rank has posted to each peer, and whether the peer posted the same.

mod channel;
mod description;
mod history;
mod operation;
mod pairs;
mod progress;
mod queue;
mod replay_log;
mod signatures;

pub use channel::{Channel, REPLAYED, first_of};
pub use description::LastPost;
pub use operation::{Guarantees, Leg, Operation, Post, Request};
pub use pairs::{Pair, Pairs};
pub use progress::{Position, Progress};
pub use queue::{MAX_UNFINISHED, Queue};
pub use replay_log::ReplayLog;
