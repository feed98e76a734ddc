//! Reductions, and the pairwise steps in which ranks carry one out.

use super::message::Direction;
use crate::Rank;

use serde::{Deserialize, Serialize};
use std::fmt;

/// The discriminants here and in `Operator` are those of the ABI and the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Element {
    Int32 = 1,
    Int64,
    Uint64,
    Float32,
    Float64,
    /// Only for host memory, and not in the ABI.
    Uint128,
}

impl Element {
    pub fn bytes(self) -> u64 {
        match self {
            Element::Int32 | Element::Float32 => 4,
            Element::Int64 | Element::Uint64 | Element::Float64 => 8,
            Element::Uint128 => 16,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    Sum = 1,
    Min,
    Max,
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPUWIRE_{}", format!("{self:?}").to_uppercase())
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPUWIRE_{}", format!("{self:?}").to_uppercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reduction {
    pub count: u64,
    pub element: Element,
    pub operator: Operator,
}

impl Reduction {
    pub const BARRIER: Reduction = Reduction { count: 0, element: Element::Int32, operator: Operator::Sum };

    pub fn bytes(&self) -> u64 {
        self.count.saturating_mul(self.element.bytes())
    }
}

/// One step of recursive doubling. Partners combine the same values in the same order, so all get the same bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReductionStep {
    /// Send this rank's values.
    Send(Rank),
    /// Receive the result.
    Receive(Rank),
    /// Receive values and combine them with this rank's.
    Combine(Rank),
    /// Send and combine at once.
    Swap(Rank),
}

impl ReductionStep {
    pub fn schedule(rank: Rank, size: Rank) -> Vec<ReductionStep> {
        // Ranks beyond the largest power of two take part through a partner below it.
        let core = 1 << size.ilog2();
        if rank >= core {
            return vec![ReductionStep::Send(rank - core), ReductionStep::Receive(rank - core)];
        }
        let extra = Some(rank + core).filter(|&extra| extra < size);
        let swaps = (0..size.ilog2()).map(|bit| ReductionStep::Swap(rank ^ 1 << bit));
        extra.map(ReductionStep::Combine).into_iter().chain(swaps).chain(extra.map(ReductionStep::Send)).collect()
    }

    pub fn peer(self) -> Rank {
        let (ReductionStep::Send(peer)
        | ReductionStep::Receive(peer)
        | ReductionStep::Combine(peer)
        | ReductionStep::Swap(peer)) = self;
        peer
    }

    pub fn with_peer(self, peer: Rank) -> ReductionStep {
        match self {
            ReductionStep::Send(_) => ReductionStep::Send(peer),
            ReductionStep::Receive(_) => ReductionStep::Receive(peer),
            ReductionStep::Combine(_) => ReductionStep::Combine(peer),
            ReductionStep::Swap(_) => ReductionStep::Swap(peer),
        }
    }

    pub fn directions(self) -> &'static [Direction] {
        match self {
            ReductionStep::Send(_) => &[Direction::Send],
            ReductionStep::Receive(_) | ReductionStep::Combine(_) => &[Direction::Receive],
            ReductionStep::Swap(_) => &[Direction::Receive, Direction::Send],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash;
    use std::collections::HashMap;

    /// Runs the schedule with an operation that neither commutes nor associates, and counts the contributions.
    fn run(size: Rank) -> Vec<(u64, Rank)> {
        let mut values: Vec<_> = (0..size).map(|rank| (u64::from(rank), 1)).collect();
        let mut schedules: Vec<_> =
            (0..size).map(|rank| ReductionStep::schedule(rank, size).into_iter().peekable()).collect();
        let mut in_flight = HashMap::new();
        let mut has_sent = vec![false; size as usize];
        while schedules.iter_mut().any(|steps| steps.peek().is_some()) {
            for rank in 0..size {
                let at = rank as usize;
                let Some(&step) = schedules[at].peek() else { continue };
                if step.directions().contains(&Direction::Send) && !std::mem::replace(&mut has_sent[at], true) {
                    assert!(in_flight.insert((rank, step.peer()), values[at]).is_none());
                }
                if step.directions().contains(&Direction::Receive) {
                    let Some(theirs) = in_flight.remove(&(step.peer(), rank)) else { continue };
                    let (a, b) = if rank < step.peer() { (values[at], theirs) } else { (theirs, values[at]) };
                    values[at] = if let ReductionStep::Receive(_) = step {
                        theirs
                    } else {
                        (hash::words([a.0, b.0]), a.1 + b.1)
                    };
                }
                has_sent[at] = false;
                schedules[at].next();
            }
        }
        assert!(in_flight.is_empty());
        values
    }

    #[test]
    fn every_rank_combines_everything_in_the_same_order() {
        for size in (1..40).chain([1000]) {
            let values = run(size);
            assert!(values.iter().all(|&value| value == (values[0].0, size)), "{size} ranks");
        }
    }
}
