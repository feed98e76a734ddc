//! The route's start, its plans and its end.

use super::frames::{Frames, Rules};
use super::scratch::Scratch;
use super::session::Session;
use super::transfer::NcclTransfer;
use crate::Rank;
use crate::clock::Time;
use crate::error::{Error, Result};
use crate::gpu::nccl::{Call, Nccl, NcclFeatures, UniqueId};
use crate::model::{ALIGNMENT, DeviceBuffer, Stage};
use crate::monitor::Awaited;
use crate::os::thread::Worker;
use crate::route::device::{Device, await_setup};
use crate::route::device_part::{DevicePart, LaunchPlan};
use crate::route::interface::{AddressExchange, Capabilities, Planning, Released, Retained, Route};
use crate::text;
use std::sync::Arc;

/// Up to here a message crosses the network in one step, whether or not its ends have registered their buffers.
const MAX_UNREGISTERED_BYTES: u64 = 32 << 10;

pub struct NcclRoute {
    library: Arc<Nccl>,
    /// For replays of the caller's graphs in the second place.
    scratch: [Arc<Scratch>; 2],
    pub(super) session: Arc<Session>,
}

impl NcclRoute {
    /// `worker` makes every NCCL call.
    pub fn new(device: &Arc<Device>, library: Arc<Nccl>, features: NcclFeatures, worker: Worker) -> NcclRoute {
        let session = Session::new(device.clone(), library.clone(), features, worker);
        NcclRoute {
            library,
            scratch: [false, true].map(|is_for_replays| Scratch::new(&session, is_for_replays)),
            session,
        }
    }

    fn check_captured_calls(&self, calls: &[Call]) -> Result<()> {
        let (topology, registers) = (&self.session.device.monitor.topology, self.session.features.registers_in_graphs);
        calls.iter().try_for_each(|call| match *call {
            Call::Send { bytes, peer, .. } | Call::Receive { bytes, peer, .. }
                if registers && bytes > MAX_UNREGISTERED_BYTES && !topology.is_local(peer) =>
            {
                Err(Error::unsupported(format!(
                    "over {} to or from rank {peer}, on another host, cannot be captured: in a graph NCCL registers buffers \
                     with the network, and cuts a message short if only one end can; set NCCL_GRAPH_REGISTER=0 on every rank",
                    text::bytes(MAX_UNREGISTERED_BYTES)
                )))
            }
            _ => Ok(()),
        })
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
            session.run(move |session| session.device.own.record(|stream| session.submit(&calls, stream)).map(drop));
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
        Capabilities {
            completion_can_lie: true,
            connects_on_first_use: true,
            mixes_replays_with_posts: true,
            ..Capabilities::default()
        }
    }

    fn plan(&self, stages: Vec<Stage<DeviceBuffer>>, planning: Planning) -> Result<DevicePart> {
        let [exchange] = &stages[..] else { unreachable!("the other collectives go to `NcclCollectives`") };
        let (Planning { is_committed, deadline, .. }, is_captured) = (planning, planning.is_captured());
        let (device, scratch) = (&self.session.device, &self.scratch[usize::from(is_captured)]);
        let rules = Rules {
            in_one_group: self.library.version.orders_repeated_peers(),
            is_captured,
            meets_replays: &|peer, direction| is_captured || device.shared_with_replays.has_channel(peer, direction),
            may_travel_in_place: &|peer, buffer| {
                Ok(!is_captured || self.session.may_capture_in_place(buffer, device.monitor.topology.is_local(peer))?)
            },
        };
        let (frames, scratch) = loop {
            let memory = scratch.current();
            let (address, bytes) = memory.as_ref().map_or((0, 0), |memory| (memory.address, memory.bytes));
            let frames = Frames::new(exchange, &device.monitor.topology, address, &rules)?;
            if frames.scratch_bytes <= bytes {
                break (frames, memory);
            }
            scratch.grow(frames.scratch_bytes, deadline)?;
        };
        let groups =
            if rules.in_one_group && frames.turns.len() != 1 { vec![frames.turns.concat()] } else { frames.turns };
        if is_captured {
            groups.iter().try_for_each(|calls| self.check_captured_calls(calls))?;
        }
        if is_committed {
            self.connect_in_commit(&groups[0], deadline)?;
        }
        Ok(DevicePart {
            launches: [frames.packs, frames.unpacks]
                .map(|copies| LaunchPlan { copies, ..LaunchPlan::default() })
                .into(),
            transfer: Some(Arc::new(NcclTransfer {
                padding: Default::default(),
                session: self.session.clone(),
                groups,
                is_all_plain: !frames.has_other_than_plain,
                is_connected: false.into(),
            })),
            resources: vec![Box::new(scratch.filter(|_| frames.scratch_bytes > 0))],
            ..DevicePart::default()
        })
    }

    fn check_capture(&self, _: Rank) -> Result<()> {
        let (version, features) = (self.library.version, self.session.features);
        let (obstacle, remedy) = match () {
            () if !version.mixes_blocking_and_not() => (format!("NCCL {version} is too old"), "use NCCL 2.26 or later"),
            () if !features.mixes_graphs => ("NCCL_GRAPH_MIXING_SUPPORT is 0".into(), "unset it on every rank"),
            () if !features.shares_abort_flag => {
                ("NCCL_COMM_SPLIT_SHARE_RESOURCES is 0".into(), "unset it on every rank")
            }
            () => return Ok(()),
        };
        Err(Error::unsupported(format!(
            "what goes through NCCL cannot be captured, since {obstacle}; {remedy}, or end the capture before this call"
        )))
    }

    fn retained(&self) -> Vec<Retained> {
        self.scratch[1].all().into_iter().map(|memory| memory as _).collect()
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
