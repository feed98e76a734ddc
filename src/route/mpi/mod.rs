//! Any memory to any peer, through the caller's MPI. Device memory passes through pinned host memory.

mod channel;
mod packets;
#[allow(unsafe_code)]
mod requests;
mod route;
mod staging;

pub use route::MpiRoute;
pub use staging::Staging;
