//! An operation whose launches take turns with rounds on the host.
//!
//! Where only the caller may move those, a launch is queued only once its round has been moved. A stream that waited
//! for a round would block the caller's next `cudaFree` or first launch, and so keep it from ever moving it.

use super::plan::MergedPlan;
use crate::clock::Time;
use crate::error::Result;
use crate::exec::host::{HostQueue, HostWork};
use crate::gpu::{MemoryOperation, Stream};
use crate::matching::{Progress, Request};
use crate::route::device::{Device, MAX_LOAD};
use crate::route::{DevicePlan, Footprint, Marks, Submission, UsableStreams};
use crate::sync::lock;
use std::sync::{Arc, Mutex};

/// Each launch has a wait and a write of its own, beside those for its slots.
const LOAD_PER_LAUNCH: usize = 2;

pub struct StagedPlan {
    pub launches: MergedPlan,
    pub work: Arc<HostWork>,
    /// As in `HostRounds`.
    pub lag: u64,
    pub host: Arc<HostQueue>,
    pub device: Arc<Device>,
    pub latest: Mutex<StagedRun>,
}

/// One post of the plan. The next comes only when all its launches are queued.
#[derive(Default)]
pub struct StagedRun {
    submission: Option<Submission>,
    earlier_rounds: u64,
    queued: usize,
}

impl StagedPlan {
    /// How many rounds must have been moved before the run's next launch, if it is one that unpacks.
    fn awaited_rounds(&self, run: &StagedRun) -> Option<u64> {
        let round = (run.queued as u64).checked_sub(self.lag).filter(|&round| round < self.work.rounds)?;
        Some(run.earlier_rounds + round + 1).filter(|&rounds| self.device.monitor.progress.rounds_moved() < rounds)
    }

    pub fn is_all_queued(&self) -> bool {
        lock(&self.latest).queued == self.launches.rounds()
    }

    pub fn can_queue_more(&self) -> bool {
        self.awaited_rounds(&lock(&self.latest)).is_none()
    }

    /// The context must be current.
    pub fn queue_more(&self, stream: Stream, deadline: Time) -> Result<()> {
        let (run, context) = (&mut *lock(&self.latest), &self.device.context);
        let submission = Submission { stream, deadline, ..run.submission.expect("it has been submitted") };
        let [packed, moved] = Progress::ROUND_OFFSETS.map(|offset| self.device.progress.device_address + offset);
        while run.queued < self.launches.rounds() {
            match self.awaited_rounds(run) {
                Some(_) if self.work.needs_caller => break,
                Some(rounds) => context.enqueue(stream, &[MemoryOperation::wait_for_at_least(moved, rounds)])?,
                None => {}
            }
            self.launches.enqueue_round(run.queued, MAX_LOAD / LOAD_PER_LAUNCH, submission)?;
            run.queued += 1;
            if run.queued as u64 <= self.work.rounds {
                // The stream fences before the write, so the host finds what the launch has packed.
                context.enqueue(stream, &[MemoryOperation::write(packed, run.earlier_rounds + run.queued as u64)])?;
            }
        }
        Ok(())
    }
}

impl DevicePlan for StagedPlan {
    fn load(&self) -> usize {
        LOAD_PER_LAUNCH * self.launches.rounds()
    }

    fn before_launch(&self, _: &Request, _: Time) -> Result<Footprint> {
        let earlier_rounds = self.host.launch_rounds(&self.work);
        *lock(&self.latest) = StagedRun { submission: None, earlier_rounds, queued: 0 };
        let streams = if self.work.needs_caller { UsableStreams::OnlyOurs } else { UsableStreams::Any };
        Ok(Footprint { load: self.load(), streams, marks: Marks::Kernels })
    }

    fn enqueue(&self, submission: Submission) -> Result<()> {
        lock(&self.latest).submission = Some(submission);
        self.queue_more(submission.stream, submission.deadline)
    }
}
