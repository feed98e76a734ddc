//! Reductions, the barrier, and warming up every pair.

use super::communicator::Communicator;
use super::state::CallState;
use crate::clock::Time;
use crate::error::{Code, Error, Result};
use crate::exec::{Executor, Operands, Plan, StreamOrder};
use crate::gpu::nccl::sizes_for_every_algorithm;
use crate::gpu::{Driver, Stream};
use crate::model::{Buffer, Element, Memory, MemoryKind, Origin, Purpose, Reduction};
use crate::os::bytes::HeapBytes;
use crate::route::device::{Device, ValidStream, validate_host_memory};
use crate::route::host_copy;

/// A time loop repeats the same few reductions, which are then planned only once.
const REMEMBERED: usize = 8;

impl Communicator {
    /// `operands` is asked for only on a live communicator, whose failure is the more important news.
    pub fn allreduce(
        &self,
        reduction: Reduction,
        addresses: [u64; 2],
        operands: impl FnOnce() -> Result<[Buffer; 2]>,
        stream: Stream,
    ) -> Result<()> {
        self.shared.call(|state| {
            let purpose = Purpose::Reduction { reduction, host_part: None };
            if let Some(plan) = state.send_ahead(reduction, purpose, addresses, stream) {
                let (CallState { executor, reductions, .. }, order) =
                    (state, StreamOrder::Within(ValidStream { stream, id: 0 }));
                return executor.post(&reductions[plan].1, Origin::Call, order, executor.begin()?).map(drop);
            }
            let times = state.executor.begin()?;
            let operands = state.executor.backends.validate_operands(operands()?)?;
            let order = StreamOrder::Within(state.executor.validate_stream(stream)?);
            let (executor, plan) = state.plan_reduction(reduction, &operands, purpose, times.deadline)?;
            executor.post(plan, Origin::Call, order, times).map(drop)
        })
    }

    pub fn allreduce_host(
        &self,
        reduction: Reduction,
        addresses: [u64; 2],
        operands: impl Fn() -> Result<[Buffer; 2]>,
    ) -> Result<()> {
        let validate = |buffers: &[Buffer; 2]| {
            let remedy = "but this call takes host memory; use gpuwire_allreduce";
            buffers.iter().try_for_each(|buffer| validate_host_memory(buffer.layout(), remedy))
        };
        let outcome = self.shared.call(|state| {
            let purpose = |part| Purpose::Reduction { reduction, host_part: Some(part) };
            if let Some(plan) = state.send_ahead(reduction, purpose(0), addresses, Stream::NULL) {
                let CallState { executor, reductions, .. } = state;
                return executor.post_and_finish(&reductions[plan].1, Origin::Call, executor.begin()?.deadline);
            }
            let deadline = state.executor.begin()?.deadline;
            // Buffers are large, so they are borrowed where they lie.
            let operands = operands();
            let buffers = operands.as_ref().map_err(Error::clone)?;
            validate(buffers)?;
            state.reduce_host_memory(reduction, buffers, purpose, Origin::Call, deadline)
        });
        outcome.inspect_err(|error| {
            // A refusal changes nothing, and may be a forked child's, which must not ask CUDA about the operands.
            let is_busy = error.code == Code::Busy;
            if (is_busy || !error.code.leaves_usable())
                && let Ok(buffers @ [input, output]) = &operands()
                && validate(buffers).is_ok()
                // After BUSY the input is needed again.
                && !(is_busy && input.layout() == output.layout())
            {
                self.spoil(output, reduction.element);
            }
        })
    }

    /// Leaves NaN in a failed reduction's result, so that a program which ignores the status has no plausible number.
    #[cold]
    fn spoil(&self, output: &Buffer, element: Element) {
        let _ = self.shared.call(|state| {
            state.executor.backends.await_host_copies();
            host_copy::fill_with_nan(output, element);
            Ok(())
        });
    }

    pub fn barrier(&self) -> Result<()> {
        self.shared.call(|state| state.barrier(Origin::Call, state.executor.begin()?.deadline))
    }

    pub fn warm_up_all(&self) -> Result<()> {
        self.shared.call(|state| {
            let deadline = state.executor.begin()?.deadline;
            // BUSY must come before the first part is posted, or calling again would post that part twice.
            state.executor.finish(state.executor.last_posted, deadline)?;
            state.executor.warm_up((0..self.size()).collect(), deadline)?;
            let Some(device) = state.executor.backends.reducing_device() else {
                return state.barrier(Origin::SameCall, deadline);
            };
            sizes_for_every_algorithm(device.bounce.bytes).into_iter().try_for_each(|bytes| {
                let reduction = Reduction { count: bytes / Reduction::BARRIER.element.bytes(), ..Reduction::BARRIER };
                state.reduce_in_bounce_buffer(&device, reduction, (Purpose::Barrier, Origin::SameCall), deadline)
            })
        })
    }
}

impl CallState {
    /// Begins a reduction in host memory whose plan is remembered, and gives that plan's index. Its arguments have passed
    /// their checks before, and the addresses cannot be a GPU's by now while CUDA is not even loaded.
    #[inline]
    fn send_ahead(
        &mut self,
        reduction: Reduction,
        purpose: Purpose,
        addresses: [u64; 2],
        stream: Stream,
    ) -> Option<usize> {
        let key = (reduction, purpose, (MemoryKind::Host, addresses));
        let index = self.reductions.iter().rposition(|(known, _)| *known == key)?;
        let is_checked = stream == Stream::NULL && matches!(Driver::in_use(), Ok(None));
        (is_checked && self.executor.send_ahead(&self.reductions[index].1)).then_some(index)
    }

    fn plan_reduction(
        &mut self,
        reduction: Reduction,
        operands: &Operands,
        purpose: Purpose,
        deadline: Time,
    ) -> Result<(&mut Executor, &Plan)> {
        let key = (reduction, purpose, operands.key());
        match self.reductions.iter().rposition(|(known, _)| *known == key) {
            Some(index) => self.reductions[index..].rotate_left(1),
            None => {
                self.reductions
                    .push((key, self.executor.backends.plan_reduction(reduction, *operands, purpose, deadline)?));
                self.reductions.drain(..self.reductions.len().saturating_sub(REMEMBERED));
            }
        }
        Ok((&mut self.executor, &self.reductions[self.reductions.len() - 1].1))
    }

    fn reduce_now(
        &mut self,
        reduction: Reduction,
        operands: &Operands,
        (purpose, origin): (Purpose, Origin),
        deadline: Time,
    ) -> Result<()> {
        let (executor, plan) = self.plan_reduction(reduction, operands, purpose, deadline)?;
        executor.post_and_finish(plan, origin, deadline)
    }

    fn reduce_in_bounce_buffer(
        &mut self,
        device: &Device,
        reduction: Reduction,
        purpose: (Purpose, Origin),
        deadline: Time,
    ) -> Result<()> {
        self.reduce_now(reduction, &Operands::Device([device.bounce_buffer(reduction.bytes()); 2]), purpose, deadline)
    }

    fn barrier(&mut self, origin: Origin, deadline: Time) -> Result<()> {
        self.reduce_host_memory(Reduction::BARRIER, &[Buffer::default(); 2], |_| Purpose::Barrier, origin, deadline)
    }

    /// Beside NCCL, which takes over for good once some rank cannot call MPI. The input is then as it was.
    fn try_through_mpi(
        &mut self,
        reduction: Reduction,
        buffers: &[Buffer; 2],
        (purpose, origin): (Purpose, Origin),
        deadline: Time,
    ) -> Result<bool> {
        let bytes = if buffers[0].layout() == buffers[1].layout() { reduction.bytes() } else { 0 };
        let copy = HeapBytes::new(bytes).ok_or_else(|| Error::unsupported("there is no memory for the reduction"))?;
        let input = copy.raw().slice(0, bytes);
        host_copy::pack(&buffers[0], 0, input);
        let (executor, plan) = self.plan_reduction(reduction, &Operands::Host(*buffers), purpose, deadline)?;
        self.has_lost_mpi = !executor.try_to_reduce(plan, origin, deadline)?;
        if self.has_lost_mpi {
            host_copy::unpack(input, &buffers[1], 0);
            log::info!("a rank cannot call MPI here, so reductions in host memory pass through the GPU from now on");
        }
        Ok(!self.has_lost_mpi)
    }

    /// Where it has to pass through the GPU, it goes in parts, and `purpose` gets the number of each.
    fn reduce_host_memory(
        &mut self,
        reduction: Reduction,
        buffers: &[Buffer; 2],
        purpose: impl Fn(u64) -> Purpose,
        mut origin: Origin,
        deadline: Time,
    ) -> Result<()> {
        // Until something has been posted, running out of time is only BUSY.
        self.executor.finish(self.executor.last_posted, deadline)?;
        let Some(device) = self.executor.backends.staging_device() else {
            return self.reduce_now(reduction, &Operands::Host(*buffers), (purpose(0), origin), deadline);
        };
        if self.executor.backends.routing.carries(MemoryKind::Host) && !self.has_lost_mpi {
            if self.try_through_mpi(reduction, buffers, (purpose(0), origin), deadline)? {
                return Ok(());
            }
            origin = Origin::SameCall;
        }
        let bounce = device.bounce.raw();
        for part in 0..reduction.bytes().div_ceil(bounce.bytes()).max(1) {
            let skip = part * bounce.bytes();
            let staged = bounce.slice(0, (reduction.bytes() - skip).min(bounce.bytes()));
            host_copy::pack(&buffers[0], skip, staged);
            let piece = Reduction { count: staged.bytes() / reduction.element.bytes(), ..reduction };
            let origin = if part == 0 { origin } else { Origin::SameCall };
            self.reduce_in_bounce_buffer(&device, piece, (purpose(part), origin), deadline)?;
            host_copy::unpack(staged, &buffers[1], skip);
        }
        Ok(())
    }
}
