//! Makes one sequence of launches of the routes' parts: one pack, the transfer, and then the rounds that unpack.

use crate::error::{Result, try_reserve};
use crate::gpu::kernel::{CopyTask, Side};
use crate::route::device::batch;
use crate::route::{DevicePart, FlaggedLaunch, LaunchPlan, SlotPeers, Spinning};

fn union(a: SlotPeers, b: SlotPeers) -> SlotPeers {
    SlotPeers {
        sending_to: a.sending_to | b.sending_to,
        receiving_from: a.receiving_from | b.receiving_from,
        outlasting: a.outlasting | b.outlasting,
    }
}

/// Joins `launch` to the one at `index`, or puts it at the end if there is none.
fn add_launch(launches: &mut Vec<LaunchPlan>, index: usize, mut launch: LaunchPlan) -> Result<()> {
    let Some(shared) = launches.get_mut(index) else {
        launches.push(launch);
        return Ok(());
    };
    try_reserve(&mut shared.copies, launch.copies.len())?;
    shared.copies.append(&mut launch.copies);
    shared.peers = union(shared.peers, launch.peers);
    Ok(())
}

/// There is always a launch, to mark the operation's end, and always one on each side of a transfer.
pub fn merge(mut parts: impl Iterator<Item = Result<DevicePart>>, own_copies: Vec<CopyTask>) -> Result<DevicePart> {
    let mut merged = parts.next().transpose()?.unwrap_or_default();
    for part in parts {
        let part = part?;
        for (index, launch) in part.launches.into_iter().enumerate() {
            add_launch(&mut merged.launches, index, launch)?;
        }
        assert!(merged.transfer.is_none() || part.transfer.is_none(), "an operation has one transfer at most");
        (merged.transfer, merged.slots) = (merged.transfer.or(part.transfer), merged.slots.or(part.slots));
        (merged.rounds, merged.flagged) = (merged.rounds.or(part.rounds), merged.flagged.or(part.flagged));
        merged.resources.extend(part.resources);
    }
    if !own_copies.is_empty() {
        add_launch(&mut merged.launches, 0, LaunchPlan { copies: own_copies, ..LaunchPlan::default() })?;
    }
    // Flagged frames go out with the first launch, which must therefore not become one that waits to receive.
    if merged.transfer.is_none() && merged.rounds.is_none() && merged.flagged.is_none() {
        merged.launches.retain(|launch| !launch.copies.is_empty() || launch.peers != SlotPeers::default());
    }
    let least = 1 + usize::from(merged.transfer.is_some());
    merged.launches.resize_with(merged.launches.len().max(least), LaunchPlan::default);
    Ok(merged)
}

/// Moves waits from the stream into the end of the kernel before, and makes one launch of a send and its receive.
/// That saves several microseconds each, but only where the peers' kernels run meanwhile.
///
/// Receiving blocks spin from the start. With more than `max_spinning_blocks` they could keep a peer off the GPU.
pub fn spin(launches: Vec<LaunchPlan>, max_spinning_blocks: u32) -> Vec<LaunchPlan> {
    let mut fused: Vec<LaunchPlan> = Vec::new();
    for mut launch in launches {
        let Some(before) = fused.last_mut() else {
            fused.push(launch);
            continue;
        };
        if launch.peers.outlasting != 0 {
            before.spinning.awaited[0] = launch.peers.outlasting;
            continue;
        }
        let is_small =
            launch.copies.iter().map(|copy| u64::from(copy.blocks)).sum::<u64>() <= max_spinning_blocks.into();
        if is_small
            && before.peers.receiving_from == 0
            && launch.peers.sending_to == 0
            && launch.peers.receiving_from != 0
        {
            // Each half needs a block, to signal from.
            for copies in [&mut before.copies, &mut launch.copies].into_iter().filter(|copies| copies.is_empty()) {
                copies.push(batch::moving(Side::default(), Side::default(), 0));
            }
            before.spinning = Spinning { is_awaited: true, early_copies: before.copies.len(), ..Spinning::default() };
            before.peers.receiving_from = launch.peers.receiving_from;
            before.copies.append(&mut launch.copies);
        } else {
            (before.spinning.awaited[1], launch.spinning.is_awaited) = (launch.peers.receiving_from, true);
            fused.push(launch);
        }
    }
    fused
}

/// Lets one flagged launch both send and receive, between a pack and its unpack, by giving it the wait that ended the pack.
/// All that this rank sends has then gone before it waits for anything. Says whether the launches allow that.
pub fn put_between(launches: &mut [LaunchPlan], flagged: &mut dyn FlaggedLaunch) -> bool {
    let [pack, unpack] = launches else { return false };
    let Spinning { awaited: [0, awaited @ (1..)], early_copies: 0, .. } = pack.spinning else { return false };
    let is_moved = pack.peers.receiving_from == 0 && unpack.peers.sending_to == 0 && flagged.await_slots(awaited);
    pack.spinning.awaited[1] = if is_moved { 0 } else { awaited };
    is_moved
}

/// The waits that are left to the stream before a launch.
pub fn stream_waits(launch: &LaunchPlan) -> SlotPeers {
    SlotPeers {
        receiving_from: if launch.spinning.is_awaited { 0 } else { launch.peers.receiving_from },
        ..launch.peers
    }
}

/// All that the stream must wait for, if none of it depends on these launches themselves.
pub fn waits_at_the_start(launches: &[LaunchPlan]) -> Option<SlotPeers> {
    let mut waits = launches.iter().map(stream_waits);
    let first = waits.next()?;
    waits.try_fold(first, |all, later| {
        let only_needs_room = later.receiving_from == 0 && later.outlasting == 0;
        (only_needs_room && all.sending_to & later.sending_to == 0).then_some(union(all, later))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(sizes: &[u64], sending_to: u64, receiving_from: u64) -> LaunchPlan {
        let copies = sizes.iter().map(|&bytes| batch::moving(Side::default(), Side::default(), bytes)).collect();
        LaunchPlan { copies, peers: SlotPeers { sending_to, receiving_from, outlasting: 0 }, ..LaunchPlan::default() }
    }

    fn merged(parts: Vec<Vec<LaunchPlan>>, own: &[u64]) -> Vec<(Vec<u64>, u64, u64)> {
        let parts = parts.into_iter().map(|launches| Ok(DevicePart { launches, ..DevicePart::default() }));
        let summary = |LaunchPlan { copies, peers, .. }| {
            (copies.iter().map(|copy| copy.bytes).collect(), peers.sending_to, peers.receiving_from)
        };
        merge(parts, launch(own, 0, 0).copies).unwrap().launches.into_iter().map(summary).collect()
    }

    #[test]
    fn the_routes_share_one_pack_and_one_unpack() {
        let in_rounds = vec![launch(&[1], 0b10, 0), launch(&[2, 3], 0b10, 0b100), launch(&[4], 0, 0b100)];
        let in_frames = vec![launch(&[5, 6], 0, 0), launch(&[7], 0, 0)];
        let expected = [(vec![1, 5, 6, 8], 0b10, 0), (vec![2, 3, 7], 0b10, 0b100), (vec![4], 0, 0b100)];
        assert_eq!(merged(vec![in_rounds, in_frames], &[8]), expected);
    }

    #[test]
    fn empty_launches_go_but_one_is_left_to_mark_the_end() {
        assert_eq!(merged(vec![vec![launch(&[], 0, 0), launch(&[4], 0, 1)]], &[]), [(vec![4], 0, 1)]);
        assert_eq!(merged(Vec::new(), &[]), [(Vec::new(), 0, 0)]);
    }
}
