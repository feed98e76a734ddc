//! Operations on a stream that is capturing a graph of the caller's.

use super::backends::Backends;
use super::collective_planning::Operands;
use super::device::{CapturedEnd, CapturedWork, DeviceWork, StreamOrder};
use super::executor::Executor;
use super::messages::Messages;
use super::planning::Plan;
use crate::Rank;
use crate::clock::{self, Time};
use crate::error::{Error, Result};
use crate::gpu::{Capture, Stream};
use crate::matching::{Guarantees, Operation};
use crate::model::{Collective, Direction, Envelope, GroupLabel, Origin, Purpose};
use crate::route::{Planning, RouteKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The form in which an operation goes into graphs.
#[derive(Clone)]
pub struct CapturedPlan {
    work: Arc<CapturedWork>,
    /// Channels with peers on this host, on a route where a replay could meet another operation.
    shared: Arc<[(Rank, Direction)]>,
    is_pairwise: bool,
    /// An upload was pending when it was made. Later ones are other plans', and may be stuck behind an operation.
    awaits_uploads: Arc<AtomicBool>,
}

/// A leg of an operation, and its route.
type RoutedLeg = (Rank, Direction, RouteKind);

impl Backends {
    /// `operation` is the ordinary form. `plan` gets what is to be planned with.
    fn plan_captured(
        &self,
        (operation, legs): (&Operation, Vec<RoutedLeg>),
        group: &GroupLabel,
        deadline: Time,
        plan: impl FnOnce(Planning) -> Result<DeviceWork>,
    ) -> Result<CapturedPlan> {
        let queue = self.device_queue();
        legs.iter().try_for_each(|&(peer, _, kind)| queue.routes.route(kind).check_capture(peer))?;
        queue.device.prepare_for_replays(deadline)?;
        let id = self.monitor.add_captured(operation, group);
        let plan = plan(Planning { captured: id.get(), ..Planning::uncommitted(deadline) })?.plan;
        let is_shared = |&(peer, _, kind): &RoutedLeg| {
            self.monitor.topology.is_local(peer) && queue.routes.route(kind).capabilities().mixes_replays_with_posts
        };
        let shared = legs.into_iter().filter(is_shared).map(|(peer, direction, _)| (peer, direction)).collect();
        let is_pairwise = operation.purpose.is_pairwise();
        let awaits_uploads = Arc::new(queue.device.has_pending_upload().into());
        Ok(CapturedPlan { work: Arc::new(CapturedWork { plan, _id: id }), shared, is_pairwise, awaits_uploads })
    }

    /// `committed` is the plan of these messages.
    pub fn plan_captured_exchange(
        &self,
        messages: &Messages,
        committed: &Plan,
        group: &GroupLabel,
        deadline: Time,
    ) -> Result<CapturedPlan> {
        let (queue, (stages, extras)) = (self.device_queue(), self.sort_again(messages, committed, deadline)?);
        let legs = stages[0].flows().map(|(direction, flow)| {
            (flow.peer, direction, queue.routes.kind_for(flow.peer, Some(&flow.buffers), true))
        });
        self.plan_captured((&committed.operation, legs.collect()), group, deadline, |planning| {
            queue.plan(stages, true, extras, planning)
        })
    }

    pub fn plan_captured_collective(
        &self,
        call: Collective,
        operands: Operands,
        purpose: Purpose,
        deadline: Time,
    ) -> Result<CapturedPlan> {
        let (queue, Operands::Device(buffers)) = (self.device_queue(), operands) else {
            unreachable!("only device memory has streams")
        };
        if !self.routing.can_capture_collectives() {
            return Err(Error::unsupported(
                "a collective cannot be captured on the mpi transport, since the host moves its data; end the capture \
                 before it, or give each rank a GPU of its own, for nccl",
            ));
        }
        let ordinary = self.plan_collective(call, operands, purpose, deadline)?;
        let selecting = Planning { captured: 1, ..Planning::uncommitted(deadline) };
        let legs = self.schedule.channels(call).into_iter();
        let legs =
            legs.map(|(peer, direction)| (peer, direction, queue.routes.kind_for_collective(peer, call, selecting)));
        let signature = Envelope::of_collective(purpose, call).signature;
        self.plan_captured((&ordinary.operation, legs.collect()), &GroupLabel::default(), deadline, |planning| {
            queue.plan_collective(&self.schedule, (call, buffers, signature), planning)
        })
    }
}

impl Executor {
    /// Tells the peers whose channels are shared with replays from now on. A peer that posts there instead then meets a
    /// mismatch, and never a replay's bytes. It waits for nobody.
    fn share_channels(&mut self, plan: &CapturedPlan, deadline: Time) -> Result<()> {
        let (monitor, shared) = (self.monitor(), &self.backends.device_queue().device.shared_with_replays);
        let is_new = |&(peer, direction): &(Rank, Direction)| match plan.is_pairwise {
            true => !shared.has_channel(peer, direction),
            false => monitor.topology.is_one_host() && !shared.has_collectives(),
        };
        let channels = Vec::from_iter(plan.shared.iter().copied().filter(is_new));
        if channels.is_empty() {
            return Ok(());
        }
        let purpose = Purpose::Capture { is_pairwise: plan.is_pairwise };
        let leg = |&(peer, direction)| (peer, direction, Envelope::new(purpose, Vec::new()), Guarantees::default());
        monitor.enter(&monitor.operation(purpose, channels.iter().map(leg))?, Origin::Call, deadline)?;
        if plan.is_pairwise {
            shared.add_channels(&channels)
        } else {
            shared.add_collectives()
        }
        Ok(())
    }

    pub fn capture(
        &mut self,
        plan: &CapturedPlan,
        capture: Capture,
        order: StreamOrder,
        deadline: Time,
    ) -> Result<CapturedEnd> {
        if plan.awaits_uploads.load(Relaxed) {
            self.backends.device_queue().device.finish_uploads(deadline)?;
            plan.awaits_uploads.store(false, Relaxed);
        }
        self.share_channels(plan, deadline)?;
        let queue = self.backends.device_queue();
        // Part of the operation may be in the graph by now, so no error can leave the communicator usable.
        let added = queue.graphs.add((&plan.work, queue.retained()), (capture, order), deadline);
        added.map_err(|error| self.monitor().fail(error))
    }

    /// Waits for the replays that have been launched. Nothing tells in which streams, so that is for all of the GPU's work.
    pub(super) fn await_replays(&mut self, deadline: Time) -> Result<()> {
        if self.backends.device.as_ref().is_some_and(|queue| queue.graphs.is_any_alive()) {
            let job = self.plan_in_background(|backends| backends.device_queue().device.context.synchronize())?;
            // It is refused during a capture, and the monitor finds a fault in the context by itself.
            self.monitor().await_own(deadline, || Ok(job.take().is_some()), clock::pause)?;
        }
        self.monitor().await_own(deadline, || Ok(self.monitor().replay_log.is_idle()), clock::pause)
    }

    pub fn join_captured(&self, end: &CapturedEnd, stream: Stream) -> Result<()> {
        self.backends.device_queue().graphs.join(end, stream)
    }
}
