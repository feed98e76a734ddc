//! Small frames and small collectives between ranks of a host, in one launch of flagged stores.
//!
//! Its kernels spin, so it is used only where the peers' kernels run meanwhile. It takes what is small from whichever
//! route reaches the peer otherwise, and is the only part of `direct` that runs beside NCCL.

mod collective;
mod exchange;
mod layout;
mod probe;
mod rounds;
mod route;
mod selection;
mod setup;

pub use route::Flagged;
pub use selection::FlaggedPeers;
pub use setup::{FlaggedSetup, FlaggedUse};
