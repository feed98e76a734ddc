//! Which route reaches which peer. Both ends derive it from what create agreed.

use super::interface::Route;
use crate::Rank;
use crate::gpu::kernel::MAX_SIGNALLED_RANKS;
use crate::matching::Guarantees;
use crate::model::{Direction, Memory, MemoryKind, Stage, Topology, Transport};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RouteKind {
    Shm,
    Direct,
    Nccl,
}

fn select(transport: Transport, memory: MemoryKind, is_local: bool) -> Option<RouteKind> {
    match (memory, transport) {
        (MemoryKind::Host, _) => is_local.then_some(RouteKind::Shm),
        (MemoryKind::Device, Transport::Ipc) => is_local.then_some(RouteKind::Direct),
        (MemoryKind::Device, Transport::Nccl) => Some(RouteKind::Nccl),
        (MemoryKind::Device, Transport::Host) => None,
    }
}

/// The routes that together reach every rank with this kind of memory, or none if some rank cannot be reached.
pub fn routes_for(transport: Transport, memory: MemoryKind, is_one_host: bool) -> Vec<RouteKind> {
    let kinds: Option<Vec<_>> =
        [true, is_one_host].into_iter().map(|is_local| select(transport, memory, is_local)).collect();
    let mut kinds = kinds.unwrap_or_default();
    kinds.dedup();
    kinds
}

pub fn max_ranks_on_a_host(transport: Transport) -> usize {
    if select(transport, transport.memory(), true) == Some(RouteKind::Direct) { MAX_SIGNALLED_RANKS } else { 4096 }
}

type SharedRoute<M, P> = Arc<dyn Route<Memory = M, Part = P>>;

/// A communicator's routes for one kind of memory.
pub struct Routes<M, P> {
    topology: Arc<Topology>,
    /// To peers on other hosts, and on this one.
    by_locality: [Option<RouteKind>; 2],
    pub all: Vec<(RouteKind, SharedRoute<M, P>)>,
}

impl<M: Memory + Default, P> Routes<M, P> {
    pub fn new(topology: Arc<Topology>, transport: Transport, memory: MemoryKind) -> Routes<M, P> {
        Routes {
            topology,
            by_locality: [false, true].map(|is_local| select(transport, memory, is_local)),
            all: Vec::new(),
        }
    }

    fn kind_for(&self, peer: Rank) -> Option<RouteKind> {
        self.by_locality[usize::from(self.topology.is_local(peer))]
    }

    pub fn guarantees(&self, peer: Rank, direction: Direction) -> Guarantees {
        let is_local = self.topology.is_local(peer);
        let route = self.all.iter().find(|(kind, _)| Some(*kind) == self.by_locality[usize::from(is_local)]);
        let capabilities = route.expect("create has opened a route to every peer").1.capabilities();
        // A sender on this host shows its failure in the control block before it aborts, so it needs no lease.
        let is_unseen = direction == Direction::Receive && !is_local;
        Guarantees {
            needs_lease: capabilities.completion_can_lie && is_unseen,
            connects_on_first_use: capabilities.connects_on_first_use,
        }
    }

    /// Gives each route every stage, cut down to its peers. The last gets what is left, with the rank's own copies,
    /// so that nothing is moved if there is only one.
    pub fn split(&self, mut stages: Vec<Stage<M>>) -> impl Iterator<Item = (&SharedRoute<M, P>, Vec<Stage<M>>)> {
        self.all.iter().enumerate().map(move |(index, (kind, route))| {
            if index + 1 == self.all.len() {
                return (route, std::mem::take(&mut stages));
            }
            (route, stages.iter_mut().map(|stage| stage.split_off(|peer| self.kind_for(peer) == Some(*kind))).collect())
        })
    }
}
