//! An exchange over NCCL: one pack launch, one NCCL group, one unpack launch. A commit records them as a graph.

use super::plan::Plan;
use super::session::{GRAPH_LOAD, Recording, Session};
use crate::error::Result;
use crate::gpu::kernel::{CLOSE, OPEN};
use crate::gpu::nccl::Call;
use crate::gpu::{DeviceMemory, Stream};
use crate::health::Ticket;
use crate::transport::device::batch::Batch;
use crate::transport::device::{Departure, Disposable, Replay};
use crate::transport::{Placement, Program};
use std::sync::Arc;
use std::time::Instant;

pub type Scratch = Arc<Disposable<DeviceMemory>>;

struct Launches {
    pack: Batch,
    calls: Vec<Call>,
    unpack: Batch,
    _scratch: Option<Scratch>,
}

impl Launches {
    fn enqueue(&self, session: &Session, stream: Stream) -> Result<()> {
        session.gpu.run(&self.pack, OPEN, stream)?;
        session.submit(&self.calls, stream)?;
        session.gpu.run(&self.unpack, CLOSE, stream)
    }
}

pub struct ExchangeProgram {
    session: Arc<Session>,
    launches: Arc<Launches>,
    recording: Option<Recording>,
    load: usize,
    /// For an exchange within this rank, which needs no NCCL.
    replay: Replay,
}

impl ExchangeProgram {
    /// `commit_by` is the deadline of a commit.
    pub fn build(
        session: &Arc<Session>,
        mut plan: Plan,
        scratch: Option<Scratch>,
        commit_by: Option<Instant>,
    ) -> Result<Arc<dyn Program>> {
        let gpu = &session.gpu;
        let (pack, unpack) =
            (gpu.batch(&mut plan.packs, commit_by.is_some())?, gpu.batch(&mut plan.unpacks, commit_by.is_some())?);
        let launches = Arc::new(Launches { pack, calls: plan.calls, unpack, _scratch: scratch });
        let mut recording = None;
        // The limit on unfinished posts is the same whether or not this NCCL can be given a graph.
        let load = if commit_by.is_some() && !launches.calls.is_empty() { GRAPH_LOAD } else { 0 };
        if let Some(deadline) = commit_by.filter(|_| load > 0 && session.may_record()) {
            let launches = launches.clone();
            let job = session.run(move |session| session.record(|stream| launches.enqueue(session, stream)));
            recording = Some(gpu.health.await_with_peers(0, deadline, || job.take())??);
        }
        let replay = Replay::default();
        if commit_by.is_some() && launches.calls.is_empty() {
            replay.record(gpu, |stream| gpu.run(&launches.pack, CLOSE, stream));
        }
        Ok(Arc::new(ExchangeProgram { session: session.clone(), launches, recording, load, replay }))
    }
}

impl Program for ExchangeProgram {
    fn clear_for_launch(&self, _: Placement, deadline: Instant) -> Result<()> {
        self.session.gpu.await_room(self.load, deadline)
    }

    fn launch(self: Arc<Self>, ticket: &Ticket, placement: Placement, deadline: Instant) -> Result<()> {
        let (gpu, number) = (&self.session.gpu, ticket.number);
        let needs_own_stream = self.recording.is_none() && !self.launches.calls.is_empty();
        let departure = Departure { number, placement, program: self.clone(), load: self.load, needs_own_stream };
        gpu.launch(departure, |stream| match &self.recording {
            Some(recording) => recording.launch(stream),
            None if needs_own_stream => {
                let launches = self.launches.clone();
                let job = self.session.run(move |session| launches.enqueue(session, stream));
                gpu.health.await_with_peers(number, deadline, || job.take())?
            }
            None => self.replay.launch(gpu, stream, |stream| gpu.run(&self.launches.pack, CLOSE, stream)),
        })
    }
}
