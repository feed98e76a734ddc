//! Device memory over NCCL, on any number of hosts.

mod abort_handle;
mod call_slot;
mod captured_memory;
mod carrier;
mod collective_steps;
mod collectives;
mod connections;
mod ending;
mod frames;
mod graph_use;
mod route;
mod scratch;
mod session;
mod split;
mod submitting;
mod transfer;

pub use collectives::NcclCollectives;
pub use route::NcclRoute;
pub use split::NcclSplit;
