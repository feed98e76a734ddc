//! Carries out the collectives that take host memory on any transport, and return when they are done.

use super::state::{CallState, LocationOperands};
use crate::clock::Time;
use crate::error::Result;
use crate::exec::{Operands, own_memory};
use crate::model::exact_sum::{self, WideSum};
use crate::model::{Buffer, Collective, Element, Memory, MemoryKind, Operator, Origin, Purpose, Reduction, location};
use crate::route::device::{Device, are_pageable};
use crate::route::{host_arithmetic, host_copy};

const fn minimum(element: Element) -> Collective {
    Collective::Reduction(Reduction { count: 1, element, operator: Operator::Min })
}

const LOWEST_KEY: Collective = minimum(Element::Uint128);
/// A few milliseconds' work. A failure is noticed between such parts.
const SUMMED_AT_ONCE_BYTES: u64 = 4 << 20;

impl CallState {
    pub(super) fn run_now(
        &mut self,
        call: Collective,
        operands: &Operands,
        (purpose, origin): (Purpose, Origin),
        deadline: Time,
    ) -> Result<()> {
        let (executor, plan) = self.plan_collective(call, operands, purpose, deadline)?;
        executor.send_ahead(plan);
        executor.post_and_finish(plan, origin, deadline)
    }

    pub(super) fn barrier(&mut self, origin: Origin, deadline: Time) -> Result<()> {
        let call = Collective::Reduction(Reduction::BARRIER);
        self.run_on_host(call, &[Buffer::default(); 2], |_| Purpose::Barrier, origin, deadline)
    }

    /// Any but a location. Where it has to pass through the GPU, it goes in parts, and `purpose` gets the number of each.
    pub(super) fn run_on_host(
        &mut self,
        call: Collective,
        buffers @ [input, output]: &[Buffer; 2],
        purpose: impl Fn(u64) -> Purpose,
        origin: Origin,
        deadline: Time,
    ) -> Result<()> {
        // Until something has been posted, running out of time is only BUSY.
        self.executor.finish_all(deadline)?;
        let Collective::ExactSum { element, .. } = call else {
            return self.transfer(call, buffers, purpose, origin, deadline);
        };
        let (own, began, mut sum) = (self.own_operand(call)?, Time::now(), WideSum::ZERO);
        for skip in (0..input.bytes()).step_by(SUMMED_AT_ONCE_BYTES as usize) {
            self.executor.monitor().verdict()?;
            let bytes = (input.bytes() - skip).min(SUMMED_AT_ONCE_BYTES);
            host_arithmetic::add_exactly(&mut sum, input, element, skip, bytes);
        }
        host_arithmetic::write_wide_sum(&own, &sum);
        // The time for this rank's own additions is not spent waiting for a peer.
        let (reduction, deadline) = (Collective::Reduction(exact_sum::REDUCTION), deadline + began.elapsed());
        self.transfer(reduction, &[own; 2], purpose, origin, deadline)?;
        host_copy::write_words(output, &[host_arithmetic::read_wide_sum(&own).round().to_bits()]);
        Ok(())
    }

    /// Finds the location of an extreme. `checked` gives the operands, unless the last such call had the same.
    pub(super) fn locate(
        &mut self,
        operator: Operator,
        addresses: [u64; 2],
        checked: impl FnOnce() -> Result<[Buffer; 2]>,
        purpose: impl Fn(u64) -> Purpose,
        deadline: Time,
    ) -> Result<()> {
        let operands = match self.last_location.take().filter(|last| last.addresses == Some(addresses)) {
            Some(last) => last,
            None => {
                let (callers, key) = (checked()?, self.own_operand(Collective::Location(operator))?);
                Box::new(LocationOperands {
                    addresses: are_pageable(&callers).then_some(addresses),
                    callers,
                    keys: [key; 2],
                })
            }
        };
        let LocationOperands { callers: callers @ [value, at], keys: keys @ [key, _], .. } = &*operands;
        self.executor.finish_all(deadline)?;
        let [[own_value], [own_at]] = callers.each_ref().map(host_copy::read_words);
        let own = location::key(f64::from_bits(own_value), own_at as i64, operator);
        host_copy::write_words(key, &[own as u64, (own >> 64) as u64]);
        self.transfer(LOWEST_KEY, keys, purpose, Origin::Call, deadline)?;
        let [low, high] = host_copy::read_words(key).map(u128::from);
        let (extreme, found_at) = location::value_and_location(high << 64 | low, operator);
        host_copy::write_words(value, &[extreme.to_bits()]);
        host_copy::write_words(at, &[found_at as u64]);
        self.last_location = Some(operands);
        Ok(())
    }

    /// No operation holds it once a blocking call has returned, and the engine has been seen to be quiet.
    fn own_operand(&mut self, call: Collective) -> Result<Buffer> {
        let memory = match &mut self.own_operand {
            Some(memory) => memory,
            none => none.insert(own_memory(exact_sum::REDUCTION.bytes(), "the reduction")?),
        };
        Ok(host_copy::own_buffer(memory.raw()).part(0, call.block_bytes()))
    }

    fn transfer(
        &mut self,
        call: Collective,
        buffers: &[Buffer; 2],
        purpose: impl Fn(u64) -> Purpose,
        mut origin: Origin,
        deadline: Time,
    ) -> Result<()> {
        // As `run_now`, without copying the operands: that is a tenth of finding a location.
        let addresses = buffers.each_ref().map(|buffer| buffer.layout().address);
        if let Some((executor, plan)) = self.checked_on_host(call, purpose(0), addresses) {
            executor.send_ahead(plan);
            return executor.post_and_finish(plan, origin, deadline);
        }
        let Some(device) = self.executor.backends.staging_device().cloned() else {
            return self.run_now(call, &Operands::Host(*buffers), (purpose(0), origin), deadline);
        };
        if self.executor.backends.routing.carries(MemoryKind::Host) && !self.has_lost_mpi {
            if self.try_through_mpi(call, buffers, (purpose(0), origin), deadline)? {
                return Ok(());
            }
            origin = Origin::SameCall;
        }
        if call != LOWEST_KEY {
            return self.pass_through_gpu(&device, call, buffers, (&purpose, origin), deadline);
        }
        // NCCL has no type as wide as a key. So the high words go first, and then the low words of those that won.
        let (key, [own_low, own_high]) = (&buffers[1], host_copy::read_words(&buffers[1]));
        let (low, high, lowest_word) = (key.part(0, 8), key.part(8, 8), minimum(Element::Uint64));
        self.pass_through_gpu(&device, lowest_word, &[high; 2], (&purpose, origin), deadline)?;
        host_copy::write_words(&low, &[if host_copy::read_words(&high) == [own_high] { own_low } else { u64::MAX }]);
        self.pass_through_gpu(&device, lowest_word, &[low; 2], (&|_| purpose(1), Origin::SameCall), deadline)
    }

    /// Beside NCCL, which takes over for good once some rank cannot call MPI. The input is then as it was.
    fn try_through_mpi(
        &mut self,
        call: Collective,
        buffers: &[Buffer; 2],
        (purpose, origin): (Purpose, Origin),
        deadline: Time,
    ) -> Result<bool> {
        let bytes = if buffers[0].layout() == buffers[1].layout() { buffers[0].bytes() } else { 0 };
        let copy = own_memory(bytes, "the reduction")?;
        let input = copy.raw().slice(0, bytes);
        host_copy::pack(&buffers[0], 0, input);
        let (executor, plan) = self.plan_collective(call, &Operands::Host(*buffers), purpose, deadline)?;
        self.has_lost_mpi = !executor.try_on_host(plan, origin, deadline)?;
        if self.has_lost_mpi {
            host_copy::unpack(input, &buffers[1], 0);
            log::info!("a rank cannot call MPI here, so collectives in host memory pass through the GPU from now on");
        }
        Ok(!self.has_lost_mpi)
    }

    fn pass_through_gpu(
        &mut self,
        device: &Device,
        call: Collective,
        buffers: &[Buffer; 2],
        (purpose, origin): (&dyn Fn(u64) -> Purpose, Origin),
        deadline: Time,
    ) -> Result<()> {
        let (topology, bounce) = (&device.monitor.topology, device.bounce.raw());
        let blocks = call.blocks(topology.rank, topology.size());
        // A reduction works in place.
        let offsets = [0, if matches!(call, Collective::Reduction(_)) { 0 } else { bounce.bytes() / 2 }];
        for (part, (skip, piece)) in (0..).zip(call.pieces(topology.size(), bounce.bytes() - offsets[1])) {
            let callers = [0, 1].map(|at| buffers[at].part_of_each(blocks[at], skip, piece.block_bytes()));
            let ours = [0, 1].map(|at| device.bounce_buffer(bounce.bytes()).part(offsets[at], callers[at].bytes()));
            host_copy::pack(&callers[0], 0, bounce.slice(offsets[0], callers[0].bytes()));
            let origin = if part == 0 { origin } else { Origin::SameCall };
            self.run_now(piece, &Operands::Device(ours), (purpose(part), origin), deadline)?;
            host_copy::unpack(bounce.slice(offsets[1], callers[1].bytes()), &callers[1], 0);
        }
        Ok(())
    }
}
