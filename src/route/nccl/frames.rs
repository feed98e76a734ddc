//! Decides which NCCL messages carry an exchange, and what is packed into them.
//!
//! NCCL sends one peer's messages one after another, so the small ones share a frame. The two ends may lay their
//! messages out differently, so which message travels alone depends on the sizes only. NCCL takes its sizes from
//! the host, so a counted message's whole capacity travels, in the frame.

use crate::error::{Result, try_collect, try_reserve, try_with_capacity};
use crate::gpu::kernel::{CopyKind, CopyTask};
use crate::gpu::nccl::Call;
use crate::model::{
    ALIGNMENT, DeviceBuffer, Direction, Flow, Layout, Memory, Stage, Topology, header_bytes, packed_bytes,
};
use crate::route::device::batch::{self, at};
use crate::{Rank, hash};

/// From this size, packing a message costs more than sending it alone.
const ALONE_FROM_BYTES: u64 = 1 << 20;
/// Each takes a turn of its own in NCCL, and in older releases a launch of its own.
const MAX_ALONE: usize = 8;
/// A frame to another host starts with the signature that a peer on this one reads from shared memory.
const HEADER_BYTES: u64 = ALIGNMENT;
const BUFFER_ALIGNMENT: u64 = 256;

pub struct Rules<'a> {
    /// All turns will share a launch.
    pub in_one_group: bool,
    pub is_captured: bool,
    /// Whether replays use the channel, of which the host's check of signatures knows nothing.
    pub meets_replays: &'a dyn Fn(Rank, Direction) -> bool,
    pub may_travel_in_place: &'a dyn Fn(Rank, &DeviceBuffer) -> Result<bool>,
}

#[derive(Default)]
pub struct Frames {
    pub packs: Vec<CopyTask>,
    /// The k-th has the k-th message of each flow, so it names a peer once at most in each direction.
    pub turns: Vec<Vec<Call>>,
    pub unpacks: Vec<CopyTask>,
    pub scratch_bytes: u64,
    /// Whether NCCL is given any of the caller's memory that is not a plain allocation.
    pub has_other_than_plain: bool,
}

impl Frames {
    /// Frames go at `scratch`, and so does a message that travels alone but not from or to its own buffer.
    pub fn new(exchange: &Stage<DeviceBuffer>, topology: &Topology, scratch: u64, rules: &Rules) -> Result<Frames> {
        let (mut frames, in_one_group) = (Frames::default(), rules.in_one_group);
        for (direction, flow) in exchange.flows() {
            let has_header = !topology.is_local(flow.peer) || (rules.meets_replays)(flow.peer, direction);
            let alone = travelling_alone(flow, if has_header { 0 } else { 1 + usize::from(in_one_group) })?;
            let (frame, mut used, mut turn) = (scratch + frames.scratch_bytes, 0, 0);
            match frames.copies(direction) {
                // The least room that a growing list takes is more than the allocator keeps at hand.
                copies if copies.is_empty() => *copies = try_with_capacity(1 + flow.buffers.len())?,
                copies => try_reserve(copies, 1 + flow.buffers.len())?,
            }
            if has_header {
                frames.add_header(direction, flow, frame, (topology.rank, rules.is_captured));
                used = HEADER_BYTES;
            }
            for (_, buffer) in flow.buffers.iter().enumerate().filter(|(index, _)| !alone.contains(index)) {
                frames.add_copy(direction, flow.peer, &buffer.layout, frame + used + header_bytes(&buffer.layout));
                used += packed_bytes(&buffer.layout);
            }
            // Something always travels, or a receive of nothing would finish before its send had been checked.
            if used > 0 || alone.is_empty() {
                frames.add_call(turn, direction, flow.peer, frame, used.max(ALIGNMENT));
                turn += 1;
                frames.reserve(used.max(ALIGNMENT));
            }
            for buffer @ DeviceBuffer { layout, .. } in alone.into_iter().map(|index| &flow.buffers[index]) {
                let mut address = layout.address;
                frames.has_other_than_plain |= layout.is_contiguous() && buffer.plain.is_none();
                if !layout.is_contiguous() || !(rules.may_travel_in_place)(flow.peer, buffer)? {
                    address = scratch + frames.scratch_bytes;
                    frames.add_copy(direction, flow.peer, layout, address);
                    frames.reserve(layout.bytes());
                }
                frames.add_call(turn, direction, flow.peer, address, layout.bytes());
                turn += 1;
            }
        }
        Ok(frames)
    }

    fn copies(&mut self, direction: Direction) -> &mut Vec<CopyTask> {
        if direction == Direction::Send { &mut self.packs } else { &mut self.unpacks }
    }

    fn reserve(&mut self, bytes: u64) {
        self.scratch_bytes += bytes.next_multiple_of(BUFFER_ALIGNMENT);
    }

    fn add_header(
        &mut self,
        direction: Direction,
        flow: &Flow<DeviceBuffer>,
        frame: u64,
        (rank, is_captured): (Rank, bool),
    ) {
        let from = |sender: Rank| hash::words([flow.signature, sender.into(), is_captured.into()]);
        self.copies(direction).push(match direction {
            Direction::Send => batch::word(CopyKind::Stamp, frame, from(rank), 0),
            Direction::Receive => batch::word(CopyKind::Expect, frame, from(flow.peer), flow.peer),
        });
    }

    fn add_copy(&mut self, direction: Direction, peer: Rank, layout: &Layout, packed: u64) {
        let copy = || batch::packing((direction, peer), layout, 0, layout.bytes(), at(packed));
        self.copies(direction).extend((!layout.is_empty()).then(copy));
    }

    fn add_call(&mut self, turn: usize, direction: Direction, peer: Rank, address: u64, bytes: u64) {
        self.turns.resize_with(self.turns.len().max(turn + 1), Vec::new);
        self.turns[turn].push(match direction {
            Direction::Send => Call::Send { address, bytes, peer },
            Direction::Receive => Call::Receive { address, bytes, peer },
        });
    }
}

/// The indices of the flow's largest messages; or of all, if it has only a `few`, which may spare the pack and the unpack.
fn travelling_alone(flow: &Flow<DeviceBuffer>, few: usize) -> Result<Vec<usize>> {
    let bytes = |index: usize| flow.buffers[index].bytes();
    let mut alone = try_collect(0..flow.buffers.len())?;
    let is_counted = |index: usize| flow.buffers[index].layout.is_counted();
    alone.retain(|&index| !flow.buffers[index].layout.is_empty());
    if alone.len() > few || alone.iter().any(|&index| is_counted(index)) {
        alone.retain(|&index| bytes(index) >= ALONE_FROM_BYTES && !is_counted(index));
        alone.sort_unstable_by_key(|&index| (std::cmp::Reverse(bytes(index)), index));
        alone.truncate(MAX_ALONE);
    }
    Ok(alone)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::Random;
    use crate::model::{Allocation, Identity, Member, Token};

    fn frames(direction: Direction, sizes: &[u64], peers_host: u64, random: &mut Random) -> Frames {
        let buffer = |&bytes: &u64| {
            let stride = 1 + random.below(2) as i64;
            let layout = Layout::new(1 << 40, 1, &[bytes as i64], &[stride]).unwrap();
            DeviceBuffer { layout, plain: (random.below(2) == 0).then_some(Allocation { base: 1 << 40, id: 1 }) }
        };
        let mut exchange = Stage::default();
        exchange.flows_mut(direction).push(Flow { peer: 1, buffers: sizes.iter().map(buffer).collect(), signature: 7 });
        let members = [0, peers_host]
            .map(|host| Member { identity: Identity { host, ..Identity::default() }, ..Member::default() });
        let topology = Topology::new(0, members.into(), Token::default());
        let may_travel_in_place = &|_, buffer: &DeviceBuffer| Ok(buffer.plain.is_some());
        let rules = Rules { in_one_group: true, is_captured: false, meets_replays: &|_, _| false, may_travel_in_place };
        Frames::new(&exchange, &topology, 0, &rules).unwrap()
    }

    fn sizes_on_the_wire(frames: &Frames) -> Vec<u64> {
        let bytes = |call: &Call| match *call {
            Call::Send { bytes, .. } | Call::Receive { bytes, .. } => bytes,
            _ => unreachable!(),
        };
        assert!(frames.turns.iter().all(|turn| turn.len() == 1));
        frames.turns.iter().flatten().map(bytes).collect()
    }

    #[test]
    fn both_ends_make_the_same_few_calls_whatever_their_layouts() {
        let mut random = Random(4);
        for _ in 0..500 {
            let sizes: Vec<_> = (0..1 + random.below(40)).map(|_| random.below(3) * random.below(2 << 20)).collect();
            let peers_host = random.below(2);
            let sent = sizes_on_the_wire(&frames(Direction::Send, &sizes, peers_host, &mut random));
            assert_eq!(sent, sizes_on_the_wire(&frames(Direction::Receive, &sizes, peers_host, &mut random)));
            assert!((1..=1 + MAX_ALONE).contains(&sent.len()) && !sent.contains(&0));
            assert!(sent.iter().sum::<u64>() >= sizes.iter().sum());
        }
    }

    #[test]
    fn small_messages_share_one_frame() {
        assert_eq!(sizes_on_the_wire(&frames(Direction::Send, &[4096; 130], 0, &mut Random(5))), [130 * 4096]);
    }
}
