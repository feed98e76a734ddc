//! An operation's stages on host memory, with the routes' parts merged.

use crate::error::Result;
use crate::model::{Buffer, Stage};
use crate::route::host_arithmetic::Computation;
use crate::route::{HostPart, HostStage, OwnMemory, Planning, Routes};

const SMALL_BYTES: u64 = 1 << 20;

/// What an operation has beside its flows.
#[derive(Default)]
pub struct HostExtras {
    /// What its buffers use of our own.
    pub memory: Option<OwnMemory>,
    pub before: Vec<Computation>,
    pub after: Vec<Computation>,
    /// It is a collective that some rank takes through MPI. Where that rank would be refused, so must this one be.
    pub others_need_mpi: bool,
    pub may_have_counts: bool,
}

#[derive(Default)]
pub struct HostWork {
    pub stages: Vec<HostStage>,
    pub needs_mpi: bool,
    /// No thread of ours can move it.
    pub needs_caller: bool,
    /// If not 0, it is the host's share of an operation on device memory, and keeps in step with the launches.
    pub rounds: u64,
    /// It is a single stage that takes well under a millisecond to copy.
    pub is_small: bool,
    /// Its counts must be checked before anything is sent.
    pub may_have_counts: bool,
    /// Its first stage is this rank's own work, which the watchdog does not time.
    pub computes_first: bool,
}

impl HostWork {
    pub fn new(
        routes: &Routes<Buffer, HostPart>,
        stages: Vec<Stage<Buffer>>,
        HostExtras { memory, before, after, may_have_counts, .. }: HostExtras,
        planning: Planning,
    ) -> Result<HostWork> {
        let mut work = HostWork { may_have_counts, computes_first: !before.is_empty(), ..HostWork::default() };
        if work.computes_first {
            work.stages.push(HostStage { computations: before, ..HostStage::default() });
        }
        work.extend(routes, stages, memory.as_ref(), planning)?;
        work.stages.last_mut().expect("an operation has a stage").computations = after;
        work.is_small = matches!(&work.stages[..], [only] if only.bytes() <= SMALL_BYTES);
        Ok(work)
    }

    /// A message takes about as long to come from another core as its post takes to be recorded.
    #[inline]
    pub fn prefetch_arrivals(&self) {
        if !self.needs_mpi {
            self.stages[0].receives.iter().for_each(|receive| receive.channel.prefetch());
        }
    }

    /// Adds stages at the end. `memory` is what they use of our own.
    pub fn extend(
        &mut self,
        routes: &Routes<Buffer, HostPart>,
        stages: Vec<Stage<Buffer>>,
        memory: Option<&OwnMemory>,
        planning: Planning,
    ) -> Result<()> {
        let mut merged: Option<HostPart> = None;
        for (route, share) in routes.split(stages, false, planning) {
            let mut part = route.plan(share, planning)?;
            self.needs_mpi |= route.capabilities().needs_mpi && part.iter().any(HostStage::has_flows);
            // The last part has all that belongs to no route.
            for (stage, mut earlier) in part.iter_mut().zip(merged.into_iter().flatten()) {
                stage.sends.append(&mut earlier.sends);
                stage.receives.append(&mut earlier.receives);
            }
            merged = Some(part);
        }
        let mut merged = merged.expect("a queue has a route");
        merged.iter_mut().for_each(|stage| stage.memory = memory.cloned());
        if self.stages.is_empty() {
            self.stages = merged
        } else {
            self.stages.append(&mut merged)
        }

        Ok(())
    }
}
