//! The protocol that the host and IPC transports share.
//!
//! Each lane is a ring of equal slots. The sender packs a post's messages into as many as they need, at least one,
//! and the receiver frees each when it has unpacked it. Both ends cut the same sizes at the same points, so slots
//! carry no headers: the signatures on the board have shown that the sizes agree.

use crate::Rank;
use crate::group::{Direction, Element, Exchange, Layout, Operation, Reduction, Step};

/// Messages start on this boundary in a slot, so that they can be copied in wide words.
pub const ALIGNMENT: u64 = 16;

/// What moves on one lane in a stage.
pub struct Flow {
    pub peer: Rank,
    pub layouts: Vec<Layout>,
}

/// Makes a stage's receive combine what arrives with this rank's own values, rather than store it.
#[derive(Clone, Copy)]
pub struct Combine {
    pub element: Element,
    pub operation: Operation,
    pub own_values: u64,
    pub own_first: bool,
}

/// Flows that move side by side. An exchange is one stage, and a reduction is several, one after another.
#[derive(Default)]
pub struct Stage {
    pub sends: Vec<Flow>,
    pub receives: Vec<Flow>,
    pub own_copies: Vec<(Layout, Layout)>,
    /// The target may be what is being sent, so no slot is combined before the same slot has been packed.
    pub combine: Option<Combine>,
    pub is_exchange: bool,
}

impl Stage {
    pub fn of_exchange(exchange: &Exchange) -> Stage {
        let flows = |direction| {
            let legs = exchange.legs.iter().filter(move |leg| leg.direction == direction);
            legs.map(|leg| Flow {
                peer: leg.peer,
                layouts: leg.messages.iter().map(|message| message.layout).collect(),
            })
        };
        let (sends, receives) = (flows(Direction::Send).collect(), flows(Direction::Receive).collect());
        Stage { sends, receives, own_copies: exchange.own_copies.clone(), combine: None, is_exchange: true }
    }

    pub fn of_reduction(reduction: &Reduction, rank: Rank, size: Rank) -> Vec<Stage> {
        let Reduction { input, output, element, operation, .. } = *reduction;
        let buffer = |address| Layout::contiguous(address, reduction.bytes());
        if size == 1 {
            let own_copies =
                Vec::from_iter((input != output && reduction.count > 0).then(|| (buffer(input), buffer(output))));
            return vec![Stage { own_copies, ..Stage::default() }];
        }
        let mut own_values = input;
        let stage = |step: Step| {
            let flow = |direction, address| {
                Vec::from_iter(
                    step.directions()
                        .contains(&direction)
                        .then(|| Flow { peer: step.peer(), layouts: vec![buffer(address)] }),
                )
            };
            let combines = matches!(step, Step::Absorb(_) | Step::Swap(_));
            let combine = combines.then_some(Combine { element, operation, own_values, own_first: rank < step.peer() });
            let (sends, receives) = (flow(Direction::Send, own_values), flow(Direction::Receive, output));
            own_values = output;
            Stage { sends, receives, combine, ..Stage::default() }
        };
        Step::schedule(rank, size).into_iter().map(stage).collect()
    }
}

/// A part of a message that lies in one slot.
pub struct Piece<'a> {
    pub layout: &'a Layout,
    pub skip: u64,
    pub bytes: u64,
    pub offset_in_slot: u64,
}

/// How far a flow has got.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    message: usize,
    skip: u64,
    pub slots: u64,
}

impl Cursor {
    pub fn is_at_end(&self, flow: &Flow) -> bool {
        self.slots > 0 && self.message == flow.layouts.len()
    }

    /// The message that the next slot would begin.
    pub fn upcoming<'a>(&self, flow: &'a Flow) -> Option<&'a Layout> {
        flow.layouts.get(self.message).filter(|_| self.skip == 0)
    }

    pub fn is_at_last(&self, flow: &Flow) -> bool {
        self.message + 1 == flow.layouts.len()
    }

    /// Passes over the upcoming message, which has travelled another way.
    pub fn skip_message(&mut self) {
        (self.message, self.slots) = (self.message + 1, self.slots + 1);
    }

    /// Visits the pieces of the next slot, whose size is a multiple of `ALIGNMENT`.
    /// A message of `apart_from` bytes or more starts a slot.
    pub fn take_slot(&mut self, flow: &Flow, slot_bytes: u64, apart_from: u64, mut visit: impl FnMut(Piece)) {
        let mut used = 0;
        while let Some(layout) =
            flow.layouts.get(self.message).filter(|layout| used == 0 || layout.bytes() < apart_from)
        {
            let bytes = (layout.bytes() - self.skip).min(slot_bytes - used);
            if bytes > 0 {
                visit(Piece { layout, skip: self.skip, bytes, offset_in_slot: used });
            }
            used += bytes.next_multiple_of(ALIGNMENT);
            self.skip += bytes;
            if self.skip < layout.bytes() {
                break;
            }
            (self.message, self.skip) = (self.message + 1, 0);
        }
        self.slots += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::Random;

    #[test]
    fn slots_hold_every_byte_once_and_waste_only_the_alignment() {
        let mut random = Random(3);
        for _ in 0..2000 {
            let slot_bytes = ALIGNMENT * (1 + random.below(8));
            let sizes: Vec<_> = (0..random.below(6)).map(|_| random.below(3) * random.below(150)).collect();
            let layouts = (0..).zip(&sizes).map(|(index, &bytes)| Layout::contiguous(index, bytes)).collect();
            let (flow, mut cursor, mut covered) = (Flow { peer: 0, layouts }, Cursor::default(), vec![0; sizes.len()]);
            while !cursor.is_at_end(&flow) {
                let mut free_from = 0;
                cursor.take_slot(&flow, slot_bytes, u64::MAX, |piece| {
                    assert!(piece.offset_in_slot >= free_from && piece.offset_in_slot + piece.bytes <= slot_bytes);
                    assert_eq!((piece.offset_in_slot | piece.skip) % ALIGNMENT, 0);
                    assert_eq!(piece.skip, covered[piece.layout.address as usize]);
                    covered[piece.layout.address as usize] += piece.bytes;
                    free_from = piece.offset_in_slot + piece.bytes;
                });
            }
            assert_eq!(covered, sizes);
            let padded: u64 = sizes.iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum();
            assert_eq!(cursor.slots, padded.div_ceil(slot_bytes).max(1));
        }
    }
}
