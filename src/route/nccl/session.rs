//! The NCCL communicator, and the one thread that calls it.
//!
//! Any call may block, and up to NCCL 2.26 a pending group lives in its caller's thread-local storage. So a long-lived
//! thread makes the calls, and the application's thread only waits for it, bounded. The calls also stay out of any group
//! that the application has open.

use super::abort_handle::AbortHandle;
use super::call_slot::CallSlot;
use super::captured_memory::CapturedMemory;
use super::connections::Connections;
use super::graph_use::GraphUse;
use crate::clock::{self, Time};
use crate::error::{Code, Error, Result};
use crate::gpu::nccl::{Call, INT32, Nccl, NcclCommunicator, NcclFeatures, SUM, UniqueId, sizes_for_every_algorithm};
use crate::gpu::{Graph, Recorded, Stream};
use crate::model::DeviceBuffer;
use crate::monitor::Awaited;
use crate::os::exiting_child::isolating_pipes;
use crate::os::thread::{Pending, Worker};
use crate::route::device::{Device, Disposable, hold_exit};
use crate::route::device_part::UsableStreams;
use crate::sync::{OwnCacheLine, lock};
use crate::timing::NCCL_LAST_CHANCE;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Once, OnceLock, Weak};

/// Emptied before the communicator ends, which waits for every graph that captured it.
pub type GraphSlot = Mutex<Option<Graph>>;

pub struct Recording(Disposable<Arc<GraphSlot>>);

impl Recording {
    /// Says whether there was a graph to launch. The context must be current.
    pub fn launch(&self, stream: Stream) -> Result<bool> {
        lock(&self.0).as_ref().map(|graph| graph.launch(stream)).transpose().map(|launched| launched.is_some())
    }
}

pub(super) fn halted() -> Error {
    Error::new(Code::Nccl, "the communicator has been aborted")
}

pub struct Session {
    pub(super) communicator: NcclCommunicator,
    pub(super) abort_handle: AbortHandle,
    pub(super) features: NcclFeatures,
    pub(super) callers_graphs: GraphUse,
    pub(super) captured_memory: CapturedMemory,
    pub(super) worker: Worker,
    pub(super) call_slot: CallSlot,
    connections: OwnCacheLine<Mutex<Connections>>,
    graphs: Mutex<Vec<Weak<GraphSlot>>>,
    are_graphs_destroyed: AtomicBool,
    /// For want of an abort handle, a graph that is never launched. An abort from the cleanup thread waits for it, and
    /// so cannot free the communicator before the NCCL thread has come out of a slow call.
    anchor: OnceLock<Recording>,
    this: Weak<Session>,
    pub(super) is_halted: AtomicBool,
    /// An init may be under way that has yet to give the handle by which it can be aborted.
    pub(super) is_starting: AtomicBool,
    is_polling: AtomicBool,
    pub device: Arc<Device>,
}

impl Session {
    pub fn new(device: Arc<Device>, library: Arc<Nccl>, features: NcclFeatures, worker: Worker) -> Arc<Session> {
        // On a thread with no context, NCCL's abort opens one on GPU 0. Entering ours only then could block.
        for thread in [&worker, &device.cleanup] {
            let context = device.context.clone();
            thread.run_unattended(move || context.bind_thread());
        }
        Arc::new_cyclic(|this| Session {
            connections: OwnCacheLine(Connections::new(device.bounce.bytes).into()),
            call_slot: CallSlot::default(),
            callers_graphs: GraphUse::default(),
            captured_memory: CapturedMemory::new(device.context.clone()),
            device,
            communicator: NcclCommunicator::new(library.clone()),
            abort_handle: AbortHandle::new(library),
            features,
            worker,
            graphs: Mutex::default(),
            are_graphs_destroyed: false.into(),
            anchor: OnceLock::new(),
            this: this.clone(),
            is_halted: false.into(),
            is_starting: false.into(),
            is_polling: false.into(),
        })
    }

    pub(super) fn shared(&self) -> Arc<Session> {
        self.this.upgrade().expect("the caller holds it")
    }

    /// Runs `job` on the NCCL thread, in the context, unless the communicator has been halted.
    pub fn run<T: Send + 'static>(&self, job: impl FnOnce(&Session) -> Result<T> + Send + 'static) -> Pending<T> {
        let session = self.shared();
        self.worker.run(move || {
            if session.is_halted.load(SeqCst) { Err(halted()) } else { session.device.context.with(|| job(&session)) }
        })
    }

    /// A call that connects waits for its peers, and so is the one that its caller may give up on.
    pub fn streams_for(&self, calls: &[Call]) -> UsableStreams {
        let connections = lock(&self.connections);
        if calls.iter().any(|call| connections.is_new(call)) {
            UsableStreams::OnlyOurs
        } else {
            UsableStreams::NotPerThread
        }
    }

    pub(super) fn await_ready(&self, doing: &str, gives_up: impl Fn() -> bool) -> Result<()> {
        self.await_ready_of(&self.communicator, doing, gives_up)
    }

    pub(super) fn await_ready_of(
        &self,
        communicator: &NcclCommunicator,
        doing: &str,
        gives_up: impl Fn() -> bool,
    ) -> Result<()> {
        let (mut state, mut halted_at) = (Ok(false), None);
        clock::poll_until(Time::NEVER, || {
            state = communicator.is_ready(doing);
            state != Ok(false)
                || gives_up()
                || self.is_halted.load(SeqCst) && halted_at.get_or_insert_with(Time::now).elapsed() > NCCL_LAST_CHANCE
        });
        if state? { Ok(()) } else { Err(Error::new(Code::Timeout, format!("{doing} did not finish"))) }
    }

    pub fn init(&self, id: UniqueId) -> Result<()> {
        isolating_pipes(|| self.start(id))
    }

    fn start(&self, id: UniqueId) -> Result<()> {
        let topology = &self.device.monitor.topology;
        self.is_starting.store(true, SeqCst);
        let begun = if self.is_halted.load(SeqCst) {
            Err(halted())
        } else {
            self.communicator.init(id, topology.rank, topology.size(), self.splits())
        };
        self.is_starting.store(false, SeqCst);
        begun?;
        static FIRST_INIT: Once = Once::new();
        self.await_ready("ncclCommInitRankConfig", || false)?;
        FIRST_INIT.call_once(hold_exit);
        if topology.size() == 1 {
            return Ok(());
        }
        if !self.splits() && self.may_record() {
            self.record_anchor()?;
        }
        if self.splits() { Ok(()) } else { self.connect_collectives() }
    }

    /// Whether it gets an abort handle. The same on every rank.
    pub fn splits(&self) -> bool {
        self.features.shares_abort_flag && self.device.monitor.topology.size() > 1
    }

    fn record_anchor(&self) -> Result<()> {
        let (address, bytes, peer) = (self.device.bounce.address, 16, self.device.monitor.topology.rank);
        let to_self = [Call::Send { address, bytes, peer }, Call::Receive { address: address + bytes, bytes, peer }];
        let (anchor, slot) = self.new_recording();
        self.fill(&slot, self.device.own.record(|stream| self.submit(&to_self, stream))?)?;
        self.anchor.get_or_init(|| anchor);
        Ok(())
    }

    /// Where a failure of that would crash: now, when every rank is known to be here, rather than in the first reduction.
    pub(super) fn connect_collectives(&self) -> Result<()> {
        if self.communicator.version().connects_collectives_safely() {
            return Ok(());
        }
        let (bounce, stream) = (&self.device.bounce, self.device.own.stream);
        for bytes in sizes_for_every_algorithm(bounce.bytes) {
            let (input, output, count) = (bounce.address, bounce.address, bytes / 4);
            self.submit(&[Call::AllReduce { input, output, count, element: INT32, operation: SUM }], stream)?;
        }
        self.device.sync_own_stream()
    }

    pub fn may_record(&self) -> bool {
        self.features.mixes_graphs && self.communicator.version().mixes_graphs_safely()
    }

    /// A graph may register its buffers, and a message hangs or is cut short if only one of its ends does.
    pub fn may_record_messages(&self) -> bool {
        self.may_record() && !self.features.registers_plain_memory && self.device.monitor.topology.is_one_host()
    }

    /// Whether a graph of the caller's may give NCCL this buffer. One that it registers must be registered at both ends,
    /// and must not lie where an earlier one did.
    pub fn may_capture_in_place(&self, buffer: &DeviceBuffer, is_on_this_host: bool) -> Result<bool> {
        let is_plain = is_on_this_host && buffer.plain.is_some() && !self.features.registers_plain_memory;
        let is_harmless = !self.features.registers_in_graphs || buffer.layout.bytes() == 0;
        Ok(is_harmless || is_plain && self.captured_memory.claim(buffer.layout.address)?)
    }

    /// Returns when the group is on the stream. Only for the NCCL thread.
    pub(super) fn call(&self, calls: &[Call], stream: Stream) -> Result<()> {
        if self.communicator.submit(calls, stream)? { Ok(()) } else { self.await_ready("an NCCL group", || false) }
    }

    pub(super) fn note_connected(&self, calls: &[Call]) {
        let mut connections = lock(&self.connections);
        calls.iter().for_each(|call| connections.add(call));
    }

    /// Both of those.
    pub fn submit(&self, calls: &[Call], stream: Stream) -> Result<()> {
        self.call(calls, stream).map(|()| self.note_connected(calls))
    }

    /// Whether `gpuwire_warm_up_all` has connected the collectives.
    pub fn is_warm(&self) -> bool {
        lock(&self.connections).is_warm()
    }

    /// Those of the calls that may have to connect.
    pub fn unconnected(&self, calls: &[Call]) -> Vec<Call> {
        let connections = lock(&self.connections);
        calls.iter().copied().filter(|call| connections.is_new(call)).collect()
    }

    /// Lets this rank's earlier operations finish, if the calls may connect and a failure of that would spoil them.
    pub fn prepare_to_connect(&self, calls: &[Call], awaited: Awaited, deadline: Time) -> Result<()> {
        if self.communicator.version().fails_connects_safely() || self.unconnected(calls).is_empty() {
            return Ok(());
        }
        let monitor = &self.device.monitor;
        let previous = match awaited {
            Awaited::Operation(number) => number - 1,
            Awaited::LastCommit | Awaited::Capture => self.device.begun.load(SeqCst),
        };
        monitor
            .await_with_peers(awaited, deadline, || {
                Some(self.device.done()).filter(|done| !matches!(done, Ok(done) if *done < previous))
            })?
            .map(drop)
    }

    /// It is empty until it is filled, and again once the communicator is ending.
    pub fn new_recording(&self) -> (Recording, Weak<GraphSlot>) {
        let (slot, mut graphs) = (Arc::<GraphSlot>::default(), lock(&self.graphs));
        let filled_through = Arc::downgrade(&slot);
        graphs.retain(|slot| slot.strong_count() > 0);
        graphs.push(filled_through.clone());
        (Recording(self.device.frees.wrap(slot)), filled_through)
    }

    /// It can wait for the device. Only for our threads.
    pub fn fill(&self, slot: &Weak<GraphSlot>, recorded: Recorded) -> Result<()> {
        let (graph, slot) = (self.device.context.with(|| recorded.instantiate())?, slot.upgrade());
        if let Some(mut slot) = slot.as_deref().map(lock).filter(|_| !self.are_graphs_destroyed.load(SeqCst)) {
            *slot = Some(graph);
        }
        Ok(())
    }

    pub(super) fn destroy_graphs(&self) {
        self.are_graphs_destroyed.store(true, SeqCst);
        let slots: Vec<_> = lock(&self.graphs).iter().filter_map(Weak::upgrade).collect();
        slots.iter().for_each(|slot| drop(lock(slot).take()));
    }

    pub fn check(&self) {
        if !self.is_polling.swap(true, SeqCst) {
            let session = self.shared();
            self.worker.run_unattended(move || {
                session.is_polling.store(false, SeqCst);
                if session.is_halted.load(SeqCst) {
                    Ok(())
                } else {
                    session.communicator.is_ready("an NCCL transfer").map(drop)
                }
            });
        }
    }
}
