//! gpuwire moves GPU buffers between the ranks of an MPI simulation. docs/architecture.md is the map.
//!
//! Each folder imports only from those listed below it, which tests/imports.rs checks.

#[allow(unsafe_code)]
mod capi;

mod comm;

mod exec;

mod route;

mod monitor;

mod control;

mod matching;

#[allow(unsafe_code)]
mod gpu;

#[allow(unsafe_code)]
mod mpi;

mod model;

mod logging;

#[allow(unsafe_code)]
mod os;

mod clock;
mod error;
mod hash;
mod sync;
mod text;
mod timing;

#[cfg(fuzzing)]
pub use monitor::fuzzing::parse_control_bytes;

/// A rank of a communicator.
type Rank = u32;
