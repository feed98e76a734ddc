//! The route's start, its plans and its end.

use super::frames::Frames;
use super::scratch::Scratch;
use super::session::Session;
use super::transfer::NcclTransfer;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::nccl::{Call, Nccl, NcclFeatures, UniqueId};
use crate::model::{ALIGNMENT, DeviceBuffer, Stage};
use crate::monitor::Awaited;
use crate::os::thread::Worker;
use crate::route::device::{Device, await_setup};
use crate::route::device_part::{DevicePart, LaunchPlan};
use crate::route::interface::{AddressExchange, Capabilities, Planning, Released, Route};
use std::sync::Arc;

pub struct NcclRoute {
    library: Arc<Nccl>,
    scratch: Arc<Scratch>,
    pub(super) session: Arc<Session>,
}

impl NcclRoute {
    /// `worker` makes every NCCL call.
    pub fn new(device: &Arc<Device>, library: Arc<Nccl>, features: NcclFeatures, worker: Worker) -> NcclRoute {
        NcclRoute {
            session: Session::new(device.clone(), library.clone(), features, worker),
            library,
            scratch: Scratch::new(device),
        }
    }

    /// Spares the first post the wait for its peers. A capture connects and runs nothing.
    fn connect_in_commit(&self, calls: &[Call], deadline: Time) -> Result<()> {
        let session = &self.session;
        let mut calls = session.unconnected(calls);
        if calls.is_empty() || !session.may_record() {
            return Ok(());
        }
        for call in &mut calls {
            if let Call::Send { address, bytes, .. } | Call::Receive { address, bytes, .. } = call {
                // The capture may register it, so it is memory that outlives the communicator.
                (*address, *bytes) = (session.device.counters.address, ALIGNMENT);
            }
        }
        session.prepare_to_connect(&calls, Awaited::LastCommit, deadline)?;
        let job =
            session.run(move |session| session.device.own.capture(|stream| session.submit(&calls, stream)).map(drop));
        session.device.monitor.await_with_peers(Awaited::LastCommit, deadline, || job.take())?
    }
}

impl AddressExchange for NcclRoute {
    fn words(&self) -> usize {
        size_of::<UniqueId>() / 8
    }

    fn publish(self: Arc<Self>, words: &mut [u64], deadline: Time) -> Result<()> {
        let (monitor, library) = (&self.session.device.monitor, self.library.clone());
        if monitor.topology.rank == 0 {
            let id = await_setup(monitor, "ncclGetUniqueId", self.session.run(move |_| library.unique_id()), deadline);
            words.copy_from_slice(&id.map_err(|error| error.within("no unique id"))?.0);
        }
        Ok(())
    }

    fn connect(self: Arc<Self>, words: &[u64], deadline: Time) -> Result<()> {
        let mut id = UniqueId::default();
        id.0.copy_from_slice(words);
        await_setup(
            &self.session.device.monitor,
            "NCCL's init",
            self.session.run(move |session| session.init(id)),
            deadline,
        )
    }
}

impl Route for NcclRoute {
    type Memory = DeviceBuffer;
    type Part = DevicePart;

    fn capabilities(&self) -> Capabilities {
        Capabilities { completion_can_lie: true, connects_on_first_use: true, ..Capabilities::default() }
    }

    fn plan(
        &self,
        stages: Vec<Stage<DeviceBuffer>>,
        Planning { is_committed, deadline, .. }: Planning,
    ) -> Result<DevicePart> {
        let [exchange] = &stages[..] else { unreachable!("the other collectives go to `NcclCollectives`") };
        let in_one_group = self.library.version.orders_repeated_peers();
        let (frames, scratch) = loop {
            let scratch = self.scratch.current();
            let (address, bytes) = scratch.as_ref().map_or((0, 0), |scratch| (scratch.address, scratch.bytes));
            let frames = Frames::new(exchange, &self.session.device.monitor.topology, address, in_one_group)?;
            if frames.scratch_bytes <= bytes {
                break (frames, scratch);
            }
            self.scratch.grow(frames.scratch_bytes, deadline)?;
        };
        let groups = if in_one_group { vec![frames.turns.concat()] } else { frames.turns };
        if is_committed {
            self.connect_in_commit(&groups[0], deadline)?;
        }
        Ok(DevicePart {
            launches: [frames.packs, frames.unpacks]
                .map(|copies| LaunchPlan { copies, ..LaunchPlan::default() })
                .into(),
            transfer: Some(Arc::new(NcclTransfer {
                session: self.session.clone(),
                groups,
                is_all_plain: !frames.has_other_than_plain,
            })),
            resources: vec![Box::new(scratch.filter(|_| frames.scratch_bytes > 0))],
            ..DevicePart::default()
        })
    }

    fn check(&self) {
        self.session.check();
    }

    fn halt(&self, released: Released) {
        self.session.halt(released);
    }

    fn close(self: Arc<Self>, deadline: Time) {
        let session = self.session.clone();
        drop(self);
        session.close(deadline);
    }
}
