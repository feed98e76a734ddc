//! Which route reaches which peer. Both ends derive it from what create agreed.

use super::direct::flagged::FlaggedPeers;
use super::interface::{Planning, Route};
use crate::Rank;
use crate::gpu::kernel::MAX_SIGNALLED_RANKS;
use crate::matching::Guarantees;
use crate::model::{Collective, Direction, Flow, Layout, Memory, MemoryKind, Stage, Topology, Transport};
use std::ffi::CStr;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RouteKind {
    Shm,
    Direct,
    /// The part of `Direct` that takes what is small.
    Flagged,
    Nccl,
    Mpi,
}

impl RouteKind {
    /// As users know it.
    pub fn name(self) -> &'static CStr {
        match self {
            RouteKind::Shm => c"shm",
            RouteKind::Direct | RouteKind::Flagged => c"direct",
            RouteKind::Nccl => c"nccl",
            RouteKind::Mpi => c"mpi",
        }
    }
}

/// What create has agreed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Routing {
    pub transport: Transport,
    /// What groups and stream-ordered collectives hold.
    pub memory: MemoryKind,
    pub mpi: MpiReach,
    pub is_one_host: bool,
}

/// The peers to which MPI may carry data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MpiReach {
    None,
    OtherHosts,
    All,
}

impl Routing {
    fn select(self, memory: MemoryKind, is_local: bool) -> Option<RouteKind> {
        match (memory, self.mpi) {
            (MemoryKind::Device, _) if self.memory == MemoryKind::Host => None,
            (MemoryKind::Device, _) if self.transport == Transport::Nccl => Some(RouteKind::Nccl),
            (_, MpiReach::All) => Some(RouteKind::Mpi),
            (MemoryKind::Host, _) if is_local => Some(RouteKind::Shm),
            (MemoryKind::Device, _) if is_local => Some(RouteKind::Direct),
            (_, MpiReach::OtherHosts) => Some(RouteKind::Mpi),
            (_, MpiReach::None) => None,
        }
    }

    /// Whether this kind of memory can reach every rank.
    pub fn carries(self, memory: MemoryKind) -> bool {
        self.select(memory, self.is_one_host).is_some()
    }

    pub fn uses(self, memory: MemoryKind, kind: RouteKind) -> bool {
        self.carries(memory)
            && [true, self.is_one_host].into_iter().any(|is_local| self.select(memory, is_local) == Some(kind))
    }

    pub fn can_capture_collectives(self) -> bool {
        !self.uses(MemoryKind::Device, RouteKind::Mpi)
    }

    pub fn max_ranks_on_a_host(self) -> usize {
        if self.uses(MemoryKind::Device, RouteKind::Direct) { MAX_SIGNALLED_RANKS } else { 4096 }
    }

    /// Such as "direct on this host, mpi to others".
    pub fn describe(self) -> String {
        let name = |is_local| self.select(self.memory, is_local).expect("it is carried").name().to_string_lossy();
        match [name(true), name(self.is_one_host)] {
            [here, elsewhere] if here == elsewhere => format!("{here} to all"),
            [here, elsewhere] => format!("{here} on this host, {elsewhere} to others"),
        }
    }
}

type SharedRoute<M, P> = Arc<dyn Route<Memory = M, Part = P>>;

/// A communicator's routes for one kind of memory.
pub struct Routes<M, P> {
    topology: Arc<Topology>,
    /// To peers on other hosts, and on this one.
    by_locality: [Option<RouteKind>; 2],
    flagged: Option<Arc<FlaggedPeers>>,
    pub all: Vec<(RouteKind, SharedRoute<M, P>)>,
}

impl<M: Memory + Default, P> Routes<M, P> {
    pub fn new(topology: Arc<Topology>, routing: Routing, memory: MemoryKind) -> Routes<M, P> {
        Routes {
            topology,
            by_locality: [false, true].map(|is_local| routing.select(memory, is_local)),
            flagged: None,
            all: Vec::new(),
        }
    }

    /// Adds the route that takes what is small from the others.
    pub fn put_first(&mut self, route: SharedRoute<M, P>, takes: Arc<FlaggedPeers>) {
        self.all.insert(0, (RouteKind::Flagged, route));
        self.flagged = Some(takes);
    }

    /// `messages` are those of a flow that may go by whichever route suits its size.
    pub fn kind_for<N: Memory>(&self, peer: Rank, messages: Option<&[N]>, is_captured: bool) -> RouteKind {
        let usual = self.by_locality[usize::from(self.topology.is_local(peer))].expect("every peer is reached");
        let is_flagged = self.flagged.as_ref().is_some_and(|flagged| match messages {
            // The host has to count the slots of the rest of that route, and it sees no replay.
            _ if is_captured && usual == RouteKind::Direct => flagged.reaches(peer),
            Some(messages) => flagged.takes_flow(peer, messages.iter().map(N::layout)),
            None => false,
        });
        if is_flagged { RouteKind::Flagged } else { usual }
    }

    /// The route that carries a collective's step with `peer`.
    pub fn kind_for_collective(&self, peer: Rank, call: Collective, planning: Planning) -> RouteKind {
        let block = [Layout::contiguous(0, call.block_bytes())];
        match &self.flagged {
            Some(flagged) if flagged.takes_collective(call, planning) => RouteKind::Flagged,
            _ => self.kind_for(peer, self.goes_by_size(call).then_some(&block), planning.is_captured()),
        }
    }

    /// Whether a collective's flows are routed as those of a group are.
    pub fn goes_by_size(&self, call: Collective) -> bool {
        call.is_pairwise() || self.flagged.as_ref().is_some_and(|flagged| flagged.takes_steps(call))
    }

    pub fn route(&self, kind: RouteKind) -> &SharedRoute<M, P> {
        &self.all.iter().find(|(opened, _)| *opened == kind).expect("create has opened a route to every peer").1
    }

    pub fn guarantees(&self, kind: RouteKind, peer: Rank, direction: Direction) -> Guarantees {
        let (is_local, capabilities) = (self.topology.is_local(peer), self.route(kind).capabilities());
        // A sender on this host shows its failure in the control block before it aborts, so it needs no lease.
        let is_unseen = direction == Direction::Receive && !is_local;
        Guarantees {
            needs_lease: capabilities.completion_can_lie && is_unseen,
            connects_on_first_use: capabilities.connects_on_first_use,
            is_checked_by_route: capabilities.carries_signatures && is_local,
        }
    }

    /// Gives each route every stage, cut down to its flows. The last gets what is left, with the rank's own copies,
    /// so that nothing is moved if there is only one.
    pub fn split(
        &self,
        mut stages: Vec<Stage<M>>,
        goes_by_size: bool,
        planning: Planning,
    ) -> impl Iterator<Item = (&SharedRoute<M, P>, Vec<Stage<M>>)> {
        let (goes_by_size, is_captured) = (goes_by_size && !planning.is_warm_up, planning.is_captured());
        self.all.iter().enumerate().map(move |(index, (kind, route))| {
            let is_taken =
                |flow: &Flow<M>| self.kind_for(flow.peer, goes_by_size.then_some(&flow.buffers), is_captured) == *kind;
            let takes_all = || stages.iter().flat_map(Stage::flows).all(|(_, flow)| is_taken(flow));
            if index + 1 == self.all.len() || *kind == RouteKind::Flagged && takes_all() {
                return (route, std::mem::take(&mut stages));
            }
            (route, stages.iter_mut().map(|stage| stage.split_off(is_taken)).collect())
        })
    }
}
