//! The route's plans, and its end.

use super::collective::CollectiveLaunch;
use super::exchange::{ExchangeLaunch, Placement};
use super::selection::FlaggedPeers;
use crate::error::Result;
use crate::gpu::SharedMapping;
use crate::model::{Collective, DeviceBuffer, Stage};
use crate::route::device::{Device, Disposable};
use crate::route::device_part::DevicePart;
use crate::route::interface::{Capabilities, Planning, Released, Route};
use std::sync::{Arc, OnceLock};

pub(super) struct Inboxes {
    pub placement: Placement,
    /// This rank's and its peers'.
    pub _mappings: Disposable<Vec<SharedMapping>>,
}

pub struct Flagged {
    pub peers: Arc<FlaggedPeers>,
    /// Left empty on a rank that does without.
    pub(super) inboxes: OnceLock<Inboxes>,
    pub(super) device: Arc<Device>,
}

impl Flagged {
    pub fn new(device: &Arc<Device>) -> Flagged {
        let peers = Arc::new(FlaggedPeers::new(device.monitor.topology.clone()));
        Flagged { peers, inboxes: OnceLock::new(), device: device.clone() }
    }

    pub(super) fn placement(&self) -> Placement {
        self.inboxes.get().expect("it takes nothing unless create has connected it").placement
    }
}

impl Route for Flagged {
    type Memory = DeviceBuffer;
    type Part = DevicePart;

    fn capabilities(&self) -> Capabilities {
        // A kernel that gives up after a failure still marks its operation done.
        Capabilities { completion_can_lie: true, ..Capabilities::default() }
    }

    fn plan(&self, stages: Vec<Stage<DeviceBuffer>>, planning: Planning) -> Result<DevicePart> {
        let [exchange] = &stages[..] else { unreachable!("it is offered only pairwise flows") };
        let launch = ExchangeLaunch::new(&self.device, self.placement(), exchange, planning)?;
        Ok(DevicePart { flagged: Some(Box::new(launch)), ..DevicePart::default() })
    }

    fn plan_collective(
        &self,
        call: Collective,
        buffers: [DeviceBuffer; 2],
        signature: u64,
        planning: Planning,
    ) -> Option<Result<DevicePart>> {
        (!planning.is_warm_up && self.peers.takes_collective(call)).then(|| {
            let launch = CollectiveLaunch::new(&self.device, self.placement().inbox, call, buffers, signature);
            Ok(DevicePart { flagged: Some(Box::new(launch)), ..DevicePart::default() })
        })
    }

    /// Its kernels see the failure by themselves.
    fn halt(&self, released: Released) {
        self.device.release_in_background(released);
    }
}
