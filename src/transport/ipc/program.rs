//! Queues an operation's steps on a stream.

use super::direct::{self, Arrangement};
use super::steps::{self, Peers, Step, members};
use super::{Ipc, MAX_RANKS};
use crate::error::Result;
use crate::gpu::kernel::{CLOSE, Launch, OPEN};
use crate::gpu::{Import, MemoryOperation, Stream};
use crate::group::Allocation;
use crate::health::Ticket;
use crate::lock;
use crate::transport::device::batch::Batch;
use crate::transport::device::{Departure, Disposable, MAX_LOAD};
use crate::transport::slots::Stage;
use crate::transport::{Placement, Program};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

const SLOTS: u64 = 2;
/// For all peers of a rank together: few enough to leave most multiprocessors wholly free.
const MAX_SPINNING_BLOCKS: u32 = 32;

/// Slots that the queued steps will have filled and freed, by peer.
pub struct Counts {
    sent: [u64; MAX_RANKS],
    received: [u64; MAX_RANKS],
    /// Differs from one launch that has a gate to the next.
    gate: u32,
    waits: Vec<MemoryOperation>,
}

impl Default for Counts {
    fn default() -> Counts {
        Counts { sent: [0; MAX_RANKS], received: [0; MAX_RANKS], gate: 0, waits: Vec::with_capacity(1 + 2 * MAX_RANKS) }
    }
}

pub struct IpcProgram {
    ipc: Arc<Ipc>,
    /// Whom the stream waits for, and what it then launches.
    steps: Vec<(Peers, Batch)>,
    lent: Vec<Allocation>,
    _borrowed: Vec<Disposable<Import>>,
}

impl IpcProgram {
    pub fn build(
        ipc: &Arc<Ipc>,
        stages: &[Stage],
        arrangement: Arrangement,
        is_replayed: bool,
    ) -> Result<Arc<dyn Program>> {
        let mut steps = steps::lay_out(stages, ipc.staging(), arrangement.direct);
        if ipc.gpu.context.facts.is_under_mps {
            steps = steps::spin(steps, MAX_SPINNING_BLOCKS / (ipc.gpu.health.roster.size() - 1).max(1));
        }
        let prepare = |Step { peers, mut copies, spinning }| {
            let mut batch = ipc.gpu.batch(&mut copies, is_replayed)?;
            batch.launch = Launch {
                slot_bytes: ipc.slot_bytes,
                signal: [peers.sending_to, peers.receiving_from],
                awaited: spinning.awaited,
                early_blocks: copies[..spinning.early_copies].iter().map(|copy| copy.blocks).sum(),
                ..batch.launch
            };
            Ok((Peers { receiving_from: if spinning.is_awaited { 0 } else { peers.receiving_from }, ..peers }, batch))
        };
        let steps = steps.into_iter().map(prepare).collect::<Result<_>>()?;
        Ok(Arc::new(IpcProgram { ipc: ipc.clone(), steps, lent: arrangement.lent, _borrowed: arrangement.borrowed }))
    }

    /// Queues the waits that the host cannot already see to be over, and says whether there were any.
    fn enqueue_waits(&self, peers: Peers, counts: &mut Counts, opening: Option<u64>, stream: Stream) -> Result<bool> {
        let (ipc, own) = (&self.ipc, self.ipc.own());
        let Counts { sent, received, waits, .. } = counts;
        waits.clear();
        // The watchdog's clock must start before the first wait.
        waits.extend(opening.map(|number| MemoryOperation::write(ipc.gpu.progress.device_address, number)));
        let before = waits.len();
        let mut need = |counter: &AtomicU64, count: u64| {
            if counter.load(Acquire) < count {
                waits.push(MemoryOperation::wait_for_at_least(ipc.on_device(counter), count));
            }
        };
        members(peers.sending_to).for_each(|peer| need(ipc.freed(own, peer), (sent[peer] + 1).saturating_sub(SLOTS)));
        members(peers.receiving_from).for_each(|peer| need(ipc.filled(peer, own), received[peer] + 1));
        members(peers.outlasting).for_each(|peer| need(ipc.freed(own, peer), sent[peer]));
        if waits.len() == before { Ok(false) } else { ipc.gpu.context.enqueue(stream, waits).map(|()| true) }
    }

    fn enqueue(&self, number: u64, stream: Stream, deadline: Instant) -> Result<()> {
        let (gpu, mut counts) = (&self.ipc.gpu, lock(&self.ipc.counts));
        for (index, (peers, batch)) in self.steps.iter().enumerate() {
            if index > 0 && index % MAX_LOAD == 0 {
                let has_run_out = || Some(gpu.context.is_idle(stream)).filter(|state| *state != Ok(false));
                gpu.health.await_with_peers(number, deadline, has_run_out)??;
            }
            let has_waited = self.enqueue_waits(*peers, &mut counts, (index == 0).then_some(number), stream)?;
            let marks = if index == 0 && !has_waited { OPEN } else { 0 }
                | if index + 1 == self.steps.len() { CLOSE } else { 0 };
            let [sending_to, receiving_from] = batch.launch.signal;
            let second_slot =
                [take_slots(sending_to, &mut counts.sent), take_slots(receiving_from, &mut counts.received)];
            counts.gate = counts.gate.wrapping_add((batch.launch.early_blocks > 0).into());
            gpu.run_as(
                batch,
                &Launch { marks: marks | batch.launch.marks, second_slot, gate: counts.gate, ..batch.launch },
                stream,
            )?;
        }
        Ok(())
    }
}

/// Counts one slot for each peer, and gives the peers for which it is the lane's second.
fn take_slots(peers: u64, counts: &mut [u64]) -> u64 {
    members(peers).fold(0, |second, peer| {
        counts[peer] += 1;
        second | ((counts[peer] - 1) % SLOTS) << peer
    })
}

impl Program for IpcProgram {
    fn clear_for_launch(&self, placement: Placement, deadline: Instant) -> Result<()> {
        let gpu = &self.ipc.gpu;
        direct::check_still_allocated(gpu, &self.lent)?;
        gpu.await_room(self.steps.len(), deadline)?;
        match placement.stream() {
            // The rest is queued as the first steps run, and by then it is too late to say BUSY.
            Some(callers) if self.steps.len() > MAX_LOAD => gpu.wait_stream(callers, deadline),
            _ => Ok(()),
        }
    }

    fn launch(self: Arc<Self>, ticket: &Ticket, placement: Placement, deadline: Instant) -> Result<()> {
        let (number, load) = (ticket.number, self.steps.len());
        let departure = Departure { number, placement, program: self.clone(), load, needs_own_stream: false };
        self.ipc.gpu.launch(departure, |stream| self.enqueue(number, stream, deadline))
    }
}
