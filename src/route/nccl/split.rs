//! The step of create that makes the abort handle.
//!
//! It waits for every rank. As a step of its own, it does not hide which rank's init has stalled.

use super::route::NcclRoute;
use super::session::Session;
use crate::clock::Time;
use crate::error::Result;
use crate::route::device::await_setup;
use crate::route::interface::AddressExchange;
use std::sync::Arc;

pub struct NcclSplit(Arc<Session>);

impl NcclSplit {
    /// `None` if the route has to do without.
    pub fn new(route: &NcclRoute) -> Option<NcclSplit> {
        route.session.splits().then(|| NcclSplit(route.session.clone()))
    }
}

impl AddressExchange for NcclSplit {
    fn words(&self) -> usize {
        0
    }

    fn publish(self: Arc<Self>, _: &mut [u64], _: Time) -> Result<()> {
        Ok(())
    }

    fn connect(self: Arc<Self>, _: &[u64], deadline: Time) -> Result<()> {
        let job = self.0.run(|session| {
            session.abort_handle.arm(&session.communicator, || session.await_ready("ncclCommSplit", || false))?;
            session.connect_collectives()
        });
        await_setup(&self.0.device.monitor, "NCCL's split", job, deadline)
    }
}
