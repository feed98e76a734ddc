//! An operation as matching sees it, and what comes of posting one.

use crate::Rank;
use crate::model::{Direction, Envelope, Purpose};
use std::sync::Arc;

/// What a route leaves to matching and the monitor, for one peer.
#[derive(Clone, Copy, Default)]
pub struct Guarantees {
    /// Data from the peer can be trusted only under its lease.
    pub needs_lease: bool,
    /// The channel's first post must wait until the peer has made its own.
    pub connects_on_first_use: bool,
    /// A post need not look at the signature of its peer on this host, which takes longer than a small message.
    pub is_checked_by_route: bool,
}

/// What an operation does on one channel.
pub struct Leg {
    /// An index into the queue's channels.
    pub channel: usize,
    pub envelope: Arc<Envelope>,
    pub guarantees: Guarantees,
}

/// It can be posted any number of times.
pub struct Operation {
    pub purpose: Purpose,
    pub legs: Vec<Leg>,
    /// Bytes received and sent, by `Direction`.
    pub bytes: [u64; 2],
    /// For a committed group, which of this rank's commits that was.
    pub commit: Option<u64>,
    /// Whether any leg needs one.
    pub needs_leases: bool,
}

impl Operation {
    /// With room for so many legs.
    pub fn new(purpose: Purpose, legs: usize) -> Operation {
        Operation { purpose, legs: Vec::with_capacity(legs), bytes: [0; 2], commit: None, needs_leases: false }
    }

    pub fn add_leg(&mut self, channel: usize, direction: Direction, envelope: Envelope, guarantees: Guarantees) {
        self.bytes[direction as usize] += envelope.bytes();
        self.needs_leases |= guarantees.needs_lease;
        self.legs.push(Leg { channel, envelope: Arc::new(envelope), guarantees });
    }

    #[inline]
    pub fn leased_legs(&self) -> impl Iterator<Item = &Leg> {
        self.legs.iter().filter(|leg| leg.guarantees.needs_lease)
    }
}

/// One post on one channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Post {
    pub channel: usize,
    pub sequence: u64,
}

/// A posted operation.
#[derive(Default)]
pub struct Request {
    /// 0 for a commit, which has no work to finish.
    pub number: u64,
    /// How many collectives this rank has posted, if it is one: the same on every rank.
    pub collective: Option<u64>,
    /// Posts that the peers must have made too before this one can be launched.
    pub rendezvous: Vec<Post>,
    /// Whether every peer is known to have posted before this rank.
    pub came_last: bool,
    pub mismatch: Option<Post>,
    pub abandoned_by: Option<Rank>,
}
