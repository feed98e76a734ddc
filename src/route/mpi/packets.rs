//! Cuts a flow into MPI messages. The two ends may lay their buffers out differently, so only the sizes decide.
//!
//! Small messages share frames. The first frame always travels, and starts with the flow's signature. Counted
//! messages are always framed: every frame that their capacity could need travels, with only the bytes in use.

use crate::error::{Result, try_reserve};
use crate::model::{ALIGNMENT, Buffer, Cursor, Flow, Memory, Piece};
use crate::mpi::MAX_PACKET_BYTES;

pub const HEADER_BYTES: u64 = 8;
/// MPI libraries send up to 64 KiB over TCP with no handshake, their own header included.
pub const FIRST_FRAME_BYTES: u64 = 63 << 10;
/// Frames up to this in all are as small as the first. Beyond it, one handshake costs less than many messages.
const SMALL_FRAMES_UP_TO_BYTES: u64 = 4 * FIRST_FRAME_BYTES;
const FRAME_BYTES: u64 = 1 << 20;
/// An exchange gives MPI all its packets at once, so that they move in any MPI call. A reduction or a blocking collective
/// stays in the call. So a long one has only a few frames under way, which stay in the cache between their two copies.
const PACED_FROM_BYTES: u64 = 2 * FRAME_BYTES + 1;
const PACED_FRAME_BYTES: u64 = 512 << 10;
const PACED_FRAMES: usize = 2;
/// From these sizes, copying a message twice costs more than sending it by itself: as one of several, or as the only one.
const ALONE_FROM_BYTES: u64 = 256 << 10;
const ONLY_ONE_ALONE_FROM_BYTES: u64 = FIRST_FRAME_BYTES + 1;
/// So much of an only one goes in the first frame. The rest then starts in mid-page: large buffers start just past the
/// start of one, and from there the kernel's copy into a TCP socket can take five times as long on AMD CPUs.
const LEAD_BYTES: u64 = 2 << 10;

pub enum Contents {
    /// The framed messages from here on.
    Framed(Cursor),
    /// A part of a message that travels alone.
    Alone { message: usize, skip: u64 },
}

pub struct MpiPacket {
    pub contents: Contents,
    /// The most that it can hold, without the header.
    pub bytes: u64,
}

pub struct Packets {
    pub list: Vec<MpiPacket>,
    /// How many may be under way at once.
    pub window: usize,
    /// The flow without the messages that travel alone, if there are any.
    framed: Option<Flow<Buffer>>,
    /// Of each frame but the first.
    capacity: u64,
}

impl Packets {
    pub fn new(flow: &Flow<Buffer>, may_go_alone: bool) -> Result<Packets> {
        let alone_from = if flow.buffers.len() == 1 { ONLY_ONE_ALONE_FROM_BYTES } else { ALONE_FROM_BYTES };
        let is_alone = |buffer: &Buffer| may_go_alone && buffer.bytes() >= alone_from && !buffer.layout().is_counted();
        let mut packets = Packets { list: Vec::new(), window: 0, framed: None, capacity: FIRST_FRAME_BYTES };
        if flow.buffers.iter().any(is_alone) {
            let mut buffers = Vec::new();
            try_reserve(&mut buffers, flow.buffers.len() - 1)?;
            buffers.extend(flow.buffers.iter().filter(|buffer| !is_alone(buffer)));
            packets.framed = Some(Flow { buffers, ..*flow });
        }
        let (framed, mut cursor) = (packets.framed.as_ref().unwrap_or(flow), Cursor::default());
        let framed_bytes: u64 = framed.buffers.iter().map(Buffer::bytes).sum();
        let is_paced = !may_go_alone && framed_bytes >= PACED_FROM_BYTES;
        if framed_bytes > SMALL_FRAMES_UP_TO_BYTES {
            packets.capacity = if is_paced { PACED_FRAME_BYTES } else { FRAME_BYTES };
        }
        while !cursor.is_at_end(framed) {
            let mut frame = MpiPacket { contents: Contents::Framed(cursor), bytes: 0 };
            packets.take_frame(&mut cursor, flow, |piece| frame.bytes = piece.offset_in_slot + piece.bytes);
            try_reserve(&mut packets.list, 1)?;
            packets.list.push(frame);
        }
        let mut lead = 0;
        if matches!(&flow.buffers[..], [only] if is_alone(only)) {
            lead = LEAD_BYTES;
            packets.list[0] = MpiPacket { contents: Contents::Alone { message: 0, skip: 0 }, bytes: lead };
        }
        for (message, buffer) in flow.buffers.iter().enumerate().filter(|(_, buffer)| is_alone(buffer)) {
            // In one piece, a message of a few MiB takes up to a fifth longer over TCP.
            let each = (buffer.bytes().next_power_of_two() / 4).clamp(FRAME_BYTES, MAX_PACKET_BYTES);
            try_reserve(&mut packets.list, buffer.bytes().div_ceil(each) as usize)?;
            packets.list.extend((lead..buffer.bytes()).step_by(each as usize).map(|skip| MpiPacket {
                contents: Contents::Alone { message, skip },
                bytes: (buffer.bytes() - skip).min(each),
            }));
        }
        packets.window = if is_paced { PACED_FRAMES } else { packets.list.len() };
        Ok(packets)
    }

    fn take_frame(&self, cursor: &mut Cursor, flow: &Flow<Buffer>, visit: impl FnMut(Piece<Buffer>)) {
        let capacity = if cursor.slots == 0 { FIRST_FRAME_BYTES } else { self.capacity };
        cursor.take_slot(self.framed.as_ref().unwrap_or(flow), capacity, visit);
    }

    /// Visits a packet's pieces where they lie in it, and gives its length. `visit` gives the bytes that a piece uses, and
    /// later ones move up by the rest.
    pub fn fill(&self, packet: &MpiPacket, flow: &Flow<Buffer>, mut visit: impl FnMut(Piece<Buffer>) -> u64) -> u64 {
        let (mut unused, mut length) = (0, 0);
        self.for_each_piece(packet, flow, |piece| {
            let (offset_in_slot, room) = (piece.offset_in_slot - unused, piece.bytes);
            let used = visit(Piece { offset_in_slot, ..piece });
            unused += room.next_multiple_of(ALIGNMENT) - used.next_multiple_of(ALIGNMENT);
            length = offset_in_slot + used;
        });
        length
    }

    fn for_each_piece(&self, packet: &MpiPacket, flow: &Flow<Buffer>, mut visit: impl FnMut(Piece<Buffer>)) {
        match packet.contents {
            Contents::Framed(mut cursor) => self.take_frame(&mut cursor, flow, visit),
            Contents::Alone { message, skip } => {
                visit(Piece { buffer: &flow.buffers[message], skip, bytes: packet.bytes, offset_in_slot: 0 })
            }
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;
    use crate::hash::Random;
    use crate::model::{Layout, Permission};

    fn flow(sizes: &[u64]) -> Flow<Buffer> {
        // SAFETY: no operation holds them, and their addresses are only compared.
        let buffer = |(index, &bytes)| unsafe { Buffer::new(Layout::contiguous(index, bytes), Permission::Read) };
        Flow { peer: 1, buffers: (0..).zip(sizes).map(buffer).collect(), signature: 0 }
    }

    #[test]
    fn packets_hold_every_byte_once_and_fit_what_receives_them() {
        let mut random = Random(8);
        for round in 0..500 {
            let size = |random: &mut Random| {
                let limit = 1 << random.below(25);
                random.below(3) * random.below(limit)
            };
            let sizes = Vec::from_iter((0..1 + random.below(12)).map(|_| size(&mut random)));
            let (flow, mut covered) = (flow(&sizes), vec![0; sizes.len()]);
            let packets = Packets::new(&flow, round % 2 == 0).unwrap();
            assert!(packets.list[0].bytes <= FIRST_FRAME_BYTES);
            for packet in &packets.list {
                assert!(packet.bytes <= MAX_PACKET_BYTES);
                packets.for_each_piece(packet, &flow, |piece| {
                    let covered = &mut covered[piece.buffer.layout().address as usize];
                    assert!(piece.skip == *covered && piece.offset_in_slot + piece.bytes <= packet.bytes);
                    *covered += piece.bytes;
                });
            }
            assert_eq!(covered, sizes);
        }
    }

    #[test]
    fn of_a_counted_message_only_the_bytes_in_use_travel() {
        let mut flow = flow(&[2 << 20, 8]);
        flow.buffers[0] = flow.buffers[0].counted(8, &flow.buffers[1]);
        let packets = Packets::new(&flow, true).unwrap();
        let used = |piece: Piece<Buffer>| 40u64.saturating_sub(piece.skip).min(piece.bytes);
        let lengths = Vec::from_iter(packets.list.iter().map(|packet| packets.fill(packet, &flow, used)));
        assert_eq!(lengths, [16 + 40, 16, 16 + 8]);
    }

    #[test]
    fn only_a_long_collective_keeps_to_a_few_frames_at_once() {
        let shape = |bytes, may_go_alone| {
            let packets = Packets::new(&flow(&[bytes]), may_go_alone).unwrap();
            (packets.window, packets.list.len())
        };
        assert_eq!([shape(2 << 20, false), shape(8 << 20, false), shape(8 << 20, true)], [(3, 3), (2, 17), (5, 5)]);
    }

    #[test]
    fn small_messages_share_frames() {
        let sizes = |sizes: &[u64]| {
            Vec::from_iter(Packets::new(&flow(sizes), true).unwrap().list.iter().map(|packet| packet.bytes))
        };
        assert_eq!(sizes(&[4096; 26]), [63 << 10, 41 << 10]);
        assert_eq!(sizes(&[64 << 10; 2]), [63 << 10, 63 << 10, 2 << 10]);
        assert_eq!(sizes(&[64 << 10; 4]), [63 << 10, 193 << 10]);
        assert_eq!(sizes(&[64 << 10]), [2 << 10, 62 << 10]);
        assert_eq!(sizes(&[16, 5 << 20, 0, 8]), [24, 2 << 20, 2 << 20, 1 << 20]);
    }
}
