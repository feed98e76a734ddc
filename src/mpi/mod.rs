//! The caller's MPI, reached through a table of callbacks, and only where its thread level allows.

mod access;
mod callbacks;
mod transfers;

pub use access::{InMpi, Mpi, Reservation};
pub use callbacks::{Callbacks, ThreadLevel};
pub use transfers::{ANY, MAX_TAG, MpiRequest};
