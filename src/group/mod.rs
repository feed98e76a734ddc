//! Messages, their layouts, and the rules by which they match. Nothing here touches memory or CUDA.

mod exchange;
mod layout;
mod manifest;
mod overlap;
mod reduction;

pub use exchange::{Allocation, Direction, Exchange, Leg, Message};
pub use layout::{Layout, MAX_DIMS, Row};
pub use manifest::{Manifest, Purpose};
pub use reduction::{Element, Operation, Reduction, Step};
