//! Runs operations on device memory, in stream order.

mod graphs;
mod merge;
mod plan;
mod queue;
mod replay;
mod staged;
mod streams;
mod summing;

pub use graphs::{CapturedEnd, CapturedWork};
pub use queue::{DeviceExtras, DeviceQueue, DeviceWork};
pub use streams::StreamOrder;
