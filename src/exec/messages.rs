//! A group's messages, checked when they are added, and again before each post in case their memory has been freed.

use super::backends::Backends;
use crate::Rank;
use crate::error::{Error, Result};
use crate::hash::{IntegerHasher, IntegerMap};
use crate::model::{Buffer, Detail, DeviceBuffer, Direction, Memory, MemoryKind, Message, MessageList};
use crate::route::device::{RecentAllocations, validate_host_memory};
use std::collections::BTreeSet;
use std::hash::Hasher;

const MAX_MESSAGES: usize = 1 << 22;
/// 4 PiB, so that no sum of sizes overflows.
const MAX_GROUP_BYTES: u64 = 1 << 52;

/// A larger group's plan is not remembered beyond its messages, since it may hold much memory.
const MAX_REMEMBERED_MESSAGES: usize = 1024;
const MAX_REMEMBERED_BYTES: u64 = 4 << 20;

const INDICES_PLANNED_LIKE_A_MESSAGE: usize = 8;

pub(super) const SELECT_A_GPU: &str = "but this communicator moves host memory; to use a GPU, \
                                       call cudaSetDevice before gpuwire_create, or set device_plus_one";

/// Only the list for the transport's kind of memory is used.
#[derive(Default)]
pub struct Messages {
    pub(super) on_host: MessageList<Buffer>,
    pub(super) on_device: MessageList<DeviceBuffer>,
    bytes: u64,
    indices: usize,
    /// An address in each allocation that the driver knows, by the allocation's id.
    allocations: IntegerMap<u64, u64>,
    last_id: u64,
    recent: RecentAllocations,
}

/// All that the plan of a group without index lists or counts depends on.
pub(super) struct MessagesKey(Vec<Message<Buffer>>, Vec<Message<DeviceBuffer>>, IntegerMap<u64, u64>);

impl Messages {
    /// Equal for groups with the same key. `None` if the group's plan is not to be remembered.
    pub(super) fn fingerprint(&self) -> Option<u64> {
        let is_small = self.count() <= MAX_REMEMBERED_MESSAGES && self.bytes <= MAX_REMEMBERED_BYTES;
        (is_small && self.on_host.is_regular() && self.on_device.is_regular()).then(|| {
            let mut hasher = IntegerHasher::default();
            let on_host = self.on_host.all.iter().map(|message| (message.memory.layout(), message.peer));
            for (layout, peer) in
                on_host.chain(self.on_device.all.iter().map(|message| (&message.memory.layout, message.peer)))
            {
                [layout.address, layout.bytes(), peer.into()].into_iter().for_each(|word| hasher.write_u64(word));
            }
            hasher.finish()
        })
    }

    pub(super) fn key(&self) -> MessagesKey {
        MessagesKey(self.on_host.all.clone(), self.on_device.all.clone(), self.allocations.clone())
    }

    pub(super) fn has_key(&self, MessagesKey(on_host, on_device, allocations): &MessagesKey) -> bool {
        (&self.on_host.all, &self.on_device.all, &self.allocations) == (on_host, on_device, allocations)
    }

    /// An empty message to and from each peer.
    pub(super) fn empty_both_ways(backends: &Backends, peers: BTreeSet<Rank>) -> Result<Messages> {
        let mut messages = Messages::default();
        for (peer, direction) in peers.into_iter().flat_map(|peer| Direction::BOTH.map(|direction| (peer, direction))) {
            messages.add(backends, Message { memory: Buffer::default(), direction, peer, tag: 0 }, None)?;
        }
        Ok(messages)
    }

    pub fn count(&self) -> usize {
        self.on_host.all.len() + self.on_device.all.len()
    }

    /// The number of plain messages that would take as long to plan.
    pub fn planning_cost(&self) -> usize {
        self.count() + self.indices / INDICES_PLANNED_LIKE_A_MESSAGE
    }

    /// It keeps its capacity, for a group that is rebuilt at every step.
    pub fn clear(&mut self) {
        self.on_host.clear();
        self.on_device.clear();
        self.allocations.clear();
        (self.bytes, self.indices, self.last_id, self.recent) = Default::default();
    }

    pub fn add(&mut self, backends: &Backends, message: Message<Buffer>, detail: Option<Detail<Buffer>>) -> Result<()> {
        let list = detail.as_ref().and_then(Detail::list);
        let bytes = self.bytes.saturating_add(list.map_or(message.memory.bytes(), |list| list.bytes()));
        let indices = self.indices + list.map_or(0, |list| list.offsets.len());
        if self.count() == MAX_MESSAGES || bytes > MAX_GROUP_BYTES {
            return Err(Error::argument(format!("a group holds at most {MAX_MESSAGES} messages and 4 PiB")));
        }
        match backends.routing.memory {
            MemoryKind::Host => {
                validate_host_memory(message.memory.layout(), SELECT_A_GPU)?;
                if let Some(Detail::Counted { count, .. }) = &detail {
                    validate_host_memory(count.layout(), SELECT_A_GPU).map_err(|error| error.within("`count`"))?;
                }
                self.on_host.push(message, detail)?;
            }
            MemoryKind::Device => self.add_on_device(backends, &message, detail.as_ref())?,
        }
        (self.bytes, self.indices) = (bytes, indices);
        Ok(())
    }

    fn add_on_device<M: Memory>(
        &mut self,
        backends: &Backends,
        message: &Message<M>,
        detail: Option<&Detail<M>>,
    ) -> Result<()> {
        let mut validate = |memory: &M| {
            backends.device_queue().device.validate(memory.layout(), &mut self.recent, |address, id| {
                if id != 0 && std::mem::replace(&mut self.last_id, id) != id {
                    self.allocations.insert(id, address);
                }
            })
        };
        let (memory, &Message { direction, peer, tag, .. }) = (validate(&message.memory)?, message);
        let detail =
            detail.map(|detail| detail.converted(validate)).transpose().map_err(|error| error.within("`count`"))?;
        self.on_device.push(Message { memory, direction, peer, tag }, detail)
    }

    /// An address whose allocation has been freed since its message was added. Another may have taken its place.
    pub fn freed_address(&self, backends: &Backends) -> Result<Option<u64>> {
        let Some(queue) = backends.device.as_ref().filter(|_| !self.allocations.is_empty()) else { return Ok(None) };
        let context = &queue.device.context;
        let freed = || self.allocations.iter().find(|&(&id, &address)| context.buffer_id(address) != id);
        // Ids are unique in the process, so one that matches is proof. Only a miss might be for want of the context.
        if freed().is_none() {
            return Ok(None);
        }
        let _entered = context.enter()?;
        Ok(freed().map(|(_, &address)| address))
    }

    /// The same messages, in whatever memory is at their addresses now.
    pub fn validated_again(&self, backends: &Backends) -> Result<Messages> {
        let mut again = Messages { bytes: self.bytes, indices: self.indices, ..Messages::default() };
        self.on_device
            .iter()
            .try_for_each(|(message, detail)| again.add_on_device(backends, message, detail))
            .map(|()| again)
    }
}
