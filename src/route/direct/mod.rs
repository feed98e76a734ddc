//! Device memory between the ranks of one host, which may share a GPU, with our own kernels.
//!
//! Each rank owns an inbox with two slots for every peer, which that peer's kernels fill. Counters in shared host
//! memory say which slots are full. Streams wait on them without a kernel, so processes that take turns on a GPU
//! hand it over at once.

mod counters;
pub mod flagged;
mod inbox;
mod rounds;
mod route;
mod single_copy;

pub use counters::shared_bytes;
pub use route::Direct;
