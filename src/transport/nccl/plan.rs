//! Decides which NCCL messages carry an exchange, and what is packed into them.
//!
//! NCCL sends one peer's messages one after another, so the small ones share a frame. The two ends may lay their
//! messages out differently, so which message travels alone depends on the sizes only.

use crate::gpu::kernel::{Action, Copy};
use crate::gpu::nccl::Call;
use crate::group::{Direction, Exchange, Leg};
use crate::transport::device::batch::{self, at, side};
use crate::transport::slots::ALIGNMENT;
use crate::{Rank, hash};

/// From this size, packing a message costs more than sending it alone.
const ALONE_FROM_BYTES: u64 = 1 << 20;
/// Before NCCL 2.29.2, many uneven messages to one peer in a group can hang.
const MAX_ALONE: usize = 8;
/// A frame to another host starts with the signature that a peer on this one reads from the board.
const HEADER_BYTES: u64 = ALIGNMENT;
const BUFFER_ALIGNMENT: u64 = 256;

#[derive(Default)]
pub struct Plan {
    pub packs: Vec<Copy>,
    pub calls: Vec<Call>,
    pub unpacks: Vec<Copy>,
    pub scratch_bytes: u64,
}

/// For each leg, its signature if the peer is on another host.
pub type Headers<'a> = &'a [Option<u64>];

impl Plan {
    /// Frames go at `scratch`. In a graph NCCL registers some kinds of memory, and then hangs unless the other end's
    /// is registered too, so there it is given plain allocations only.
    pub fn new(exchange: &Exchange, headers: Headers, rank: Rank, scratch: u64, is_graph: bool) -> Plan {
        let mut plan = Plan { packs: exchange.own_copies.iter().map(batch::whole).collect(), ..Plan::default() };
        for (leg, &header) in exchange.legs.iter().zip(headers) {
            let alone = travelling_alone(leg, header.is_some());
            let (frame, mut used) = (scratch + plan.scratch_bytes, 0);
            if let Some(signature) = header {
                plan.add_header(leg, frame, signature, rank);
                used = HEADER_BYTES;
            }
            for (index, message) in leg.messages.iter().enumerate().filter(|(index, _)| !alone.contains(index)) {
                plan.add_copy(leg, index, frame + used);
                used += message.layout.bytes().next_multiple_of(ALIGNMENT);
            }
            // Something always travels, or a receive of nothing would finish before its send had been checked.
            if used > 0 || alone.is_empty() {
                plan.add_call(leg, frame, used.max(ALIGNMENT));
                plan.reserve(used.max(ALIGNMENT));
            }
            for index in alone {
                let message = &leg.messages[index];
                let mut address = message.layout.address;
                if !message.layout.is_contiguous() || is_graph && message.allocation.is_none() {
                    address = scratch + plan.scratch_bytes;
                    plan.add_copy(leg, index, address);
                    plan.reserve(message.layout.bytes());
                }
                plan.add_call(leg, address, message.layout.bytes());
            }
        }
        plan
    }

    fn reserve(&mut self, bytes: u64) {
        self.scratch_bytes += bytes.next_multiple_of(BUFFER_ALIGNMENT);
    }

    fn add_header(&mut self, leg: &Leg, frame: u64, signature: u64, rank: Rank) {
        let from = |sender: Rank| hash::words([signature, sender.into()]);
        match leg.direction {
            Direction::Send => self.packs.push(batch::word(Action::Stamp, frame, from(rank), 0)),
            Direction::Receive => self.unpacks.push(batch::word(Action::Expect, frame, from(leg.peer), leg.peer)),
        }
    }

    fn add_copy(&mut self, leg: &Leg, message: usize, packed: u64) {
        let layout = &leg.messages[message].layout;
        match leg.direction {
            _ if layout.bytes() == 0 => {}
            Direction::Send => self.packs.push(batch::moving(side(layout, 0), at(packed), layout.bytes())),
            Direction::Receive => self.unpacks.push(batch::moving(at(packed), side(layout, 0), layout.bytes())),
        }
    }

    fn add_call(&mut self, leg: &Leg, address: u64, bytes: u64) {
        self.calls.push(match leg.direction {
            Direction::Send => Call::Send { address, bytes, peer: leg.peer },
            Direction::Receive => Call::Receive { address, bytes, peer: leg.peer },
        });
    }
}

/// The indices of the leg's largest messages; or of its only one, if no header needs a frame anyway.
fn travelling_alone(leg: &Leg, has_header: bool) -> Vec<usize> {
    let bytes = |index: usize| leg.messages[index].layout.bytes();
    let mut alone: Vec<_> = (0..leg.messages.len()).filter(|&index| bytes(index) > 0).collect();
    if has_header || alone.len() > 1 {
        alone.retain(|&index| bytes(index) >= ALONE_FROM_BYTES);
        alone.sort_by_key(|&index| std::cmp::Reverse(bytes(index)));
        alone.truncate(MAX_ALONE);
    }
    alone
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::{Allocation, Layout, Message};
    use crate::hash::Random;

    fn plan(direction: Direction, sizes: &[u64], header: Option<u64>, random: &mut Random) -> Plan {
        let message = |&bytes: &u64| {
            let stride = 1 + random.below(2) as i64;
            let layout = Layout::new(1 << 40, 1, &[bytes as i64], &[stride]).unwrap();
            let allocation = (random.below(2) == 0).then_some(Allocation { base: 1 << 40, id: 1 });
            Message { layout, direction, peer: 1, tag: 0, allocation }
        };
        let legs = vec![Leg { peer: 1, direction, messages: sizes.iter().map(message).collect() }];
        Plan::new(&Exchange { legs, own_copies: Vec::new() }, &[header], 0, 0, true)
    }

    fn sizes_on_the_wire(plan: &Plan) -> Vec<u64> {
        let bytes = |call: &Call| match *call {
            Call::Send { bytes, .. } | Call::Receive { bytes, .. } => bytes,
            Call::AllReduce { .. } => unreachable!(),
        };
        plan.calls.iter().map(bytes).collect()
    }

    #[test]
    fn both_ends_make_the_same_few_calls_whatever_their_layouts() {
        let mut random = Random(4);
        for _ in 0..500 {
            let sizes: Vec<_> = (0..1 + random.below(40)).map(|_| random.below(3) * random.below(2 << 20)).collect();
            let header = (random.below(2) == 0).then_some(7);
            let sent = sizes_on_the_wire(&plan(Direction::Send, &sizes, header, &mut random));
            assert_eq!(sent, sizes_on_the_wire(&plan(Direction::Receive, &sizes, header, &mut random)));
            assert!((1..=1 + MAX_ALONE).contains(&sent.len()) && !sent.contains(&0));
            assert!(sent.iter().sum::<u64>() >= sizes.iter().sum());
        }
    }

    #[test]
    fn small_messages_share_one_frame() {
        assert_eq!(sizes_on_the_wire(&plan(Direction::Send, &[4096; 130], None, &mut Random(5))), [130 * 4096]);
    }
}
