//! Lays stages out as a fixed sequence of launches, each behind waits that the stream does itself.
//!
//! Everything is queued at the post. A thread that launched as the peers progressed would be locked out
//! whenever the application sat in `cudaFree` or a first launch, waiting for this very exchange.

use super::inbox::SlotAddresses;
use super::single_copy::SingleCopies;
use crate::Rank;
use crate::error::{Result, try_reserve};
use crate::gpu::kernel::{CopyTask, FIRST_RECEIVING_CHANNEL, Side};
use crate::model::{Cursor, DeviceBuffer, Direction, Flow, Piece, Stage, Topology};
use crate::route::device::batch;
use crate::route::device_part::{LaunchPlan, SlotPeers};

/// Small messages mostly fit their flow's first slot, and a list of copies is costly to move as it grows.
const COPIES_RESERVED: usize = 64;

struct FlowCursor<'a> {
    flow: &'a Flow<DeviceBuffer>,
    /// The index of the peer's local rank.
    peer: usize,
    cursor: Cursor,
}

fn slot(bases: &[u64], first_channel: usize, peer: usize, piece: &Piece<DeviceBuffer>) -> Side {
    Side { channel: (1 + first_channel + peer) as u32, ..batch::at(bases[peer] + piece.offset_in_slot) }
}

/// Adds the copies for the next slot of each flow that has one, and gives those flows' peers.
fn take_slots(
    flows: &mut [FlowCursor],
    slot_bytes: u64,
    copies: &mut Vec<CopyTask>,
    copy: impl Fn(Rank, usize, Piece<DeviceBuffer>) -> CopyTask,
) -> Result<u64> {
    let (mut peers, mut room) = (0, Ok(()));
    for FlowCursor { flow, peer, cursor } in flows.iter_mut().filter(|next| !next.cursor.is_at_end(next.flow)) {
        peers |= 1 << *peer;
        if cursor.slots == 0 {
            try_reserve(copies, flow.buffers.len().min(COPIES_RESERVED))?;
        }
        cursor.take_slot(flow, slot_bytes, |piece| {
            if room.is_ok() {
                room = try_reserve(copies, 1).map(|()| copies.push(copy(flow.peer, *peer, piece)));
            }
        });
    }
    room.map(|()| peers)
}

/// Round n of a stage packs slot n and unpacks slot n - 1. A stage's first launch may be empty.
pub fn lay_out<'a>(
    stages: &'a [Stage<DeviceBuffer>],
    topology: &Topology,
    slots: &SlotAddresses,
    single_copies: &mut SingleCopies,
) -> Result<Vec<LaunchPlan>> {
    let mut launches = Vec::new();
    for stage in stages {
        let start = |flow: &'a Flow<DeviceBuffer>| {
            let peer = topology.local(flow.peer).expect("this route is selected only within a host").index();
            FlowCursor { flow, peer, cursor: Cursor::default() }
        };
        let mut flows: Vec<_> = stage.sends.iter().chain(&stage.receives).map(start).collect();
        for round in 0.. {
            if round > 0 && flows.iter().all(|next| next.cursor.is_at_end(next.flow)) {
                break;
            }
            let (sends, receives) = flows.split_at_mut(stage.sends.len());
            let (mut copies, mut peers) = (batch::list(), SlotPeers::default());
            peers.sending_to = take_slots(sends, slots.slot_bytes, &mut copies, |rank, peer, piece| {
                let packed = slot(&slots.outgoing, 0, peer, &piece);
                batch::packing((Direction::Send, rank), &piece.buffer.layout, piece.skip, piece.bytes, packed)
            })?;
            if round > 0 {
                copies.append(&mut single_copies.reads);
                peers.receiving_from = take_slots(receives, slots.slot_bytes, &mut copies, |rank, peer, piece| {
                    let (arrived, target) =
                        (slot(&slots.incoming, FIRST_RECEIVING_CHANNEL, peer, &piece), &piece.buffer.layout);
                    match &stage.combine {
                        Some(how) => batch::combining(how, arrived, target.address, piece.skip, piece.bytes),
                        None => batch::packing((Direction::Receive, rank), target, piece.skip, piece.bytes, arrived),
                    }
                })?;
            }
            try_reserve(&mut launches, 1)?;
            launches.push(LaunchPlan { copies, peers, ..LaunchPlan::default() });
        }
    }
    if single_copies.readers != 0 {
        let peers = SlotPeers { outlasting: single_copies.readers, ..SlotPeers::default() };
        launches.push(LaunchPlan { peers, ..LaunchPlan::default() });
    }
    Ok(launches)
}
