//! A route's share of an operation on device memory.

use super::host_part::OwnMemory;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::Stream;
use crate::gpu::kernel::CopyTask;
use crate::matching::Request;
use crate::model::{Buffer, Collective, DeviceBuffer, Stage};
use std::sync::Arc;

/// Sets of peers on this host, a bit for each local rank.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SlotPeers {
    /// Each needs a free slot, and gets one filled.
    pub sending_to: u64,
    /// Each must have filled a slot, which is then freed.
    pub receiving_from: u64,
    /// Each must have freed every slot, and so have finished reading this rank's own buffers.
    pub outlasting: u64,
}

/// Waits that a kernel does itself, by spinning, and the stream therefore need not.
#[derive(Clone, Copy, Default)]
pub struct Spinning {
    /// A kernel waits for this launch's slots to be filled: its own, or the one before.
    pub is_awaited: bool,
    /// Peers to outlast, and peers whose next slot to wait for, at the end.
    pub awaited: [u64; 2],
    /// If not 0, so many copies send, and the rest receive when the wait between is over.
    pub early_copies: usize,
}

/// One launch of the kernel.
#[derive(Default)]
pub struct LaunchPlan {
    pub copies: Vec<CopyTask>,
    pub peers: SlotPeers,
    pub spinning: Spinning,
}

#[derive(Default)]
pub struct DevicePart {
    /// The first packs, and waits for no peer's part in this operation. The transfer follows it.
    pub launches: Vec<LaunchPlan>,
    pub transfer: Option<Arc<dyn Transfer>>,
    pub rounds: Option<HostRounds>,
    /// Needed if any launch has peers.
    pub slots: Option<Arc<dyn SlotWaits>>,
    /// What the launches use, and must outlive them.
    pub resources: Vec<Box<dyn Send + Sync>>,
}

/// Work on pinned memory that the host does between launches. Launch n packs round n, and launch n + `lag` unpacks it.
pub struct HostRounds {
    /// For each round.
    pub stages: Vec<Vec<Stage<Buffer>>>,
    pub lag: usize,
    pub memory: OwnMemory,
}

/// Holds a stream until peers have filled or freed slots.
pub trait SlotWaits: Send + Sync {
    fn slot_bytes(&self) -> u32;

    /// Queues the waits that are not already over. `opening` is the number of an operation that begins with them.
    fn enqueue(&self, peers: SlotPeers, opening: Option<u64>, stream: Stream) -> Result<()>;

    /// Takes account of a launch that is being queued.
    fn count(&self, peers: SlotPeers);
}

pub type Enqueue = Box<dyn FnOnce(Stream) -> Result<()> + Send>;
pub type GraphLaunch = Box<dyn Fn(Stream) -> Result<()> + Send + Sync>;

/// Work that another library queues between two of our launches, from a thread of the route's.
pub trait Transfer: Send + Sync {
    /// Its share of `MAX_LOAD`.
    fn load(&self) -> usize;

    /// Whether a committed operation may hold it in a graph. The same at both ends.
    fn can_be_captured(&self) -> bool;

    /// Returns when it is on the stream.
    fn enqueue(self: Arc<Self>, number: u64, stream: Stream, deadline: Time) -> Result<()>;

    /// Records it, between `before` and `after`, as a graph that the route destroys if it is halted.
    fn capture(self: Arc<Self>, before: Enqueue, after: Enqueue, deadline: Time) -> Result<GraphLaunch>;
}

/// What one launch of a plan takes.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// Its share of `MAX_LOAD`.
    pub load: usize,
    /// Another thread will add to the stream, and could not name a per-thread one.
    pub needs_own_stream: bool,
}

/// A whole operation, ready to be launched any number of times. It marks its own start and end in `Progress`.
pub trait DevicePlan: Send + Sync {
    /// The most of `MAX_LOAD` that a launch can take.
    fn load(&self) -> usize;

    /// Called when the operation has its number, with no lock held.
    fn before_launch(&self, request: &Request, deadline: Time) -> Result<Footprint>;

    /// The context is current.
    fn enqueue(&self, request: &Request, stream: Stream, deadline: Time) -> Result<()>;
}

/// A route's own collectives, which check by themselves that no rank has aborted or posted something else.
pub trait OwnCollectives: Send + Sync {
    /// `call` is not pairwise. With `rounded` it reduces the device's wide sum, and stores the nearest double there.
    fn plan(
        self: Arc<Self>,
        call: Collective,
        buffers: [DeviceBuffer; 2],
        rounded: Option<DeviceBuffer>,
        signature: u64,
    ) -> Arc<dyn DevicePlan>;
}
