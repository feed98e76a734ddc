//! How bytes reach one peer. A route plans its share of an operation, and the executor merges and runs the shares.

pub mod device;
pub mod direct;
mod gather;
pub mod host_arithmetic;
pub mod host_copy;
pub mod mpi;
pub mod nccl;
pub mod shm;

mod device_part;
mod host_part;
mod interface;
mod select;

pub use device_part::{
    DevicePart, DevicePlan, FlaggedLaunch, Footprint, GraphLaunch, HostRounds, LaunchPlan, LaunchesAround, Marks,
    OwnCollectives, SlotPeers, SlotWaits, Spinning, Submission, Transfer, UsableStreams,
};
pub use host_part::{HostFlow, HostPart, HostStage, OwnMemory};
pub use interface::{AddressExchange, Planning, Retained};
pub use select::{MpiReach, RouteKind, Routes, Routing};
