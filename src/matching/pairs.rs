//! The memory that two ranks of a host share. A rank maps only that of the peers it exchanges with.

use super::signatures::RING;
use crate::error::{Error, Result};
use crate::model::{Direction, LocalRank};
use crate::os::segment::{PAGE, Segment, SharedRange};
use crate::sync::{AtomicU64, lock};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

/// Each rank has a ring of signatures for either direction, and one of the operations that hold its receives.
const RINGS_OF_A_RANK: usize = 3;
const RECEIVING_OPERATIONS: usize = 2;
const MATCHING_BYTES: usize = 2 * RINGS_OF_A_RANK * RING * 8;

pub struct Pairs {
    range: SharedRange,
    own: LocalRank,
    route_bytes: usize,
    mapped: Mutex<HashMap<LocalRank, Pair>>,
}

fn pair_bytes(route_bytes: usize) -> usize {
    (MATCHING_BYTES + 2 * route_bytes).next_multiple_of(PAGE)
}

impl Pairs {
    /// `route_bytes` is what the route between two ranks needs for each direction.
    pub fn bytes(local_size: usize, route_bytes: usize) -> usize {
        local_size * (local_size - 1) / 2 * pair_bytes(route_bytes)
    }

    pub fn new(range: SharedRange, own: LocalRank, route_bytes: usize) -> Pairs {
        Pairs { range, own, route_bytes, mapped: Mutex::default() }
    }

    pub fn with(&self, peer: LocalRank) -> Result<Pair> {
        let mut mapped = lock(&self.mapped);
        let entry = match mapped.entry(peer) {
            Entry::Occupied(known) => return Ok(known.get().clone()),
            Entry::Vacant(entry) => entry,
        };
        let (low, high, bytes) = (self.own.min(peer).index(), self.own.max(peer).index(), pair_bytes(self.route_bytes));
        let segment = self.range.part((high * (high - 1) / 2 + low) * bytes, bytes).map().map_err(|cause| {
            Error::unsupported(format!("could not map {bytes} bytes of memory shared with a peer: {cause}"))
        })?;
        let pair =
            Pair { segment: Arc::new(segment), side: usize::from(self.own > peer), route_bytes: self.route_bytes };
        Ok(entry.insert(pair).clone())
    }
}

/// Directions are this rank's.
#[derive(Clone)]
pub struct Pair {
    segment: Arc<Segment>,
    /// 0 for the lower rank of the two.
    side: usize,
    route_bytes: usize,
}

impl Pair {
    fn entry(&self, side: usize, ring: usize, sequence: u64) -> &AtomicU64 {
        self.segment.at(8 * ((side * RINGS_OF_A_RANK + ring) * RING + sequence as usize % RING))
    }

    pub(super) fn own_signature(&self, direction: Direction, sequence: u64) -> &AtomicU64 {
        self.entry(self.side, direction as usize, sequence)
    }

    pub(super) fn peers_signature(&self, direction: Direction, sequence: u64) -> &AtomicU64 {
        self.entry(1 - self.side, direction.opposite() as usize, sequence)
    }

    /// The operation that the receiver must finish to have received all up to `sequence`.
    pub(super) fn receiving_operation(&self, direction: Direction, sequence: u64) -> &AtomicU64 {
        self.entry(self.side ^ usize::from(direction == Direction::Send), RECEIVING_OPERATIONS, sequence)
    }

    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Where the route's part for one direction starts.
    pub fn route_offset(&self, direction: Direction) -> usize {
        MATCHING_BYTES + (self.side ^ direction as usize) * self.route_bytes
    }
}
