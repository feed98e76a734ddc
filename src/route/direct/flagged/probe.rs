//! Tries each pair of ranks with a pattern, since a mapping can exist and yet lose or spoil stores, as behind some
//! IOMMUs and PCI switches.

use super::exchange::{ExchangeLaunch, FramePlan, Placement};
use crate::clock::{self, Time};
use crate::error::Result;
use crate::gpu::flagged::{RECEIVES, SENDS};
use crate::gpu::kernel::{COUNTER_WORDS, FAILED_WORD, Status};
use crate::hash;
use crate::model::{Cursor, DeviceBuffer, Flow, LocalRank, Memory};
use crate::route::device::Device;
use crate::route::interface::Planning;
use crate::{Rank, timing::PROBE_PATIENCE};
use std::sync::Arc;

const PATTERN_WORDS: u64 = 512;
const PATTERN_BYTES: u64 = 8 * PATTERN_WORDS;
/// Offsets in the bounce buffer. The probe reports there, so that a wrong signature or giving up harms nothing.
const PROGRESS: u64 = 0;
const COUNTERS: u64 = 4096;
const PATTERNS: u64 = (COUNTERS + 8 * COUNTER_WORDS as u64).next_multiple_of(4096);

fn pattern(from: Rank, to: Rank) -> Vec<u64> {
    (0..PATTERN_WORDS).map(|at| hash::words([from.into(), to.into(), at])).collect()
}

/// Gives a bit for each of the peers whose pattern has arrived whole. Only for our threads, in create.
pub fn probe(device: &Arc<Device>, placement: Placement, peers: &[(LocalRank, Rank)], deadline: Time) -> Result<u64> {
    let (bounce, rank) = (&device.bounce, device.monitor.topology.rank);
    let buffers = |local: LocalRank| {
        let all = device.bounce_buffer(bounce.bytes);
        [0, 1].map(|way| all.part(PATTERNS + (2 * local.index() as u64 + way) * PATTERN_BYTES, PATTERN_BYTES))
    };
    let frame = |peer, buffer: DeviceBuffer| {
        FramePlan::next(&Flow { peer, buffers: vec![buffer], signature: 0 }, &mut Cursor::default(), PATTERN_BYTES)
    };
    bounce.write(bounce.address, &[0u64; PATTERNS as usize / 8]);
    // A receive that gives up leaves the rest of its launch undone, so each has its own.
    let mut frames = vec![(SENDS, [Vec::new(), Vec::new()])];
    for &(local, peer) in peers {
        let [sent, received] = buffers(local);
        bounce.write(sent.layout.address, &pattern(rank, peer));
        bounce.write(received.layout.address, &[0u64; PATTERN_WORDS as usize]);
        frames[0].1[0].push(frame(peer, sent));
        frames.push((RECEIVES, [Vec::new(), vec![frame(peer, received)]]));
    }
    let status =
        Status { counters: bounce.address + COUNTERS, progress: bounce.address + PROGRESS, ..Status::default() };
    let prepare = |(marks, [sends, receives]): &(u32, [Vec<FramePlan>; 2])| {
        let mut launch = ExchangeLaunch::new(device, placement, [sends, receives], Planning::uncommitted(deadline))?;
        launch.job.status = status;
        Ok((*marks, launch))
    };
    let launches = frames.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    device.context.with(|| {
        let queued = launches.iter().try_for_each(|(marks, launch)| launch.enqueue(*marks, 1, device.own.stream));
        // The step must end in time even if it then takes as long again.
        let patience = Time::now() + PROBE_PATIENCE.min((deadline - Time::now()) / 2);
        clock::poll_until(patience, || {
            device.monitor.is_failing() || device.context.is_idle(device.own.stream) != Ok(false)
        });
        bounce.write(bounce.address + PROGRESS + 8 * FAILED_WORD as u64, &[1u64]);
        queued.and(device.sync_own_stream())
    })?;
    let has_arrived = |&&(local, peer): &&(LocalRank, Rank)| {
        bounce.read_words(buffers(local)[1].layout.address, PATTERN_WORDS as usize) == pattern(peer, rank)
    };
    Ok(peers.iter().filter(has_arrived).fold(0, |passed, (local, _)| passed | 1 << local.index()))
}
