//! Groups. Their contents live in the communicator, which must be able to free them all when it ends.

use super::state::{Prepared, State};
use super::{Communicator, Shared};
use crate::error::{Error, Result};
use crate::gpu::Stream;
use crate::group::{Direction, Exchange, Layout, Message, Purpose};
use crate::lock;
use crate::transport::{Admitted, Placement};

const MAX_MESSAGES: usize = 1 << 22;
/// 4 PiB, so that no sum of sizes overflows.
const MAX_GROUP_BYTES: u64 = 1 << 52;

#[derive(Default)]
struct Contents {
    messages: Vec<Message>,
    bytes: u64,
    /// Kept from one post to the next while the messages stay the same.
    prepared: Option<Prepared>,
    is_committed: bool,
    last_started: u64,
}

#[derive(Default)]
pub struct Groups {
    slots: Vec<Contents>,
    free: Vec<usize>,
}

pub struct Group {
    shared: Shared,
    slot: usize,
}

impl Communicator {
    pub fn group(&self) -> Result<Group> {
        self.shared.call(|State { groups, .. }| {
            let slot = groups.free.pop().unwrap_or_else(|| {
                groups.slots.push(Contents::default());
                groups.slots.len() - 1
            });
            Ok(Group { shared: self.shared.clone(), slot })
        })
    }
}

impl Group {
    /// `layout` is only asked for if there is a peer: a message to nobody may have any pointer.
    pub fn add(
        &self,
        direction: Direction,
        layout: impl FnOnce() -> Result<Layout>,
        peer: i32,
        tag: i32,
    ) -> Result<()> {
        self.shared.call(|state| {
            if state.groups.slots[self.slot].is_committed {
                return Err(Error::argument("the group is committed; clear it before adding messages"));
            }
            let Some(peer) = state.peer(peer)? else { return Ok(()) };
            let (layout, allocation) = state.transport.admit(layout()?)?;
            let contents = &mut state.groups.slots[self.slot];
            if contents.messages.len() == MAX_MESSAGES || contents.bytes + layout.bytes() > MAX_GROUP_BYTES {
                return Err(Error::argument(format!("a group holds at most {MAX_MESSAGES} messages and 4 PiB")));
            }
            contents.messages.push(Message { layout, direction, peer, tag, allocation });
            (contents.bytes, contents.prepared) = (contents.bytes + layout.bytes(), None);
            Ok(())
        })
    }

    pub fn commit(&self) -> Result<()> {
        self.shared.call(|state| {
            let (began, deadline) = state.begin()?;
            let contents = &state.groups.slots[self.slot];
            if contents.is_committed {
                return Ok(());
            }
            let exchange = Exchange::new(&contents.messages, state.health.roster.rank, true)?;
            let commit = state.itinerary(&exchange, Purpose::Commit);
            state.health.enter(&commit, true, deadline)?;
            let itinerary = state.health.replay_of(&commit);
            let program = state
                .transport
                .clone()
                .commit(&exchange, &itinerary, deadline)
                .map_err(|error| state.health.fail(error))?;
            let prepared = Prepared { itinerary, program, meets_first: state.transport.meets_first() };
            let contents = &mut state.groups.slots[self.slot];
            (contents.prepared, contents.is_committed) = (Some(prepared), true);
            state.trace.iter_mut().for_each(|trace| trace.waited("commit", began, 0));
            Ok(())
        })
    }

    pub fn clear(&self) {
        if let Some(state) = lock(&self.shared.0).as_mut() {
            let contents = &mut state.groups.slots[self.slot];
            contents.messages.clear();
            (contents.bytes, contents.prepared, contents.is_committed) = (0, None, false);
        }
    }

    pub fn start(&self, stream: Stream) -> Result<()> {
        self.launch(stream, Placement::After)
    }

    pub fn post(&self, stream: Stream) -> Result<()> {
        self.launch(stream, Placement::Within)
    }

    fn launch(&self, stream: Stream, place: fn(Admitted) -> Placement) -> Result<()> {
        self.shared.call(|state| {
            let times = state.begin()?;
            let placement = place(state.transport.admit_stream(stream)?);
            let prepared = match state.groups.slots[self.slot].prepared.take() {
                Some(prepared) => prepared,
                None => {
                    let exchange =
                        Exchange::new(&state.groups.slots[self.slot].messages, state.health.roster.rank, false)?;
                    state.prepare(&exchange, Purpose::Exchange)?
                }
            };
            let posted = state.post(&prepared, placement, times);
            let contents = &mut state.groups.slots[self.slot];
            contents.prepared = Some(prepared);
            posted.map(|number| contents.last_started = number)
        })
    }

    pub fn join(&self, stream: Stream) -> Result<()> {
        self.shared.call(|state| {
            state.health.verdict()?;
            match (state.transport.admit_stream(stream)?, state.groups.slots[self.slot].last_started) {
                (_, 0) => Err(Error::argument("the group has not been started, so there is nothing to join")),
                (stream, number) => state.transport.join(number, stream),
            }
        })
    }

    pub fn wait(&self) -> Result<()> {
        self.shared
            .call(|state| state.finish(state.groups.slots[self.slot].last_started, state.health.timeout().deadline()))
    }

    pub fn test(&self) -> Result<bool> {
        self.shared.call(|state| {
            state.transport.poll();
            let is_done = state.health.progress.done() >= state.groups.slots[self.slot].last_started;
            let is_confirmed = state.health.is_confirmed(&mut None);
            state.health.verdict().map(|()| is_done && is_confirmed)
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(State { groups, .. }) = lock(&self.shared.0).as_mut() {
            groups.slots[self.slot] = Contents::default();
            groups.free.push(self.slot);
        }
    }
}
