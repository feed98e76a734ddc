//! A route's share of an operation on device memory.

use super::host_part::OwnMemory;
use super::interface::{Planning, Retained};
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::Stream;
use crate::gpu::kernel::CopyTask;
use crate::matching::Request;
use crate::model::{Buffer, Collective, DeviceBuffer, Stage};
use crate::monitor::Awaited;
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
    pub flagged: Option<Box<dyn FlaggedLaunch>>,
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

/// A kernel that waits for its peers by itself.
pub trait FlaggedLaunch: Send + Sync {
    /// `number` is as in `Status`. The context must be current.
    fn enqueue(&self, marks: u32, number: u64, stream: Stream) -> Result<()>;

    /// As `LaunchTable::move_to_device`, for any that it reads.
    fn move_tables(&self) -> Result<()> {
        Ok(())
    }

    /// Has it wait too until these peers, as in `SlotPeers`, have filled their next slots. Says whether it can.
    fn await_slots(&mut self, _peers: u64) -> bool {
        false
    }
}

/// One operation on its way to a stream.
#[derive(Clone, Copy)]
pub struct Submission {
    pub number: u64,
    /// The GPU counts only its own operations.
    pub number_on_gpu: u64,
    /// A kernel of ours ends the one before, and so leaves its number for a graph to find.
    pub follows_kernel: bool,
    /// For `Marks::KernelsOrEvent`.
    pub ends_by_event: bool,
    pub stream: Stream,
    pub deadline: Time,
}

impl Submission {
    /// For the caller's graph, whose replays number themselves.
    pub fn captured(stream: Stream, deadline: Time) -> Submission {
        Submission { number: 0, number_on_gpu: 0, follows_kernel: false, ends_by_event: false, stream, deadline }
    }

    pub fn awaited(self) -> Awaited {
        if self.number == 0 { Awaited::Capture } else { Awaited::Operation(self.number) }
    }
}

/// The streams that a plan can go on.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum UsableStreams {
    #[default]
    Any,
    /// Another thread will add to the stream, and could not name a per-thread one.
    NotPerThread,
    /// It may be added to after the call has returned, when the caller could have destroyed a stream of its own.
    OnlyOurs,
}

/// Our launches on either side of a transfer. `number` is as in `Status`, and the context must be current.
pub trait LaunchesAround: Send + Sync {
    fn before(&self, number: u64, stream: Stream) -> Result<()>;
    fn after(&self, number: u64, stream: Stream) -> Result<()>;
}

/// Says whether there was a graph to launch.
pub type GraphLaunch = Box<dyn Fn(Stream) -> Result<bool> + Send + Sync>;

/// Work that another library queues between two of our launches, from a thread of the route's.
pub trait Transfer: Send + Sync {
    fn streams(&self) -> UsableStreams;

    /// Returns when it is on the stream. Launches are quicker from the thread that has made the last one.
    fn enqueue(self: Arc<Self>, around: Option<Arc<dyn LaunchesAround>>, submission: Submission) -> Result<()>;

    /// What a graph of the caller's must hold for as long as it has this transfer.
    fn graph_hold(&self) -> Retained;

    /// Whether to try `record`, in a commit.
    fn gains_from_graph(&self) -> bool;

    /// Records it, with the launches around it, as a graph that the route destroys if it is halted. There is none unless
    /// it works whether or not the peers replay one too.
    fn record(self: Arc<Self>, around: Arc<dyn LaunchesAround>, deadline: Time) -> Result<Option<GraphLaunch>>;
}

/// What one launch of a plan takes.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// Its share of `MAX_LOAD`.
    pub load: usize,
    pub streams: UsableStreams,
    pub marks: Marks,
}

/// How the host learns that an operation has begun, and has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Marks {
    /// Its kernels write that in `Progress`.
    Kernels,
    /// The same, but it can leave the end to its event.
    KernelsOrEvent,
    /// It has no kernel of ours to say so.
    Events,
}

/// A whole operation, ready to be launched any number of times.
pub trait DevicePlan: Send + Sync {
    /// The most of `MAX_LOAD` that a launch can take.
    fn load(&self) -> usize;

    /// Whether all of it is queued by a thread of the route's, which serves `Device::early_start` first.
    fn is_queued_by_worker(&self) -> bool {
        false
    }

    /// Called when the operation has its number, with no lock held.
    fn before_launch(&self, request: &Request, deadline: Time) -> Result<Footprint>;

    /// The context is current.
    fn enqueue(&self, submission: Submission) -> Result<()>;

    /// As `Transfer::graph_hold`, if another library has a part in it.
    fn graph_hold(&self) -> Option<Retained> {
        None
    }
}

/// A route's own collectives, which check by themselves that no rank has aborted or posted something else.
pub trait OwnCollectives: Send + Sync {
    /// The call, which comes with its buffers and its signature, is not pairwise. With `rounded` it reduces the device's
    /// wide sum, and stores the nearest double there. `barrier` compares the signatures of all ranks, should it need that.
    fn plan(
        &self,
        call: (Collective, [DeviceBuffer; 2], u64),
        rounded: Option<DeviceBuffer>,
        barrier: Option<Box<dyn FlaggedLaunch>>,
        planning: Planning,
    ) -> Result<Arc<dyn DevicePlan>>;

    /// As `Route::retained`.
    fn retained(&self) -> Retained;
}
