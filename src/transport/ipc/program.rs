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
use crate::transport::device::{Departure, Disposable, MAX_LOAD, Replay};
use crate::transport::slots::Stage;
use crate::transport::{Placement, Program};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

const SLOTS: u64 = 2;
/// For all peers of a rank together: few enough to leave most multiprocessors wholly free.
const MAX_SPINNING_BLOCKS: u32 = 32;

/// Slots that the queued steps will have filled and freed, by peer. The kernel keeps the same counts as it runs.
pub struct Counts {
    sent: [u64; MAX_RANKS],
    received: [u64; MAX_RANKS],
    waits: Vec<MemoryOperation>,
}

impl Default for Counts {
    fn default() -> Counts {
        Counts { sent: [0; MAX_RANKS], received: [0; MAX_RANKS], waits: Vec::with_capacity(1 + 2 * MAX_RANKS) }
    }
}

impl Counts {
    fn take_slots(&mut self, batch: &Batch) {
        let [sending_to, receiving_from] = batch.launch.signal;
        members(sending_to).for_each(|peer| self.sent[peer] += 1);
        members(receiving_from).for_each(|peer| self.received[peer] += 1);
    }
}

pub struct IpcProgram {
    ipc: Arc<Ipc>,
    /// Whom the stream waits for, and what it then launches.
    steps: Vec<(Peers, Batch)>,
    /// If the stream can do all its waiting first: for whom, and the launches that then follow unbroken.
    unbroken: Option<(Peers, Replay)>,
    lent: Vec<Allocation>,
    _borrowed: Vec<Disposable<Import>>,
}

impl IpcProgram {
    pub fn build(
        ipc: &Arc<Ipc>,
        stages: &[Stage],
        arrangement: Arrangement,
        is_committed: bool,
    ) -> Result<Arc<dyn Program>> {
        let mut steps = steps::lay_out(stages, ipc.staging(), arrangement.direct);
        if ipc.gpu.context.facts.is_under_mps {
            steps = steps::spin(steps, MAX_SPINNING_BLOCKS / (ipc.gpu.health.roster.size() - 1).max(1));
        }
        let unbroken = steps::waits_at_the_start(&steps).map(|peers| (peers, Replay::default()));
        let last = steps.len() - 1;
        let prepare = |(index, mut step): (usize, Step)| {
            let mut batch = ipc.gpu.batch(&mut step.copies, is_committed)?;
            let marks = if index == 0 { OPEN } else { 0 } | if index == last { CLOSE } else { 0 };
            batch.launch = Launch {
                marks: batch.launch.marks | marks,
                slot_bytes: ipc.slot_bytes as u32,
                signal: [step.peers.sending_to, step.peers.receiving_from],
                awaited: step.spinning.awaited,
                early_blocks: step.copies[..step.spinning.early_copies].iter().map(|copy| copy.blocks).sum(),
                ..batch.launch
            };
            Ok((step.stream_waits(), batch))
        };
        let steps = steps.into_iter().enumerate().map(prepare).collect::<Result<_>>()?;
        let Arrangement { lent, borrowed, .. } = arrangement;
        let program = IpcProgram { ipc: ipc.clone(), steps, unbroken, lent, _borrowed: borrowed };
        if let Some((_, replay)) = program.unbroken.as_ref().filter(|_| is_committed) {
            replay.record(&ipc.gpu, |stream| program.run_all(stream));
        }
        Ok(Arc::new(program))
    }

    fn run_all(&self, stream: Stream) -> Result<()> {
        self.steps.iter().try_for_each(|(_, batch)| self.ipc.gpu.run(batch, 0, stream))
    }

    /// Queues the waits that the host cannot already see to be over.
    fn enqueue_waits(&self, peers: Peers, counts: &mut Counts, opening: Option<u64>, stream: Stream) -> Result<()> {
        let (ipc, own) = (&self.ipc, self.ipc.own());
        let Counts { sent, received, waits } = counts;
        waits.clear();
        // The watchdog's clock must start before the first wait. The kernel then corrects the number to its own count.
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
        if waits.len() == before { Ok(()) } else { ipc.gpu.context.enqueue(stream, waits) }
    }

    fn enqueue(&self, number: u64, stream: Stream, deadline: Instant) -> Result<()> {
        let (gpu, mut counts) = (&self.ipc.gpu, lock(&self.ipc.counts));
        if let Some((peers, replay)) = &self.unbroken {
            self.enqueue_waits(*peers, &mut counts, Some(number), stream)?;
            self.steps.iter().for_each(|(_, batch)| counts.take_slots(batch));
            return replay.launch(gpu, stream, |stream| self.run_all(stream));
        }
        for (index, (peers, batch)) in self.steps.iter().enumerate() {
            if index > 0 && index % MAX_LOAD == 0 {
                let has_run_out = || Some(gpu.context.is_idle(stream)).filter(|state| *state != Ok(false));
                gpu.health.await_with_peers(number, deadline, has_run_out)??;
            }
            self.enqueue_waits(*peers, &mut counts, (index == 0).then_some(number), stream)?;
            counts.take_slots(batch);
            gpu.run(batch, 0, stream)?;
        }
        Ok(())
    }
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
