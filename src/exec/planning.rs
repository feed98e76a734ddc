//! Turns messages and reductions into plans. None of it posts anything, so it may run on any thread.

use super::backends::Backends;
use super::device::DeviceWork;
use super::host::HostWork;
use super::messages::{Messages, SELECT_A_GPU};
use crate::Rank;
use crate::clock::Time;
use crate::error::{Error, Result, try_reserve};
use crate::gpu::kernel::CopyTask;
use crate::matching::{Guarantees, Operation};
use crate::model::{
    Buffer, DeviceBuffer, Direction, Envelope, Exchange, Memory, MemoryKind, Purpose, Reduction, Stage,
};
use crate::os::bytes::HeapBytes;
use crate::route::device::validate_host_memory;
use crate::route::{HostStage, Planning, host_copy};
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
}

impl Plan {
    /// It takes the same sequence numbers, and moves nothing.
    pub(super) fn without_work(&self) -> Plan {
        let work = HostWork { stages: vec![HostStage::default()], ..HostWork::default() };
        Plan { operation: self.operation.clone(), work: Work::Host(Arc::new(work)) }
    }
}

enum Stages {
    Host(Vec<Stage<Buffer>>),
    Device(Vec<Stage<DeviceBuffer>>),
}

/// A group that is ready to meet its peers in a commit.
pub struct SortedCommit {
    pub(super) operation: Arc<Operation>,
    stages: Stages,
}

/// A reduction's input and output, which have been checked.
#[derive(Clone, Copy)]
pub enum Operands {
    Host([Buffer; 2]),
    Device([DeviceBuffer; 2]),
}

impl Operands {
    /// With the reduction itself, this identifies a plan.
    pub fn key(&self) -> (MemoryKind, [u64; 2]) {
        match self {
            Operands::Host(buffers) => (MemoryKind::Host, buffers.each_ref().map(|buffer| buffer.layout().address)),
            Operands::Device(buffers) => (MemoryKind::Device, buffers.each_ref().map(|buffer| buffer.layout.address)),
        }
    }
}

/// Gives each flow of an exchange the signature of its leg.
fn sign<M>(stage: &mut Stage<M>, operation: &Operation) {
    let flows = stage.receives.iter_mut().chain(&mut stage.sends);
    flows.zip(&operation.legs).for_each(|(flow, leg)| flow.signature = leg.envelope.signature);
}

impl Backends {
    fn guarantees(&self, memory: MemoryKind, peer: Rank, direction: Direction) -> Guarantees {
        let guarantees = match memory {
            MemoryKind::Host => self.host_queue().routes.guarantees(peer, direction),
            MemoryKind::Device => self.device_queue().routes.guarantees(peer, direction),
        };
        // Beside a GPU the peer may post on another route, which would never meet this one. A trace shows who came last.
        let may_leave_check = self.routing.memory == MemoryKind::Host && self.trace.is_none();
        Guarantees { is_checked_by_route: guarantees.is_checked_by_route && may_leave_check, ..guarantees }
    }

    fn open_channels<M: Memory + Default>(
        &self,
        exchange: Exchange<M>,
        purpose: Purpose,
    ) -> Result<(Arc<Operation>, Vec<Stage<M>>)> {
        let legs = exchange.stages[0].flows().zip(exchange.envelopes).map(|((direction, flow), envelope)| {
            (flow.peer, direction, envelope, self.guarantees(self.routing.memory, flow.peer, direction))
        });
        Ok((self.monitor.operation(purpose, legs)?, exchange.stages))
    }

    fn sort(&self, messages: &Messages, purpose: Purpose) -> Result<(Arc<Operation>, Stages)> {
        let rank = self.monitor.topology.rank;
        Ok(match self.routing.memory {
            MemoryKind::Host => {
                let (operation, stages) =
                    self.open_channels(Exchange::new(&messages.on_host, rank, purpose)?, purpose)?;
                (operation, Stages::Host(stages))
            }
            MemoryKind::Device => {
                let (operation, stages) =
                    self.open_channels(Exchange::new(&messages.on_device, rank, purpose)?, purpose)?;
                (operation, Stages::Device(stages))
            }
        })
    }

    fn plan_work(&self, stages: Stages, planning: Planning) -> Result<Work> {
        match stages {
            Stages::Host(stages) => self.host_queue().plan(stages, None, planning).map(Work::Host),
            Stages::Device(stages) => self.device_queue().plan(stages, planning).map(Work::Device),
        }
    }

    fn plan_sorted(&self, operation: Arc<Operation>, mut stages: Stages, planning: Planning) -> Result<Plan> {
        match &mut stages {
            Stages::Host(stages) => sign(&mut stages[0], &operation),
            Stages::Device(stages) => sign(&mut stages[0], &operation),
        }
        Ok(Plan { work: self.plan_work(stages, planning)?, operation })
    }

    pub fn plan_exchange(&self, messages: &Messages, deadline: Time) -> Result<Plan> {
        let (operation, stages) = self.sort(messages, Purpose::Exchange)?;
        self.plan_sorted(operation, stages, Planning { is_committed: false, deadline })
    }

    pub(super) fn plan_warm_up(&self, peers: BTreeSet<Rank>, deadline: Time) -> Result<Plan> {
        let (operation, stages) = self.sort(&Messages::empty_both_ways(self, peers)?, Purpose::WarmUp)?;
        self.plan_sorted(operation, stages, Planning { is_committed: false, deadline })
    }

    pub fn sort_for_commit(&self, messages: &Messages) -> Result<SortedCommit> {
        let (operation, stages) = self.sort(messages, Purpose::Commit)?;
        // Once the peers have been met it is too late to refuse, so the memory for the kernel's table and for the
        // replay's envelopes is tried now.
        let mut table = Vec::<CopyTask>::new();
        try_reserve(&mut table, 2 * messages.on_device.len())?;
        try_reserve(&mut Vec::<(i32, u64)>::new(), messages.count())?;
        Ok(SortedCommit { operation, stages })
    }

    /// Right after the commit has been entered. The peers count on it by then, so any error kills the communicator.
    pub fn plan_commit(&self, commit: SortedCommit, deadline: Time) -> Result<Plan> {
        let replay = self.monitor.replay_of(&commit.operation);
        let plan = self.plan_sorted(replay, commit.stages, Planning { is_committed: true, deadline });
        plan.map_err(|error| self.monitor.fail(error))
    }

    /// For buffers of the transport's own kind of memory.
    pub fn validate_operands(&self, buffers: [Buffer; 2]) -> Result<Operands> {
        let named = |at: usize| move |error: Error| error.within(["`in`", "`out`"][at]);
        Ok(match self.routing.memory {
            MemoryKind::Host => {
                (0..2)
                    .try_for_each(|at| validate_host_memory(buffers[at].layout(), SELECT_A_GPU).map_err(named(at)))?;
                Operands::Host(buffers)
            }
            MemoryKind::Device => {
                let validate = |at: usize| {
                    self.device_queue().device.validate(*buffers[at].layout(), |_, _| {}).map_err(named(at))
                };
                Operands::Device([validate(0)?, validate(1)?])
            }
        })
    }

    pub fn plan_reduction(
        &self,
        reduction: Reduction,
        operands: Operands,
        purpose: Purpose,
        deadline: Time,
    ) -> Result<Plan> {
        let memory = operands.key().0;
        let checks_itself = memory == MemoryKind::Device && self.device_queue().reducer.is_some();
        // Whatever carries it, ranks compare signatures with their partners in the schedule.
        let envelope = Envelope::new(purpose, vec![(0, reduction.bytes())]);
        let steps = self.schedule.steps.iter();
        let legs = steps.flat_map(|step| step.directions().iter().map(|&direction| (step.peer(), direction)));
        let legs = legs.map(|(peer, direction)| {
            let guarantees = self.guarantees(memory, peer, direction);
            (
                peer,
                direction,
                envelope.clone(),
                Guarantees { needs_lease: guarantees.needs_lease && !checks_itself, ..guarantees },
            )
        });
        let operation = self.monitor.operation(purpose, legs)?;
        let planning = Planning { is_committed: false, deadline };
        let work = match operands {
            Operands::Device(buffers) => Work::Device(self.device_queue().plan_reduction(
                &self.schedule,
                (reduction, buffers, envelope.signature),
                planning,
            )?),
            Operands::Host(buffers) => {
                Work::Host(self.plan_host_reduction(reduction, buffers, envelope.signature, planning)?)
            }
        };
        Ok(Plan { operation, work })
    }

    fn plan_host_reduction(
        &self,
        reduction: Reduction,
        buffers: [Buffer; 2],
        signature: u64,
        planning: Planning,
    ) -> Result<Arc<HostWork>> {
        let Some(bytes) = self.schedule.scratch_bytes(reduction) else {
            return self.host_queue().plan(self.schedule.stages(reduction, buffers, signature), None, planning);
        };
        let scratch =
            HeapBytes::new(bytes).ok_or_else(|| Error::unsupported("there is no memory for the reduction"))?;
        let stages = self.schedule.ordered_stages(reduction, buffers, host_copy::own_buffer(scratch.raw()), signature);
        self.host_queue().plan(stages, Some(Arc::new(scratch)), planning)
    }
}
