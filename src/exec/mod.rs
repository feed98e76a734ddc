//! The one executor. It numbers operations, merges the routes' parts into one plan, orders it on a stream or gives it
//! to the host's engine, and waits for it.

mod backends;
mod callers_mpi;
mod device;
mod executor;
mod host;
mod messages;
mod planning;
mod trace;
mod trace_file;

pub use backends::{Backends, Holder, Libraries, SharedLayout};
pub use device::StreamOrder;
pub use executor::Executor;
pub use messages::Messages;
pub use planning::{Operands, Plan};
pub use trace::Trace;
