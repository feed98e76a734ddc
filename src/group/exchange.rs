//! A group's messages, sorted into the order in which they travel.

use super::{Layout, Manifest, Purpose, overlap};
use crate::Rank;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Runs of strided messages that the overlap check may look at. A commit is done once, so it can look harder.
const OVERLAP_BUDGET: u64 = 2048;
const COMMIT_OVERLAP_BUDGET: u64 = 1 << 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    Receive,
    Send,
}

impl Direction {
    /// The same lane, seen from its other end.
    pub fn opposite(self) -> Direction {
        match self {
            Direction::Receive => Direction::Send,
            Direction::Send => Direction::Receive,
        }
    }
}

/// A plain device allocation: the only kind that NCCL treats alike at both ends, and that has an IPC handle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allocation {
    pub base: u64,
    /// Unlike the address, never reused.
    pub id: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub layout: Layout,
    pub direction: Direction,
    pub peer: Rank,
    pub tag: i32,
    pub allocation: Option<Allocation>,
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.direction == Direction::Send { "send to" } else { "receive from" };
        let (bytes, address) = (self.layout.bytes(), self.layout.address);
        write!(f, "the {what} rank {} with tag {} ({bytes} bytes at {address:#x})", self.peer, self.tag)
    }
}

/// All that an exchange moves in one direction between this rank and another.
pub struct Leg {
    pub peer: Rank,
    pub direction: Direction,
    pub messages: Vec<Message>,
}

impl Leg {
    pub fn manifest(&self, purpose: Purpose) -> Manifest {
        manifest_of(&self.messages, purpose)
    }
}

fn manifest_of(messages: &[Message], purpose: Purpose) -> Manifest {
    Manifest::new(purpose, messages.iter().map(|message| (message.tag, message.layout.bytes())).collect())
}

pub struct Exchange {
    /// Receives first, each direction in order of rank.
    pub legs: Vec<Leg>,
    /// Source and target of each message that this rank sends itself.
    pub own_copies: Vec<(Layout, Layout)>,
}

impl Exchange {
    pub fn new(messages: &[Message], rank: Rank, committing: bool) -> Result<Exchange> {
        match overlap::find(messages, if committing { COMMIT_OVERLAP_BUDGET } else { OVERLAP_BUDGET }) {
            Some((a, b)) if a == b => return Err(Error::argument(format!("{} overlaps itself", messages[a]))),
            Some((a, b)) => return Err(Error::argument(format!("{} overlaps {}", messages[a], messages[b]))),
            None => {}
        }
        // The index keeps equal tags in the order added.
        let mut order: Vec<_> = messages.iter().enumerate().map(|(at, m)| (m.direction, m.peer, m.tag, at)).collect();
        order.sort_unstable();

        let (mut legs, mut own) = (Vec::new(), [Vec::new(), Vec::new()]);
        for lane in order.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (direction, peer, ..) = lane[0];
            let messages = lane.iter().map(|&(.., at)| messages[at]).collect();
            if peer == rank { own[direction as usize] = messages } else { legs.push(Leg { peer, direction, messages }) }
        }
        let [receives, sends] = own;
        let (sent, expected) = (manifest_of(&sends, Purpose::Exchange), manifest_of(&receives, Purpose::Exchange));
        if sent != expected {
            let difference = Manifest::difference((rank, &sent), (rank, &expected)).join("; ");
            return Err(Error::argument(format!(
                "this rank's sends to itself do not match its receives: {difference}"
            )));
        }
        let own_copies = sends.iter().zip(&receives).map(|(send, receive)| (send.layout, receive.layout));
        Ok(Exchange { legs, own_copies: own_copies.filter(|(source, _)| source.bytes() > 0).collect() })
    }

    /// An empty message to and from each peer.
    pub fn greeting(peers: &[Rank]) -> Exchange {
        let legs = [Direction::Receive, Direction::Send].into_iter().flat_map(|direction| {
            peers.iter().map(move |&peer| {
                let message = Message { layout: Layout::default(), direction, peer, tag: 0, allocation: None };
                Leg { peer, direction, messages: vec![message] }
            })
        });
        Exchange { legs: legs.collect(), own_copies: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(direction: Direction, peer: Rank, tag: i32, address: u64) -> Message {
        Message { layout: Layout::contiguous(address, 8), direction, peer, tag, allocation: None }
    }

    #[test]
    fn messages_travel_by_tag_and_equal_tags_in_the_order_added() {
        let sends = [(5, 100), (-1, 200), (5, 50), (0, 300)].map(|(tag, at)| message(Direction::Send, 1, tag, at));
        let exchange = Exchange::new(&sends, 0, false).unwrap();
        let addresses: Vec<_> = exchange.legs[0].messages.iter().map(|message| message.layout.address).collect();
        assert_eq!(addresses, [200, 300, 100, 50]);
    }

    #[test]
    fn a_send_to_oneself_needs_its_receive() {
        let (send, receive) = (message(Direction::Send, 3, 7, 100), message(Direction::Receive, 3, 7, 200));
        assert_eq!(Exchange::new(&[receive, send], 3, false).unwrap().own_copies, [(send.layout, receive.layout)]);
        let error = Exchange::new(&[send], 3, false).err().unwrap();
        assert!(error.text.contains("tag 7"), "{}", error.text);
    }
}
