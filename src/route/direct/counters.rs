//! The counts of filled and freed slots in host memory, and how a stream waits on them.

use crate::error::{Error, Result};
use crate::gpu::kernel::MAX_SIGNALLED_RANKS;
use crate::gpu::{MemoryOperation, Registration, Stream};
use crate::os::segment::{PAGE, Segment, SharedRange};
use crate::route::device::Device;
use crate::route::device_part::{SlotPeers, SlotWaits};
use crate::sync::{AtomicU64, lock};
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::{Arc, Mutex};

pub const SLOTS: u64 = 2;
const COUNTER_BYTES: usize = 64;
/// Satisfies any wait, in bits that the kernel never writes.
const RELEASED: u64 = 1 << 62;

pub fn shared_bytes(local_size: usize) -> usize {
    (2 * local_size * local_size * COUNTER_BYTES).next_multiple_of(PAGE)
}

/// The indices of a set's local ranks.
fn members(set: u64) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|&rest| rest != 0)
        .map(|rest| rest.trailing_zeros() as usize)
}

/// Slots that the queued launches will have filled and freed, by peer. The kernel keeps the same counts as it runs.
struct Queued {
    sent: [u64; MAX_SIGNALLED_RANKS],
    received: [u64; MAX_SIGNALLED_RANKS],
    waits: Vec<MemoryOperation>,
}

/// Peers are given by the index of their local rank, as in the kernel.
pub struct SlotCounters {
    segment: Arc<Segment>,
    registration: Registration,
    slot_bytes: u64,
    queued: Mutex<Queued>,
    device: Arc<Device>,
}

impl SlotCounters {
    pub fn new(device: &Arc<Device>, range: &SharedRange, slot_bytes: u64) -> Result<SlotCounters> {
        let bytes = shared_bytes(device.monitor.topology.local_size());
        let segment = Arc::new(range.map().map_err(|cause| Error::system("map shared memory", cause))?);
        let registration = Registration::new(&device.context, segment.address(0, bytes), bytes, segment.clone())?;
        let waits = Vec::with_capacity(1 + 3 * MAX_SIGNALLED_RANKS);
        let queued = Mutex::new(Queued { sent: [0; MAX_SIGNALLED_RANKS], received: [0; MAX_SIGNALLED_RANKS], waits });
        Ok(SlotCounters { segment, registration, slot_bytes, queued, device: device.clone() })
    }

    fn own(&self) -> usize {
        self.device.monitor.topology.local_rank.index()
    }

    fn counter(&self, from: usize, to: usize, which: usize) -> &AtomicU64 {
        self.segment.at((2 * (from * self.device.monitor.topology.local_size() + to) + which) * COUNTER_BYTES)
    }

    pub fn filled(&self, from: usize, to: usize) -> &AtomicU64 {
        self.counter(from, to, 0)
    }

    pub fn freed(&self, from: usize, to: usize) -> &AtomicU64 {
        self.counter(from, to, 1)
    }

    pub fn on_device(&self, counter: &AtomicU64) -> u64 {
        self.registration.on_device(counter.as_ptr().addr() as u64)
    }

    /// Ends all of this rank's waits, present and future, with no CUDA call.
    pub fn release(&self) {
        for (peer, _) in self.device.monitor.topology.local_peers() {
            self.filled(peer.index(), self.own()).fetch_or(RELEASED, SeqCst);
            self.freed(self.own(), peer.index()).fetch_or(RELEASED, SeqCst);
        }
    }
}

impl SlotWaits for SlotCounters {
    fn slot_bytes(&self) -> u32 {
        self.slot_bytes as u32
    }

    fn enqueue(&self, peers: SlotPeers, opening: Option<u64>, stream: Stream) -> Result<()> {
        let (Queued { sent, received, waits }, own) = (&mut *lock(&self.queued), self.own());
        waits.clear();
        // The watchdog's clock must start before the first wait. The kernel then corrects the number to its own count.
        waits.extend(opening.map(|number| MemoryOperation::write(self.device.progress.device_address, number)));
        let before = waits.len();
        let mut need = |counter: &AtomicU64, count: u64| {
            if counter.load(Acquire) < count {
                waits.push(MemoryOperation::wait_for_at_least(self.on_device(counter), count));
            }
        };
        members(peers.sending_to).for_each(|peer| need(self.freed(own, peer), (sent[peer] + 1).saturating_sub(SLOTS)));
        members(peers.receiving_from).for_each(|peer| need(self.filled(peer, own), received[peer] + 1));
        members(peers.outlasting).for_each(|peer| need(self.freed(own, peer), sent[peer]));
        if waits.len() == before { Ok(()) } else { self.device.context.enqueue(stream, waits) }
    }

    fn count(&self, peers: SlotPeers) {
        let mut queued = lock(&self.queued);
        members(peers.sending_to).for_each(|peer| queued.sent[peer] += 1);
        members(peers.receiving_from).for_each(|peer| queued.received[peer] += 1);
    }
}
