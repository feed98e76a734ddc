//! The CUDA driver, NCCL and our kernel, behind safe interfaces. Both libraries are loaded at run time.
//!
//! Addresses that the GPU will use are plain integers here: whoever builds a launch answers for them.

mod capture;
mod context;
mod driver;
pub mod flagged;
pub mod kernel;
mod memory;
pub mod nccl;
mod nccl_variables;
mod pointer;
mod shareable;
mod stream;

pub use capture::Capture;
pub use context::Context;
pub use driver::{Driver, IpcHandle};
pub use memory::{DeviceMemory, Import, PinnedMemory, Plain, Registration};
pub use nccl_variables::NcclVariables;
pub use pointer::Residence;
pub use shareable::SharedMapping;
pub use stream::{CudaEvent, Graph, MemoryOperation, OwnStream, Recorded, Stream};
