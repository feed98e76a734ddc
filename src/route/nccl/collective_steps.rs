//! What the NCCL thread puts on the stream for a collective. Launches are quicker from the thread that has made the last one.

use super::call_slot::{Padding, Sequence};
use super::carrier::all_reduce;
use crate::error::Result;
use crate::gpu::kernel::{Phase, ReductionJob, Status, THREADS, WARP};
use crate::gpu::nccl::Call;
use crate::gpu::{DeviceMemory, Stream};
use crate::model::{Element, Operator};
use crate::route::device::{Device, Disposable};
use crate::route::device_part::FlaggedLaunch;
use std::sync::Arc;

/// Our launches round NCCL's call.
pub enum Launches {
    None,
    /// It follows the call, so that it is launched while that runs.
    Barrier(Box<dyn FlaggedLaunch>),
    /// The first phase, and the last. Between them goes a second sum, if the job has a check word.
    Phases(ReductionJob, [Phase; 2]),
}

#[repr(C)]
pub struct CollectiveSteps {
    pub padding: Padding,
    pub call: Call,
    pub launches: Launches,
    /// As in `Planning`.
    pub is_open: bool,
    pub device: Arc<Device>,
    /// The job's cell and check word lie in it.
    pub _memory: Arc<Disposable<DeviceMemory>>,
}

impl CollectiveSteps {
    pub fn calls(&self) -> Vec<Call> {
        Vec::from_iter([self.call].into_iter().chain(self.second_sum()))
    }

    fn second_sum(&self) -> Option<Call> {
        let Launches::Phases(ReductionJob { check_word: word @ 1.., .. }, _) = self.launches else { return None };
        Some(all_reduce([word; 2], 1, Element::Uint64, Operator::Sum))
    }
}

impl Sequence for CollectiveSteps {
    fn enqueue(&self, group: &dyn Fn(&[Call]) -> Result<()>, number: u64, stream: Stream) -> Result<()> {
        let call = |only| group(&[only]);
        let (mut job, [first, last]) = match &self.launches {
            Launches::None => return call(self.call),
            Launches::Barrier(barrier) => return call(self.call).and_then(|()| barrier.enqueue(0, number, stream)),
            Launches::Phases(job, phases) => (*job, *phases),
        };
        job.status.number = number;
        let threads = (job.gathered.ranks.saturating_mul(job.bytes) / 8).clamp(1, THREADS).next_multiple_of(WARP);
        let run = |phase, job: &ReductionJob| self.device.kernel.launch_phase(phase, threads, job, stream);
        // With the id of a captured operation, this phase would count the replay and log it a second time.
        let status = Status { captured: if self.is_open { 0 } else { job.status.captured }, ..job.status };
        run(first, &ReductionJob { status, ..job })?;
        call(self.call)?;
        if let Some(sum) = self.second_sum() {
            run(Phase::CheckWord, &job)?;
            call(sum)?;
        }
        run(last, &job)
    }
}
