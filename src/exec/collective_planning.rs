//! Turns collectives into plans.

use super::backends::Backends;
use super::host::{HostExtras, HostWork};
use super::messages::SELECT_A_GPU;
use super::placement::own_memory;
use super::planning::{Plan, Work};
use crate::clock::Time;
use crate::error::{Error, Result};
use crate::model::{
    Buffer, Collective, DeviceBuffer, Envelope, InPlace, Memory, MemoryKind, Purpose, Transport, exact_sum,
};
use crate::route::device::{RecentAllocations, are_pageable, validate_host_memory};
use crate::route::host_arithmetic::Computation;
use crate::route::{Planning, host_copy};
use std::sync::Arc;

/// A collective's input and output, which have been checked.
#[derive(Clone, Copy)]
pub enum Operands {
    Host([Buffer; 2]),
    Device([DeviceBuffer; 2]),
}

/// What lets the same addresses pass again, without the whole check.
#[derive(Clone, Copy, PartialEq)]
pub enum OperandPlace {
    /// Host memory that CUDA knows nothing of. As with a group, it is not asked again, which takes longer than a small
    /// collective. Pinned memory does not count: once it is freed, a GPU's may get its addresses.
    Pageable,
    /// Plain device memory, with the id of each one's allocation, or 0 if it is empty.
    Allocations([u64; 2]),
    Other,
}

impl Operands {
    pub fn place(&self) -> OperandPlace {
        let id = |buffer: &DeviceBuffer| buffer.plain.map(|plain| plain.id).or((buffer.bytes() == 0).then_some(0));
        match self {
            Operands::Host(buffers) if are_pageable(buffers) => OperandPlace::Pageable,
            Operands::Device([input, output]) => {
                id(input).zip(id(output)).map_or(OperandPlace::Other, |ids| OperandPlace::Allocations(ids.into()))
            }
            Operands::Host(_) => OperandPlace::Other,
        }
    }

    /// With the call itself, this identifies a plan.
    pub fn key(&self) -> (MemoryKind, [u64; 2]) {
        match self {
            Operands::Host(buffers) => (MemoryKind::Host, buffers.each_ref().map(|buffer| buffer.layout().address)),
            Operands::Device(buffers) => (MemoryKind::Device, buffers.each_ref().map(|buffer| buffer.layout.address)),
        }
    }
}

impl Backends {
    /// Whether device operands at these addresses still lie where they did.
    #[inline]
    pub fn are_still_in(&self, place: OperandPlace, addresses: [u64; 2]) -> bool {
        let OperandPlace::Allocations(ids) = place else { return false };
        let holds = |at: usize| ids[at] == 0 || self.device_queue().device.context.buffer_id(addresses[at]) == ids[at];
        holds(0) && (ids[1] == ids[0] || holds(1))
    }

    /// For buffers of the transport's own kind of memory.
    pub fn validate_operands(&self, call: Collective, buffers: [Buffer; 2]) -> Result<Operands> {
        let named = |at: usize| move |error: Error| error.within(call.operand_names()[at]);
        Ok(match self.routing.memory {
            MemoryKind::Host => {
                (0..2)
                    .try_for_each(|at| validate_host_memory(buffers[at].layout(), SELECT_A_GPU).map_err(named(at)))?;
                Operands::Host(buffers)
            }
            MemoryKind::Device => {
                let (device, mut recent) = (&self.device_queue().device, RecentAllocations::default());
                let mut validate =
                    |at: usize| device.validate(buffers[at].layout(), &mut recent, |_, _| {}).map_err(named(at));
                Operands::Device([validate(0)?, validate(1)?])
            }
        })
    }

    /// `call` is what the plan does, which may be only a part of what `purpose` says.
    pub fn plan_collective(
        &self,
        call: Collective,
        operands: Operands,
        purpose: Purpose,
        deadline: Time,
    ) -> Result<Plan> {
        let memory = operands.key().0;
        let checks_itself =
            memory == MemoryKind::Device && self.device_queue().own_collectives.is_some() && !call.is_pairwise();
        // A barrier on one host reaches the GPU only to connect NCCL's reductions.
        let planning = Planning { is_warm_up: purpose == Purpose::Barrier, ..Planning::uncommitted(deadline) };
        let envelope = Envelope::of_collective(purpose, call);
        let legs = self.schedule.channels(call).into_iter().map(|(peer, direction)| {
            let kind = match memory {
                MemoryKind::Host => self.host_queue().routes.kind_for_collective(peer, call, planning),
                MemoryKind::Device => self.device_queue().routes.kind_for_collective(peer, call, planning),
            };
            let mut guarantees = self.guarantees(memory, kind, peer, direction);
            guarantees.needs_lease &= !checks_itself;
            (peer, direction, envelope.clone(), guarantees)
        });
        let (operation, signature) = (self.monitor.operation(purpose, legs)?, envelope.signature);
        let work = match operands {
            Operands::Device(buffers) => Work::Device(self.device_queue().plan_collective(
                &self.schedule,
                (call, buffers, signature),
                planning,
            )?),
            Operands::Host(buffers) => {
                let is_blocking = !matches!(purpose, Purpose::Collective { host_part: None, .. });
                let in_place = if is_blocking { InPlace::WithinHost } else { InPlace::Always };
                Work::Host(self.plan_on_host((call, buffers, signature), in_place, planning)?)
            }
        };
        Ok(Plan { operation, work, changes: self.plan_changes() })
    }

    fn plan_on_host(
        &self,
        (call, buffers @ [input, output], signature): (Collective, [Buffer; 2], u64),
        in_place: InPlace,
        planning: Planning,
    ) -> Result<Arc<HostWork>> {
        // Beside NCCL nobody is refused, since the GPU can take over.
        let others_need_mpi = self.routing.transport == Transport::Mpi && !self.monitor.topology.is_one_host();
        let mut extras = HostExtras { others_need_mpi, ..HostExtras::default() };
        let mut scratch = |bytes| {
            let memory = Arc::new(own_memory(bytes, "the reduction")?);
            extras.memory = Some(memory.clone());
            Ok::<_, Error>(host_copy::own_buffer(memory.raw()))
        };
        let stages = match (call, self.schedule.scratch_bytes(call)) {
            (Collective::ExactSum { element, .. }, _) => {
                let wide_sum = scratch(exact_sum::REDUCTION.bytes())?;
                extras.before.push(Computation::SumExactly { input, element, wide_sum });
                extras.after.push(Computation::Round { wide_sum, sum: output });
                self.schedule.stages(Collective::Reduction(exact_sum::REDUCTION), [wide_sum; 2], in_place, signature)
            }
            (_, Some(bytes)) => self.schedule.ordered_stages(call, buffers, scratch(bytes)?, signature),
            (_, None) => self.schedule.stages(call, buffers, in_place, signature),
        };
        self.host_queue().plan(stages, extras, planning)
    }
}
