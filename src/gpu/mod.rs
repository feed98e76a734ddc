//! The CUDA driver, NCCL and our kernel, behind safe interfaces. Both libraries are loaded at run time.
//!
//! Addresses that the GPU will use are plain integers here: whoever builds a launch answers for them.

mod context;
mod driver;
pub mod kernel;
mod memory;
pub mod nccl;
mod pointer;
mod stream;

pub use context::Context;
pub use driver::Driver;
pub use memory::{DeviceMemory, Import, IpcHandle, PinnedMemory, Plain, Registration};
pub use pointer::Residence;
pub use stream::{Event, Graph, MemoryOperation, OwnStream, Stream};
