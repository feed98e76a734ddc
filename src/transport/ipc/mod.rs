//! Device memory between the ranks of one host, which may share a GPU.
//!
//! Each rank owns an inbox with two slots for every peer, which that peer's kernels fill. Counters in shared host
//! memory say which slots are full. Streams wait on them without a kernel, so processes that take turns on a GPU
//! hand it over at once.

mod direct;
mod program;
mod steps;

use super::device::{Gpu, await_setup};
use super::host::end_of_rings;
use super::slots::Stage;
use super::{Admitted, Program, Transport};
use crate::error::{Error, Result};
use crate::gpu::kernel::SIGNALS;
use crate::gpu::{Context, DeviceMemory, Import, IpcHandle, Registration, Stream};
use crate::group::{Allocation, Direction, Exchange, Layout, Reduction};
use crate::health::{Health, Itinerary, Supervised};
use crate::os::segment::PAGE;
use crate::{Rank, hash, lock};
use direct::Arrangement;
use program::{Counts, IpcProgram};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::Instant;
use steps::{FIRST_RECEIVING_LANE, Staging};

/// A set of peers is one word. MPS itself takes 48 to 60 clients.
pub const MAX_RANKS: usize = 64;
/// A hash of its GPU's UUID, and the IPC handle of its inbox.
pub const OFFER_WORDS_PER_RANK: usize = 9;

/// An inbox starts with its peers' counts, a word for each lane, for kernels that spin.
const INBOX_HEAD_BYTES: u64 = 8 * SIGNALS as u64;
const INBOX_BYTES: u64 = 48 << 20;
const MAX_SLOT_BYTES: u64 = 16 << 20;
const COUNTER_BYTES: usize = 64;
/// Satisfies any wait, in bits that the kernel never writes.
const RELEASED: u64 = 1 << 62;

pub fn shared_bytes(seats: usize) -> usize {
    (2 * seats * seats * COUNTER_BYTES).next_multiple_of(PAGE)
}

/// Inboxes by communicator and rank, for ranks that are threads: a process cannot open its own IPC handles.
type Inboxes = Vec<((u64, Rank), Weak<DeviceMemory>)>;
static INBOXES: Mutex<Inboxes> = Mutex::new(Vec::new());

struct Connections {
    staging: Staging,
    /// They keep the peers' inboxes addressable.
    _mappings: Vec<Box<dyn Send + Sync>>,
}

struct Ipc {
    gpu: Arc<Gpu>,
    counters: Registration,
    slot_bytes: u64,
    inbox: Arc<DeviceMemory>,
    connections: OnceLock<Connections>,
    counts: Mutex<Counts>,
}

pub fn open(
    context: Arc<Context>,
    health: &Arc<Health>,
    threads: &mut Vec<JoinHandle<()>>,
    deadline: Instant,
) -> Result<Arc<dyn Transport>> {
    let ipc = Gpu::open(context, health, threads, deadline, |gpu| Ipc::new(gpu).map(Arc::new))?;
    health.supervise(ipc.clone());
    Ok(Arc::new(Handle(ipc)))
}

impl Ipc {
    fn new(gpu: Arc<Gpu>) -> Result<Ipc> {
        let (roster, segment) = (&gpu.health.roster, gpu.health.board.segment());
        let seats = roster.seated.len();
        let slots = 2 * (seats as u64 - 1).max(1);
        let slot_bytes = if seats == 1 { 4096 } else { (INBOX_BYTES / slots).min(MAX_SLOT_BYTES) / 4096 * 4096 };
        let inbox = Arc::new(DeviceMemory::new(&gpu.context, INBOX_HEAD_BYTES + slots * slot_bytes)?);
        gpu.zero(inbox.address, INBOX_HEAD_BYTES)?;
        let mut inboxes = lock(&INBOXES);
        inboxes.retain(|(_, inbox)| inbox.strong_count() > 0);
        inboxes.push(((roster.token.id(), roster.rank), Arc::downgrade(&inbox)));
        drop(inboxes);

        let (address, bytes) = (segment.address(end_of_rings(seats), shared_bytes(seats)), shared_bytes(seats));
        let counters = Registration::new(&gpu.context, address, bytes, segment.clone())?;
        Ok(Ipc { gpu, counters, slot_bytes, inbox, connections: OnceLock::new(), counts: Mutex::default() })
    }

    fn own(&self) -> usize {
        self.gpu.health.board.own_seat
    }

    fn counter(&self, from: usize, to: usize, which: usize) -> &AtomicU64 {
        let (health, seats) = (&self.gpu.health, self.gpu.health.roster.seated.len());
        health.board.segment().at(end_of_rings(seats) + (2 * (from * seats + to) + which) * COUNTER_BYTES)
    }

    fn filled(&self, from: usize, to: usize) -> &AtomicU64 {
        self.counter(from, to, 0)
    }

    fn freed(&self, from: usize, to: usize) -> &AtomicU64 {
        self.counter(from, to, 1)
    }

    fn on_device(&self, counter: &AtomicU64) -> u64 {
        self.counters.on_device(counter.as_ptr().addr() as u64)
    }

    /// The offset of a lane's slots in its receiver's inbox, which has none for the receiver itself.
    fn lane_offset(&self, from: usize, to: usize) -> u64 {
        INBOX_HEAD_BYTES + (from - usize::from(from > to)) as u64 * 2 * self.slot_bytes
    }

    fn map_inbox(&self, peer: Rank, handle: IpcHandle) -> Result<(u64, Box<dyn Send + Sync>)> {
        let key = (self.gpu.health.roster.token.id(), peer);
        let neighbour = lock(&INBOXES).iter().find(|(known, _)| *known == key).and_then(|(_, inbox)| inbox.upgrade());
        match neighbour {
            Some(inbox) => self.gpu.context.reach_into(&inbox.context).map(|()| (inbox.address, Box::new(inbox) as _)),
            None => Import::open(&self.gpu.context, handle).map(|import| (import.address, Box::new(import) as _)),
        }
    }

    fn connect(&self, handles: &[IpcHandle]) -> Result<()> {
        let mut staging =
            Staging { slot_bytes: self.slot_bytes, outgoing: vec![0; handles.len()], incoming: vec![0; handles.len()] };
        let (mut mappings, mut signals, own) = (Vec::new(), Vec::new(), self.own());
        let count_in = |inbox: u64, lane: usize| inbox + 8 * lane as u64;
        for (peer, &handle) in handles.iter().enumerate().filter(|&(peer, _)| peer != self.own()) {
            let (inbox, mapping) = self.map_inbox(peer as Rank, handle).map_err(|error| {
                Error::unsupported(format!(
                    "it cannot see the GPU memory of rank {peer} ({}); the ipc transport needs every rank's GPU in \
                     every rank's CUDA_VISIBLE_DEVICES, peer access between them, and one IPC namespace; \
                     or give each rank a GPU of its own, for nccl",
                    error.text
                ))
            })?;
            staging.outgoing[peer] = inbox + self.lane_offset(self.own(), peer);
            staging.incoming[peer] = self.inbox.address + self.lane_offset(peer, self.own());
            mappings.push(mapping);
            let receiving = FIRST_RECEIVING_LANE;
            for (lane, counter, peers_lane) in
                [(peer, self.filled(own, peer), receiving + own), (receiving + peer, self.freed(peer, own), own)]
            {
                signals.push((
                    lane,
                    [self.on_device(counter), count_in(inbox, peers_lane), count_in(self.inbox.address, lane)],
                ));
            }
        }
        self.gpu.prime(signals.into_iter())?;
        self.connections.get_or_init(|| Connections { staging, _mappings: mappings });
        Ok(())
    }

    fn staging(&self) -> &Staging {
        &self.connections.get().expect("create has connected").staging
    }
}

impl Supervised for Ipc {
    fn nudge(&self) {
        self.gpu.probe();
    }

    fn halt(&self) {
        for peer in 0..self.gpu.health.roster.seated.len() {
            self.filled(peer, self.own()).fetch_or(RELEASED, SeqCst);
            self.freed(self.own(), peer).fetch_or(RELEASED, SeqCst);
        }
        let gpu = self.gpu.clone();
        self.gpu.janitor.run(move || {
            gpu.settle();
            Ok(())
        });
    }
}

struct Handle(Arc<Ipc>);

impl Transport for Handle {
    fn offer(&self, words: &mut [u64], _: Instant) -> Result<()> {
        let (context, roster) = (&self.0.gpu.context, &self.0.gpu.health.roster);
        let words = &mut words[OFFER_WORDS_PER_RANK * self.0.own()..][..OFFER_WORDS_PER_RANK];
        words[0] = hash::bytes(&context.facts.uuid);
        if roster.ranks_in_process_of(roster.identity(roster.rank)).len() < roster.members.len() {
            words[1..].copy_from_slice(&context.export(self.0.inbox.address)?.0);
        }
        Ok(())
    }

    fn connect(&self, offers: &[u64], deadline: Instant) -> Result<()> {
        let (ipc, offers) = (self.0.clone(), offers.as_chunks::<OFFER_WORDS_PER_RANK>().0);
        ipc.gpu.reaches_beyond_gpu.store(offers.iter().any(|offer| offer[0] != offers[0][0]), SeqCst);
        let handles = Vec::from_iter(offers.iter().map(|&[_, handle @ ..]| IpcHandle(handle)));
        let job = self.0.gpu.janitor.run(move || ipc.connect(&handles));
        await_setup(&self.0.gpu.health, "mapping the other ranks' GPU memory", job, deadline)
    }

    fn admit(&self, layout: Layout) -> Result<(Layout, Option<Allocation>)> {
        self.0.gpu.admit(layout)
    }

    fn admit_stream(&self, stream: Stream) -> Result<Admitted> {
        self.0.gpu.admit_stream(stream)
    }

    fn prepare(self: Arc<Self>, exchange: &Exchange, _: &Itinerary) -> Result<Arc<dyn Program>> {
        IpcProgram::build(&self.0, &[Stage::of_exchange(exchange)], Arrangement::default(), false)
    }

    fn commit(self: Arc<Self>, exchange: &Exchange, _: &Itinerary, deadline: Instant) -> Result<Arc<dyn Program>> {
        let (gpu, mut stage, mut arrangement) = (&self.0.gpu, Stage::of_exchange(exchange), Arrangement::default());
        gpu.tidy();
        let legs = |direction| exchange.legs.iter().filter(move |leg| leg.direction == direction);
        legs(Direction::Send).zip(&mut stage.sends).for_each(|(leg, flow)| arrangement.lend(gpu, leg, flow));
        for (leg, flow) in legs(Direction::Receive).zip(&mut stage.receives) {
            arrangement.borrow(gpu, leg, flow, deadline)?;
        }
        IpcProgram::build(&self.0, &[stage], arrangement, true)
    }

    fn prepare_reduction(self: Arc<Self>, reduction: &Reduction, _: &Itinerary) -> Result<Arc<dyn Program>> {
        let roster = &self.0.gpu.health.roster;
        IpcProgram::build(
            &self.0,
            &Stage::of_reduction(reduction, roster.rank, roster.size()),
            Arrangement::default(),
            false,
        )
    }

    fn join(&self, number: u64, stream: Admitted) -> Result<()> {
        self.0.gpu.join(number, stream)
    }

    fn wait(&self, number: u64, deadline: Instant) -> Result<()> {
        self.0.gpu.wait(number, deadline)
    }

    fn wait_stream(&self, stream: Admitted, _: u64, deadline: Instant) -> Result<()> {
        self.0.gpu.wait_stream(stream, deadline)
    }

    fn is_quiet(&self) -> bool {
        self.0.gpu.is_quiet()
    }

    fn close(self: Arc<Self>, _: Instant) {
        let janitor = self.0.gpu.janitor.clone();
        janitor.run(move || {
            self.0.gpu.wind_down();
            Ok(())
        });
    }
}
