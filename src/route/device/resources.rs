//! What a communicator holds on its GPU.

use super::disposal::DeferredFrees;
use super::events::OperationEvents;
use super::exit::Teardown;
use super::tables::Tables;
use crate::clock::{self, Time};
use crate::error::Result;
use crate::gpu::kernel::{COUNTER_WORDS, Kernel, Status, WIDE_SUM_WORD};
use crate::gpu::{Context, CudaEvent, DeviceMemory, OwnStream, PinnedMemory, Registration, Stream};
use crate::hash::IntegerMap;
use crate::model::{DeviceBuffer, Layout, exact_sum};
use crate::monitor::Monitor;
use crate::os::segment::PAGE;
use crate::os::thread::Worker;
use crate::route::interface::Released;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

/// Between hosts, reductions of host memory pass through the GPU in pieces of this size.
const BOUNCE_BYTES: u64 = 4 << 20;
/// What may be queued at once, in launches with a wait before each. CUDA's queue holds about 1,000 entries.
pub const MAX_LOAD: usize = 256;

pub struct Device {
    pub context: Arc<Context>,
    pub monitor: Arc<Monitor>,
    pub own: OwnStream,
    /// Makes the CUDA calls that may wait for the device.
    pub cleanup: Worker,
    pub progress: Registration,
    pub kernel: Kernel,
    pub counters: DeviceMemory,
    pub events: OperationEvents,
    pub tables: Arc<Tables>,
    pub bounce: PinnedMemory,
    pub frees: DeferredFrees,
    /// What the driver has said of plain allocations, by their id.
    pub(super) allocations: Mutex<IntegerMap<u64, Range<u64>>>,
    uploaded: CudaEvent,
    has_pending_upload: AtomicBool,
    /// The last operation of which anything may be on a stream.
    pub begun: AtomicU64,
    /// After a failure: the streams have run out, whatever the count of operations says.
    pub has_settled: AtomicBool,
    /// Some buffer has been in host or managed memory, or some peer is on another GPU.
    pub reaches_beyond_gpu: AtomicBool,
    /// Last, so that it is dropped when all else has been.
    pub teardown: Arc<Teardown>,
}

impl Device {
    /// Only for the cleanup thread.
    pub(super) fn new(context: Arc<Context>, monitor: Arc<Monitor>, cleanup: Worker) -> Result<Device> {
        Ok(Device {
            teardown: Teardown::new(&monitor),
            own: OwnStream::new(&context)?,
            progress: Registration::new(&context, monitor.progress.address(), PAGE, monitor.clone())?,
            kernel: Kernel::load(&context)?,
            counters: DeviceMemory::new(&context, 8 * COUNTER_WORDS as u64)?,
            events: OperationEvents::new(&context)?,
            tables: Tables::new(&context, &monitor, &cleanup)?,
            bounce: PinnedMemory::new(&context, BOUNCE_BYTES)?,
            frees: DeferredFrees::default(),
            allocations: Mutex::default(),
            uploaded: CudaEvent::new(&context)?,
            has_pending_upload: false.into(),
            begun: 0.into(),
            has_settled: false.into(),
            reaches_beyond_gpu: false.into(),
            context,
            monitor,
            cleanup,
        })
    }

    pub fn status(&self, number: u64) -> Status {
        Status { counters: self.counters.address, progress: self.progress.device_address, number }
    }

    /// The start of the bounce buffer, which both the host and the GPU can address.
    pub fn bounce_buffer(&self, bytes: u64) -> DeviceBuffer {
        assert!(bytes <= self.bounce.bytes);
        DeviceBuffer { layout: Layout::contiguous(self.bounce.address, bytes), plain: None }
    }

    /// Where the kernel adds up an exact sum. It is zero between operations.
    pub fn wide_sum(&self) -> DeviceBuffer {
        let address = self.counters.address + 8 * WIDE_SUM_WORD as u64;
        DeviceBuffer { layout: Layout::contiguous(address, exact_sum::REDUCTION.bytes()), plain: None }
    }

    /// Only for our threads.
    pub fn sync_own_stream(&self) -> Result<()> {
        let state = clock::poll_for(Time::NEVER, || {
            Some(self.context.is_idle(self.own.stream)).filter(|idle| *idle != Ok(false))
        });
        state.expect("there is no deadline").map(drop)
    }

    /// Queues an upload that the next operation will wait for.
    pub fn upload(&self, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<()> {
        self.context.with(|| enqueue(self.own.stream).and_then(|()| self.uploaded.record(self.own.stream)))?;
        self.has_pending_upload.store(true, SeqCst);
        Ok(())
    }

    /// Holds the stream until the uploads so far are done. The context must be current.
    pub fn await_uploads(&self, stream: Stream) -> Result<()> {
        let is_pending = self.has_pending_upload.load(SeqCst) && self.has_pending_upload.swap(false, SeqCst);
        if is_pending { self.uploaded.hold(stream) } else { Ok(()) }
    }

    /// How many operations are done, by now. It may make a CUDA call.
    pub fn done(&self) -> Result<u64> {
        self.events.poll(&self.monitor.progress).map(|()| self.monitor.progress.done())
    }

    /// Whether nothing on any stream touches the caller's buffers.
    pub fn is_quiet(&self) -> bool {
        self.has_settled.load(SeqCst) || self.monitor.progress.done() >= self.begun.load(SeqCst)
    }

    /// Ends the halt of a route that has no thread of its own.
    pub fn release_in_background(&self, released: Released) {
        self.cleanup.run_unattended(move || {
            released();
            Ok(())
        });
    }

    /// Only for the cleanup thread.
    pub fn free_if_quiet(&self) {
        self.frees.free_while(|| self.is_quiet());
    }
}
