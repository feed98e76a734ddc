//! What the NCCL and IPC transports share: the kernel, the ordering of operations on streams, and waiting.

mod admission;
pub mod batch;
mod disposal;
mod replay;
mod tables;

pub use disposal::Disposable;
pub use replay::Replay;
pub use tables::Table;

use super::{Admitted, Placement, Program};
use crate::clock;
use crate::error::{Code, Error, Result};
use crate::gpu::kernel::{Kernel, TALLY_WORDS, first_word_of_signal};
use crate::gpu::{Context, DeviceMemory, Event, OwnStream, PinnedMemory, Registration, Stream};
use crate::group::Layout;
use crate::health::{Health, MAX_UNFINISHED};
use crate::lock;
use crate::os::segment::PAGE;
use crate::os::thread::{Pending, Worker};
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use tables::Tables;

/// Between hosts, reductions of host memory pass through the GPU in pieces of this size.
const BOUNCE_BYTES: u64 = 4 << 20;
/// What may be queued at once, in launches with a wait before each. CUDA's queue holds about 1,000 entries.
pub const MAX_LOAD: usize = 256;
/// A wait spins this long before it starts to give the core away.
const SPIN: Duration = Duration::from_micros(100);

struct InFlight {
    number: u64,
    load: usize,
    /// Its tables and buffers are in use.
    _program: Arc<dyn Program>,
}

#[derive(Default)]
struct Order {
    last_number: u64,
    last_stream: u64,
    has_pending_upload: bool,
    in_flight: VecDeque<InFlight>,
}

impl Order {
    fn forget_finished(&mut self, done: u64) {
        while self.in_flight.front().is_some_and(|oldest| oldest.number <= done) {
            self.in_flight.pop_front();
        }
    }
}

/// An operation on its way to a stream.
pub struct Departure {
    pub number: u64,
    pub placement: Placement,
    pub program: Arc<dyn Program>,
    /// Its share of `MAX_LOAD`.
    pub load: usize,
    /// Another thread will add to the stream, and could not name a per-thread one.
    pub needs_own_stream: bool,
}

pub struct Gpu {
    pub context: Arc<Context>,
    pub health: Arc<Health>,
    pub own: OwnStream,
    /// Makes the CUDA calls that may wait for the device.
    pub janitor: Worker,
    pub progress: Registration,
    pub kernel: Kernel,
    pub tally: DeviceMemory,
    pub tables: Arc<Tables>,
    /// What the driver has said of plain allocations, by their id.
    allocations: Mutex<HashMap<u64, Range<u64>>>,
    bounce: PinnedMemory,
    /// Operation n ends with event n modulo their number, which is more than can be unfinished.
    endings: Vec<Event>,
    bridge: Event,
    uploaded: Event,
    order: Mutex<Order>,
    bin: disposal::Bin,
    /// The last operation of which anything may be on a stream.
    begun: AtomicU64,
    /// After a failure: the streams have run out, whatever the count of operations says.
    has_settled: AtomicBool,
    /// Some buffer has been in host or managed memory, or some peer is on another GPU.
    pub reaches_beyond_gpu: AtomicBool,
    is_tidying: AtomicBool,
    is_probing: AtomicBool,
}

/// Waits for a job of create. It gives up early if a peer has failed.
pub fn await_setup<T>(health: &Health, what: &str, job: Pending<T>, deadline: Instant) -> Result<T> {
    let mut result = None;
    clock::poll_until(deadline, || {
        result = job.take();
        result.is_some() || health.is_failing()
    });
    health.verdict()?;
    result.unwrap_or_else(|| {
        Err(Error::new(Code::Timeout, format!("{what} did not finish in time (the timeout is {})", health.timeout())))
    })
}

impl Gpu {
    /// Sets the GPU up on a new janitor thread, and there builds a transport on it.
    pub fn open<T: Send + 'static>(
        context: Arc<Context>,
        health: &Arc<Health>,
        threads: &mut Vec<JoinHandle<()>>,
        deadline: Instant,
        build: impl FnOnce(Arc<Gpu>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (janitor, thread) = Worker::start("gpuwire-janitor", Duration::ZERO)?;
        threads.push(thread);
        let (shared, handle) = (health.clone(), janitor.clone());
        let job = janitor.run(move || build(Arc::new(Gpu::new(context, shared, handle)?)));
        await_setup(health, "setting up the GPU, which waits for its other work,", job, deadline)
    }

    fn new(context: Arc<Context>, health: Arc<Health>, janitor: Worker) -> Result<Gpu> {
        let events = (0..=MAX_UNFINISHED).map(|_| Event::new(&context));
        Ok(Gpu {
            own: OwnStream::new(&context)?,
            progress: Registration::new(&context, health.progress.address(), PAGE, health.clone())?,
            kernel: Kernel::load(&context)?,
            tally: DeviceMemory::new(&context, 8 * TALLY_WORDS as u64)?,
            tables: Tables::new(&context),
            allocations: Mutex::default(),
            bounce: PinnedMemory::new(&context, BOUNCE_BYTES)?,
            endings: events.collect::<Result<_>>()?,
            bridge: Event::new(&context)?,
            uploaded: Event::new(&context)?,
            order: Mutex::new(Order {
                in_flight: VecDeque::with_capacity(MAX_UNFINISHED as usize + 1),
                ..Order::default()
            }),
            bin: Arc::default(),
            begun: 0.into(),
            has_settled: false.into(),
            reaches_beyond_gpu: false.into(),
            is_tidying: false.into(),
            is_probing: false.into(),
            context,
            health,
            janitor,
        })
    }

    /// Tells the kernel where each signal goes. It also takes what is slow only the first time out of the way:
    /// a first launch or allocation could later block behind an exchange.
    pub fn prime(&self, signals: impl Iterator<Item = (usize, [u64; 3])>) -> Result<()> {
        let mut tally = [0u64; TALLY_WORDS];
        signals.for_each(|(signal, addresses)| tally[first_word_of_signal(signal)..][..3].copy_from_slice(&addresses));
        self.bounce.write(self.bounce.address, &tally);
        let stream = self.own.stream;
        self.context.with(|| {
            self.bounce.upload(self.bounce.address, self.tally.address, self.tally.bytes, stream)?;
            let mut table = self.tables.take(0)?;
            table.move_to_device(stream)?;
            self.run(&self.batch(&mut [], false)?, 0, stream)?;
            self.sync_own_stream()
        })
    }

    /// Returns when it is done. Only for our threads, in create.
    pub fn zero(&self, address: u64, bytes: u64) -> Result<()> {
        self.bounce.write(self.bounce.address, &vec![0u64; bytes as usize / 8]);
        self.context.with(|| {
            self.bounce.upload(self.bounce.address, address, bytes, self.own.stream)?;
            self.sync_own_stream()
        })
    }

    /// Only for our threads.
    pub fn sync_own_stream(&self) -> Result<()> {
        let mut state = Ok(false);
        clock::poll_until(clock::never(), || {
            state = self.context.is_idle(self.own.stream);
            state != Ok(false)
        });
        state.map(drop)
    }

    pub fn bounce_buffer(&self) -> Layout {
        Layout::contiguous(self.bounce.address, self.bounce.bytes)
    }

    fn ending(&self, number: u64) -> &Event {
        &self.endings[(number % self.endings.len() as u64) as usize]
    }

    /// Queues an upload that the next operation will wait for.
    fn upload(&self, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<()> {
        lock(&self.order).has_pending_upload = true;
        self.context.with(|| enqueue(self.own.stream).and_then(|()| self.uploaded.record(self.own.stream)))
    }

    /// Waits until CUDA's queue has room for `load` more, or is empty, and no free of ours holds the driver's lock.
    /// Inside CUDA, those waits would have no bound.
    pub fn await_room(&self, load: usize, deadline: Instant) -> Result<()> {
        let has_room = || {
            let mut order = lock(&self.order);
            order.forget_finished(self.health.progress.done());
            let queued: usize = order.in_flight.iter().map(|operation| operation.load).sum();
            Ok((load == 0 || queued <= MAX_LOAD.saturating_sub(load)) && !self.is_tidying.load(SeqCst))
        };
        self.health.await_own(deadline, has_room, Gpu::idle)
    }

    /// Picks the stream, orders it behind the caller's work and the previous operation, and has `enqueue` fill it.
    pub fn launch(&self, departure: Departure, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<()> {
        let Departure { number, placement, program, load, needs_own_stream } = departure;
        let _entered = self.context.enter()?;
        let mut order = lock(&self.order);
        // A drain on another thread either sees this, or has seen the failure that stops it.
        self.begun.store(number, SeqCst);
        if self.health.is_failing() {
            self.begun.store(order.last_number, SeqCst);
            return self.health.verdict();
        }
        let done = self.health.progress.done();
        let target = match placement {
            Placement::Within(callers) if !needs_own_stream => callers,
            _ => Admitted { stream: self.own.stream, id: self.own.id },
        };
        let other = placement.stream().filter(|callers| callers.id != target.id);
        if let Some(callers) = other {
            self.bridge.record(callers.stream)?;
            self.bridge.hold(target.stream)?;
        }
        // Even an operation that shows as done may have a last few writes to make.
        let previous = std::mem::replace(&mut order.last_number, number);
        if std::mem::replace(&mut order.last_stream, target.id) != target.id && previous > 0 {
            self.ending(previous).hold(target.stream)?;
        }
        if std::mem::take(&mut order.has_pending_upload) {
            self.uploaded.hold(target.stream)?;
        }
        let enqueued = enqueue(target.stream);
        order.forget_finished(done);
        order.in_flight.push_back(InFlight { number, load, _program: program });
        enqueued.and(self.ending(number).record(target.stream))?;
        match (placement, other) {
            (Placement::Within(_), Some(callers)) => self.ending(number).hold(callers.stream),
            _ => Ok(()),
        }
    }

    pub fn join(&self, number: u64, stream: Admitted) -> Result<()> {
        if self.health.progress.done() >= number {
            return Ok(());
        }
        let _entered = self.context.enter()?;
        self.ending(number).hold(stream.stream)
    }

    fn idle(waited: Duration) {
        if waited < SPIN { std::hint::spin_loop() } else { clock::pause(waited) }
    }

    pub fn wait(self: &Arc<Self>, number: u64, deadline: Instant) -> Result<()> {
        self.health.await_own(deadline, || Ok(self.health.progress.done() >= number), Gpu::idle)?;
        self.tidy();
        Ok(())
    }

    pub fn wait_stream(self: &Arc<Self>, stream: Admitted, deadline: Instant) -> Result<()> {
        self.context.with(|| self.health.await_own(deadline, || self.context.is_idle(stream.stream), Gpu::idle))?;
        self.tidy();
        Ok(())
    }

    pub fn is_quiet(&self) -> bool {
        self.has_settled.load(SeqCst) || self.health.progress.done() >= self.begun.load(SeqCst)
    }

    /// Looks for a fault in the context, such as one in the application's kernels: nothing would ever run again.
    pub fn probe(self: &Arc<Self>) {
        if !self.is_probing.swap(true, SeqCst) {
            let gpu = self.clone();
            self.janitor.run(move || {
                let state = gpu.context.with(|| gpu.ending(gpu.begun.load(SeqCst)).has_happened());
                gpu.is_probing.store(false, SeqCst);
                state.map(drop).inspect_err(|fault| gpu.health.report_error(fault.clone()))
            });
        }
    }

    /// After a failure, when the streams have been released: waits until they have run out. Only for our threads.
    pub fn settle(&self) {
        drop(lock(&self.order));
        // An error means that the context is dead, and then nothing runs either.
        let last = self.ending(self.begun.load(SeqCst));
        let _ = self.context.with(|| {
            clock::poll_until(clock::never(), || last.has_happened() != Ok(false));
            self.sync_own_stream()
        });
        self.has_settled.store(true, SeqCst);
    }

    /// Waits for the streams, and frees what the programs held. Only for our threads, when the caller has gone.
    pub fn wind_down(&self) {
        self.settle();
        let in_flight = std::mem::take(&mut lock(&self.order).in_flight);
        drop(in_flight);
        self.empty_bin_if_quiet();
    }
}
