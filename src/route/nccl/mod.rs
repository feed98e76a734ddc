//! Device memory over NCCL, on any number of hosts.

mod abort_handle;
mod captured_memory;
mod collective;
mod connections;
mod ending;
mod frames;
mod reduction;
mod route;
mod scratch;
mod session;
mod split;
mod transfer;

pub use reduction::NcclReducer;
pub use route::NcclRoute;
pub use split::NcclSplit;
