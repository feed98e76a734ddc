//! Layouts, messages, schedules and topology. Nothing here touches memory, the network or CUDA.

mod buffer;
mod envelope;
mod exchange;
mod label;
mod layout;
mod message;
mod overlap;
mod partial_sums;
mod reduction;
mod schedule;
mod slots;
mod stage;
mod token;
mod topology;
mod transport;

pub use buffer::{Buffer, Memory};
pub use envelope::{Envelope, Purpose};
pub use exchange::Exchange;
pub use label::{CallKind, GroupLabel, Label, Name, Origin};
pub use layout::{Layout, MAX_DIMS, Row};
pub use message::{Allocation, DeviceBuffer, Direction, Message};
pub use reduction::{Element, Operator, Reduction};
pub use schedule::Schedule;
pub use slots::{ALIGNMENT, Cursor, Piece};
pub use stage::{Combine, Flow, Stage, Summation};
pub use token::Token;
pub use topology::{Identity, LocalRank, Member, Topology};
pub use transport::{MemoryKind, Transport};
