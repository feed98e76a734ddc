//! What one end of a channel posts under one sequence number. The other end must post the same.

use super::label::{CallKind, Label};
use super::message::Direction;
use super::reduction::Reduction;
use crate::hash::absorb;
use crate::text;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Exchange,
    WarmUp,
    Commit,
    /// A post of the group that was committed under this sequence number.
    Replay(u64),
    /// `host_part` counts the pieces in which a large host reduction passes through the GPU.
    Reduction {
        reduction: Reduction,
        host_part: Option<u64>,
    },
    Barrier,
}

impl Purpose {
    pub fn call_kind(self) -> CallKind {
        match self {
            Purpose::Exchange | Purpose::Replay(_) => CallKind::Exchange,
            Purpose::WarmUp => CallKind::WarmUp,
            Purpose::Commit => CallKind::Commit,
            Purpose::Reduction { .. } => CallKind::Reduction,
            Purpose::Barrier => CallKind::Barrier,
        }
    }

    pub fn is_collective(self) -> bool {
        matches!(self, Purpose::Reduction { .. } | Purpose::Barrier)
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
            Purpose::Reduction { reduction: Reduction { count, element, operator }, host_part } => [
                5,
                count,
                (element as u64) << 8 | operator as u64,
                if let Some(part) = host_part { part } else { u64::MAX },
            ],
            Purpose::Barrier => [6, 0, 0, 0],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub purpose: Purpose,
    /// Tag and bytes, in travelling order.
    pub messages: Vec<(i32, u64)>,
    pub signature: u64,
}

impl Envelope {
    pub fn new(purpose: Purpose, messages: Vec<(i32, u64)>) -> Envelope {
        // A group that is rebuilt for each post would hash the same purpose every time.
        let start = if purpose == Purpose::Exchange { const { Purpose::Exchange.hash() } } else { purpose.hash() };
        let signature = messages.iter().fold(start, |state, &(tag, bytes)| absorb(absorb(state, tag as u64), bytes));
        Envelope { purpose, signature, messages }
    }

    pub fn bytes(&self) -> u64 {
        self.messages.iter().fold(0, |sum, &(_, bytes)| sum.saturating_add(bytes))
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
            Purpose::Reduction { reduction: Reduction { count, element, operator }, host_part } => {
                let call = if host_part.is_some() { "gpuwire_allreduce_host" } else { "gpuwire_allreduce" };
                return format!("calls {call} with count {count}, {element}, {operator}");
            }
            Purpose::Exchange => "posts an uncommitted group".into(),
            Purpose::Commit => "commits a group".into(),
            Purpose::Replay(_) => format!("posts the group of its commit {}", label.commit.unwrap_or_default()),
        };
        let shown = self.messages.iter().skip(first).map(|(tag, bytes)| format!("tag {tag} with {bytes} bytes"));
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
    use super::super::reduction::{Element, Operator};
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn whatever_differs_changes_the_signature() {
        let reduction = |count, element, operator, host_part| Purpose::Reduction {
            reduction: Reduction { count, element, operator },
            host_part,
        };
        let purposes = [
            Purpose::Exchange,
            Purpose::WarmUp,
            Purpose::Commit,
            Purpose::Replay(1),
            Purpose::Replay(2),
            Purpose::Barrier,
            reduction(1, Element::Int32, Operator::Sum, None),
            reduction(2, Element::Int32, Operator::Sum, None),
            reduction(1, Element::Float32, Operator::Sum, None),
            reduction(1, Element::Int32, Operator::Min, None),
            reduction(1, Element::Int32, Operator::Sum, Some(0)),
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
        let signatures: HashSet<_> = purposes
            .iter()
            .flat_map(|&purpose| lists.iter().map(move |list| Envelope::new(purpose, list.clone()).signature))
            .collect();
        assert_eq!(signatures.len(), purposes.len() * lists.len());
    }

    #[test]
    fn a_difference_starts_where_the_ends_part() {
        let sent = Envelope::new(Purpose::Exchange, vec![(1, 8), (2, 4096)]);
        let expected = Envelope::new(Purpose::Exchange, vec![(1, 8)]);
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
