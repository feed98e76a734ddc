//! Lays stages out as a fixed sequence of launches, each behind waits that the stream does itself.
//!
//! Everything is queued at the post. A thread that launched as the peers progressed would be locked out
//! whenever the application sat in `cudaFree` or a first launch, waiting for this very exchange.

use crate::Rank;
use crate::gpu::kernel::{Copy, Side};
use crate::transport::device::batch::{self, side};
use crate::transport::slots::{Cursor, Flow, Piece, Stage};

/// Signals and slots of lanes that receive are numbered from here; those of lanes that send from 0.
pub const FIRST_RECEIVING_LANE: usize = super::MAX_RANKS;

/// Where the first slot of each lane is, by the peer's rank. The second follows it.
pub struct Staging {
    pub slot_bytes: u64,
    pub outgoing: Vec<u64>,
    pub incoming: Vec<u64>,
}

/// Sets of peers, a bit for each.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Peers {
    /// Each needs a free slot, and gets one filled.
    pub sending_to: u64,
    /// Each must have filled a slot, which is then freed.
    pub receiving_from: u64,
    /// Each must have freed every slot, and so have finished reading this rank's own buffers.
    pub outlasting: u64,
}

#[derive(Default)]
pub struct Step {
    pub peers: Peers,
    pub copies: Vec<Copy>,
    /// Waits that the kernel does itself, by spinning, and the stream therefore need not.
    pub spinning: Spinning,
}

impl Step {
    pub fn stream_waits(&self) -> Peers {
        Peers { receiving_from: if self.spinning.is_awaited { 0 } else { self.peers.receiving_from }, ..self.peers }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Spinning {
    /// A kernel waits for this step's slots to be filled: its own, or the one before.
    pub is_awaited: bool,
    /// Peers to outlast, and peers whose next slot to wait for, at the end.
    pub awaited: [u64; 2],
    /// If not 0, so many copies send, and the rest receive when the wait between is over.
    pub early_copies: usize,
}

/// Messages that the receiver copies straight from the sender's buffer, once the first slot says it is ready.
#[derive(Default)]
pub struct Direct {
    pub pulls: Vec<Copy>,
    pub readers: u64,
}

pub fn members(set: u64) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|&rest| rest != 0)
        .map(|rest| rest.trailing_zeros() as usize)
}

fn slot(base: &[u64], first_lane: usize, peer: Rank, piece: &Piece) -> Side {
    Side { lane: (1 + first_lane) as u32 + peer, ..batch::at(base[peer as usize] + piece.offset_in_slot) }
}

/// Takes the next slot of each flow that has one, and gives those flows' peers.
fn take_slots(flows: &mut [(&Flow, Cursor)], slot_bytes: u64, mut visit: impl FnMut(Rank, Piece)) -> u64 {
    let unfinished = flows.iter_mut().filter(|(flow, cursor)| !cursor.is_at_end(flow));
    unfinished.fold(0, |peers, (flow, cursor)| {
        cursor.take_slot(flow, slot_bytes, u64::MAX, |piece| visit(flow.peer, piece));
        peers | 1 << flow.peer
    })
}

/// Step n of a stage packs slot n and unpacks slot n - 1. There is always at least one step.
pub fn lay_out(stages: &[Stage], staging: &Staging, mut direct: Direct) -> Vec<Step> {
    let mut steps = Vec::new();
    for stage in stages {
        let [mut sends, mut receives] = [&stage.sends, &stage.receives]
            .map(|flows| Vec::from_iter(flows.iter().map(|flow| (flow, Cursor::default()))));
        for round in 0.. {
            let mut step = Step::default();
            step.peers.sending_to = take_slots(&mut sends, staging.slot_bytes, |peer, piece| {
                let target = slot(&staging.outgoing, 0, peer, &piece);
                step.copies.push(batch::moving(side(piece.layout, piece.skip), target, piece.bytes));
            });
            if round == 0 {
                step.copies.extend(stage.own_copies.iter().map(batch::whole));
            } else {
                step.copies.append(&mut direct.pulls);
                step.peers.receiving_from = take_slots(&mut receives, staging.slot_bytes, |peer, piece| {
                    let arrived = slot(&staging.incoming, FIRST_RECEIVING_LANE, peer, &piece);
                    step.copies.push(match &stage.combine {
                        Some(how) => batch::combining(how, arrived, piece.layout.address, piece.skip, piece.bytes),
                        None => batch::moving(arrived, side(piece.layout, piece.skip), piece.bytes),
                    });
                });
            }
            if step.peers != Peers::default() || !step.copies.is_empty() {
                steps.push(step);
            } else if round > 0 {
                break;
            }
        }
    }
    if direct.readers != 0 || steps.is_empty() {
        steps.push(Step { peers: Peers { outlasting: direct.readers, ..Peers::default() }, ..Step::default() });
    }
    steps
}

/// Moves waits from the stream into the end of the kernel before, and makes one launch of a send and its receive.
/// That saves several microseconds each, but only where the peers' kernels run meanwhile.
///
/// Receiving blocks spin from the start. With more than `max_spinning_blocks` they could keep a peer off the GPU.
pub fn spin(steps: Vec<Step>, max_spinning_blocks: u32) -> Vec<Step> {
    let mut fused: Vec<Step> = Vec::new();
    for mut step in steps {
        let Some(before) = fused.last_mut() else {
            fused.push(step);
            continue;
        };
        if step.peers.outlasting != 0 {
            before.spinning.awaited[0] = step.peers.outlasting;
            continue;
        }
        let is_small = step.copies.iter().map(|copy| u64::from(copy.blocks)).sum::<u64>() <= max_spinning_blocks.into();
        if is_small && before.peers.receiving_from == 0 && step.peers.sending_to == 0 && step.peers.receiving_from != 0
        {
            // Each half needs a block, to signal from.
            for copies in [&mut before.copies, &mut step.copies].into_iter().filter(|copies| copies.is_empty()) {
                copies.push(batch::moving(Side::default(), Side::default(), 0));
            }
            before.spinning = Spinning { is_awaited: true, early_copies: before.copies.len(), ..Spinning::default() };
            before.peers.receiving_from = step.peers.receiving_from;
            before.copies.append(&mut step.copies);
        } else {
            (before.spinning.awaited[1], step.spinning.is_awaited) = (step.peers.receiving_from, true);
            fused.push(step);
        }
    }
    fused
}

/// All that the stream must wait for, if none of it depends on these steps themselves.
pub fn waits_at_the_start(steps: &[Step]) -> Option<Peers> {
    let mut waits = steps.iter().map(Step::stream_waits);
    let first = waits.next()?;
    waits.try_fold(first, |all, later| {
        let only_needs_room = later.receiving_from == 0 && later.outlasting == 0;
        (only_needs_room && all.sending_to & later.sending_to == 0)
            .then_some(Peers { sending_to: all.sending_to | later.sending_to, ..all })
    })
}
