//! Puts a mismatch into words, and decides whether one of its two ends is the odd one out.

use crate::Rank;
use crate::control::{Description, Failure, Witnesses};
use crate::error::Code;
use crate::model::{CallKind, Direction, Topology};

/// Its post may have been forgotten, or not have been told in time.
pub struct End {
    pub rank: Rank,
    pub post: Option<Description>,
    pub witnesses: Witnesses,
}

impl End {
    /// Whether its group has met a collective of a rank that exchanges with others, but not with this one.
    fn lists_a_stranger(&self, other: &End) -> bool {
        let both = self.post.as_ref().zip(other.post.as_ref());
        both.is_some_and(|(ours, theirs)| {
            ours.label.kind.lists_peers() && !theirs.label.kind.lists_peers() && theirs.is_unlisted
        })
    }
}

impl Witnesses {
    pub const UNKNOWN: Witnesses =
        Witnesses { any_agrees: false, like_one_agrees: false, any_differs: false, any_unknown: true };

    /// Whether the other peers side with the end that has `theirs`, and not with this one.
    pub fn lose_to(self, theirs: Witnesses) -> bool {
        let has_no_other_peer = !(self.any_agrees || self.any_differs || self.any_unknown);
        !theirs.any_differs
            && (self.any_differs && (theirs.any_agrees || !theirs.any_unknown)
                || has_no_other_peer && theirs.like_one_agrees)
    }
}

/// What usually lies behind two such posts.
fn usual_causes(ends: [(Rank, &Description); 2]) -> Vec<String> {
    let [(_, sent), (_, expected)] = ends;
    let uncleared = ends.iter().filter(|(_, post)| post.label.group.has_grown).map(|(rank, _)| {
        format!("rank {rank}'s group still holds the messages of its earlier posts: is a gpuwire_group_clear missing?")
    });
    let [first, second] = [sent, expected].map(|post| &post.label);
    let other = match (first.commit, second.commit) {
        _ if first.kind.lists_peers() != second.kind.lists_peers() => {
            Some("they make their calls in different orders, or one lists a peer that does not list it")
        }
        (Some(_), Some(_)) => Some("a committed group matches only the groups with which it was committed"),
        (Some(_), None) | (None, Some(_)) if [first.kind, second.kind] == [CallKind::Exchange; 2] => {
            Some("if one end commits its group, the other must too")
        }
        _ => None,
    };
    uncleared.chain(other.map(String::from)).collect()
}

impl Failure {
    pub fn mismatch(topology: &Topology, [sender, receiver]: [End; 2]) -> Failure {
        let mut lines = vec![format!(
            "{} and {} disagree on what the first sends to the second",
            topology.introduce(sender.rank),
            topology.introduce(receiver.rank)
        )];
        let both = sender.post.as_ref().zip(receiver.post.as_ref());
        let agreed = both.map_or(0, |(sent, expected)| sent.envelope.agreed_with(&expected.envelope));
        for (End { rank, post, .. }, direction) in [(&sender, Direction::Send), (&receiver, Direction::Receive)] {
            lines.push(match post {
                Some(Description { envelope, label, .. }) => {
                    format!("rank {rank}, in its {label}, {}", envelope.describe(label, direction, agreed))
                }
                None => format!("rank {rank} could not say what it posted"),
            });
        }
        let pairs = [(&sender, &receiver), (&receiver, &sender)];
        let stray = pairs.into_iter().find(|(end, other)| end.lists_a_stranger(other));
        lines.extend(stray.map(|(end, other)| {
            format!("rank {0} lists rank {1}, whose groups have never listed rank {0}", end.rank, other.rank)
        }));
        let odd = pairs.into_iter().find(|(end, other)| stray.is_none() && end.witnesses.lose_to(other.witnesses));
        lines.extend(odd.map(|(end, other)| match end.witnesses.any_differs {
            true => format!("rank {} is the odd one out: it disagrees with other peers too", end.rank),
            false => format!("rank {} is the odd one out: rank {}'s other peers agree with it", end.rank, other.rank),
        }));
        lines.extend(
            both.into_iter()
                .flat_map(|(sent, expected)| usual_causes([(sender.rank, sent), (receiver.rank, expected)])),
        );
        if [&sender, &receiver].iter().any(|end| end.post.as_ref().is_some_and(|post| post.label.is_replayed)) {
            lines.push("all ranks must replay the same graphs, in the same order among their other calls".into());
        }
        let culprit = Some(stray.or(odd).map_or(sender.rank, |(end, _)| end.rank));
        let ends = Some(Box::new([sender, receiver].map(|end| (end.rank, end.post.map(|post| post.label)))));
        Failure { ends, ..Failure::new(topology.rank, Code::Mismatch, culprit, lines) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_is_odd_only_on_evidence_and_never_both() {
        let of = |bits: u8| {
            let [any_agrees, is_like, any_differs, any_unknown] = [1, 2, 4, 8].map(|bit| bits & bit != 0);
            Witnesses { any_agrees, like_one_agrees: any_agrees && is_like, any_differs, any_unknown }
        };
        for (ours, theirs) in (0..=u8::MAX).map(|bits| (of(bits), of(bits >> 4))) {
            assert!(!(ours.lose_to(theirs) && theirs.lose_to(ours)), "{ours:?} and {theirs:?}");
            assert!(!Witnesses::UNKNOWN.lose_to(theirs) && !ours.lose_to(Witnesses::UNKNOWN));
        }
        let [alone, agreed, like, differs] = [0, 1, 3, 4].map(of);
        assert!(differs.lose_to(agreed) && differs.lose_to(alone) && alone.lose_to(like));
        assert!(!alone.lose_to(agreed) && !agreed.lose_to(like));
    }
}
