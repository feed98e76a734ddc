//! Host memory between the ranks of one host, through a ring in shared memory for each channel.

mod channel;
mod layout;
mod ring;
mod route;
mod single_copy;

pub use layout::ring_bytes;
pub use route::Shm;
