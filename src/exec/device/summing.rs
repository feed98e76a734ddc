//! An exact sum: one launch adds this rank's elements into the device's wide sum, and a reduction of that follows.

use crate::clock::Time;
use crate::error::Result;
use crate::gpu::kernel::SumJob;
use crate::matching::Request;
use crate::route::device::Device;
use crate::route::{DevicePlan, Footprint, Retained, Submission};
use std::sync::Arc;

pub struct SummingPlan {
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
        self.device.kernel.launch_sum(&self.job, submission.stream)?;
        self.reduction.enqueue(submission)
    }

    fn graph_hold(&self) -> Option<Retained> {
        self.reduction.graph_hold()
    }
}
