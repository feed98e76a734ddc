//! Turns groups into plans. None of it posts anything, so it may run on any thread.

use super::backends::Backends;
use super::device::{DeviceExtras, DeviceWork};
use super::host::{HostExtras, HostWork};
use super::messages::Messages;
use super::placement;
use crate::Rank;
use crate::clock::Time;
use crate::error::{Result, try_reserve};
use crate::gpu::kernel::CopyTask;
use crate::matching::{Guarantees, Operation};
use crate::model::{
    Buffer, DeviceBuffer, Direction, Exchange, Memory, MemoryKind, MessageList, MessageSize, Placed, Purpose, Stage,
    overlap,
};
use crate::route::{HostStage, Planning, RouteKind};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone)]
pub(super) enum Work {
    Host(Arc<HostWork>),
    Device(DeviceWork),
}

impl Work {
    pub fn on_host(&self) -> Option<&HostWork> {
        match self {
            Work::Host(work) => Some(work),
            Work::Device(work) => work.on_host(),
        }
    }
}

/// An operation that can be posted any number of times.
#[derive(Clone)]
pub struct Plan {
    pub(super) operation: Arc<Operation>,
    pub(super) work: Work,
    /// As `Backends::plan_changes`, when it was made.
    pub(super) changes: u64,
}

impl Plan {
    /// Whether a thread of ours queues it on the stream.
    #[inline]
    pub fn is_queued_by_worker(&self) -> bool {
        matches!(&self.work, Work::Device(work) if work.plan.is_queued_by_worker())
    }

    /// It takes the same sequence numbers, and moves nothing.
    pub(super) fn without_work(&self) -> Plan {
        let work = HostWork { stages: vec![HostStage::default()], ..HostWork::default() };
        Plan { operation: self.operation.clone(), work: Work::Host(Arc::new(work)), changes: self.changes }
    }
}

enum Stages {
    Host(Vec<Stage<Buffer>>, HostExtras),
    Device(Vec<Stage<DeviceBuffer>>, DeviceExtras),
}

/// A group that is ready to meet its peers in a commit.
pub struct SortedCommit {
    pub(super) operation: Arc<Operation>,
    stages: Stages,
}

/// Gives each flow of an exchange the signature of its leg.
fn sign<M>(stage: &mut Stage<M>, operation: &Operation) {
    let flows = stage.receives.iter_mut().chain(&mut stage.sends);
    flows.zip(&operation.legs).for_each(|(flow, leg)| flow.signature = leg.envelope.signature);
}

impl Backends {
    pub(super) fn guarantees(
        &self,
        memory: MemoryKind,
        kind: RouteKind,
        peer: Rank,
        direction: Direction,
    ) -> Guarantees {
        let guarantees = match memory {
            MemoryKind::Host => self.host_queue().routes.guarantees(kind, peer, direction),
            MemoryKind::Device => self.device_queue().routes.guarantees(kind, peer, direction),
        };
        // Beside a GPU the peer may post on another route, which would never meet this one. A trace shows who came last.
        let may_leave_check = self.routing.memory == MemoryKind::Host && self.trace.is_none();
        Guarantees { is_checked_by_route: guarantees.is_checked_by_route && may_leave_check, ..guarantees }
    }

    /// Checks and sorts the messages, and opens their channels. `place` is called only if some are irregular.
    fn sort_list<M: Memory + Default, Extras: Default>(
        &self,
        messages: &MessageList<M>,
        purpose: Purpose,
        place: impl FnOnce() -> Result<(Placed<M>, Extras)>,
    ) -> Result<(Arc<Operation>, Vec<Stage<M>>, Extras)> {
        overlap::check(messages, purpose == Purpose::Commit)?;
        let rank = self.monitor.topology.rank;
        let (exchange, extras) = if messages.is_regular() {
            (Exchange::new(&messages.all, rank, purpose)?, Extras::default())
        } else {
            let (placed, extras) = place()?;
            let mut exchange = Exchange::new(&placed.messages, rank, purpose)?;
            exchange.stages[0].own_copies.extend(placed.cleared_counts);
            (exchange, extras)
        };
        let legs = exchange.stages[0].flows().zip(exchange.envelopes).map(|((direction, flow), envelope)| {
            let kind = self.route(flow.peer, (purpose != Purpose::WarmUp).then_some(&flow.buffers));
            (flow.peer, direction, envelope, self.guarantees(self.routing.memory, kind, flow.peer, direction))
        });
        Ok((self.monitor.operation(purpose, legs)?, exchange.stages, extras))
    }

    fn sort(&self, messages: &Messages, purpose: Purpose, deadline: Time) -> Result<(Arc<Operation>, Stages)> {
        let Messages { on_host, on_device, .. } = messages;
        Ok(match self.routing.memory {
            MemoryKind::Host => {
                let (operation, stages, extras) = self.sort_list(on_host, purpose, || placement::on_host(on_host))?;
                (operation, Stages::Host(stages, extras))
            }
            MemoryKind::Device => {
                let place = || placement::on_device(on_device, &self.device_queue().device, deadline);
                let (operation, stages, extras) = self.sort_list(on_device, purpose, place)?;
                (operation, Stages::Device(stages, extras))
            }
        })
    }

    fn plan_sorted(&self, operation: Arc<Operation>, stages: Stages, planning: Planning) -> Result<Plan> {
        let changes = self.plan_changes();
        let work = match stages {
            Stages::Host(mut stages, extras) => {
                sign(&mut stages[0], &operation);
                Work::Host(self.host_queue().plan(stages, extras, planning)?)
            }
            Stages::Device(mut stages, extras) => {
                sign(&mut stages[0], &operation);
                Work::Device(self.device_queue().plan(stages, true, extras, planning)?)
            }
        };
        Ok(Plan { work, operation, changes })
    }

    /// Counts the captures that have changed what other operations must send.
    #[inline]
    pub fn plan_changes(&self) -> u64 {
        self.device.as_ref().map_or(0, |queue| queue.device.shared_with_replays.changes())
    }

    #[inline]
    pub fn is_up_to_date(&self, plan: &Plan) -> bool {
        plan.changes == self.plan_changes()
    }

    /// The stages of a group on a GPU, which `plan` has already matched to channels.
    pub(super) fn sort_again(
        &self,
        messages: &Messages,
        plan: &Plan,
        deadline: Time,
    ) -> Result<(Vec<Stage<DeviceBuffer>>, DeviceExtras)> {
        let Stages::Device(mut stages, extras) = self.sort(messages, Purpose::Exchange, deadline)?.1 else {
            unreachable!("only device memory has streams")
        };
        sign(&mut stages[0], &plan.operation);
        Ok((stages, extras))
    }

    /// For a committed plan that is out of date. Only those over NCCL can be, which need nothing more of their peers.
    pub fn plan_commit_again(&self, messages: &Messages, plan: &Plan, deadline: Time) -> Result<Plan> {
        let (stages, extras) = self.sort_again(messages, plan, deadline)?;
        let planning = Planning { is_committed: true, ..Planning::uncommitted(deadline) };
        self.plan_sorted(plan.operation.clone(), Stages::Device(stages, extras), planning)
    }

    pub fn plan_exchange(&self, messages: &Messages, deadline: Time) -> Result<Plan> {
        let (operation, stages) = self.sort(messages, Purpose::Exchange, deadline)?;
        self.plan_sorted(operation, stages, Planning::uncommitted(deadline))
    }

    pub(super) fn plan_warm_up(&self, peers: BTreeSet<Rank>, deadline: Time) -> Result<Plan> {
        let (operation, stages) = self.sort(&Messages::empty_both_ways(self, peers)?, Purpose::WarmUp, deadline)?;
        self.plan_sorted(operation, stages, Planning { is_warm_up: true, ..Planning::uncommitted(deadline) })
    }

    pub fn sort_for_commit(&self, messages: &Messages, deadline: Time) -> Result<SortedCommit> {
        let (operation, stages) = self.sort(messages, Purpose::Commit, deadline)?;
        // Once the peers have been met it is too late to refuse, so the memory for the kernel's table and for the
        // replay's envelopes is tried now.
        let mut table = Vec::<CopyTask>::new();
        try_reserve(&mut table, 2 * messages.on_device.all.len())?;
        try_reserve(&mut Vec::<MessageSize>::new(), messages.count())?;
        Ok(SortedCommit { operation, stages })
    }

    /// Right after the commit has been entered. The peers count on it by then, so any error kills the communicator.
    pub fn plan_commit(&self, commit: SortedCommit, deadline: Time) -> Result<Plan> {
        let replay = self.monitor.replay_of(&commit.operation);
        let plan =
            self.plan_sorted(replay, commit.stages, Planning { is_committed: true, ..Planning::uncommitted(deadline) });
        plan.map_err(|error| self.monitor.fail(error))
    }
}
