//! Which calls may still make NCCL connect. It does so on first use, and waits for the peers meanwhile.

use crate::gpu::nccl::{Call, INT32, SUM, sizes_for_every_algorithm};
use crate::hash::IntegerMap;

/// Further kinds of collective count as new each time.
const MAX_COLLECTIVES: usize = 1024;

/// The call without what has no bearing on its connections. For a collective NCCL picks an algorithm by the size and
/// the operation, and each algorithm connects by itself.
fn kind(call: &Call) -> Call {
    match *call {
        Call::Send { peer, .. } => Call::Send { address: 0, bytes: 0, peer },
        Call::Receive { peer, .. } => Call::Receive { address: 0, bytes: 0, peer },
        Call::AllReduce { count, element, operation, .. } => {
            Call::AllReduce { input: 0, output: 0, count, element, operation }
        }
        Call::Broadcast { bytes, .. } => Call::Broadcast { address: 0, bytes, root: 0 },
        Call::AllGather { bytes, .. } => Call::AllGather { input: 0, output: 0, bytes },
    }
}

pub struct Connections {
    made: IntegerMap<Call, ()>,
    collectives: usize,
    /// The last of the reductions that together connect every algorithm for reductions.
    warm_up: [Call; 2],
}

impl Connections {
    pub fn new(largest_warm_up_bytes: u64) -> Connections {
        // The smallest may be carried by another call.
        let [_, larger @ ..] = sizes_for_every_algorithm(largest_warm_up_bytes);
        let warm_up = larger.map(|bytes| Call::AllReduce {
            input: 0,
            output: 0,
            count: bytes / 4,
            element: INT32,
            operation: SUM,
        });
        Connections { made: IntegerMap::default(), collectives: 0, warm_up }
    }

    pub fn is_warm(&self) -> bool {
        self.warm_up.iter().all(|kind| self.made.contains_key(kind))
    }

    pub fn is_new(&self, call: &Call) -> bool {
        !(self.made.contains_key(&kind(call)) || matches!(call, Call::AllReduce { .. }) && self.is_warm())
    }

    pub fn add(&mut self, call: &Call) {
        if matches!(call, Call::Send { .. } | Call::Receive { .. }) {
            self.made.insert(kind(call), ());
        } else if self.collectives < MAX_COLLECTIVES {
            self.collectives += usize::from(self.made.insert(kind(call), ()).is_none());
        }
    }
}
