//! What one end of a channel posts under one sequence number. The other end must post the same.

use super::collective::Collective;
use super::label::{CallKind, Label};
use super::layout::Layout;
use super::message::Direction;

use crate::hash::absorb;
use crate::text;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Exchange,
    WarmUp,
    Commit,
    /// A post of the group that was committed under this sequence number.
    Replay(u64),
    /// `host_part` is for a blocking call on host memory, and counts the pieces in which that passes through the GPU.
    Collective {
        call: Collective,
        host_part: Option<u64>,
    },
    Barrier,
    /// The first capture that uses the channel, for an exchange or for a collective.
    Capture {
        is_pairwise: bool,
    },
}

impl Purpose {
    pub fn call_kind(self) -> CallKind {
        match self {
            Purpose::Exchange | Purpose::Replay(_) => CallKind::Exchange,
            Purpose::WarmUp => CallKind::WarmUp,
            Purpose::Commit => CallKind::Commit,
            Purpose::Collective { call, .. } => call.kind(),
            Purpose::Barrier => CallKind::Barrier,
            Purpose::Capture { .. } => CallKind::Capture,
        }
    }

    /// If not, it is only matched, and has nothing to run.
    pub fn has_work(self) -> bool {
        !matches!(self, Purpose::Commit | Purpose::Capture { .. })
    }

    pub fn is_collective(self) -> bool {
        matches!(self, Purpose::Collective { .. } | Purpose::Barrier)
    }

    /// Whether each message goes straight from its sender to its receiver.
    pub fn is_pairwise(self) -> bool {
        !self.is_collective() || matches!(self, Purpose::Collective { call, .. } if call.is_pairwise())
    }

    const fn hash(self) -> u64 {
        let [kind, a, b, c] = self.words();
        absorb(absorb(absorb(absorb(0, kind), a), b), c)
    }

    const fn words(self) -> [u64; 4] {
        match self {
            Purpose::Exchange => [1, 0, 0, 0],
            Purpose::WarmUp => [2, 0, 0, 0],
            Purpose::Commit => [3, 0, 0, 0],
            Purpose::Replay(commit) => [4, commit, 0, 0],
            Purpose::Collective { call, host_part } => {
                let [a, b] = call.words();
                [5, a, b, if let Some(part) = host_part { part } else { u64::MAX }]
            }
            Purpose::Barrier => [6, 0, 0, 0],
            Purpose::Capture { is_pairwise } => [7, is_pairwise as u64, 0, 0],
        }
    }
}

/// What both ends of a message must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageSize {
    tag: i32,
    bytes: u64,
    /// If not 0, the message is counted in elements of so many bytes, and `bytes` is its capacity.
    counted_by: u64,
}

impl MessageSize {
    pub fn fixed(tag: i32, bytes: u64) -> MessageSize {
        MessageSize { tag, bytes, counted_by: 0 }
    }

    pub fn of(tag: i32, layout: &Layout) -> MessageSize {
        MessageSize { tag, bytes: layout.bytes(), counted_by: if layout.is_counted() { layout.run() } else { 0 } }
    }

    fn absorbed(&self, state: u64) -> u64 {
        let state = absorb(absorb(state, self.tag as u64), self.bytes);
        if self.counted_by == 0 { state } else { absorb(state, self.counted_by) }
    }
}

impl fmt::Display for MessageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MessageSize { tag, bytes, counted_by } = *self;
        match bytes.checked_div(counted_by) {
            None => write!(f, "tag {tag} with {bytes} bytes"),
            Some(capacity) => write!(f, "tag {tag} with a count of up to {capacity} elements of {counted_by} bytes"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub purpose: Purpose,
    /// In travelling order.
    pub messages: Vec<MessageSize>,
    pub signature: u64,
}

impl Envelope {
    pub fn new(purpose: Purpose, messages: Vec<MessageSize>) -> Envelope {
        // A group that is rebuilt for each post would hash the same purpose every time.
        let start = if purpose == Purpose::Exchange { const { Purpose::Exchange.hash() } } else { purpose.hash() };
        let signature = messages.iter().fold(start, |state, message| message.absorbed(state));
        Envelope { purpose, signature, messages }
    }

    pub fn of_collective(purpose: Purpose, call: Collective) -> Envelope {
        Envelope::new(purpose, vec![MessageSize::fixed(0, call.block_bytes())])
    }

    pub fn bytes(&self) -> u64 {
        self.messages.iter().fold(0, |sum, message| sum.saturating_add(message.bytes))
    }

    /// Such as "2 messages (64 KiB)".
    pub fn summary(&self) -> String {
        format!("{} ({})", text::counted(self.messages.len(), "message"), text::bytes(self.bytes()))
    }

    /// What an end does, with its messages from `first` on: a predicate to follow the rank's name.
    pub fn describe(&self, label: &Label, direction: Direction, first: usize) -> String {
        let verb = if direction == Direction::Send { "sends" } else { "expects" };
        let group = match self.purpose {
            Purpose::WarmUp => return "warms up".into(),
            Purpose::Barrier => return "is in a barrier".into(),
            Purpose::Capture { is_pairwise: true } => return "captures a group in a CUDA graph".into(),
            Purpose::Capture { is_pairwise: false } => return "captures a collective in a CUDA graph".into(),
            Purpose::Collective { call, host_part } => return format!("calls {}", call.as_called(host_part.is_some())),
            Purpose::Exchange => "posts an uncommitted group".into(),
            Purpose::Commit => "commits a group".into(),
            Purpose::Replay(_) => format!("posts the group of its commit {}", label.commit.unwrap_or_default()),
        };
        let shown = self.messages.iter().skip(first).map(MessageSize::to_string);
        let list = if shown.len() == 0 { "no more".into() } else { text::listed(shown, 4) };
        let agreed = if first == 0 { String::new() } else { format!("{first} alike at both ends, then ") };
        format!("{group}, which {verb} {}: {agreed}{list}", text::counted(self.messages.len(), "message"))
    }

    /// How many messages agree before the first that differs. It is 0 if none differs.
    pub fn agreed_with(&self, other: &Envelope) -> usize {
        let pairs = self.messages.iter().zip(&other.messages);
        if self.messages == other.messages { 0 } else { pairs.take_while(|(a, b)| a == b).count() }
    }
}

#[cfg(test)]
mod tests {
    use super::super::reduction::{Element, Operator, Reduction};
    use super::*;
    use std::collections::HashSet;

    fn fixed(sizes: Vec<(i32, u64)>) -> Vec<MessageSize> {
        sizes.into_iter().map(|(tag, bytes)| MessageSize::fixed(tag, bytes)).collect()
    }

    #[test]
    fn whatever_differs_changes_the_signature() {
        let collective = |call| Purpose::Collective { call, host_part: None };
        let reduction = |count, element, operator, host_part| Purpose::Collective {
            call: Collective::Reduction(Reduction { count, element, operator }),
            host_part,
        };
        let purposes = [
            Purpose::Exchange,
            Purpose::WarmUp,
            Purpose::Commit,
            Purpose::Capture { is_pairwise: true },
            Purpose::Capture { is_pairwise: false },
            Purpose::Replay(1),
            Purpose::Replay(2),
            Purpose::Barrier,
            reduction(1, Element::Int32, Operator::Sum, None),
            reduction(2, Element::Int32, Operator::Sum, None),
            reduction(1, Element::Float32, Operator::Sum, None),
            reduction(1, Element::Int32, Operator::Min, None),
            reduction(1, Element::Int32, Operator::Sum, Some(0)),
            collective(Collective::Broadcast { bytes: 1, root: 0 }),
            collective(Collective::Broadcast { bytes: 1, root: 1 }),
            collective(Collective::Broadcast { bytes: 2, root: 0 }),
            collective(Collective::Allgather { bytes: 1 }),
            collective(Collective::Alltoall { bytes: 1 }),
            collective(Collective::ExactSum { count: 0, element: Element::Float32 }),
            collective(Collective::ExactSum { count: 0, element: Element::Float64 }),
            collective(Collective::Location(Operator::Min)),
            collective(Collective::Location(Operator::Max)),
        ];
        let lists = [
            vec![],
            vec![(0, 0)],
            vec![(0, 0); 2],
            vec![(1, 2)],
            vec![(2, 1)],
            vec![(0, 1), (0, 2)],
            vec![(0, 2), (0, 1)],
        ];
        let mut lists = Vec::from(lists.map(fixed));
        lists.extend([1, 2].map(|counted_by| vec![MessageSize { tag: 1, bytes: 2, counted_by }]));
        let signatures: HashSet<_> = purposes
            .iter()
            .flat_map(|&purpose| lists.iter().map(move |list| Envelope::new(purpose, list.clone()).signature))
            .collect();
        assert_eq!(signatures.len(), purposes.len() * lists.len());
    }

    #[test]
    fn a_difference_starts_where_the_ends_part() {
        let sent = Envelope::new(Purpose::Exchange, fixed(vec![(1, 8), (2, 4096)]));
        let expected = Envelope::new(Purpose::Exchange, fixed(vec![(1, 8)]));
        let (label, agreed) = (Label::default(), sent.agreed_with(&expected));
        assert_eq!(
            [sent.describe(&label, Direction::Send, agreed), expected.describe(&label, Direction::Receive, agreed)],
            [
                "posts an uncommitted group, which sends 2 messages: 1 alike at both ends, then tag 2 with 4096 bytes",
                "posts an uncommitted group, which expects 1 message: 1 alike at both ends, then no more"
            ]
        );
    }
}
