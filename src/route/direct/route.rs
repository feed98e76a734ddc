//! The route's start, its plans and its end.

use super::counters::SlotCounters;
use super::inbox::{Inbox, SlotAddresses};
use super::rounds;
use super::single_copy::SingleCopies;
use crate::Rank;
use crate::clock::Time;
use crate::error::{Error, Result};
use crate::gpu::IpcHandle;
use crate::hash;
use crate::model::{DeviceBuffer, Stage};
use crate::os::segment::SharedRange;
use crate::route::device::{Device, await_setup};
use crate::route::device_part::DevicePart;
use crate::route::interface::{AddressExchange, Capabilities, Planning, Released, Route};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

/// A hash of its GPU's UUID, and the IPC handle of its inbox.
const WORDS_PER_RANK: usize = 9;

pub struct Direct {
    inbox: Inbox,
    slots: OnceLock<SlotAddresses>,
    counters: Arc<SlotCounters>,
    device: Arc<Device>,
}

impl Direct {
    /// Only for our threads.
    pub fn new(device: &Arc<Device>, shared: &SharedRange) -> Result<Direct> {
        let inbox = Inbox::new(device)?;
        let counters = Arc::new(SlotCounters::new(device, shared, inbox.slot_bytes)?);
        Ok(Direct { inbox, slots: OnceLock::new(), counters, device: device.clone() })
    }
}

impl AddressExchange for Direct {
    fn words(&self) -> usize {
        WORDS_PER_RANK * self.device.monitor.topology.size() as usize
    }

    fn publish(self: Arc<Self>, words: &mut [u64], _: Time) -> Result<()> {
        let (context, topology) = (&self.device.context, &self.device.monitor.topology);
        let words = &mut words[WORDS_PER_RANK * topology.rank as usize..][..WORDS_PER_RANK];
        words[0] = hash::bytes(&context.facts.uuid);
        if topology.local_peers().any(|(_, peer)| !topology.shares_process_with(peer)) {
            words[1..].copy_from_slice(&context.export(self.inbox.memory.address)?.0);
        }
        Ok(())
    }

    fn connect(self: Arc<Self>, words: &[u64], deadline: Time) -> Result<()> {
        let (device, parts) = (self.device.clone(), words.as_chunks::<WORDS_PER_RANK>().0);
        let (topology, own_gpu) = (&device.monitor.topology, hash::bytes(&device.context.facts.uuid));
        device
            .reaches_beyond_gpu
            .fetch_or(topology.local_peers().any(|(_, peer)| parts[peer as usize][0] != own_gpu), SeqCst);
        let handles = Vec::from_iter(parts.iter().map(|&[_, handle @ ..]| IpcHandle(handle)));
        let job = device.cleanup.run(move || {
            let slots = self.inbox.connect(&self.device, &self.counters, &handles)?;
            self.slots.get_or_init(|| slots);
            Ok(())
        });
        await_setup(&device.monitor, "mapping the other ranks' GPU memory", job, deadline)
    }
}

impl Route for Direct {
    type Memory = DeviceBuffer;
    type Part = DevicePart;

    fn capabilities(&self) -> Capabilities {
        // Once its waits are released, a halted sender's launches signal slots that they filled too early.
        Capabilities { completion_can_lie: true, ..Capabilities::default() }
    }

    fn plan(&self, mut stages: Vec<Stage<DeviceBuffer>>, planning: Planning) -> Result<DevicePart> {
        let mut single_copies = match &mut stages[..] {
            [exchange] if planning.is_committed => SingleCopies::arrange(&self.device, exchange, planning.deadline)?,
            _ => SingleCopies::default(),
        };
        let slots = self.slots.get().expect("create has connected");
        let launches = rounds::lay_out(&stages, &self.device.monitor.topology, slots, &mut single_copies)?;
        let mappings = single_copies.mappings;
        Ok(DevicePart {
            launches,
            slots: Some(self.counters.clone()),
            resources: if mappings.is_empty() { Vec::new() } else { vec![Box::new(mappings)] },
            ..DevicePart::default()
        })
    }

    fn check_capture(&self, peer: Rank) -> Result<()> {
        Err(Error::unsupported(format!(
            "what is exchanged with rank {peer} cannot be captured, since gpuwire_create could not share GPU memory with \
             it in the way that replays need, and says why under GPUWIRE_LOG=info; end the capture before this call"
        )))
    }

    fn halt(&self, released: Released) {
        self.counters.release();
        self.device.release_in_background(released);
    }
}
