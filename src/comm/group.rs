//! Groups: building, committing and posting them.

use super::communicator::Communicator;
use super::state::{CallState, GroupContents, Preparation, Shared};
use crate::Rank;
use crate::clock::Time;
use crate::error::{Code, Error, Result};
use crate::exec::{CallTimes, Executor, StreamOrder};
use crate::gpu::{Capture, Stream};
use crate::model::{Buffer, Detail, Direction, MemoryKind, Message, Name, Origin};
use crate::route::device::ValidStream;
use crate::timing::PLANNING_PER_MESSAGE;
use std::sync::Arc;

/// Planning takes a microsecond or two a message. A group with more is planned in the background, so that its caller
/// can return in time.
const MAX_MESSAGES_PLANNED_AT_ONCE: usize = 1 << 17;
const PLANNING: &str = "a large group is being planned";

pub struct Group {
    shared: Shared,
    slot: usize,
}

impl Communicator {
    pub fn group(&self) -> Result<Group> {
        self.shared.call(|CallState { groups, free_groups, .. }| {
            let slot = free_groups.pop().unwrap_or_else(|| {
                groups.push(GroupContents::default());
                groups.len() - 1
            });
            Ok(Group { shared: self.shared.clone(), slot })
        })
    }
}

impl GroupContents {
    fn is_committed(&self) -> bool {
        matches!(self.preparation, Preparation::Committing(_) | Preparation::Committed(_))
    }

    /// For a refusal of the messages as a whole, whose usual cause is a missing clear.
    #[cold]
    fn explain(&self, mut error: Error) -> Error {
        if error.code == Code::Argument && self.label.has_grown {
            error.text += "; the group still holds the messages of its earlier posts: call gpuwire_group_clear before \
                           adding the next ones, or add them once and only post again";
        }
        error
    }

    #[cold]
    fn name_in(&self, error: Error) -> Error {
        match &self.label.name {
            Some(name) if error.code.leaves_usable() => error.within(format_args!("group {name}")),
            _ => error,
        }
    }

    fn is_large(&self) -> bool {
        self.messages.planning_cost() > MAX_MESSAGES_PLANNED_AT_ONCE
    }

    fn add(
        &mut self,
        executor: &Executor,
        peer: Result<Option<Rank>>,
        message: impl FnOnce(Rank) -> Result<(Message<Buffer>, Option<Detail<Buffer>>)>,
    ) -> Result<()> {
        if self.is_committed() {
            return Err(Error::argument("the group is committed; clear it before adding messages"));
        }
        let Some(peer) = peer? else { return Ok(()) };
        let messages = Arc::get_mut(&mut self.messages)
            .ok_or_else(|| Error::new(Code::Busy, "the group is still being planned for its last post or commit"))?;
        let (message, detail) = message(peer)?;
        messages.add(&executor.backends, message, detail)?;
        (self.preparation, self.label.has_grown) = (Preparation::None, self.has_posted);
        Ok(())
    }

    /// An uncommitted group means whatever memory is at its addresses now. A committed one is tied to its allocations.
    fn check_allocations(&mut self, executor: &Executor) -> Result<()> {
        let Some(address) = self.messages.freed_address(&executor.backends)? else { return Ok(()) };
        if self.is_committed() {
            return Err(Error::argument(format!(
                "the buffer at {address:#x} has been freed since the group was committed; \
                 clear the group and commit it again, here and on its peers"
            )));
        }
        self.messages = Arc::new(self.messages.validated_again(&executor.backends)?);
        self.preparation = Preparation::None;
        Ok(())
    }

    /// Takes in the result of a job in the background, if there is one. After BUSY the job is still there.
    fn await_plan(&mut self, executor: &Executor, deadline: Time) -> Result<()> {
        let (Preparation::Planning(job) | Preparation::Committing(job)) = &self.preparation else { return Ok(()) };
        let (plan, is_committed) =
            (executor.monitor().await_local(PLANNING, deadline, || job.take())?, self.is_committed());
        self.preparation = Preparation::None;
        self.preparation = if is_committed { Preparation::Committed(plan?) } else { Preparation::Planned(plan?) };
        Ok(())
    }

    /// A capture can change what other operations must send.
    #[cold]
    fn plan_again(&mut self, executor: &mut Executor, deadline: Time) -> Result<()> {
        self.preparation = match &self.preparation {
            Preparation::Committed(plan) if self.is_large() => {
                let (messages, plan) = (self.messages.clone(), plan.clone());
                Preparation::Committing(executor.plan_in_background(move |backends| {
                    // Without a plan the group would no longer be committed, unlike its peers'.
                    backends
                        .plan_commit_again(&messages, &plan, Time::NEVER)
                        .map_err(|error| backends.monitor.fail(error))
                })?)
            }
            Preparation::Committed(plan) => {
                Preparation::Committed(executor.backends.plan_commit_again(&self.messages, plan, deadline)?)
            }
            _ => Preparation::None,
        };
        Ok(())
    }

    fn capture(
        &mut self,
        executor: &mut Executor,
        (capture, order): (Capture, StreamOrder),
        deadline: Time,
    ) -> Result<()> {
        if self.is_large() {
            return Err(Error::unsupported(format!(
                "a group of over {MAX_MESSAGES_PLANNED_AT_ONCE} messages, or 8 times as many indices, cannot be captured; \
                 split it, or end the capture before this call"
            )));
        }
        let Preparation::Committed(committed) = &self.preparation else {
            return Err(Error::argument(
                "the stream is capturing a CUDA graph, which only a committed group can be part of; first call \
                 gpuwire_group_commit, here and on its peers",
            ));
        };
        let plan = match &mut self.captured {
            Some(plan) => plan,
            none => none.insert(executor.backends.plan_captured_exchange(
                &self.messages,
                committed,
                &self.label,
                deadline,
            )?),
        };
        self.last_captured = Some(executor.capture(plan, capture, order, deadline)?);
        Ok(())
    }

    #[inline]
    fn refuse_wait_for_capture(&self, executor: &Executor) -> Result<()> {
        match self.last_captured {
            Some(_) if executor.monitor().is_failing() => executor.monitor().verdict(),
            Some(_) => Err(Error::argument(
                "the group was last posted into a CUDA graph, whose replays it does not follow; call gpuwire_wait_stream \
                 on the stream in which the graph is launched",
            )),
            None => Ok(()),
        }
    }

    /// With no GPU, a plan has no allocations to check, and is never out of date.
    fn is_ready_on_host(&self, executor: &Executor) -> bool {
        executor.backends.routing.memory == MemoryKind::Host
            && matches!(self.preparation, Preparation::Planned(_) | Preparation::Committed(_))
    }

    fn plan(&mut self, executor: &mut Executor, deadline: Time) -> Result<()> {
        self.await_plan(executor, deadline)?;
        if let Preparation::Planned(plan) | Preparation::Committed(plan) = &self.preparation {
            if executor.backends.is_up_to_date(plan) {
                return Ok(());
            }
            self.plan_again(executor, deadline)?;
        }
        if matches!(self.preparation, Preparation::None) {
            self.preparation = if self.is_large() {
                let messages = self.messages.clone();
                Preparation::Planning(
                    executor.plan_in_background(move |backends| backends.plan_exchange(&messages, Time::NEVER))?,
                )
            } else {
                Preparation::Planned(executor.plan_exchange(&self.messages, deadline)?)
            };
        }
        self.await_plan(executor, deadline)
    }

    #[inline]
    fn post(&mut self, executor: &mut Executor, order: StreamOrder, times: CallTimes) -> Result<()> {
        if !self.is_ready_on_host(executor) {
            let planned = self.check_allocations(executor).and_then(|()| self.plan(executor, times.deadline));
            planned.map_err(|error| self.explain(error))?;
        }
        let (Preparation::Planned(plan) | Preparation::Committed(plan)) = &self.preparation else {
            unreachable!("it has just been planned")
        };
        self.last_started = executor.post(plan, Origin::Group(&self.label), order, times)?;
        self.was_queued_by_worker = plan.is_queued_by_worker();
        (self.has_posted, self.last_captured) = (self.messages.count() > 0, None);
        Ok(())
    }

    fn commit(&mut self, executor: &mut Executor, deadline: Time) -> Result<()> {
        if !self.is_committed() {
            self.check_allocations(executor)?;
            self.preparation = if self.is_large() {
                // The peers are busy with as many messages, which must not count as keeping this rank waiting.
                let allowance = PLANNING_PER_MESSAGE * u32::try_from(self.messages.planning_cost()).unwrap_or(u32::MAX);
                let (messages, label) = (self.messages.clone(), self.label.clone());
                Preparation::Committing(executor.plan_in_background(move |backends| {
                    backends.commit(&messages, &label, || backends.monitor.timeout().deadline() + allowance)
                })?)
            } else {
                Preparation::Committed(executor.backends.commit(&self.messages, &self.label, || deadline)?)
            };
        }
        self.await_plan(executor, deadline)
    }
}

impl Group {
    fn call<T>(&self, work: impl FnOnce(&mut GroupContents, &mut Executor) -> Result<T>) -> Result<T> {
        self.shared.call(|CallState { groups, executor, .. }| {
            work(&mut groups[self.slot], executor).map_err(|error| groups[self.slot].name_in(error))
        })
    }

    pub fn set_name(&self, name: &str) -> Result<()> {
        self.shared.call(|state| {
            state.groups[self.slot].label.name = Name::new(name);
            Ok(())
        })
    }

    /// `contents` is only asked for if there is a peer: a message to nobody may have any pointer.
    pub fn add(
        &self,
        direction: Direction,
        contents: impl FnOnce() -> Result<(Buffer, Option<Detail<Buffer>>)>,
        peer: i32,
        tag: i32,
    ) -> Result<()> {
        self.shared.call(|state| {
            let (peer, group) = (state.peer(peer), &mut state.groups[self.slot]);
            let message = |peer| contents().map(|(memory, detail)| (Message { memory, direction, peer, tag }, detail));
            group.add(&state.executor, peer, message).map_err(|error| group.name_in(error))
        })
    }

    /// If `peer` is no peer, has each post set `count` to 0.
    pub fn clear_count_if_no_peer(&self, peer: i32, tag: i32, count: impl FnOnce() -> Result<Buffer>) -> Result<()> {
        self.shared.call(|state| {
            let rank = state.executor.monitor().topology.rank;
            let (own, group) =
                (state.peer(peer).map(|peer| peer.is_none().then_some(rank)), &mut state.groups[self.slot]);
            let message = |peer| {
                Ok((Message { memory: count()?, direction: Direction::Receive, peer, tag }, Some(Detail::NoSender)))
            };
            group.add(&state.executor, own, message).map_err(|error| group.name_in(error))
        })
    }

    pub fn commit(&self) -> Result<()> {
        self.call(|contents, executor| {
            let times = executor.begin()?;
            if !matches!(contents.preparation, Preparation::Committed(_)) {
                contents.commit(executor, times.deadline).map_err(|error| contents.explain(error))?;
                executor.trace_call("commit", times);
            }
            Ok(())
        })
    }

    pub fn clear(&self) {
        if let Ok(Some(state)) = self.shared.lock().as_deref_mut() {
            let contents = &mut state.groups[self.slot];
            (contents.preparation, contents.has_posted, contents.label.has_grown) = (Preparation::None, false, false);
            (contents.captured, contents.last_captured) = (None, None);
            match Arc::get_mut(&mut contents.messages) {
                Some(messages) => messages.clear(),
                None => contents.messages = Arc::default(),
            }
        }
    }

    pub fn start(&self, stream: Stream) -> Result<()> {
        self.launch(stream, StreamOrder::After)
    }

    pub fn post(&self, stream: Stream) -> Result<()> {
        self.launch(stream, StreamOrder::Within)
    }

    fn launch(&self, stream: Stream, order: fn(ValidStream) -> StreamOrder) -> Result<()> {
        self.call(|contents, executor| {
            // Nothing below refuses a plan on host memory that has the null stream.
            if let (Preparation::Planned(plan) | Preparation::Committed(plan), Stream::NULL) =
                (&contents.preparation, stream)
            {
                executor.send_ahead(plan);
            }
            let (times, stream) = (executor.begin()?, executor.validate_stream(stream)?);
            let order = order(stream);
            if let Some(capture) = stream.capture {
                contents.check_allocations(executor)?;
                return contents.capture(executor, (capture, order), times.deadline);
            }
            if std::mem::take(&mut contents.was_queued_by_worker) {
                executor.start_early(order);
            }
            contents.post(executor, order, times).map_err(|error| executor.withdraw_early_start(error, times.deadline))
        })
    }

    pub fn join(&self, stream: Stream) -> Result<()> {
        self.call(|contents, executor| {
            executor.monitor().verdict()?;
            let stream = executor.validate_stream(stream)?;
            match (stream.capture, &contents.last_captured, contents.last_started) {
                (Some(capture), Some(end), _) if end.capture == capture.id => {
                    executor.join_captured(end, stream.stream)
                }
                (_, None, 0) => Err(Error::argument("the group has not been started, so there is nothing to join")),
                (None, None, number) => executor.join(number, stream),
                _ => Err(Error::argument(
                    "a start and its join must both be in the same capture of a CUDA graph, or neither in any",
                )),
            }
        })
    }

    pub fn wait(&self) -> Result<()> {
        self.call(|contents, executor| {
            contents.refuse_wait_for_capture(executor).and_then(|()| executor.wait(contents.last_started))
        })
    }

    pub fn test(&self) -> Result<bool> {
        self.call(|contents, executor| {
            contents.refuse_wait_for_capture(executor).and_then(|()| executor.test(contents.last_started))
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        match self.shared.lock().as_deref_mut() {
            Ok(Some(state)) => {
                state.groups[self.slot] = GroupContents::default();
                state.free_groups.push(self.slot);
            }
            Ok(None) => {}
            // In a forked child, the last reference to the parent's state must not be dropped.
            Err(_) => std::mem::forget(self.shared.clone()),
        }
    }
}
