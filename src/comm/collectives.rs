//! The collectives, the barrier, and warming up every pair.

use super::communicator::Communicator;
use super::state::CallState;
use crate::error::{Code, Error, Result};
use crate::exec::{Executor, OperandPlace, Operands, Plan, StreamOrder};
use crate::gpu::Stream;
use crate::gpu::nccl::sizes_for_every_algorithm;
use crate::model::{Buffer, Collective, Element, Memory, MemoryKind, Origin, Purpose, Reduction};
use crate::route::device::{ValidStream, validate_host_memory};
use crate::route::host_copy;

fn validate_on_host(call: Collective, buffers: &[Buffer; 2]) -> Result<()> {
    let remedy = "but this call takes host memory";
    buffers.iter().try_for_each(|buffer| validate_host_memory(buffer.layout(), remedy)).map_err(|error| match call {
        Collective::Location(_) => error,
        _ => Error { text: format!("{}; use {}", error.text, call.function(false)), ..error },
    })
}

impl Communicator {
    /// `operands` is asked for only on a live communicator, whose failure is the more important news.
    pub fn collective(
        &self,
        call: Collective,
        addresses: [u64; 2],
        operands: impl FnOnce() -> Result<[Buffer; 2]>,
        stream: Stream,
    ) -> Result<()> {
        self.shared.call(|state| {
            let purpose = Purpose::Collective { call: call.as_agreed(), host_part: None };
            let is_on_host = state.executor.backends.routing.memory == MemoryKind::Host && stream == Stream::NULL;
            if is_on_host && let Some((executor, plan)) = state.checked_on_host(call, purpose, addresses) {
                executor.send_ahead(plan);
                let order = StreamOrder::Within(ValidStream { stream, id: 0, capture: None });
                return executor.post(plan, Origin::Call, order, executor.begin()?).map(drop);
            }
            let (times, stream) = (state.executor.begin()?, state.executor.validate_stream(stream)?);
            let order = StreamOrder::Within(stream);
            if let Some(capture) = stream.capture {
                let operands = state.executor.backends.validate_operands(call, operands()?)?;
                let plan = state.plan_captured_collective(call, &operands, purpose, times.deadline)?;
                return state.executor.capture(&plan, capture, order, times.deadline).map(drop);
            }
            let key = (call, purpose, (MemoryKind::Device, addresses));
            let known = state.collectives.iter().rposition(|known| known.key == key);
            if known.is_some_and(|index| state.collectives[index].plan.is_queued_by_worker()) {
                state.executor.start_early(order);
            }
            let post = || {
                if let Some((executor, plan)) = known.and_then(|index| state.checked_on_device(index, addresses)) {
                    return executor.post(plan, Origin::Call, order, times).map(drop);
                }
                let operands = state.executor.backends.validate_operands(call, operands()?)?;
                let (executor, plan) = state.plan_collective(call, &operands, purpose, times.deadline)?;
                executor.post(plan, Origin::Call, order, times).map(drop)
            };
            post().map_err(|error| state.executor.withdraw_early_start(error, times.deadline))
        })
    }

    pub fn collective_on_host(
        &self,
        call: Collective,
        addresses: [u64; 2],
        operands: impl Fn() -> Result<[Buffer; 2]>,
    ) -> Result<()> {
        let outcome = self.shared.call(|state| {
            let purpose = |part| Purpose::Collective { call: call.as_agreed(), host_part: Some(part) };
            if let Some((executor, plan)) = state.checked_on_host(call, purpose(0), addresses) {
                let (has_begun, deadline) = (executor.send_ahead(plan), executor.begin()?.deadline);
                if !has_begun {
                    executor.finish_all(deadline)?;
                }
                return executor.post_and_finish(plan, Origin::Call, deadline);
            }
            let deadline = state.executor.begin()?.deadline;
            if let Collective::Location(operator) = call {
                let checked = || operands().and_then(|buffers| validate_on_host(call, &buffers).map(|()| buffers));
                return state.locate(operator, addresses, checked, purpose, deadline);
            }
            // Buffers are large, so they are borrowed where they lie.
            let operands = operands();
            let buffers = operands.as_ref().map_err(Error::clone)?;
            validate_on_host(call, buffers)?;
            state.run_on_host(call, buffers, purpose, Origin::Call, deadline)
        });
        outcome.inspect_err(|error| {
            // A refusal changes nothing, and may be a forked child's, which must not ask CUDA about the operands.
            if (error.code == Code::Busy || !error.code.leaves_usable())
                && let Ok(buffers) = &operands()
                && validate_on_host(call, buffers).is_ok()
            {
                self.spoil(call, buffers, error.code == Code::Busy);
            }
        })
    }

    /// Leaves NaN in a failed reduction's result, so that a program which ignores the status has no plausible number.
    #[cold]
    fn spoil(&self, call: Collective, [input, output]: &[Buffer; 2], is_input_needed_again: bool) {
        let result = match call {
            Collective::Reduction(Reduction { element, .. }) => Some((output, element)),
            Collective::ExactSum { .. } => Some((output, Element::Float64)),
            Collective::Location(_) => Some((input, Element::Float64)),
            Collective::Broadcast { .. } | Collective::Allgather { .. } | Collective::Alltoall { .. } => None,
        };
        let result = result.filter(|(result, _)| !(is_input_needed_again && result.layout() == input.layout()));
        let _ = self.shared.call(|state| {
            state.executor.backends.await_host_copies();
            result.into_iter().for_each(|(result, element)| host_copy::fill_with_nan(result, element));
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
            let Some(device) = state.executor.backends.reducing_device().cloned() else {
                return state.barrier(Origin::SameCall, deadline);
            };
            let mut run = |call, buffers| {
                state.run_now(call, &Operands::Device(buffers), (Purpose::Barrier, Origin::SameCall), deadline)
            };
            // Between hosts NCCL has an algorithm for small allgathers alone, and they carry small broadcasts too.
            let topology = &device.monitor.topology;
            if !topology.is_one_host() {
                let all = device.bounce_buffer(topology.size().into());
                run(Collective::Allgather { bytes: 1 }, [all.part(topology.rank.into(), 1), all])?;
            }
            sizes_for_every_algorithm(device.bounce.bytes).into_iter().try_for_each(|bytes| {
                let reduction = Reduction { count: bytes / Reduction::BARRIER.element.bytes(), ..Reduction::BARRIER };
                run(Collective::Reduction(reduction), [device.bounce_buffer(bytes); 2])
            })
        })
    }
}

impl CallState {
    /// The remembered plan at `index`, if its operands in device memory need no further checks.
    #[inline]
    fn checked_on_device(&mut self, index: usize, addresses: [u64; 2]) -> Option<(&mut Executor, &Plan)> {
        let (known, backends) = (&self.collectives[index], &self.executor.backends);
        if !backends.is_up_to_date(&known.plan) || !backends.are_still_in(known.place, addresses) {
            return None;
        }
        self.collectives[index..].rotate_left(1);
        Some((&mut self.executor, &self.collectives.last()?.plan))
    }

    /// The remembered plan of a collective in host memory whose arguments need no further checks.
    #[inline]
    pub(super) fn checked_on_host(
        &mut self,
        call: Collective,
        purpose: Purpose,
        addresses: [u64; 2],
    ) -> Option<(&mut Executor, &Plan)> {
        // A location travels as a key of our own.
        if matches!(call, Collective::Location(_)) || self.executor.backends.staging_device().is_some() {
            return None;
        }
        let key = (call, purpose, (MemoryKind::Host, addresses));
        let known = self.collectives.iter().rfind(|known| known.key == key)?;
        (known.place == OperandPlace::Pageable).then_some((&mut self.executor, &known.plan))
    }
}
