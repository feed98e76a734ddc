//! Decides which of NCCL's calls carries a collective.
//!
//! NCCL adds floats in an order that depends on the machine, and with NVLS on the call. So for small reductions of
//! floats it only gathers: each rank fills a slot of its own and zeroes the others, and NCCL sums them as integers.
//! Our kernel then combines the slots in the order of recursive doubling. A checksum travels with the slots, so between
//! hosts other small reductions go that way too.
//!
//! A small broadcast or allgather that has to check itself is an allgather of slots, each with a checksum of its own.

use crate::Rank;
use crate::gpu::nccl::{self, Call};
use crate::model::{Collective, Element, Operator, Reduction, Topology};

const SMALL_BYTES: u64 = 4096;
/// Of all ranks' slots together: 4 KiB from each of 256 ranks, or 8 doubles from each of 16,384.
const MAX_GATHERED_BYTES: u64 = 1 << 20;
/// From all ranks together. Beyond this, gathering for the sake of a checksum takes longer than a second sum.
const MAX_GATHERED_FOR_THE_CHECKSUM: u64 = 64 << 10;
/// Every rank's slot travels, so beyond this NCCL's own broadcast and a second sum are quicker.
const MAX_GATHERED_BROADCAST_BYTES: u64 = 8 << 10;
const CHECKSUM_BYTES: u64 = 8;

pub fn cell_bytes(ranks: Rank) -> u64 {
    // A block's checksum takes no more room than the block.
    CHECKSUM_BYTES + (SMALL_BYTES * u64::from(ranks)).clamp(2 * MAX_GATHERED_FOR_THE_CHECKSUM, MAX_GATHERED_BYTES)
}

/// What NCCL gathers in our cell, in place of working on the caller's buffers.
#[derive(Clone, Copy)]
pub enum Gathering {
    /// Our kernel is left to do this.
    Operands(Reduction),
    /// Of so many bytes, from every rank or from a root.
    Blocks(u64, Option<Rank>),
}

/// It follows from the collective and the topology, so every rank chooses alike.
#[derive(Clone, Copy)]
pub struct Carrier {
    pub call: Call,
    pub gathering: Option<Gathering>,
}

impl Carrier {
    /// `is_checked` says that it has to show by itself that the ranks agree.
    pub fn new(
        call: Collective,
        (topology, is_checked): (&Topology, bool),
        cell: u64,
        buffers @ [input, output]: [u64; 2],
    ) -> Carrier {
        let reducing = |reduction| Carrier::of_reduction(reduction, topology.size(), is_checked, cell, buffers);
        let (bytes, root) = match call {
            Collective::Reduction(reduction) => return reducing(reduction),
            _ if call.block_bytes() == 0 => return reducing(Reduction::BARRIER),
            Collective::Broadcast { bytes, root } => (bytes, Some(root)),
            Collective::Allgather { bytes } => (bytes, None),
            _ => unreachable!("the others travel as reductions, or in pairs"),
        };
        let may_gather = is_checked && (root.is_none() || bytes <= MAX_GATHERED_BROADCAST_BYTES);
        if let Some(slot) = slot_bytes(bytes, topology.size()).filter(|_| may_gather) {
            let call = Call::AllGather { input: cell + u64::from(topology.rank) * slot, output: cell, bytes: slot };
            return Carrier { call, gathering: Some(Gathering::Blocks(bytes, root)) };
        }
        let call = match root {
            Some(root) => Call::Broadcast { address: if topology.rank == root { input } else { output }, bytes, root },
            None => Call::AllGather { input, output, bytes },
        };
        Carrier { call, gathering: None }
    }

    fn of_reduction(reduction: Reduction, ranks: Rank, is_checked: bool, cell: u64, buffers: [u64; 2]) -> Carrier {
        let Reduction { count, element, operator } = reduction;
        let all_slots = reduction.bytes().next_multiple_of(8).saturating_mul(ranks.into());
        // The sum of two floats has one order. NCCL's minimum and maximum differ from ours on NaN and on zeros.
        let is_float = matches!(element, Element::Float32 | Element::Float64);
        let needs_our_order = is_float && (ranks > 2 || operator != Operator::Sum);
        let gathers = reduction.bytes() <= SMALL_BYTES
            && (needs_our_order && all_slots <= MAX_GATHERED_BYTES
                || is_checked && all_slots <= MAX_GATHERED_FOR_THE_CHECKSUM);
        let call = match () {
            () if gathers => all_reduce([cell; 2], (CHECKSUM_BYTES + all_slots) / 8, Element::Uint64, Operator::Sum),
            // Even a reduction of nothing waits for every rank.
            () if count == 0 => all_reduce([cell; 2], 1, Element::Uint64, Operator::Sum),
            () => all_reduce(buffers, count, element, operator),
        };
        Carrier { call, gathering: gathers.then_some(Gathering::Operands(reduction)) }
    }
}

/// What a block takes with its checksum, if it is small enough to be gathered.
fn slot_bytes(block_bytes: u64, ranks: Rank) -> Option<u64> {
    let padded = block_bytes.next_multiple_of(8);
    (padded.saturating_mul(ranks.into()) <= MAX_GATHERED_FOR_THE_CHECKSUM).then_some(CHECKSUM_BYTES + padded)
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

    fn is_gathered(count: u64, element: Element, ranks: Rank, is_one_host: bool) -> bool {
        let reduction = Reduction { count, element, operator: Operator::Max };
        let Carrier { call, gathering } = Carrier::of_reduction(reduction, ranks, !is_one_host, 0, [0; 2]);
        assert!(gathering.is_none() || matches!(call, Call::AllReduce { count, .. } if 8 * count <= cell_bytes(ranks)));
        gathering.is_some()
    }

    #[test]
    fn floats_are_gathered_for_as_long_as_their_slots_fit_the_cell() {
        let is_gathered = |count, ranks| is_gathered(count, Element::Float64, ranks, true);
        assert!(is_gathered(512, 2) && is_gathered(512, 256) && is_gathered(1, 131_072));
        assert!(!is_gathered(513, 2) && !is_gathered(512, 257) && !is_gathered(1, 131_073));
    }

    #[test]
    fn blocks_are_gathered_only_while_their_slots_fit_the_cell() {
        for (bytes, ranks, is_gathered) in [
            (32768, 2, true),
            (32769, 2, false),
            (4096, 16, true),
            (4096, 17, false),
            (1, 8192, true),
            (1, 8193, false),
        ] {
            let slot = slot_bytes(bytes, ranks);
            assert_eq!(slot.is_some(), is_gathered, "{bytes} bytes on {ranks} ranks");
            assert!(slot.is_none_or(|slot| slot * u64::from(ranks) <= cell_bytes(ranks)));
        }
    }

    #[test]
    fn integers_are_gathered_only_where_the_checksum_spares_a_second_sum() {
        assert!(is_gathered(1, Element::Int32, 8192, false) && is_gathered(0, Element::Int32, 100_000, false));
        assert!(!is_gathered(1, Element::Int32, 8193, false) && !is_gathered(1, Element::Int32, 8, true));
    }
}
