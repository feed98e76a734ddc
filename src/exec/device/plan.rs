//! The merged launches of an operation, and how they get onto a stream.

use super::merge;
use super::replay::Replay;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::flagged::{RECEIVES, SENDS};
use crate::gpu::kernel::{CLOSE, CopyTask, ENDS_BY_EVENT, Launch, OPEN};
use crate::gpu::{OwnStream, Stream};
use crate::matching::Request;
use crate::monitor::Awaited;
use crate::route::device::batch::Batch;
use crate::route::device::{Device, MAX_LOAD};
use crate::route::{
    DevicePart, DevicePlan, FlaggedLaunch, Footprint, GraphLaunch, LaunchesAround, Marks, Planning, Retained,
    SlotPeers, SlotWaits, Submission, Transfer,
};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// For all peers of a rank together: few enough to leave most multiprocessors wholly free.
const MAX_SPINNING_BLOCKS: u32 = 32;
/// What is posted only a few times is spared the cost of an upload and a recording.
const POSTS_UNTIL_LASTING: u32 = 16;

#[derive(Default)]
struct Round {
    /// Whom the stream waits for first, and whose slots the kernel then fills and frees.
    waits: SlotPeers,
    signals: SlotPeers,
    batch: Option<Batch>,
}

/// Flagged frames go out before the first round and come in after the last, so that waiting for one holds up no other
/// route. One launch does both if no round has a peer. So does one between the only pack and its unpack, which then
/// frees its slots only once the frames have come.
struct Kernels {
    rounds: Vec<Round>,
    /// With its marks before the rounds, after the first and after the last. It is not launched where they are 0.
    flagged: Option<(Box<dyn FlaggedLaunch>, [u32; 3])>,
    last: Option<Batch>,
    device: Arc<Device>,
}

impl Kernels {
    /// `number` is as in `Status`.
    fn run(&self, rounds: Range<usize>, number: u64, stream: Stream) -> Result<()> {
        self.run_marked(rounds, 0, number, stream)
    }

    /// With further marks for the flagged launch.
    fn run_marked(&self, rounds: Range<usize>, further: u32, number: u64, stream: Stream) -> Result<()> {
        let run_flagged = |when: usize| match &self.flagged {
            Some((launch, marks)) if marks[when] != 0 => launch.enqueue(marks[when] | further, number, stream),
            _ => Ok(()),
        };
        if rounds.start == 0 {
            run_flagged(0)?;
        }
        for index in rounds.clone() {
            self.rounds[index].batch.iter().try_for_each(|batch| self.device.run(batch, number, stream))?;
            if index == 0 {
                run_flagged(1)?;
            }
        }
        if rounds.end < self.rounds.len() {
            return Ok(());
        }
        run_flagged(2)?;
        self.last.iter().try_for_each(|batch| self.device.run(batch, number, stream))
    }

    fn move_tables(&self) -> Result<()> {
        let mut batches = self.rounds.iter().flat_map(|round| &round.batch).chain(&self.last);
        batches.try_for_each(|batch| batch.move_table(&self.device))?;
        self.flagged.iter().try_for_each(|(launch, _)| launch.move_tables())
    }

    fn count(&self) -> usize {
        let flagged = self.flagged.iter().flat_map(|(_, marks)| marks).filter(|&&marks| marks != 0).count();
        flagged + self.rounds.iter().filter(|round| round.batch.is_some()).count() + usize::from(self.last.is_some())
    }
}

impl LaunchesAround for Kernels {
    fn before(&self, number: u64, stream: Stream) -> Result<()> {
        self.run(0..1, number, stream)
    }

    fn after(&self, number: u64, stream: Stream) -> Result<()> {
        self.run(1..self.rounds.len(), number, stream)
    }
}

enum Method {
    /// One round after another, with the waits and the transfer between them. It may have all that as a graph too.
    Stepwise(Option<GraphLaunch>),
    /// The stream does all its waiting first, and the launches then follow unbroken.
    Unbroken(SlotPeers, Replay),
}

pub struct MergedPlan {
    kernels: Arc<Kernels>,
    launches: usize,
    marks: Marks,
    method: Method,
    /// 0 once it is known to run many times.
    posts_until_lasting: AtomicU32,
    transfer: Option<Arc<dyn Transfer>>,
    slots: Option<Arc<dyn SlotWaits>>,
    _resources: Vec<Box<dyn Send + Sync>>,
    capture_stream: Arc<OwnStream>,
}

impl MergedPlan {
    /// `last_copies` follow all else. With `is_paced`, the executor queues the rounds one by one, between work of its own.
    pub fn new(
        device: &Arc<Device>,
        capture_stream: &Arc<OwnStream>,
        (merged, last_copies): (DevicePart, Vec<CopyTask>),
        is_paced: bool,
        planning: Planning,
    ) -> Result<MergedPlan> {
        let DevicePart { mut launches, transfer, mut flagged, slots, resources, .. } = merged;
        let is_interrupted = is_paced || transfer.is_some();
        if device.context.facts.is_under_mps && !is_interrupted && slots.is_some() {
            let local_peers = device.monitor.topology.local_size() as u32 - 1;
            launches = merge::spin(launches, MAX_SPINNING_BLOCKS / local_peers.max(1));
        }
        let is_between = flagged.as_deref_mut().is_some_and(|flagged| merge::put_between(&mut launches, flagged));
        let unbroken = merge::waits_at_the_start(&launches).filter(|_| !is_interrupted && !planning.is_captured());
        // The watchdog need not hear of the start of copies within the rank, and a flagged launch tells it if it lasts.
        let has_peers = is_interrupted || slots.is_some();
        let has_no_copies = launches.iter().all(|launch| launch.copies.is_empty());
        let is_bare = transfer.is_some()
            && !planning.is_captured()
            && slots.is_none()
            && flagged.is_none()
            && last_copies.is_empty()
            && has_no_copies;
        let mark_if = |is_marked: bool, mark: u32| if is_marked && !is_bare { mark } else { 0 };
        let must_open = (has_peers || planning.is_captured()) && !planning.is_open;
        let flagged_is_first = flagged.is_some() && !is_between && (has_peers || has_no_copies);
        let (rounds_open, flagged_open) =
            (mark_if(must_open && !flagged_is_first, OPEN), mark_if(must_open && flagged_is_first, OPEN));
        let rounds_close = mark_if((flagged.is_none() || is_between) && last_copies.is_empty(), CLOSE);
        let flagged_close = mark_if(last_copies.is_empty(), CLOSE);
        let flagged_marks = match has_peers {
            true if is_between => [0, SENDS | RECEIVES, 0],
            true => [flagged_open | SENDS, 0, RECEIVES | flagged_close],
            false => [0, 0, flagged_open | SENDS | RECEIVES | flagged_close],
        };

        let (mut rounds, last) = (Vec::with_capacity(launches.len()), launches.len() - 1);
        for (index, launch) in launches.into_iter().enumerate() {
            let marks = if index == 0 { rounds_open } else { 0 } | if index == last { rounds_close } else { 0 };
            if marks == 0 && launch.copies.is_empty() && slots.is_none() {
                rounds.push(Round::default());
                continue;
            }
            let waits = merge::stream_waits(&launch);
            let mut batch = device.batch(launch.copies, launch.spinning.early_copies, planning)?;
            batch.launch = Launch {
                marks: batch.launch.marks | marks,
                slot_bytes: slots.as_ref().map_or(0, |slots| slots.slot_bytes()),
                signal: [launch.peers.sending_to, launch.peers.receiving_from],
                awaited: launch.spinning.awaited,
                ..batch.launch
            };
            rounds.push(Round { waits, signals: launch.peers, batch: Some(batch) });
        }
        let mut last = (!last_copies.is_empty()).then(|| device.batch(last_copies, 0, planning)).transpose()?;
        last.iter_mut().for_each(|batch| batch.launch.marks |= CLOSE);
        let marks = match () {
            () if is_bare => Marks::Events,
            () if flagged.is_some() && !has_peers && last.is_none() => Marks::KernelsOrEvent,
            () => Marks::Kernels,
        };
        let kernels = Kernels { rounds, flagged: flagged.zip(Some(flagged_marks)), last, device: device.clone() };
        let mut plan = MergedPlan {
            launches: kernels.count(),
            marks,
            kernels: Arc::new(kernels),
            method: unbroken.map_or(Method::Stepwise(None), |waits| Method::Unbroken(waits, Replay::default())),
            posts_until_lasting: if planning.is_lasting() { 0 } else { POSTS_UNTIL_LASTING }.into(),
            transfer,
            slots,
            _resources: resources,
            capture_stream: capture_stream.clone(),
        };
        match (&plan.method, &plan.transfer) {
            _ if !planning.is_committed => {}
            // A stream's waits for slots change from post to post, and so cannot be in a graph.
            (_, Some(transfer)) if transfer.gains_from_graph() && plan.slots.is_none() => {
                plan.method = Method::Stepwise(transfer.clone().record(plan.kernels.clone(), planning.deadline)?);
            }
            (Method::Unbroken(_, replay), _) => plan.record(replay),
            _ => {}
        }
        Ok(plan)
    }

    fn record(&self, replay: &Replay) {
        let kernels = self.kernels.clone();
        let enqueue = move |stream| kernels.run(0..kernels.rounds.len(), 0, stream);
        replay.record(&self.kernels.device, &self.capture_stream, enqueue);
    }

    pub fn rounds(&self) -> usize {
        self.kernels.rounds.len()
    }

    /// Queues one round behind its waits. After every `period` rounds it lets CUDA's queue run out.
    pub fn enqueue_round(&self, index: usize, period: usize, submission: Submission) -> Result<()> {
        let Submission { number, number_on_gpu, stream, deadline, .. } = submission;
        let (device, round) = (&self.kernels.device, &self.kernels.rounds[index]);
        if index > 0 && index.is_multiple_of(period) {
            let has_run_out = || Some(device.context.is_idle(stream)).filter(|state| *state != Ok(false));
            device.monitor.await_with_peers(Awaited::Operation(number), deadline, has_run_out)??;
        }
        if let Some(slots) = &self.slots {
            slots.enqueue(round.waits, (index == 0).then_some(number_on_gpu), stream)?;
            slots.count(round.signals);
        }
        self.kernels.run(index..index + 1, number_on_gpu, stream)
    }

    fn enqueue_stepwise(&self, submission: Submission) -> Result<()> {
        if let (Some(transfer), None) = (&self.transfer, &self.slots) {
            return transfer.clone().enqueue((self.launches > 0).then(|| self.kernels.clone() as _), submission);
        }
        for index in 0..self.rounds() {
            self.enqueue_round(index, MAX_LOAD, submission)?;
            if let Some(transfer) = self.transfer.as_ref().filter(|_| index == 0) {
                transfer.clone().enqueue(None, submission)?;
            }
        }
        Ok(())
    }
}

impl DevicePlan for MergedPlan {
    fn load(&self) -> usize {
        self.slots.as_ref().map_or(0, |_| self.launches)
    }

    fn is_queued_by_worker(&self) -> bool {
        self.transfer.is_some() && self.slots.is_none() && matches!(self.method, Method::Stepwise(None))
    }

    fn before_launch(&self, _: &Request, _: Time) -> Result<Footprint> {
        if self.posts_until_lasting.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1) {
            self.kernels.move_tables()?;
            if let Method::Unbroken(_, replay) = &self.method {
                self.record(replay);
            }
        }
        let streams = self.transfer.as_ref().map(|transfer| transfer.streams()).unwrap_or_default();
        Ok(Footprint { load: self.load(), streams, marks: self.marks })
    }

    /// A graph costs the host less than even one launch, and reaches the GPU sooner. But one that holds a
    /// transfer takes the GPU longer, and CUDA's queue has room for only about ten.
    fn enqueue(&self, submission: Submission) -> Result<()> {
        let Submission { number, number_on_gpu, stream, .. } = submission;
        let is_numbered_right = submission.follows_kernel || self.launches == 0;
        let (waits, replay) = match &self.method {
            Method::Stepwise(graph) => {
                let is_first_in_queue = number == self.kernels.device.monitor.progress.done() + 1;
                let launch = graph.as_ref().filter(|_| is_numbered_right && is_first_in_queue);
                let is_launched = launch.map_or(Ok(false), |launch| launch(stream))?;
                return if is_launched { Ok(()) } else { self.enqueue_stepwise(submission) };
            }
            Method::Unbroken(waits, replay) => (waits, replay),
        };
        if let Some(slots) = &self.slots {
            slots.enqueue(*waits, Some(number_on_gpu), stream)?;
            self.kernels.rounds.iter().for_each(|round| slots.count(round.signals));
        }
        match replay.graph().filter(|_| is_numbered_right) {
            _ if submission.ends_by_event => {
                self.kernels.run_marked(0..self.rounds(), ENDS_BY_EVENT, number_on_gpu, stream)
            }
            Some(graph) => graph.launch(stream),
            None => self.kernels.run(0..self.rounds(), number_on_gpu, stream),
        }
    }

    fn graph_hold(&self) -> Option<Retained> {
        self.transfer.as_ref().map(|transfer| transfer.graph_hold())
    }
}
