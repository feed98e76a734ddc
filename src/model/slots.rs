//! How a flow is cut into the equal slots of a channel's ring, on the `shm` and `direct` routes.
//!
//! The sender packs a post's messages into as many slots as they need, at least one, and the receiver frees each when
//! it has unpacked it. Both ends cut the same sizes at the same points, so slots carry no headers: the signatures
//! have shown that the sizes agree.

use super::buffer::Memory;
use super::stage::Flow;

/// Messages start on this boundary in a slot, so that they can be copied in wide words.
pub const ALIGNMENT: u64 = 16;

/// A part of a message that lies in one slot.
pub struct Piece<'a, M> {
    pub buffer: &'a M,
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
    pub fn is_at_end<M>(&self, flow: &Flow<M>) -> bool {
        self.slots > 0 && self.message == flow.buffers.len()
    }

    /// The message that the next slot would begin.
    pub fn upcoming<'a, M>(&self, flow: &'a Flow<M>) -> Option<&'a M> {
        flow.buffers.get(self.message).filter(|_| self.skip == 0)
    }

    pub fn is_at_last<M>(&self, flow: &Flow<M>) -> bool {
        self.message + 1 == flow.buffers.len()
    }

    /// Passes over the upcoming message, which has travelled another way.
    pub fn skip_message(&mut self) {
        (self.message, self.slots) = (self.message + 1, self.slots + 1);
    }

    /// For a route that cuts the flow its own way: `slots` of its `total` parts have finished.
    pub fn of_parts<M>(flow: &Flow<M>, slots: usize, total: usize) -> Cursor {
        Cursor { message: if slots == total { flow.buffers.len() } else { 0 }, skip: 0, slots: slots as u64 }
    }

    /// Visits the pieces of the next slot, whose size is a multiple of `ALIGNMENT`.
    /// A message of `apart_from` bytes or more starts a slot.
    pub fn take_slot<M: Memory>(
        &mut self,
        flow: &Flow<M>,
        slot_bytes: u64,
        apart_from: u64,
        mut visit: impl FnMut(Piece<M>),
    ) {
        let mut used = 0;
        while let Some(buffer) =
            flow.buffers.get(self.message).filter(|buffer| used == 0 || buffer.bytes() < apart_from)
        {
            let bytes = (buffer.bytes() - self.skip).min(slot_bytes - used);
            if bytes > 0 {
                visit(Piece { buffer, skip: self.skip, bytes, offset_in_slot: used });
            }
            used += bytes.next_multiple_of(ALIGNMENT);
            self.skip += bytes;
            if self.skip < buffer.bytes() {
                break;
            }
            (self.message, self.skip) = (self.message + 1, 0);
        }
        self.slots += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::super::layout::Layout;
    use super::*;
    use crate::hash::Random;

    #[test]
    fn slots_hold_every_byte_once_and_waste_only_the_alignment() {
        let mut random = Random(3);
        for _ in 0..2000 {
            let slot_bytes = ALIGNMENT * (1 + random.below(8));
            let sizes: Vec<_> = (0..random.below(6)).map(|_| random.below(3) * random.below(150)).collect();
            let buffers = (0..).zip(&sizes).map(|(index, &bytes)| Layout::contiguous(index, bytes)).collect();
            let (flow, mut cursor, mut covered) =
                (Flow { peer: 0, buffers, signature: 0 }, Cursor::default(), vec![0; sizes.len()]);
            while !cursor.is_at_end(&flow) {
                let mut free_from = 0;
                cursor.take_slot(&flow, slot_bytes, u64::MAX, |piece| {
                    assert!(piece.offset_in_slot >= free_from && piece.offset_in_slot + piece.bytes <= slot_bytes);
                    assert_eq!((piece.offset_in_slot | piece.skip) % ALIGNMENT, 0);
                    assert_eq!(piece.skip, covered[piece.buffer.address as usize]);
                    covered[piece.buffer.address as usize] += piece.bytes;
                    free_from = piece.offset_in_slot + piece.bytes;
                });
            }
            assert_eq!(covered, sizes);
            let padded: u64 = sizes.iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum();
            assert_eq!(cursor.slots, padded.div_ceil(slot_bytes).max(1));
        }
    }
}
