//! How a call enters an operation in the queue, and the waits for peers that come with that.

use super::handle::{Locked, Monitor};
use super::machine::{BlockedCall, Event};
use crate::Rank;
use crate::clock::Time;
use crate::error::Result;
use crate::matching::{Channel, Guarantees, Leg, Operation, Post, Request};
use crate::model::{CallKind, Direction, Envelope, Label, Origin, Purpose};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Monitor {
    /// Opens the channels that an operation needs.
    pub fn operation(
        &self,
        purpose: Purpose,
        legs: impl Iterator<Item = (Rank, Direction, Envelope, Guarantees)>,
    ) -> Result<Arc<Operation>> {
        let (mut operation, mut locked) = (Operation::new(purpose, legs.size_hint().0), self.lock());
        for (peer, direction, envelope, guarantees) in legs {
            if guarantees.needs_lease {
                self.uses_leases.store(true, Relaxed);
            }
            let channel = match locked.machine().queue.find_channel(peer, direction) {
                Some(known) => known,
                None => {
                    // Mapping memory may be slow, and must not hold up the monitor.
                    drop(locked);
                    let pair = self.topology.local(peer).map(|local| self.pairs.with(local)).transpose()?;
                    locked = self.lock();
                    locked.machine().queue.channel(peer, direction, pair)
                }
            };
            operation.add_leg(channel, direction, envelope, guarantees);
        }
        Ok(Arc::new(operation))
    }

    /// The operation that a committed group posts, right after its commit has been entered.
    pub fn replay_of(&self, commit: &Operation) -> Arc<Operation> {
        let mut locked = self.lock();
        locked.inner.actions.reserve(commit.legs.len());
        let queue = &mut locked.machine().queue;
        let (sequences, count) = (queue.reserve(commit), queue.calls(CallKind::Commit));
        drop(locked);
        let replay = |(leg, sequence): (&Leg, u64)| Leg {
            envelope: Arc::new(Envelope::new(Purpose::Replay(sequence), leg.envelope.messages.clone())),
            ..*leg
        };
        let legs = commit.legs.iter().zip(sequences).map(replay).collect();
        Arc::new(Operation { purpose: Purpose::Exchange, legs, commit: Some(count), ..*commit })
    }

    /// Numbers an operation. The caller must then launch it, or fail.
    ///
    /// A commit or warm-up waits here for its peers, and so does the first use of a channel that has to connect.
    pub fn enter(&self, operation: &Arc<Operation>, origin: Origin, deadline: Time) -> Result<Request> {
        let mut locked = self.lock();
        locked.machine().queue.prefetch_signatures(operation);
        if locked.machine().queue.is_too_far_ahead(operation) {
            self.await_room(locked, operation, deadline)?;
            locked = self.lock();
        }
        let request = locked.post(operation, origin);
        if request.rendezvous.is_empty() {
            drop(locked);
        } else {
            self.meet_peers(locked, &request, deadline)?;
        }
        self.verdict().map(|()| request)
    }

    #[cold]
    fn await_room(&self, mut locked: Locked, operation: &Operation, deadline: Time) -> Result<()> {
        let queue = &mut locked.machine().queue;
        let lagging = Vec::from_iter(queue.lagging(operation));
        // Peers post through shared memory, so they may have caught up although the lock was held.
        if lagging.is_empty() {
            return Ok(());
        }
        let what = queue.naming_peers("a post far ahead of its receivers", &lagging);
        drop(locked);
        self.rendezvous(what, lagging, deadline)
    }

    #[cold]
    fn meet_peers(&self, mut locked: Locked, request: &Request, deadline: Time) -> Result<()> {
        let (queue, posts) = (&locked.machine().queue, request.rendezvous.clone());
        let what = queue.describe(request.number, None).unwrap_or_else(|| queue.describe_commit(&posts));
        drop(locked);
        self.rendezvous(what, posts, deadline)
    }

    /// The label of an operation that has just been entered.
    pub fn label(&self, number: u64) -> Label {
        self.lock().machine().queue.record(number).map(|record| record.label.clone()).unwrap_or_default()
    }

    fn rendezvous(&self, what: String, posts: Vec<Post>, deadline: Time) -> Result<()> {
        let call = BlockedCall { what, posts, until_finished: false, deadline };
        self.await_channels(Event::Blocked(Some(call)), deadline, Channel::peer_has_matched)
    }

    fn await_channels(
        &self,
        blocking: Event,
        deadline: Time,
        is_over: impl Fn(&mut Channel, u64) -> bool,
    ) -> Result<()> {
        self.await_peers(blocking, deadline, || self.lock().machine().is_unblocked(&is_over).then_some(()))
    }

    /// Sends bytes to the route of a peer on this host. They arrive in order.
    pub fn send_note(&self, peer: Rank, note: Vec<u8>) {
        self.tell(Event::Note(peer, note));
    }

    /// For a commit that receives from `peer`.
    pub fn receive_note(&self, peer: Rank, deadline: Time) -> Result<Vec<u8>> {
        let mut locked = self.lock();
        let queue = &locked.machine().queue;
        let last = queue.last_posts(|channel| (channel.peer, channel.direction) == (peer, Direction::Receive));
        let posts = Vec::from_iter(last.iter().map(|post| Post { sequence: 0, ..*post }));
        let call = BlockedCall { what: queue.describe_commit(&last), posts, until_finished: false, deadline };
        drop(locked);
        self.await_peers(Event::Blocked(Some(call)), deadline, || self.lock().machine().take_note(peer))
    }

    /// Waits until the peers have received all that this rank has sent.
    pub fn await_delivery(&self, deadline: Time) -> Result<()> {
        self.lock().publish_done();
        self.await_channels(Event::Leaving(deadline), deadline, |channel, _| {
            channel.has_delivered_all(self.topology.local(channel.peer).map(|local| self.block.done(local)))
        })
    }
}
