//! Layouts, messages, schedules and topology. Nothing here touches memory, the network or CUDA.

pub mod exact_sum;
pub mod location;
pub mod overlap;

mod buffer;
mod collective;
mod distribution;
mod envelope;
mod exchange;
mod irregular;
mod label;
mod layout;
mod message;
mod partial_sums;
mod reduction;
mod schedule;
mod slots;
mod stage;
mod token;
mod topology;
mod transport;

pub use buffer::{Buffer, Memory, Permission};
pub use collective::Collective;
pub use envelope::{Envelope, MessageSize, Purpose};
pub use exchange::Exchange;
pub use irregular::{Accumulation, BadCount, Detail, IndexList, MessageList, Placed};
pub use label::{CallKind, GroupLabel, Label, Name, Origin};
pub use layout::{Axis, Layout, MAX_DIMS, Row, Shape};
pub use message::{Allocation, DeviceBuffer, Direction, Message};
pub use reduction::{Element, Operator, Reduction};
pub use schedule::Schedule;
pub use slots::{ALIGNMENT, COUNT_HEADER_BYTES, Cursor, Piece, header_bytes, packed_bytes};
pub use stage::{Combine, Flow, InPlace, Stage, Summation};
pub use token::Token;
pub use topology::{Identity, LocalRank, Member, Topology};
pub use transport::{MemoryKind, Transport};
