//! What every route is to the executor.

use crate::Rank;
use crate::clock::Time;
use crate::error::{Error, Result};
use crate::model::{Collective, Stage};
use std::sync::Arc;

/// Code above a route asks these, never which route it is.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    /// A transfer may complete with the wrong bytes once its sender has aborted.
    pub completion_can_lie: bool,
    /// A channel's first transfer blocks until the peer makes its own.
    pub connects_on_first_use: bool,
    /// It moves data only on a thread that may call MPI.
    pub needs_mpi: bool,
    /// Its receivers compare the sender's signature with their own before they take anything.
    pub carries_signatures: bool,
    /// What a replay sends could meet the receive of another operation, or the other way round.
    pub mixes_replays_with_posts: bool,
}

#[derive(Clone, Copy)]
pub struct Planning {
    /// The rendezvous is over, and the peers are planning the same exchange.
    pub is_committed: bool,
    /// It takes the routes of large messages, which are those that have to connect.
    pub is_warm_up: bool,
    /// Not 0: it is for the caller's graphs, where its replays log this id.
    pub captured: u32,
    /// An earlier launch has marked the operation as begun.
    pub is_open: bool,
    pub deadline: Time,
}

impl Planning {
    pub fn uncommitted(deadline: Time) -> Planning {
        Planning { is_committed: false, is_warm_up: false, captured: 0, is_open: false, deadline }
    }

    pub fn is_captured(self) -> bool {
        self.captured != 0
    }

    /// Whether the plan is known to run many times.
    pub fn is_lasting(self) -> bool {
        self.is_committed || self.is_captured()
    }
}

/// Says that a halted route will queue nothing more, and holds no stream. It may wait for the device.
pub type Released = Arc<dyn Fn() + Send + Sync>;

/// Memory that a graph of the caller's keeps alive. It holds no thread, and may be dropped on any.
pub type Retained = Arc<dyn Send + Sync>;

pub trait Route: Send + Sync {
    type Memory;
    type Part;

    fn capabilities(&self) -> Capabilities;

    /// `stages` hold only the flows with this route's peers.
    fn plan(&self, stages: Vec<Stage<Self::Memory>>, planning: Planning) -> Result<Self::Part>;

    /// For a route that carries a whole collective its own way, whoever the peers are. It is not asked about one that is
    /// pairwise.
    fn plan_collective(
        &self,
        _: Collective,
        _: [Self::Memory; 2],
        _signature: u64,
        _: Planning,
    ) -> Option<Result<Self::Part>> {
        None
    }

    /// Says why, and what to do instead, if its flows with `peer` cannot be in a graph of the caller's.
    fn check_capture(&self, peer: Rank) -> Result<()> {
        Err(Error::unsupported(format!(
            "what is exchanged with rank {peer} cannot be captured, since the host moves it through MPI; end the capture \
             before this call, or give each rank a GPU of its own, for nccl"
        )))
    }

    /// What the captured operations that it has planned so far use of its own.
    fn retained(&self) -> Vec<Retained> {
        Vec::new()
    }

    /// Gives up for good what another library is moving for it. Says whether that has let go of the caller's memory,
    /// which may take many calls. It never waits.
    fn take_back(&self) -> bool {
        true
    }

    /// Stays a little after `take_back`, for peers whose buffers this rank's own calls would free.
    fn linger(&self, _deadline: Time) {}

    /// Looks for errors, in the background.
    fn check(&self) {}

    /// Frees the streams after a failure, and then calls `released` once, on a thread of its own. It returns at once.
    fn halt(&self, _released: Released) {}

    /// Lets go of everything, when no operation is left.
    fn close(self: Arc<Self>, _deadline: Time) {}
}

/// For a route whose ranks must tell each other something in create.
pub trait AddressExchange {
    /// How many words the ranks' parts add up to.
    fn words(&self) -> usize;

    /// Writes this rank's part, and leaves the rest zero.
    fn publish(self: Arc<Self>, words: &mut [u64], deadline: Time) -> Result<()>;

    fn connect(self: Arc<Self>, words: &[u64], deadline: Time) -> Result<()>;
}
