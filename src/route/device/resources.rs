//! What a communicator holds on its GPU.

use super::disposal::DeferredFrees;
use super::early_start::EarlyStart;
use super::events::OperationEvents;
use super::exit::Teardown;
use super::replay_state::{ReplayMemory, SharedWithReplays};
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
use crate::route::interface::{Planning, Released, Retained};
use crate::sync::OwnCacheLine;
use crate::timing::CLEANUP_PATIENCE;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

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
    pub kernel: Arc<Kernel>,
    pub counters: DeviceMemory,
    pub events: OperationEvents,
    pub early_start: EarlyStart,
    pub(super) replay_memory: OnceLock<Arc<ReplayMemory>>,
    pub shared_with_replays: SharedWithReplays,
    pub tables: Arc<Tables>,
    pub bounce: PinnedMemory,
    pub frees: DeferredFrees,
    /// What the driver has said of plain allocations, by their id.
    pub(super) allocations: Mutex<IntegerMap<u64, Range<u64>>>,
    uploaded: CudaEvent,
    has_pending_upload: AtomicBool,
    /// The last operation of which anything may be on a stream.
    pub begun: OwnCacheLine<AtomicU64>,
    /// After a failure: the streams have run out, whatever the count of operations says.
    pub has_settled: AtomicBool,
    pub is_context_dead: AtomicBool,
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
            kernel: Arc::new(Kernel::load(&context)?),
            counters: DeviceMemory::new(&context, 8 * COUNTER_WORDS as u64)?,
            events: OperationEvents::new(&context)?,
            early_start: EarlyStart::default(),
            replay_memory: OnceLock::new(),
            shared_with_replays: SharedWithReplays::default(),
            tables: Tables::new(&context, &monitor, &cleanup)?,
            bounce: PinnedMemory::new(&context, BOUNCE_BYTES)?,
            frees: DeferredFrees::default(),
            allocations: Mutex::default(),
            uploaded: CudaEvent::new(&context)?,
            has_pending_upload: false.into(),
            begun: OwnCacheLine::default(),
            has_settled: false.into(),
            is_context_dead: false.into(),
            reaches_beyond_gpu: false.into(),
            context,
            monitor,
            cleanup,
        })
    }

    /// With no number yet.
    pub fn status(&self, planning: Planning) -> Status {
        let (counters, progress) = match self.replay_memory.get().filter(|_| planning.is_captured()) {
            Some(memory) => (&memory.counters, &memory.log),
            None => (&self.counters, &self.progress),
        };
        Status {
            counters: counters.address,
            progress: progress.device_address,
            number: 0,
            captured: planning.captured.into(),
        }
    }

    /// What every captured operation uses.
    pub fn retained(&self) -> Vec<Retained> {
        let replay_memory = self.replay_memory.get().map(|memory| memory.clone() as _);
        [self.kernel.clone() as Retained].into_iter().chain(replay_memory).chain(self.tables.slabs()).collect()
    }

    /// The start of the bounce buffer, which both the host and the GPU can address.
    pub fn bounce_buffer(&self, bytes: u64) -> DeviceBuffer {
        assert!(bytes <= self.bounce.bytes);
        DeviceBuffer { layout: Layout::contiguous(self.bounce.address, bytes), plain: None }
    }

    /// Where the kernel adds up an exact sum. It is zero between operations.
    pub fn wide_sum(&self, planning: Planning) -> DeviceBuffer {
        let address = self.status(planning).counters + 8 * WIDE_SUM_WORD as u64;
        DeviceBuffer { layout: Layout::contiguous(address, exact_sum::REDUCTION.bytes()), plain: None }
    }

    /// Only for our threads.
    pub fn sync_own_stream(&self) -> Result<()> {
        self.sync_stream(self.own.stream)
    }

    pub(super) fn sync_stream(&self, stream: Stream) -> Result<()> {
        let state =
            clock::poll_for(Time::NEVER, || Some(self.context.is_idle(stream)).filter(|idle| *idle != Ok(false)));
        state.expect("there is no deadline").map(drop)
    }

    /// Queues an upload that the next operation will wait for.
    pub fn upload(&self, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<()> {
        self.context.with(|| enqueue(self.own.stream).and_then(|()| self.uploaded.record(self.own.stream)))?;
        self.mark_upload_pending();
        Ok(())
    }

    /// Also for a table that is taken and not uploaded, since its last owner's upload may still be queued.
    pub fn mark_upload_pending(&self) {
        self.has_pending_upload.store(true, SeqCst);
    }

    /// Whether any has been queued since the last operation.
    pub fn has_pending_upload(&self) -> bool {
        self.has_pending_upload.load(SeqCst)
    }

    /// Holds the stream until the uploads so far are done. The context must be current.
    pub fn await_uploads(&self, stream: Stream) -> Result<()> {
        let is_pending = self.has_pending_upload() && self.has_pending_upload.swap(false, SeqCst);
        if is_pending { self.uploaded.hold(stream) } else { Ok(()) }
    }

    /// For a graph, which cannot wait for them. It may say BUSY.
    pub fn finish_uploads(&self, deadline: Time) -> Result<()> {
        let has_finished = || Some(self.uploaded.has_happened()).filter(|state| *state != Ok(false));
        self.context.with(|| {
            self.monitor.await_local("the group's tables are being uploaded", deadline, has_finished)?.map(drop)
        })
    }

    /// How many operations are done, by now. It may make a CUDA call.
    pub fn done(&self) -> Result<u64> {
        self.events.poll(&self.monitor.progress).map(|()| self.monitor.progress.done())
    }

    /// Whether nothing on any stream touches the caller's buffers, but for replays that have yet to begin.
    pub fn is_quiet(&self) -> bool {
        // A replay that was cut short by a fault in the context never ends.
        let is_replaying = !self.monitor.replay_log.is_idle() && !self.is_context_dead.load(SeqCst);
        (self.has_settled.load(SeqCst) || self.monitor.progress.done() >= self.begun.load(SeqCst)) && !is_replaying
    }

    /// Making a graph can wait for the device, so the cleanup thread does it, and this stays for it only a little.
    /// Until there is a graph, or if the driver makes none, plain launches do as well, only slower.
    pub fn make_graph(&self, make: impl FnOnce() -> Result<()> + Send + 'static) {
        let job = self.cleanup.run(move || {
            make().unwrap_or_else(|error| log::info!("no graph is replayed: {}", error.text));
            Ok(())
        });
        clock::poll_for(Time::now() + CLEANUP_PATIENCE, || job.take());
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
