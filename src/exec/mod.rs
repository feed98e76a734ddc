//! The one executor. It numbers operations, merges the routes' parts into one plan, orders it on a stream or gives it
//! to the host's engine, and waits for it.

mod backends;
mod callers_mpi;
mod capturing;
mod collective_planning;
mod device;
mod executor;
mod host;
mod messages;
mod placement;
mod planning;
mod recent_plans;
mod trace;
mod trace_file;

pub use backends::{Backends, Holder, Libraries, SharedLayout};
pub use capturing::CapturedPlan;
pub use collective_planning::{OperandPlace, Operands};
pub use device::{CapturedEnd, StreamOrder};
pub use executor::{CallTimes, Executor};
pub use messages::Messages;
pub use placement::own_memory;
pub use planning::Plan;
pub use trace::Trace;
