//! The caller's MPI, reached through a table of callbacks, and only where its thread level allows.

mod access;
mod attachment;
mod callbacks;
mod transfers;

pub use access::{InMpi, Mpi, Reservation};
pub use callbacks::{Callbacks, ThreadLevel};
pub use transfers::{ANY, MAX_PACKET_BYTES, MAX_TAG, MpiRequest};
