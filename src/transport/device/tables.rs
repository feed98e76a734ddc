//! Memory for the kernel's tables of copies. It is reused rather than freed, since freeing waits for the device.

use crate::error::Result;
use crate::gpu::{Context, DeviceMemory, PinnedMemory, Plain, Stream};
use crate::lock;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

const SMALLEST_BLOCK: u64 = 2 << 10;
const SLAB_BYTES: u64 = 2 << 20;

struct Block<Memory> {
    slab: Arc<Memory>,
    address: u64,
}

/// Cuts slabs into blocks whose sizes are powers of two.
struct Pool<Memory> {
    free: HashMap<u64, Vec<Block<Memory>>>,
    /// The uncut end of the newest slab, and its length.
    rest: Option<(Block<Memory>, u64)>,
}

impl<Memory> Pool<Memory> {
    fn take(&mut self, bytes: u64, allocate: impl FnOnce(u64) -> Result<(u64, Memory)>) -> Result<Block<Memory>> {
        if let Some(block) = self.free.entry(bytes).or_default().pop() {
            return Ok(block);
        }
        let (block, length) = match self.rest.take_if(|(_, length)| *length >= bytes) {
            Some(rest) => rest,
            None => {
                let length = bytes.max(SLAB_BYTES);
                allocate(length).map(|(address, slab)| (Block { slab: Arc::new(slab), address }, length))?
            }
        };
        if length > bytes {
            self.rest = Some((Block { slab: block.slab.clone(), address: block.address + bytes }, length - bytes));
        }
        Ok(block)
    }

    fn give_back(&mut self, bytes: u64, block: Option<Block<Memory>>) {
        self.free.entry(bytes).or_default().extend(block);
    }
}

pub struct Tables {
    context: Arc<Context>,
    pinned: Mutex<Pool<PinnedMemory>>,
    device: Mutex<Pool<DeviceMemory>>,
}

impl Tables {
    pub fn new(context: &Arc<Context>) -> Arc<Tables> {
        let (pinned, device) = (Pool { free: HashMap::new(), rest: None }, Pool { free: HashMap::new(), rest: None });
        Arc::new(Tables { context: context.clone(), pinned: Mutex::new(pinned), device: Mutex::new(device) })
    }

    pub fn take(self: &Arc<Self>, bytes: u64) -> Result<Table> {
        let bytes = bytes.next_power_of_two().max(SMALLEST_BLOCK);
        let allocate = |bytes| PinnedMemory::new(&self.context, bytes).map(|slab| (slab.address, slab));
        let pinned = lock(&self.pinned).take(bytes, allocate)?;
        Ok(Table { tables: self.clone(), bytes, pinned, device: None })
    }
}

/// It must outlive the launches that read it.
pub struct Table {
    tables: Arc<Tables>,
    bytes: u64,
    pinned: Block<PinnedMemory>,
    device: Option<Block<DeviceMemory>>,
}

impl Table {
    pub fn write<T: Plain>(&self, offset: u64, values: &[T]) {
        assert!(offset + size_of_val(values) as u64 <= self.bytes);
        self.pinned.slab.write(self.pinned.address + offset, values);
    }

    /// Queues the upload. The context must be current.
    pub fn move_to_device(&mut self, stream: Stream) -> Result<()> {
        let allocate = |bytes| DeviceMemory::new(&self.tables.context, bytes).map(|slab| (slab.address, slab));
        let device = self.device.insert(lock(&self.tables.device).take(self.bytes, allocate)?);
        self.pinned.slab.upload(self.pinned.address, device.address, self.bytes, stream)
    }

    /// Queues a copy of a part of it to other device memory. The context must be current.
    pub fn upload_part(&self, offset: u64, bytes: u64, to: u64, stream: Stream) -> Result<()> {
        self.pinned.slab.upload(self.pinned.address + offset, to, bytes, stream)
    }

    pub fn address(&self) -> u64 {
        self.device.as_ref().map_or(self.pinned.address, |device| device.address)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let pinned = Block { slab: self.pinned.slab.clone(), address: self.pinned.address };
        lock(&self.tables.pinned).give_back(self.bytes, Some(pinned));
        lock(&self.tables.device).give_back(self.bytes, self.device.take());
    }
}
