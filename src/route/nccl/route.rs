//! The route's start, its plans and its end.

use super::frames::Frames;
use super::session::Session;
use super::transfer::NcclTransfer;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::DeviceMemory;
use crate::gpu::nccl::{Nccl, NcclFeatures, UniqueId};
use crate::model::{DeviceBuffer, Stage};
use crate::os::thread::Worker;
use crate::route::device::{Device, Disposable, await_setup};
use crate::route::device_part::{DevicePart, LaunchPlan};
use crate::route::interface::{AddressExchange, Capabilities, Planning, Released, Route};
use crate::sync::lock;
use std::sync::{Arc, Mutex};

const MIN_SCRATCH_BYTES: u64 = 4 << 20;

type Scratch = Arc<Disposable<DeviceMemory>>;

pub struct NcclRoute {
    library: Arc<Nccl>,
    /// Operations run one at a time, so all share it. Plans keep the one that they were made for.
    scratch: Arc<Mutex<Option<Scratch>>>,
    pub(super) session: Arc<Session>,
}

impl NcclRoute {
    /// `worker` makes every NCCL call.
    pub fn new(device: &Arc<Device>, library: Arc<Nccl>, features: NcclFeatures, worker: Worker) -> NcclRoute {
        NcclRoute {
            session: Session::new(device.clone(), library.clone(), features, worker),
            library,
            scratch: Arc::default(),
        }
    }

    /// An allocation can wait for the device, so the cleanup thread makes it, and this may say BUSY.
    fn grow_scratch(&self, needed: u64, deadline: Time) -> Result<()> {
        let (device, scratch) = (self.session.device.clone(), self.scratch.clone());
        let job = self.session.device.cleanup.run(move || {
            if lock(&scratch).as_ref().is_none_or(|scratch| scratch.bytes < needed) {
                // The headroom spares a slowly growing exchange an allocation at every step.
                let bytes = (needed + (needed / 4).min(64 << 20)).max(MIN_SCRATCH_BYTES);
                let grown = device.frees.wrap(DeviceMemory::new(&device.context, bytes)?);
                *lock(&scratch) = Some(Arc::new(grown));
            }
            Ok(())
        });
        self.session.device.monitor.await_local("CUDA is allocating memory for the group", deadline, || job.take())?
    }
}

impl AddressExchange for NcclRoute {
    fn words(&self) -> usize {
        size_of::<UniqueId>() / 8
    }

    fn publish(&self, words: &mut [u64], deadline: Time) -> Result<()> {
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
        Capabilities { completion_can_lie: true, connects_on_first_use: true }
    }

    fn plan(
        &self,
        stages: Vec<Stage<DeviceBuffer>>,
        Planning { is_committed, deadline }: Planning,
    ) -> Result<DevicePart> {
        let [exchange] = &stages[..] else { unreachable!("reductions go to `NcclReducer`") };
        let (frames, scratch) = loop {
            let scratch = lock(&self.scratch).clone();
            let (address, bytes) = scratch.as_ref().map_or((0, 0), |scratch| (scratch.address, scratch.bytes));
            let frames = Frames::new(exchange, &self.session.device.monitor.topology, address, is_committed)?;
            if frames.scratch_bytes <= bytes {
                break (frames, scratch);
            }
            self.grow_scratch(frames.scratch_bytes, deadline)?;
        };
        let groups =
            if self.library.version.orders_repeated_peers() { vec![frames.turns.concat()] } else { frames.turns };
        Ok(DevicePart {
            launches: [frames.packs, frames.unpacks]
                .map(|copies| LaunchPlan { copies, ..LaunchPlan::default() })
                .into(),
            transfer: Some(Arc::new(NcclTransfer { session: self.session.clone(), groups, is_committed })),
            slots: None,
            resources: vec![Box::new(scratch.filter(|_| frames.scratch_bytes > 0))],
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
