//! Which calls may still make NCCL connect. It does so on first use, and waits for the peers meanwhile.

use crate::Rank;
use crate::gpu::nccl::{Call, INT32, SUM, sizes_for_every_algorithm};
use std::collections::HashSet;

/// Further kinds of reduction count as new each time.
const MAX_REDUCTIONS: usize = 1024;

/// Count, element and operation, from which NCCL picks an algorithm. Each algorithm connects by itself.
type ReductionKind = (u64, i32, i32);

#[derive(Default)]
pub struct Connections {
    sending_to: HashSet<Rank>,
    receiving_from: HashSet<Rank>,
    reductions: HashSet<ReductionKind>,
    /// The reductions that together connect every algorithm.
    warm_up: [ReductionKind; 3],
}

impl Connections {
    pub fn new(largest_warm_up_bytes: u64) -> Connections {
        let warm_up = sizes_for_every_algorithm(largest_warm_up_bytes).map(|bytes| (bytes / 4, INT32, SUM));
        Connections { warm_up, ..Connections::default() }
    }

    pub fn is_new(&self, call: &Call) -> bool {
        match *call {
            Call::Send { peer, .. } => !self.sending_to.contains(&peer),
            Call::Receive { peer, .. } => !self.receiving_from.contains(&peer),
            Call::AllReduce { count, element, operation, .. } => {
                !self.reductions.contains(&(count, element, operation))
                    && !self.warm_up.iter().all(|kind| self.reductions.contains(kind))
            }
        }
    }

    pub fn add(&mut self, call: &Call) {
        match *call {
            Call::Send { peer, .. } => self.sending_to.insert(peer),
            Call::Receive { peer, .. } => self.receiving_from.insert(peer),
            Call::AllReduce { count, element, operation, .. } => {
                self.reductions.len() < MAX_REDUCTIONS && self.reductions.insert((count, element, operation))
            }
        };
    }
}
