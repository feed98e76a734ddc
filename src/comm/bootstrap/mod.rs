//! Brings a communicator up, in rounds of the caller's allreduce.

mod agreement;
mod create;
mod handshake;
mod local;
mod rounds;
mod shared_memory;

pub use create::create;
