//! Device memory over NCCL, on any number of hosts.

mod connections;
mod frames;
mod reduction;
mod route;
mod session;
mod transfer;

pub use reduction::NcclReducer;
pub use route::NcclRoute;
