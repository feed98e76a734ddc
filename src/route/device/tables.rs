//! Memory for the kernel's tables of copies. It is reused rather than freed, since freeing waits for the device.

use crate::clock::Time;
use crate::error::Result;
use crate::gpu::{Context, DeviceMemory, PinnedMemory, Plain, Stream};
use crate::hash::IntegerMap;
use crate::monitor::Monitor;
use crate::os::bytes::RawBytes;
use crate::os::thread::Worker;
use crate::route::interface::Retained;
use crate::sync::lock;
use std::sync::{Arc, Mutex, OnceLock};

const SMALLEST_BLOCK: u64 = 2 << 10;
const SLAB_BYTES: u64 = 2 << 20;

trait Slab: Send + Sync + Sized + 'static {
    /// Gives its address too.
    fn allocate(context: &Arc<Context>, bytes: u64) -> Result<(u64, Self)>;
}

impl Slab for PinnedMemory {
    fn allocate(context: &Arc<Context>, bytes: u64) -> Result<(u64, Self)> {
        PinnedMemory::new(context, bytes).map(|slab| (slab.address, slab))
    }
}

impl Slab for DeviceMemory {
    fn allocate(context: &Arc<Context>, bytes: u64) -> Result<(u64, Self)> {
        DeviceMemory::new(context, bytes).map(|slab| (slab.address, slab))
    }
}

struct Block<S> {
    slab: Arc<S>,
    address: u64,
}

/// Cuts slabs into blocks whose sizes are powers of two.
struct Pool<S> {
    free: IntegerMap<u64, Vec<Block<S>>>,
    /// The uncut ends of the slabs, and their lengths.
    uncut: Vec<(Block<S>, u64)>,
}

impl<S: Slab> Pool<S> {
    fn with_one_slab(context: &Arc<Context>) -> Result<Arc<Mutex<Pool<S>>>> {
        let pool = Arc::new(Mutex::new(Pool { free: IntegerMap::default(), uncut: Vec::new() }));
        Pool::grow(&pool, context, SLAB_BYTES).map(|()| pool)
    }

    /// Does nothing if there is room, as after an earlier call that its caller gave up on.
    fn grow(pool: &Mutex<Pool<S>>, context: &Arc<Context>, bytes: u64) -> Result<()> {
        if lock(pool).uncut.iter().all(|&(_, length)| length < bytes) {
            let (address, slab) = S::allocate(context, bytes.max(SLAB_BYTES))?;
            lock(pool).uncut.push((Block { slab: Arc::new(slab), address }, bytes.max(SLAB_BYTES)));
        }
        Ok(())
    }

    fn take(&mut self, bytes: u64) -> Option<Block<S>> {
        self.free.entry(bytes).or_default().pop().or_else(|| {
            let (rest, length) = self.uncut.iter_mut().rfind(|(_, length)| *length >= bytes)?;
            let block = Block { slab: rest.slab.clone(), address: rest.address };
            (rest.address, *length) = (rest.address + bytes, *length - bytes);
            Some(block)
        })
    }

    fn give_back(&mut self, bytes: u64, block: Block<S>) {
        self.free.entry(bytes).or_default().push(block);
    }
}

pub struct Tables {
    context: Arc<Context>,
    monitor: Arc<Monitor>,
    cleanup: Worker,
    pinned: Arc<Mutex<Pool<PinnedMemory>>>,
    device: Arc<Mutex<Pool<DeviceMemory>>>,
}

impl Tables {
    pub fn new(context: &Arc<Context>, monitor: &Arc<Monitor>, cleanup: &Worker) -> Result<Arc<Tables>> {
        let (pinned, device) = (Pool::with_one_slab(context)?, Pool::with_one_slab(context)?);
        Ok(Arc::new(Tables {
            context: context.clone(),
            monitor: monitor.clone(),
            cleanup: cleanup.clone(),
            pinned,
            device,
        }))
    }

    /// All the memory that any table has been in.
    pub fn slabs(&self) -> Vec<Retained> {
        let pinned = Vec::from_iter(lock(&self.pinned).uncut.iter().map(|(rest, _)| rest.slab.clone() as Retained));
        pinned.into_iter().chain(lock(&self.device).uncut.iter().map(|(rest, _)| rest.slab.clone() as _)).collect()
    }

    /// An allocation can wait for the device, so the cleanup thread makes it, and this may say BUSY.
    fn block<S: Slab>(&self, pool: &Arc<Mutex<Pool<S>>>, bytes: u64, deadline: Time) -> Result<Block<S>> {
        loop {
            if let Some(block) = lock(pool).take(bytes) {
                return Ok(block);
            }
            let (pool, context) = (pool.clone(), self.context.clone());
            let job = self.cleanup.run(move || Pool::grow(&pool, &context, bytes));
            self.monitor.await_local("CUDA is allocating memory for the group", deadline, || job.take())??;
        }
    }

    /// With `on_device` it has a twin in device memory, for `upload` to fill.
    pub fn take(self: &Arc<Self>, bytes: u64, on_device: bool, deadline: Time) -> Result<Table> {
        let bytes = bytes.next_power_of_two().max(SMALLEST_BLOCK);
        let pinned = self.block(&self.pinned, bytes, deadline)?;
        let mut table = Table { tables: self.clone(), bytes, pinned, device: OnceLock::new() };
        if on_device {
            table.device = self.block(&self.device, bytes, deadline)?.into();
        }
        Ok(table)
    }
}

/// It must outlive the launches that read it.
pub struct Table {
    tables: Arc<Tables>,
    bytes: u64,
    pinned: Block<PinnedMemory>,
    device: OnceLock<Block<DeviceMemory>>,
}

impl Table {
    pub fn write<T: Plain>(&self, offset: u64, values: &[T]) {
        assert!(offset + size_of_val(values) as u64 <= self.bytes);
        self.pinned.slab.write(self.pinned.address + offset, values);
    }

    pub fn has_twin(&self) -> bool {
        self.device.get().is_some()
    }

    /// Says whether it has been given one. It takes only memory that is at hand.
    pub fn add_twin(&self) -> bool {
        let mut pool = lock(&self.tables.device);
        !self.has_twin() && pool.take(self.bytes).is_some_and(|block| self.device.set(block).is_ok())
    }

    /// Queues a copy of a part of it to device memory. The context must be current.
    pub fn upload(&self, offset: u64, bytes: u64, to: u64, stream: Stream) -> Result<()> {
        self.pinned.slab.upload(self.pinned.address + offset, to, bytes, stream)
    }

    /// Its pinned memory, and the allocation that this lies in.
    pub fn pinned(&self) -> (RawBytes<'_>, Arc<PinnedMemory>) {
        let Block { slab, address } = &self.pinned;
        (slab.raw().slice(address - slab.address, self.bytes), slab.clone())
    }

    /// Where a kernel reads it.
    pub fn address(&self) -> u64 {
        self.device.get().map_or(self.pinned.address, |device| device.address)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let pinned = Block { slab: self.pinned.slab.clone(), address: self.pinned.address };
        lock(&self.tables.pinned).give_back(self.bytes, pinned);
        self.device.take().into_iter().for_each(|block| lock(&self.tables.device).give_back(self.bytes, block));
    }
}
