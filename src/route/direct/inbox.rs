//! A rank's inbox in device memory, and its mappings of its peers'.

use super::counters::{SLOTS, SlotCounters};
use crate::Rank;
use crate::error::{Error, Result};
use crate::gpu::kernel::{FIRST_RECEIVING_CHANNEL, SIGNALS};
use crate::gpu::{DeviceMemory, Import, IpcHandle};
use crate::model::LocalRank;
use crate::os::fork::PerProcess;
use crate::route::device::Device;
use std::sync::{Arc, Weak};

/// An inbox starts with its peers' counts, a word for each channel, for kernels that spin.
const HEAD_BYTES: u64 = 8 * SIGNALS as u64;
const ALL_SLOTS_BYTES: u64 = 48 << 20;
const MAX_SLOT_BYTES: u64 = 16 << 20;

/// By communicator and rank, for ranks that are threads: a process cannot open its own IPC handles.
type Inboxes = Vec<((u64, Rank), Weak<DeviceMemory>)>;
static INBOXES: PerProcess<Inboxes> = PerProcess::new();

pub struct Inbox {
    pub memory: Arc<DeviceMemory>,
    pub slot_bytes: u64,
}

/// Where the first slot of each channel is, by the index of the peer's local rank. The second follows it.
pub struct SlotAddresses {
    pub slot_bytes: u64,
    pub outgoing: Vec<u64>,
    pub incoming: Vec<u64>,
    /// They keep the peers' inboxes addressable.
    mappings: Vec<Box<dyn Send + Sync>>,
}

impl Inbox {
    /// Only for our threads, in create.
    pub fn new(device: &Device) -> Result<Inbox> {
        let topology = &device.monitor.topology;
        let slots = SLOTS * (topology.local_size() as u64 - 1);
        let slot_bytes = ALL_SLOTS_BYTES.checked_div(slots).unwrap_or(0).min(MAX_SLOT_BYTES) / 4096 * 4096;
        let memory = Arc::new(DeviceMemory::new(&device.context, HEAD_BYTES + slots * slot_bytes)?);
        device.write_now(memory.address, &[0; SIGNALS])?;
        let mut inboxes = INBOXES.lock();
        inboxes.retain(|(_, inbox)| inbox.strong_count() > 0);
        inboxes.push(((topology.token.id(), topology.rank), Arc::downgrade(&memory)));
        Ok(Inbox { memory, slot_bytes })
    }

    /// The offset of a channel's slots in its receiver's inbox, which has none for the receiver itself.
    fn channel_offset(&self, from: LocalRank, to: LocalRank) -> u64 {
        HEAD_BYTES + (from.index() - usize::from(from > to)) as u64 * SLOTS * self.slot_bytes
    }

    fn map(device: &Device, peer: Rank, handle: IpcHandle) -> Result<(u64, Box<dyn Send + Sync>)> {
        let key = (device.monitor.topology.token.id(), peer);
        let in_process = INBOXES.lock().iter().find(|(known, _)| *known == key).and_then(|(_, inbox)| inbox.upgrade());
        match in_process {
            Some(inbox) => device.context.reach_into(&inbox.context).map(|()| (inbox.address, Box::new(inbox) as _)),
            None => Import::open(&device.context, handle).map(|import| (import.address, Box::new(import) as _)),
        }
    }

    /// Maps the peers' inboxes, whose handles are by rank, and tells the kernel of them. Only for our threads.
    pub fn connect(&self, device: &Device, counters: &SlotCounters, handles: &[IpcHandle]) -> Result<SlotAddresses> {
        let topology = &device.monitor.topology;
        let [outgoing, incoming] = [(); 2].map(|()| vec![0; topology.local_size()]);
        let mut addresses = SlotAddresses { slot_bytes: self.slot_bytes, outgoing, incoming, mappings: Vec::new() };
        let (mut signals, own) = (Vec::new(), topology.local_rank);
        let count_in = |inbox: u64, channel: usize| inbox + 8 * channel as u64;
        for (local, peer) in topology.local_peers() {
            let (inbox, mapping) = Inbox::map(device, peer, handles[peer as usize]).map_err(|error| {
                Error::unsupported(format!(
                    "it cannot see the GPU memory of rank {peer} ({}); the ipc transport needs every rank's GPU in \
                     every rank's CUDA_VISIBLE_DEVICES, peer access between them, and one IPC namespace; \
                     or give each rank a GPU of its own, for nccl",
                    error.text
                ))
            })?;
            addresses.outgoing[local.index()] = inbox + self.channel_offset(own, local);
            addresses.incoming[local.index()] = self.memory.address + self.channel_offset(local, own);
            addresses.mappings.push(mapping);
            let (ours, theirs, receiving) = (own.index(), local.index(), FIRST_RECEIVING_CHANNEL);
            for (channel, counter, peers_channel) in [
                (theirs, counters.filled(ours, theirs), receiving + ours),
                (receiving + theirs, counters.freed(theirs, ours), ours),
            ] {
                let words = [
                    counters.on_device(counter),
                    count_in(inbox, peers_channel),
                    count_in(self.memory.address, channel),
                ];
                signals.push((channel, words));
            }
        }
        device.set_signals(signals.into_iter()).map(|()| addresses)
    }
}
