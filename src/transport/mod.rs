//! The three ways of moving bytes, behind one trait.

mod device;
mod host;
mod ipc;
mod nccl;
mod slots;

pub use host::{admit_host_memory, copy_host_memory};
pub use nccl::hold_exit;

use crate::error::Result;
use crate::gpu::nccl::Nccl;
use crate::gpu::{Context, Stream};
use crate::group::{Allocation, Exchange, Layout, Reduction};
use crate::health::{Health, Itinerary, Ticket};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

/// The discriminants are the ABI's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Nccl = 1,
    Ipc,
    Host,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Kind::Nccl, Kind::Ipc, Kind::Host];

    pub fn from_number(number: i64) -> Option<Kind> {
        Kind::ALL.into_iter().find(|&kind| kind as i64 == number)
    }

    pub fn name(self) -> &'static str {
        match self {
            Kind::Nccl => "nccl",
            Kind::Ipc => "ipc",
            Kind::Host => "host",
        }
    }

    pub fn max_ranks_on_a_host(self) -> usize {
        if self == Kind::Ipc { ipc::MAX_RANKS } else { 4096 }
    }

    /// The size of a host's shared segment: the board, the rings for host memory, and then IPC's counters.
    pub fn segment_bytes(self, seats: usize) -> usize {
        host::end_of_rings(seats) + if self == Kind::Ipc { ipc::shared_bytes(seats) } else { 0 }
    }

    /// How many words the ranks' offers add up to.
    pub fn offer_words(self, size: usize) -> usize {
        match self {
            Kind::Nccl => nccl::OFFER_WORDS,
            Kind::Ipc => ipc::OFFER_WORDS_PER_RANK * size,
            Kind::Host => 0,
        }
    }
}

/// What a transport is built from.
pub enum Parts {
    Nccl(Arc<Context>, Arc<Nccl>),
    Ipc(Arc<Context>),
    Host,
}

/// Builds this rank's side. The threads that it starts end once it has been closed and dropped.
pub fn open(
    parts: Parts,
    health: &Arc<Health>,
    threads: &mut Vec<JoinHandle<()>>,
    deadline: Instant,
) -> Result<Arc<dyn Transport>> {
    Ok(match parts {
        Parts::Nccl(context, library) => nccl::open(context, library, health, threads, deadline)?,
        Parts::Ipc(context) => ipc::open(context, health, threads, deadline)?,
        Parts::Host => host::open(health, threads)?,
    })
}

/// What carries barriers and reductions of host memory. On one host they need no GPU, and are 10 times quicker without.
pub fn for_host_memory(transport: &Arc<dyn Transport>, kind: Kind, health: &Arc<Health>) -> Arc<dyn Transport> {
    if kind == Kind::Host || health.roster.spans_hosts() { transport.clone() } else { host::open_unattended(health) }
}

/// A caller's stream that has been checked.
#[derive(Clone, Copy, Debug)]
pub struct Admitted {
    stream: Stream,
    id: u64,
}

/// How an operation is ordered with the caller's work.
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    /// After the stream's earlier work, and before its later work.
    Within(Admitted),
    /// After the stream's earlier work.
    After(Admitted),
    /// With no stream: the caller waits for it at once.
    Alone,
}

impl Placement {
    fn stream(self) -> Option<Admitted> {
        if let Placement::Within(stream) | Placement::After(stream) = self { Some(stream) } else { None }
    }
}

pub trait Transport: Send + Sync {
    /// Adds this rank's part to what the ranks must tell each other before `connect`.
    fn offer(&self, _words: &mut [u64], _deadline: Instant) -> Result<()> {
        Ok(())
    }

    fn connect(&self, _offers: &[u64], _deadline: Instant) -> Result<()> {
        Ok(())
    }

    /// Whether the first use of a lane needs the peer to be there.
    fn meets_first(&self) -> bool {
        false
    }

    /// Checks a message's memory, and gives it as the transport addresses it.
    fn admit(&self, layout: Layout) -> Result<(Layout, Option<Allocation>)>;

    fn admit_stream(&self, stream: Stream) -> Result<Admitted>;

    fn prepare(self: Arc<Self>, exchange: &Exchange, itinerary: &Itinerary) -> Result<Arc<dyn Program>>;

    /// Like `prepare`, when the peers have been met and are doing the same.
    fn commit(
        self: Arc<Self>,
        exchange: &Exchange,
        itinerary: &Itinerary,
        _deadline: Instant,
    ) -> Result<Arc<dyn Program>> {
        self.prepare(exchange, itinerary)
    }

    fn prepare_reduction(self: Arc<Self>, reduction: &Reduction, itinerary: &Itinerary) -> Result<Arc<dyn Program>>;

    /// Memory that both the host and the transport can address, if the transport cannot address all.
    fn bounce_buffer(&self) -> Option<Layout> {
        None
    }

    /// Holds the stream's later work until the operation is done.
    fn join(&self, number: u64, stream: Admitted) -> Result<()>;

    /// Moves what it can without waiting.
    fn poll(&self) {}

    fn wait(&self, number: u64, deadline: Instant) -> Result<()>;

    /// `last` is the number of the last operation.
    fn wait_stream(&self, stream: Admitted, last: u64, deadline: Instant) -> Result<()>;

    /// Whether nothing touches the caller's buffers any more.
    fn is_quiet(&self) -> bool;

    /// Lets go of everything, in the background. A dead communicator's transport must have been halted.
    fn close(self: Arc<Self>, deadline: Instant);
}

/// An operation that is ready to be launched, any number of times.
pub trait Program: Send + Sync {
    /// The last chance to refuse, or to say BUSY: the operation has no place in the posting order yet.
    fn clear_for_launch(&self, _placement: Placement, _deadline: Instant) -> Result<()> {
        Ok(())
    }

    fn launch(self: Arc<Self>, ticket: &Ticket, placement: Placement, deadline: Instant) -> Result<()>;
}
