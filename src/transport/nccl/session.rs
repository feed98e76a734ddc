//! The life of the NCCL communicator, and the one thread that calls it.
//!
//! Up to NCCL 2.26 a pending group lives in its caller's thread-local storage, and `NCCL_COMM_BLOCKING=1` makes any
//! call block. So a long-lived thread makes the calls, and the application's thread only waits for it, bounded.

use super::ending::{self, Ending};
use crate::clock::{self, millis};
use crate::error::{Code, Error, Result};
use crate::gpu::nccl::{Call, Communicator, INT32, Nccl, SUM, UniqueId, sizes_for_every_algorithm};
use crate::gpu::{Graph, Stream};
use crate::health::Supervised;
use crate::lock;
use crate::os::thread::{Pending, Worker};
use crate::transport::device::{Disposable, Gpu, MAX_LOAD};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Once, OnceLock, Weak};
use std::time::{Duration, Instant};

/// After a failure, a group gets this long to finish being queued, so that a capture can be ended in good order.
const LAST_CHANCE: Duration = millis(50);
/// If the NCCL thread has not begun the abort by then, it is stuck in NCCL, and the janitor aborts instead.
const STUCK_AFTER: Duration = millis(200);

/// Lets 8 replays be queued. A launch was seen to block behind 10 of them over the network, and 19 over P2P.
pub const GRAPH_LOAD: usize = MAX_LOAD / 8;

/// Emptied before the communicator ends, which waits for every graph that captured it.
type GraphSlot = Mutex<Option<Graph>>;

pub struct Recording(Disposable<Arc<GraphSlot>>);

impl Recording {
    /// The context must be current.
    pub fn launch(&self, stream: Stream) -> Result<()> {
        lock(&self.0).as_ref().ok_or_else(halted)?.launch(stream)
    }
}

fn halted() -> Error {
    Error::new(Code::Nccl, "the communicator has been aborted")
}

pub struct Session {
    pub gpu: Arc<Gpu>,
    communicator: Communicator,
    worker: Worker,
    graphs: Mutex<Vec<Weak<GraphSlot>>>,
    /// A graph that is never launched. An abort from the janitor waits for it, and so cannot free the communicator
    /// before the NCCL thread has come out of a blocked call.
    anchor: OnceLock<Recording>,
    this: Weak<Session>,
    is_halted: AtomicBool,
    /// An init may be under way that has yet to give the handle by which it can be aborted.
    is_starting: AtomicBool,
    is_polling: AtomicBool,
    /// Last, so that it is dropped when all else has been.
    ending: Ending,
}

impl Session {
    pub fn new(gpu: Arc<Gpu>, library: Arc<Nccl>, worker: Worker) -> Arc<Session> {
        Arc::new_cyclic(|this| Session {
            ending: Ending::new(&gpu.health),
            gpu,
            communicator: Communicator::new(library),
            worker,
            graphs: Mutex::default(),
            anchor: OnceLock::new(),
            this: this.clone(),
            is_halted: false.into(),
            is_starting: false.into(),
            is_polling: false.into(),
        })
    }

    fn on<T: Send + 'static>(
        &self,
        thread: &Worker,
        job: impl FnOnce(&Session) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let session = self.this.upgrade().expect("the caller holds it");
        thread.run(move || job(&session))
    }

    /// Runs `job` on the NCCL thread, in the context, unless the communicator has been halted.
    pub fn run<T: Send + 'static>(&self, job: impl FnOnce(&Session) -> Result<T> + Send + 'static) -> Pending<T> {
        self.on(&self.worker, |session| {
            if session.is_halted.load(SeqCst) { Err(halted()) } else { session.gpu.context.with(|| job(session)) }
        })
    }

    fn await_ready(&self, doing: &str, deadline: Instant) -> Result<()> {
        let (mut state, mut halted_at) = (Ok(false), None);
        clock::poll_until(deadline, || {
            state = self.communicator.is_ready(doing);
            state != Ok(false)
                || self.is_halted.load(SeqCst) && halted_at.get_or_insert_with(Instant::now).elapsed() > LAST_CHANCE
        });
        if state? { Ok(()) } else { Err(Error::new(Code::Timeout, format!("{doing} did not finish"))) }
    }

    pub fn init(&self, id: UniqueId) -> Result<()> {
        let roster = &self.gpu.health.roster;
        self.is_starting.store(true, SeqCst);
        let begun = if self.is_halted.load(SeqCst) {
            Err(halted())
        } else {
            self.communicator.init(id, roster.rank, roster.size())
        };
        self.is_starting.store(false, SeqCst);
        let is_blocking = begun?;
        static FIRST_INIT: Once = Once::new();
        self.await_ready("ncclCommInitRankConfig", clock::never())?;
        FIRST_INIT.call_once(ending::hold_exit);
        if roster.size() == 1 {
            return Ok(());
        }
        if is_blocking && self.may_record() {
            self.record_anchor()?;
        }
        if self.communicator.version().connects_collectives_safely() { Ok(()) } else { self.connect_collectives() }
    }

    fn record_anchor(&self) -> Result<()> {
        let (address, bytes, peer) = (self.gpu.bounce_buffer().address, 16, self.gpu.health.roster.rank);
        let to_self = [Call::Send { address, bytes, peer }, Call::Receive { address: address + bytes, bytes, peer }];
        let anchor = self.record(|stream| self.submit(&to_self, stream))?;
        self.anchor.get_or_init(|| anchor);
        Ok(())
    }

    /// Now, when every rank is known to be here, rather than in the first reduction.
    fn connect_collectives(&self) -> Result<()> {
        let (bounce, stream) = (self.gpu.bounce_buffer(), self.gpu.own.stream);
        for bytes in sizes_for_every_algorithm(bounce.bytes()) {
            let (input, output, count) = (bounce.address, bounce.address, bytes / 4);
            self.submit(&[Call::AllReduce { input, output, count, element: INT32, operation: SUM }], stream)?;
        }
        self.gpu.sync_own_stream()
    }

    pub fn may_record(&self) -> bool {
        self.communicator.version().mixes_graphs_safely()
    }

    /// Returns when the group is on the stream. Only for the NCCL thread.
    pub fn submit(&self, calls: &[Call], stream: Stream) -> Result<()> {
        self.communicator.submit(calls, stream)?;
        self.await_ready("an NCCL group", clock::never())
    }

    /// Captures what `enqueue` queues. Only for the NCCL thread.
    pub fn record(&self, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<Recording> {
        let slot = Arc::new(Mutex::new(Some(self.gpu.own.capture(enqueue)?)));
        let mut graphs = lock(&self.graphs);
        graphs.retain(|slot| slot.strong_count() > 0);
        graphs.push(Arc::downgrade(&slot));
        Ok(Recording(self.gpu.disposable(slot)))
    }

    fn destroy_graphs(&self) {
        let slots: Vec<_> = lock(&self.graphs).iter().filter_map(Weak::upgrade).collect();
        slots.iter().for_each(|slot| drop(lock(slot).take()));
    }

    /// Both threads come here after a failure. The first aborts, with no CUDA call before it that the application
    /// could be blocking; the second destroys the graphs that the abort waits for.
    fn abort(&self) -> Result<()> {
        match self.communicator.abort() {
            Some(outcome) => {
                outcome.unwrap_or_else(|error| log::debug!("{}", error.text));
                self.ending.finish();
                self.gpu.settle();
            }
            None => self.destroy_graphs(),
        }
        Ok(())
    }

    /// Ends the communicator in good order if it is healthy, and frees everything.
    pub fn close(self: Arc<Self>, deadline: Instant) {
        self.ending.begin();
        // The job takes the last reference, since dropping it waits for the device.
        let (worker, session) = (self.worker.clone(), self);
        worker.run(move || {
            session.gpu.wind_down();
            session.destroy_graphs();
            if session.is_halted.load(SeqCst) || session.communicator.is_ended() {
                return Ok(());
            }
            let communicator = &session.communicator;
            session.gpu.context.with(|| {
                let finalized =
                    communicator.finalize().and_then(|()| session.await_ready("ncclCommFinalize", deadline));
                let finalized = finalized.inspect_err(|error| log::info!("{}; aborting instead", error.text));
                if finalized.is_ok() { communicator.destroy() } else { communicator.abort() }.unwrap_or(Ok(()))
            })
        });
    }
}

impl Supervised for Session {
    fn nudge(&self) {
        self.gpu.probe();
        if !self.is_polling.swap(true, SeqCst) {
            self.on(&self.worker, |session| {
                session.is_polling.store(false, SeqCst);
                let state = session.communicator.is_ready("an NCCL transfer");
                state.inspect_err(|error| session.gpu.health.report_error(error.clone()))
            });
        }
    }

    fn halt(&self) {
        self.is_halted.store(true, SeqCst);
        ending::hold_exit();
        self.on(&self.worker, Session::abort);
        self.on(&self.gpu.janitor, |session| {
            let has_handle = || !session.is_starting.load(SeqCst) || !session.communicator.is_ended();
            clock::poll_until(session.gpu.health.timeout().deadline(), has_handle);
            clock::poll_until(Instant::now() + STUCK_AFTER, || session.communicator.is_ended());
            session.abort()
        });
    }
}
