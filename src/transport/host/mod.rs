//! Host memory, through rings in shared memory.
//!
//! The caller's own thread moves the bytes while it is in a call. A mover thread takes over when it is not.

mod copy;
mod engine;
mod loan;
mod ring;

use super::slots::Stage;
use super::{Admitted, Placement, Program, Transport};
use crate::clock::millis;
use crate::error::{Error, Result, catching};
use crate::gpu::{Driver, Residence, Stream};
use crate::group::{Allocation, Exchange, Layout, Reduction};
use crate::health::{Board, Health, Itinerary, Supervised, Ticket};
use crate::os::futex::Doorbell;
use crate::os::segment::PAGE;
use crate::{lock, os};
use engine::Engine;
use ring::Rings;
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// With nothing moving, a thread spins, then yields, then sleeps until a peer rings.
const SPIN: Duration = Duration::from_micros(4);
const YIELD: Duration = Duration::from_micros(200);
const NAP: Duration = millis(20);

/// Where the rings end in the host's segment, at a whole page.
pub fn end_of_rings(seats: usize) -> usize {
    Board::bytes(seats) + Rings::new(seats).bytes().next_multiple_of(PAGE)
}

/// Refuses memory that lives on a GPU. `remedy` says what to do instead.
pub fn admit_host_memory(layout: &Layout, remedy: &str) -> Result<()> {
    // A driver too old to be asked cannot be told apart from none.
    let driver = Driver::in_use().ok().flatten();
    let Some(driver) = driver.filter(|driver| layout.bytes() > 0 && driver.knows(layout.address)) else {
        return Ok(());
    };
    let kind = match driver.pointer(layout.address).residence {
        Residence::Unknown | Residence::Pinned => return Ok(()),
        Residence::Managed => "managed",
        Residence::Plain | Residence::Mapped => "device",
    };
    Err(Error::argument(format!("{:#x} is {kind} memory, {remedy}", layout.address)))
}

pub fn copy_host_memory(from: u64, to: u64, bytes: u64) {
    if bytes > 0 {
        copy::pack(&Layout::contiguous(from, bytes), 0, bytes, to);
    }
}

const SELECT_A_GPU: &str = "but this communicator uses the host transport; to use a GPU, \
                            call cudaSetDevice before gpuwire_create, or set device_plus_one";

struct Host {
    health: Arc<Health>,
    engine: Mutex<Engine>,
    rings: Rings,
    /// While it is, the mover stands aside.
    is_caller_waiting: AtomicBool,
    is_closed: AtomicBool,
}

/// With no mover, and so only for operations that the caller waits for at once.
pub fn open_unattended(health: &Arc<Health>) -> Arc<dyn Transport> {
    Host::new(health)
}

pub fn open(health: &Arc<Health>, threads: &mut Vec<JoinHandle<()>>) -> Result<Arc<dyn Transport>> {
    let host = Host::new(health);
    let shared = host.clone();
    let mover = os::thread::spawn("gpuwire-mover", move || {
        if let Err(bug) = catching(|| shared.move_in_background()) {
            shared.health.report_error(bug);
        }
    })?;
    threads.push(mover);
    health.supervise(host.clone());
    Ok(host)
}

impl Host {
    fn new(health: &Arc<Health>) -> Arc<Host> {
        let rings = Rings::new(health.roster.seated.len());
        Arc::new(Host {
            health: health.clone(),
            engine: Mutex::new(Engine::new(rings)),
            rings,
            is_caller_waiting: false.into(),
            is_closed: false.into(),
        })
    }

    fn advance(&self) -> bool {
        lock(&self.engine).advance(&self.health)
    }

    fn mover_bell(&self, seat: usize) -> &Doorbell {
        self.rings.mover_bell(self.health.board.segment(), seat)
    }

    fn wake_mover(&self) {
        self.mover_bell(self.health.board.own_seat).ring();
    }

    /// `has_news` is asked once more when a peer's ring can no longer be missed.
    fn idle(&self, still_for: Duration, has_news: impl FnOnce() -> bool) {
        if still_for < SPIN {
            std::hint::spin_loop();
        } else if still_for < YIELD {
            thread::yield_now();
        } else {
            let board = &self.health.board;
            lock(&self.engine).receivers().for_each(|peer| self.mover_bell(peer).ring());
            board.doorbell(board.own_seat).sleep_unless(NAP, || has_news() || self.health.is_failing());
        }
    }

    fn move_in_background(&self) -> Result<()> {
        let has_work =
            || !self.is_caller_waiting.load(Acquire) && !self.health.is_failing() && !lock(&self.engine).is_idle();
        while !self.is_closed.load(Acquire) {
            if !has_work() {
                self.mover_bell(self.health.board.own_seat)
                    .sleep_unless(Duration::from_secs(3600), || self.is_closed.load(Acquire) || has_work());
            } else if !self.advance() {
                // It never spins: the core is the application's.
                self.idle(YIELD, || self.is_closed.load(Acquire) || self.advance());
            }
        }
        Ok(())
    }

    fn program(self: Arc<Self>, stages: Vec<Stage>) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(HostProgram { host: self, stages: stages.into() }))
    }
}

impl Supervised for Host {
    fn nudge(&self) {
        self.wake_mover();
    }

    /// The engine sees the failure by itself.
    fn halt(&self) {}
}

impl Transport for Host {
    fn admit(&self, layout: Layout) -> Result<(Layout, Option<Allocation>)> {
        admit_host_memory(&layout, SELECT_A_GPU).map(|()| (layout, None))
    }

    fn admit_stream(&self, stream: Stream) -> Result<Admitted> {
        if stream != Stream::NULL {
            return Err(Error::argument(format!("the stream is not NULL, {SELECT_A_GPU}")));
        }
        Ok(Admitted { stream, id: 0 })
    }

    fn prepare(self: Arc<Self>, exchange: &Exchange, _: &Itinerary) -> Result<Arc<dyn Program>> {
        self.program(vec![Stage::of_exchange(exchange)])
    }

    fn prepare_reduction(self: Arc<Self>, reduction: &Reduction, _: &Itinerary) -> Result<Arc<dyn Program>> {
        let stages = Stage::of_reduction(reduction, self.health.roster.rank, self.health.roster.size());
        self.program(stages)
    }

    fn join(&self, _: u64, _: Admitted) -> Result<()> {
        Ok(())
    }

    fn poll(&self) {
        if let Ok(mut engine) = self.engine.try_lock() {
            engine.advance(&self.health);
            if engine.is_pressing() {
                self.wake_mover();
            }
        }
    }

    fn wait(&self, number: u64, deadline: Instant) -> Result<()> {
        let is_done = || self.health.progress.done() >= number;
        if is_done() {
            return self.health.verdict();
        }
        self.is_caller_waiting.store(true, Release);
        let (has_moved, last_move) = (Cell::new(false), Cell::new(Duration::ZERO));
        let step = || {
            has_moved.set(self.advance() || has_moved.get());
            has_moved.get()
        };
        let idle = |waited: Duration| match has_moved.take() {
            true => last_move.set(waited),
            false => self.idle(waited - last_move.get(), || step() || is_done()),
        };
        let result = self.health.await_own(deadline, || Ok(is_done() || step() && is_done()), idle);
        self.is_caller_waiting.store(false, Release);
        if lock(&self.engine).is_pressing() {
            self.wake_mover();
        }
        result
    }

    fn wait_stream(&self, _: Admitted, last: u64, deadline: Instant) -> Result<()> {
        self.wait(last, deadline)
    }

    fn is_quiet(&self) -> bool {
        let engine = lock(&self.engine);
        engine.is_idle() || self.health.is_failing()
    }

    fn close(self: Arc<Self>, _: Instant) {
        self.is_closed.store(true, Release);
        self.wake_mover();
        self.health.board.doorbell(self.health.board.own_seat).ring();
    }
}

struct HostProgram {
    host: Arc<Host>,
    stages: Arc<[Stage]>,
}

impl Program for HostProgram {
    fn launch(self: Arc<Self>, _: &Ticket, placement: Placement, _: Instant) -> Result<()> {
        let mut engine = lock(&self.host.engine);
        engine.push(self.stages.clone());
        engine.advance(&self.host.health);
        if placement.stream().is_some() && engine.is_pressing() {
            drop(engine);
            self.host.wake_mover();
        }
        Ok(())
    }
}
