//! Device memory over NCCL, on any number of hosts.

mod ending;
mod exchange;
mod plan;
mod reduction;
mod session;

pub use ending::hold_exit;

use super::device::{Gpu, await_setup, batch};
use super::slots::Stage;
use super::{Admitted, Program, Transport};
use crate::error::Result;
use crate::gpu::nccl::{Nccl, UniqueId};
use crate::gpu::{Context, DeviceMemory, Stream};
use crate::group::{Allocation, Exchange, Layout, Reduction};
use crate::health::{Health, Itinerary};
use crate::lock;
use crate::os::thread::Worker;
use exchange::{ExchangeProgram, Scratch};
use plan::Plan;
use reduction::Reducer;
use session::Session;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub const OFFER_WORDS: usize = size_of::<UniqueId>() / 8;

const MIN_SCRATCH_BYTES: u64 = 4 << 20;
/// Uncommitted posts that follow each other this closely find the NCCL thread awake.
const LINGER: Duration = Duration::from_micros(300);

struct NcclTransport {
    session: Arc<Session>,
    library: Arc<Nccl>,
    reducer: Arc<Reducer>,
    /// Operations run one at a time, so all share it. Programs keep the one that they were planned for.
    scratch: Mutex<Option<Scratch>>,
}

pub fn open(
    context: Arc<Context>,
    library: Arc<Nccl>,
    health: &Arc<Health>,
    threads: &mut Vec<JoinHandle<()>>,
    deadline: Instant,
) -> Result<Arc<dyn Transport>> {
    let (worker, thread) = Worker::start("gpuwire-nccl", LINGER)?;
    threads.push(thread);
    let transport = Gpu::open(context, health, threads, deadline, move |gpu| {
        gpu.prime(std::iter::empty())?;
        let session = Session::new(gpu, library.clone(), worker);
        Ok(NcclTransport { reducer: Reducer::new(session.clone())?, session, library, scratch: Mutex::default() })
    })?;
    health.supervise(transport.session.clone());
    Ok(Arc::new(transport))
}

impl NcclTransport {
    fn gpu(&self) -> &Arc<Gpu> {
        &self.session.gpu
    }

    fn program(
        &self,
        exchange: &Exchange,
        itinerary: &Itinerary,
        commit_by: Option<Instant>,
    ) -> Result<Arc<dyn Program>> {
        let (gpu, roster) = (self.gpu(), &self.gpu().health.roster);
        let legs = exchange.legs.iter().zip(&itinerary.legs);
        let headers = Vec::from_iter(
            legs.map(|(leg, (_, manifest))| roster.seat(leg.peer).is_none().then_some(manifest.signature)),
        );
        let plan_at = |scratch| Plan::new(exchange, &headers, roster.rank, scratch, commit_by.is_some());

        let mut scratch = lock(&self.scratch);
        let mut plan = plan_at(scratch.as_ref().map_or(0, |scratch| scratch.address));
        if plan.scratch_bytes > scratch.as_ref().map_or(0, |scratch| scratch.bytes) {
            // The headroom spares a slowly growing exchange an allocation at every step.
            let bytes = (plan.scratch_bytes + (plan.scratch_bytes / 4).min(64 << 20)).max(MIN_SCRATCH_BYTES);
            plan = plan_at(scratch.insert(Arc::new(gpu.disposable(DeviceMemory::new(&gpu.context, bytes)?))).address);
        }
        let used = scratch.clone().filter(|_| plan.scratch_bytes > 0);
        ExchangeProgram::build(&self.session, plan, used, commit_by)
    }
}

impl Transport for NcclTransport {
    fn offer(&self, words: &mut [u64], deadline: Instant) -> Result<()> {
        let (health, library) = (&self.gpu().health, self.library.clone());
        if health.roster.rank == 0 {
            let id = await_setup(health, "ncclGetUniqueId", self.session.run(move |_| library.unique_id()), deadline);
            words.copy_from_slice(&id.map_err(|error| error.within("no unique id"))?.0);
        }
        Ok(())
    }

    fn connect(&self, offers: &[u64], deadline: Instant) -> Result<()> {
        let mut id = UniqueId::default();
        id.0.copy_from_slice(offers);
        await_setup(&self.gpu().health, "NCCL's init", self.session.run(move |session| session.init(id)), deadline)
    }

    fn meets_first(&self) -> bool {
        true
    }

    fn admit(&self, layout: Layout) -> Result<(Layout, Option<Allocation>)> {
        self.gpu().admit(layout)
    }

    fn admit_stream(&self, stream: Stream) -> Result<Admitted> {
        self.gpu().admit_stream(stream)
    }

    fn prepare(self: Arc<Self>, exchange: &Exchange, itinerary: &Itinerary) -> Result<Arc<dyn Program>> {
        self.program(exchange, itinerary, None)
    }

    fn commit(
        self: Arc<Self>,
        exchange: &Exchange,
        itinerary: &Itinerary,
        deadline: Instant,
    ) -> Result<Arc<dyn Program>> {
        self.program(exchange, itinerary, Some(deadline))
    }

    fn prepare_reduction(self: Arc<Self>, reduction: &Reduction, itinerary: &Itinerary) -> Result<Arc<dyn Program>> {
        if let Some((_, manifest)) = itinerary.legs.first() {
            return Ok(self.reducer.prepare(reduction, manifest.signature));
        }
        let packs = Stage::of_reduction(reduction, 0, 1)[0].own_copies.iter().map(batch::whole).collect();
        ExchangeProgram::build(&self.session, Plan { packs, ..Plan::default() }, None, None)
    }

    fn bounce_buffer(&self) -> Option<Layout> {
        Some(self.gpu().bounce_buffer())
    }

    fn join(&self, number: u64, stream: Admitted) -> Result<()> {
        self.gpu().join(number, stream)
    }

    fn wait(&self, number: u64, deadline: Instant) -> Result<()> {
        self.gpu().wait(number, deadline)
    }

    fn wait_stream(&self, stream: Admitted, _: u64, deadline: Instant) -> Result<()> {
        self.gpu().wait_stream(stream, deadline)
    }

    fn is_quiet(&self) -> bool {
        self.gpu().is_quiet()
    }

    fn close(self: Arc<Self>, deadline: Instant) {
        let session = self.session.clone();
        // Its buffers go to the bin first, for the session to empty.
        drop(self);
        session.close(deadline);
    }
}
