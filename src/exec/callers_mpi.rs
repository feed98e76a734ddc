//! The executor's path for operations that go through the caller's MPI.
//!
//! Unless MPI takes calls from any thread, such an operation moves only while the caller is in gpuwire or in MPI. So a
//! post first finishes the operation before it, and then gives MPI all that it can.

use super::device::StreamOrder;
use super::executor::{CallTimes, Executor};
use super::planning::Plan;
use crate::clock::Time;
use crate::error::{Code, Result};
use crate::model::Origin;
use crate::mpi::Reservation;

impl Executor {
    #[inline]
    fn reserve_mpi(&self) -> Result<Option<Reservation>> {
        self.monitor().mpi.as_ref().map(|mpi| mpi.reserve()).transpose()
    }

    /// `None` if the operation needs nothing of the caller. A thread that could not move it is refused.
    #[inline]
    pub(super) fn reserve_for(&self, number: u64) -> Result<Option<Reservation>> {
        if number != self.last_posted || !self.backends.needs_caller() {
            return Ok(None);
        }
        self.monitor().verdict().and_then(|()| self.reserve_mpi())
    }

    /// Moves the operation for as long as it needs the caller. `expected` is as for `Monitor::await_operation`.
    #[inline]
    pub(super) fn drive_if_needed(&self, number: u64, expected: Option<u64>, deadline: Time) -> Result<()> {
        if self.backends.needs_caller() { self.drive_while_needed(number, expected, deadline) } else { Ok(()) }
    }

    fn drive_while_needed(&self, number: u64, expected: Option<u64>, deadline: Time) -> Result<()> {
        let Some(_reservation) = self.reserve_for(number)? else { return Ok(()) };
        self.backends.drive(expected, deadline, || !self.backends.needs_caller())
    }

    pub(super) fn post_through_mpi(
        &mut self,
        plan: &Plan,
        needs_caller: bool,
        origin: Origin,
        order: StreamOrder,
        times: CallTimes,
    ) -> Result<u64> {
        let (_reservation, deadline) = (self.reserve_mpi()?, times.deadline);
        if !needs_caller {
            return self.submit(plan, origin, order, times);
        }
        // These may say BUSY, which is too late once the operation has its number.
        if self.backends.device.is_some() || self.monitor().progress.done() < self.last_posted {
            self.await_done(self.backends.routing.memory, self.last_posted, None, deadline)?;
        }
        let held = self.backends.device.clone().zip(order.stream());
        held.iter().try_for_each(|(queue, stream)| queue.wait_stream(*stream, deadline))?;

        let number = self.submit(plan, origin, order.stream().map_or(order, StreamOrder::After), times)?;
        // The caller may next wait for its stream, where nothing would move MPI. A collective has several steps.
        let joined = held.filter(|_| matches!(order, StreamOrder::Within(_)));
        let moved = if plan.work.on_host().is_some_and(|work| work.computes_first) {
            self.compute_and_finish(number, deadline)
        } else if joined.is_some() || plan.operation.purpose.is_collective() {
            if self.finishes_at_once(number) { Ok(()) } else { self.drive_if_needed(number, Some(number), deadline) }
        } else {
            self.hand_over(deadline)
        };
        let joined = moved.and_then(|()| joined.map_or(Ok(()), |(queue, stream)| queue.streams.join(number, stream)));
        joined.map(|()| number).map_err(|error| self.monitor().fail(error))
    }

    /// The time for this rank's own work, which comes first, is not spent waiting for a peer.
    fn compute_and_finish(&self, number: u64, deadline: Time) -> Result<()> {
        let (began, progress) = (Time::now(), &self.monitor().progress);
        self.backends
            .drive(None, Time::NEVER, || progress.position().running.is_some() || progress.done() >= number)?;
        self.drive_if_needed(number, Some(number), deadline + began.elapsed())
    }

    /// What there is no time for moves in a later call.
    fn hand_over(&self, deadline: Time) -> Result<()> {
        let is_handed_over = || self.backends.host_queue().is_handed_over();
        match is_handed_over() {
            true => Ok(()),
            false => self
                .backends
                .drive(None, deadline, is_handed_over)
                .or_else(|error| if error.code == Code::Busy { Ok(()) } else { Err(error) }),
        }
    }

    /// Posts a collective in host memory and waits for it, on a transport that may be used where MPI may not.
    ///
    /// A rank that cannot call MPI tells all others, none of which can finish without it. Every rank then gets `false`,
    /// with the output spoilt, and none may use host memory's routes again.
    pub fn try_on_host(&mut self, plan: &Plan, origin: Origin, deadline: Time) -> Result<bool> {
        let needs_mpi = plan.work.on_host().is_some_and(|work| work.needs_mpi);
        let (reservation, collective) = (needs_mpi.then(|| self.reserve_mpi()), self.monitor().next_collective());
        let is_refused = matches!(reservation, Some(Err(_)));
        let empty = is_refused.then(|| plan.without_work());
        let number =
            self.submit(empty.as_ref().unwrap_or(plan), origin, StreamOrder::Alone, self.part_of_call(deadline))?;
        if is_refused {
            self.monitor().report_without_mpi(collective);
        }
        let (monitor, times) = (self.monitor(), self.part_of_call(deadline));
        let is_done = || monitor.progress.done() >= number;
        let waited = self
            .backends
            .host_queue()
            .drive(Some(number), deadline, || Ok(is_done() || monitor.is_without_mpi(collective)));
        self.confirm("wait", times, waited).map_err(|error| monitor.fail(error))?;
        let is_finished = is_done() && !is_refused;
        if !is_finished {
            self.backends.host_queue().abandon();
        }
        Ok(is_finished)
    }
}
