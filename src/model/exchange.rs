//! A group's messages, sorted into the order in which they travel.

use super::buffer::Memory;
use super::envelope::{Envelope, MessageSize, Purpose};
use super::label::Label;
use super::message::{Direction, Message};

use super::stage::{Flow, InPlace, Stage};
use crate::Rank;
use crate::error::{Error, Result, try_collect};

/// What messages are sorted by: direction, peer, tag, and index, which keeps equal tags in the order added.
type Place = (Direction, Rank, i32, usize);

pub struct Exchange<M> {
    /// Just one, in the list that routes take. Each direction's flows are in order of rank.
    pub stages: Vec<Stage<M>>,
    /// One for each flow, in the order of `Stage::flows`.
    pub envelopes: Vec<Envelope>,
}

impl<M: Memory + Default> Exchange<M> {
    pub fn new(messages: &[Message<M>], rank: Rank, purpose: Purpose) -> Result<Exchange<M>> {
        let mut order = try_collect(messages.iter().enumerate().map(|(at, m)| (m.direction, m.peer, m.tag, at)))?;
        order.sort_unstable();

        let (mut flows, mut envelopes) = ([Vec::new(), Vec::new()], Vec::new());
        let mut own: [&[Place]; 2] = [&[]; 2];
        for flow in order.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (direction, peer, ..) = flow[0];
            if peer == rank {
                own[direction as usize] = flow;
                continue;
            }
            let buffers = try_collect(flow.iter().map(|&(.., at)| messages[at].memory))?;
            flows[direction as usize].push(Flow { peer, buffers, signature: 0 });
            envelopes.push(Envelope::new(purpose, try_collect(sizes(messages, flow))?));
        }
        let own_copies = if matches!(own, [[], []]) { Vec::new() } else { own_copies(messages, own, rank)? };
        let [receives, sends] = flows;
        Ok(Exchange {
            stages: vec![Stage { receives, sends, own_copies, in_place: InPlace::Always, ..Stage::default() }],
            envelopes,
        })
    }
}

fn sizes<M: Memory>(messages: &[Message<M>], flow: &[Place]) -> impl ExactSizeIterator<Item = MessageSize> {
    flow.iter().map(|&(.., tag, at)| MessageSize::of(tag, messages[at].memory.layout()))
}

/// Pairs a rank's sends to itself with its receives.
fn own_copies<M: Memory>(messages: &[Message<M>], [receives, sends]: [&[Place]; 2], rank: Rank) -> Result<Vec<(M, M)>> {
    if !sizes(messages, sends).eq(sizes(messages, receives)) {
        let envelope = |flow| try_collect(sizes(messages, flow)).map(|sizes| Envelope::new(Purpose::Exchange, sizes));
        let (sent, expected) = (envelope(sends)?, envelope(receives)?);
        let describe = |(envelope, direction): (&Envelope, _)| {
            format!("rank {rank} {}", envelope.describe(&Label::default(), direction, sent.agreed_with(&expected)))
        };
        let difference = [(&sent, Direction::Send), (&expected, Direction::Receive)].map(describe).join("; ");
        return Err(Error::argument(format!("this rank's sends to itself do not match its receives: {difference}")));
    }
    let pairs = sends.iter().zip(receives).map(|(from, to)| (messages[from.3].memory, messages[to.3].memory));
    let mut copies = try_collect(pairs)?;
    copies.retain(|(source, _)| !source.layout().is_empty());
    Ok(copies)
}

#[cfg(test)]
mod tests {
    use super::super::layout::Layout;
    use super::*;

    fn message(direction: Direction, peer: Rank, tag: i32, address: u64) -> Message<Layout> {
        Message { memory: Layout::contiguous(address, 8), direction, peer, tag }
    }

    #[test]
    fn messages_travel_by_tag_and_equal_tags_in_the_order_added() {
        let sends = [(5, 100), (-1, 200), (5, 50), (0, 300)].map(|(tag, at)| message(Direction::Send, 1, tag, at));
        let exchange = Exchange::new(&sends, 0, Purpose::Exchange).unwrap();
        let addresses: Vec<_> = exchange.stages[0].sends[0].buffers.iter().map(|layout| layout.address).collect();
        assert_eq!(addresses, [200, 300, 100, 50]);
    }

    #[test]
    fn a_send_to_oneself_needs_its_receive() {
        let (send, receive) = (message(Direction::Send, 3, 7, 100), message(Direction::Receive, 3, 7, 200));
        let exchange = Exchange::new(&[receive, send], 3, Purpose::Exchange).unwrap();
        assert_eq!(exchange.stages[0].own_copies, [(send.memory, receive.memory)]);
        let error = Exchange::new(&[send], 3, Purpose::Exchange).err().unwrap();
        assert!(error.text.contains("tag 7"), "{}", error.text);
    }
}
