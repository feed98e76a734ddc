//! Decides which of NCCL's calls carries a collective.
//!
//! NCCL adds floats in an order that depends on the machine, and with NVLS on the call. So for small reductions of
//! floats it only gathers: each rank fills a slot of its own and zeroes the others, and NCCL sums them as integers.
//! Our kernel then combines the slots in the order of recursive doubling.

use crate::Rank;
use crate::gpu::nccl::{self, Call};
use crate::model::{Collective, Element, Operator, Reduction};

/// Reductions up to this size pass through a cell of our own, so that one graph serves any buffers.
const SMALL_BYTES: u64 = 4096;
/// Of all ranks' slots together: 4 KiB from each of 256 ranks, or 8 doubles from each of 16,384.
const MAX_GATHERED_BYTES: u64 = 1 << 20;

pub fn cell_bytes(ranks: Rank) -> u64 {
    (SMALL_BYTES * u64::from(ranks)).min(MAX_GATHERED_BYTES)
}

/// It follows from the reduction and the number of ranks, so every rank chooses alike.
#[derive(Clone, Copy, PartialEq)]
pub struct Carrier {
    pub call: Call,
    /// Of 4 bytes each. 0 if NCCL works on the caller's buffers.
    pub cell_words: u64,
    /// What is left for our kernel to do, if NCCL only gathers.
    pub gathered: Option<Reduction>,
}

impl Carrier {
    pub fn new(call: Collective, [rank, ranks]: [Rank; 2], cell: u64, buffers @ [input, output]: [u64; 2]) -> Carrier {
        let call = match call {
            Collective::Reduction(reduction) => return Carrier::of_reduction(reduction, ranks, cell, buffers),
            _ if call.block_bytes() == 0 => return Carrier::of_reduction(Reduction::BARRIER, ranks, cell, buffers),
            Collective::Broadcast { bytes, root } => {
                Call::Broadcast { address: if rank == root { input } else { output }, bytes, root }
            }
            Collective::Allgather { bytes } => Call::AllGather { input, output, bytes },
            _ => unreachable!("the others travel as reductions, or in pairs"),
        };
        Carrier { call, cell_words: 0, gathered: None }
    }

    fn of_reduction(reduction: Reduction, ranks: Rank, cell: u64, buffers: [u64; 2]) -> Carrier {
        let Reduction { count, element, operator } = reduction;
        if reduction.bytes() > SMALL_BYTES {
            return Carrier { call: all_reduce(buffers, count, element, operator), cell_words: 0, gathered: None };
        }
        let all_slots = reduction.bytes() * u64::from(ranks);
        if matches!(element, Element::Float32 | Element::Float64) && (1..=MAX_GATHERED_BYTES).contains(&all_slots) {
            let call = all_reduce([cell; 2], all_slots / 4, Element::Int32, Operator::Sum);
            return Carrier { call, cell_words: all_slots / 4, gathered: Some(reduction) };
        }
        // Even a reduction of nothing waits for every rank.
        let count = count.max(1);
        let call = all_reduce([cell; 2], count, element, operator);
        Carrier { call, cell_words: count * element.bytes() / 4, gathered: None }
    }

    pub fn is_small(&self) -> bool {
        self.cell_words > 0
    }
}

pub fn all_reduce([input, output]: [u64; 2], count: u64, element: Element, operator: Operator) -> Call {
    let element = match element {
        Element::Int32 => nccl::INT32,
        Element::Int64 => nccl::INT64,
        Element::Uint64 => nccl::UINT64,
        Element::Float32 => nccl::FLOAT32,
        Element::Float64 => nccl::FLOAT64,
        Element::Uint128 => unreachable!("it is reduced only in host memory"),
    };
    let operation = match operator {
        Operator::Sum => nccl::SUM,
        Operator::Min => nccl::MIN,
        Operator::Max => nccl::MAX,
    };
    Call::AllReduce { input, output, count, element, operation }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_gathered_for_as_long_as_their_slots_fit_the_cell() {
        let is_gathered = |count, ranks| {
            let reduction = Reduction { count, element: Element::Float64, operator: Operator::Max };
            let carrier = Carrier::of_reduction(reduction, ranks, 0, [0; 2]);
            assert!(4 * carrier.cell_words <= cell_bytes(ranks));
            carrier.gathered.is_some()
        };
        assert!(is_gathered(512, 2) && is_gathered(512, 256) && is_gathered(1, 131_072));
        assert!(!is_gathered(0, 2) && !is_gathered(513, 2) && !is_gathered(512, 257) && !is_gathered(1, 131_073));
    }
}
