//! How a flow is cut into the equal slots of a channel's ring, on the `shm` and `direct` routes.
//!
//! The sender packs a post's messages into as many slots as they need, at least one, and the receiver frees each when
//! it has unpacked it. Both ends cut the same sizes at the same points, so slots carry no headers: the signatures
//! have shown that the sizes agree. Only a piece of a counted message has one before it.

use super::buffer::Memory;
use super::layout::Layout;
use super::stage::Flow;

/// Messages start on this boundary in a slot, so that they can be copied in wide words.
pub const ALIGNMENT: u64 = 16;

/// Two words before each piece of a counted message: the message's count, and how many of the piece's bytes are in use.
pub const COUNT_HEADER_BYTES: u64 = ALIGNMENT;

/// The room that a message takes in a slot or a frame, if it is not cut.
pub fn packed_bytes(layout: &Layout) -> u64 {
    header_bytes(layout) + layout.bytes().next_multiple_of(ALIGNMENT)
}

pub fn header_bytes(layout: &Layout) -> u64 {
    if layout.is_counted() { COUNT_HEADER_BYTES } else { 0 }
}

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
    /// For a route that has several slots under way at once: how many it has begun.
    pub begun: u64,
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

    /// For a route that cuts the flow its own way, into `total` parts: one more has finished.
    pub fn finish_part<M>(&mut self, flow: &Flow<M>, total: usize) {
        self.slots += 1;
        self.message = if self.slots == total as u64 { flow.buffers.len() } else { 0 };
    }

    /// Visits the pieces of the next slot, whose size is a multiple of `ALIGNMENT`. A counted message fills its capacity.
    pub fn take_slot<M: Memory>(&mut self, flow: &Flow<M>, slot_bytes: u64, mut visit: impl FnMut(Piece<M>)) {
        self.fill_slot(flow, slot_bytes, u64::MAX, |piece| {
            let bytes = piece.bytes;
            visit(piece);
            bytes
        });
    }

    /// Like `take_slot`, where `visit` gives the bytes that it has used. With fewer than the piece has, its message ends.
    /// A message of `apart_from` bytes or more starts a slot, unless it is counted.
    pub fn fill_slot<M: Memory>(
        &mut self,
        flow: &Flow<M>,
        slot_bytes: u64,
        apart_from: u64,
        mut visit: impl FnMut(Piece<M>) -> u64,
    ) {
        let mut used = 0;
        while let Some(buffer) = flow.buffers.get(self.message) {
            let (header, rest) = (header_bytes(buffer.layout()), buffer.bytes() - self.skip);
            let starts_slot = header == 0 && buffer.bytes() >= apart_from;
            if used > 0 && (starts_slot || used + header + rest.min(1) > slot_bytes) {
                break;
            }
            let (offset_in_slot, bytes) = (used + header, rest.min(slot_bytes - used - header));
            let piece = Piece { buffer, skip: self.skip, bytes, offset_in_slot };
            let taken = if header + bytes > 0 { visit(piece) } else { 0 };
            used = offset_in_slot + taken.next_multiple_of(ALIGNMENT);
            if taken == bytes && bytes < rest {
                self.skip += bytes;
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
            let buffers = (0..).zip(&sizes).map(|(index, &bytes)| Layout::contiguous(index, bytes)).collect();
            let (flow, mut cursor, mut covered) =
                (Flow { peer: 0, buffers, signature: 0 }, Cursor::default(), vec![0; sizes.len()]);
            while !cursor.is_at_end(&flow) {
                let mut free_from = 0;
                cursor.take_slot(&flow, slot_bytes, |piece| {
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

    #[test]
    fn a_counted_message_takes_only_the_slots_that_its_count_needs() {
        let counted = |capacity| Layout::contiguous(64, capacity).counted(1, &Layout::contiguous(8, 8));
        let flow =
            Flow { peer: 0, buffers: vec![counted(1 << 30), counted(0), Layout::contiguous(16, 8)], signature: 0 };
        let (mut cursor, mut pieces) = (Cursor::default(), Vec::new());
        while !cursor.is_at_end(&flow) {
            cursor.fill_slot(&flow, 96, 32, |piece| {
                let used = (100 - piece.skip).min(piece.bytes);
                pieces.push((piece.offset_in_slot, used));
                used
            });
        }
        assert_eq!((cursor.slots, pieces), (2, vec![(16, 80), (16, 20), (64, 0), (64, 8)]));
    }
}
