//! Device memory over NCCL, on any number of hosts.

mod abort_handle;
mod carrier;
mod collectives;
mod connections;
mod ending;
mod frames;
mod route;
mod scratch;
mod session;
mod split;
mod transfer;

pub use collectives::NcclCollectives;
pub use route::NcclRoute;
pub use split::NcclSplit;
