//! Runs operations on device memory, in stream order.

mod merge;
mod plan;
mod queue;
mod replay;
mod staged;
mod streams;

pub use queue::{DeviceQueue, DeviceWork};
pub use streams::StreamOrder;
