//! Runs operations on device memory, in stream order.

mod merge;
mod plan;
mod queue;
mod replay;
mod streams;

pub use queue::DeviceQueue;
pub use streams::StreamOrder;
