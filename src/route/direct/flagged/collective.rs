//! Describes a small collective to the kernel.

use super::layout::COLLECTIVE_FRAME_UNITS;
use crate::error::Result;
use crate::gpu::Stream;
use crate::gpu::flagged::{CollectiveKind, FlaggedCollective, UNIT_BYTES};
use crate::gpu::kernel::{Gathered, Status, WARP};
use crate::model::{Collective, DeviceBuffer, Reduction};
use crate::route::device::Device;
use crate::route::device_part::FlaggedLaunch;
use crate::route::interface::Planning;
use std::sync::Arc;

const MAX_THREADS: u32 = 512;

pub struct CollectiveLaunch {
    job: FlaggedCollective,
    device: Arc<Device>,
}

impl CollectiveLaunch {
    pub fn new(
        device: &Arc<Device>,
        inbox: u64,
        (call, buffers, signature): (Collective, [DeviceBuffer; 2], u64),
        planning: Planning,
    ) -> CollectiveLaunch {
        let (topology, [input, output]) = (&device.monitor.topology, buffers.map(|buffer| buffer.layout.address));
        let (kind, reduction, root) = match call {
            Collective::Reduction(reduction) => (CollectiveKind::Reduce, reduction, 0),
            Collective::Broadcast { root, .. } => (CollectiveKind::Broadcast, Reduction::BARRIER, root),
            Collective::Allgather { .. } | Collective::Alltoall { bytes: 0 } => {
                (CollectiveKind::Allgather, Reduction::BARRIER, 0)
            }
            _ => unreachable!("the others travel as reductions, or in pairs"),
        };
        let job = FlaggedCollective {
            inbox,
            status: device.status(planning),
            input,
            output,
            signature,
            gathered: Gathered::new(topology.size(), reduction),
            bytes: call.block_bytes() as u32,
            rank: topology.rank,
            root,
            kind,
            frame_units: COLLECTIVE_FRAME_UNITS as u32,
            marks: device.fence_mark([output]),
        };
        CollectiveLaunch { job, device: device.clone() }
    }
}

impl FlaggedLaunch for CollectiveLaunch {
    fn enqueue(&self, marks: u32, number: u64, stream: Stream) -> Result<()> {
        let job = FlaggedCollective {
            marks: self.job.marks | marks,
            status: Status { number, ..self.job.status },
            ..self.job
        };
        let units = job.gathered.ranks * (1 + job.bytes.div_ceil(UNIT_BYTES as u32));
        // A further warp numbers the operation meanwhile.
        self.device.kernel.launch_flagged_collective(
            (units.next_multiple_of(WARP) + WARP).min(MAX_THREADS),
            &job,
            stream,
        )
    }
}
