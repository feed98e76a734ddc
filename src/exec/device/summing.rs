//! An exact sum: one launch adds this rank's elements into the device's wide sum, and a reduction of that follows.

use crate::clock::Time;
use crate::error::Result;
use crate::gpu::kernel::{OPEN, SumJob};
use crate::matching::Request;
use crate::route::device::Device;
use crate::route::device::batch::Batch;
use crate::route::{DevicePlan, Footprint, Retained, Submission};
use std::sync::Arc;

pub struct SummingPlan {
    /// All replays share one wide sum. So an empty launch begins the replay first, and finds any other that is running.
    pub opening: Option<Batch>,
    pub job: SumJob,
    pub reduction: Arc<dyn DevicePlan>,
    pub device: Arc<Device>,
}

impl DevicePlan for SummingPlan {
    fn load(&self) -> usize {
        self.reduction.load()
    }

    fn before_launch(&self, request: &Request, deadline: Time) -> Result<Footprint> {
        self.reduction.before_launch(request, deadline)
    }

    fn enqueue(&self, submission: Submission) -> Result<()> {
        let Submission { number_on_gpu, stream, .. } = submission;
        self.opening.iter().try_for_each(|batch| self.device.run_marked(batch, OPEN, number_on_gpu, stream))?;
        self.device.kernel.launch_sum(&self.job, stream)?;
        self.reduction.enqueue(submission)
    }

    fn graph_hold(&self) -> Option<Retained> {
        self.reduction.graph_hold()
    }
}
