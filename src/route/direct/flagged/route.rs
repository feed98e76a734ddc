//! The route's plans, and its end.

use super::collective::CollectiveLaunch;
use super::exchange::Placement;
use super::rounds::FlaggedRounds;
use super::selection::FlaggedPeers;
use crate::Rank;
use crate::error::Result;
use crate::gpu::SharedMapping;
use crate::model::{Collective, DeviceBuffer, Stage};
use crate::route::device::{Device, Disposable};
use crate::route::device_part::DevicePart;
use crate::route::interface::{Capabilities, Planning, Released, Retained, Route};
use std::sync::{Arc, OnceLock};

pub(super) struct Inboxes {
    pub placement: Placement,
    /// This rank's and its peers'.
    pub mappings: Arc<Disposable<Vec<SharedMapping>>>,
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

    pub(super) fn placement(&self, planning: Planning) -> Placement {
        let first = self.inboxes.get().expect("it takes nothing unless create has connected it").placement;
        Placement {
            inbox: first.inbox + if planning.is_captured() { first.layout.second_offset() } else { 0 },
            ..first
        }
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
        let launch = FlaggedRounds::new(&self.device, self.placement(planning), &stages, planning)?;
        Ok(DevicePart { flagged: Some(Box::new(launch)), ..DevicePart::default() })
    }

    fn plan_collective(
        &self,
        call: Collective,
        buffers: [DeviceBuffer; 2],
        signature: u64,
        planning: Planning,
    ) -> Option<Result<DevicePart>> {
        self.peers.takes_collective(call, planning).then(|| {
            let launch = CollectiveLaunch::new(
                &self.device,
                self.placement(planning).inbox,
                (call, buffers, signature),
                planning,
            );
            Ok(DevicePart { flagged: Some(Box::new(launch)), ..DevicePart::default() })
        })
    }

    fn check_capture(&self, _: Rank) -> Result<()> {
        Ok(())
    }

    fn retained(&self) -> Vec<Retained> {
        Vec::from_iter(self.inboxes.get().map(|inboxes| inboxes.mappings.clone() as _))
    }

    /// Its kernels see the failure by themselves.
    fn halt(&self, released: Released) {
        self.device.release_in_background(released);
    }
}
