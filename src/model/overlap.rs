//! Proves that a receive overlaps another message, or itself. It never reports one on suspicion.

use super::buffer::Memory;
use super::irregular::{Detail, MessageList};
use super::layout::Layout;
use super::message::{Direction, Message};
use super::reduction::Element;
use crate::error::{Error, Result, try_reserve, try_with_capacity};

/// Runs of strided messages that the check may look at. A commit is done once, so it can look harder.
const BUDGET: u64 = 2048;
const COMMIT_BUDGET: u64 = 1 << 19;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
    /// It comes after all reads. Elements are aligned, so two of one type are the same or apart.
    Accumulate(Element),
}

impl Use {
    fn conflicts_with(self, other: Use) -> bool {
        match (self, other) {
            (Use::Write, _) | (_, Use::Write) => true,
            (Use::Accumulate(a), Use::Accumulate(b)) => a != b,
            _ => false,
        }
    }
}

struct Interval {
    start: u64,
    end: u64,
    message: u32,
    used_to: Use,
}

/// Up to so many messages, comparing each pair is quicker than making a list and sorting it.
const FEW: usize = 4;

fn are_few_and_apart<M: Memory>(messages: &[Message<M>]) -> bool {
    let are_apart = |a: &Layout, b: &Layout| a.address + a.bytes() <= b.address || b.address + b.bytes() <= a.address;
    messages.len() <= FEW
        && messages.iter().enumerate().all(|(index, message)| {
            let layout = message.memory.layout();
            layout.is_contiguous() && messages[..index].iter().all(|other| are_apart(layout, other.memory.layout()))
        })
}

pub fn check<M: Memory>(messages: &MessageList<M>, is_commit: bool) -> Result<()> {
    if messages.is_regular() && are_few_and_apart(&messages.all) {
        return Ok(());
    }
    let Some(([a, b], address)) = find(messages, if is_commit { COMMIT_BUDGET } else { BUDGET })? else {
        return Ok(());
    };
    let other = if a == b { "itself".into() } else { describe(messages, b, address) };
    Err(Error::argument(format!("{} overlaps {other}", describe(messages, a, address))))
}

/// Names the part of a message that lies at `address`.
fn describe<M: Memory>(messages: &MessageList<M>, index: usize, address: u64) -> String {
    let (message, detail) = messages.iter().nth(index).expect("it is one of them");
    let (name, layout) = (message.name(), message.memory.layout());
    match detail {
        Some(Detail::NoSender) => {
            format!("the count of the receive from no peer with tag {} (at {:#x})", message.tag, layout.address)
        }
        Some(Detail::Counted { count, .. }) if count.layout().span().contains(&address) => {
            format!("the count of {name} (at {:#x})", count.layout().address)
        }
        Some(Detail::Indexed(list) | Detail::Accumulated(list, ..)) => {
            format!(
                "element {} of {name} (counting from 0 in the array at {:#x})",
                (address - layout.address) / list.element_bytes,
                layout.address
            )
        }
        _ => message.to_string(),
    }
}

/// Two messages that share a byte, a receive first, and that byte. They are the same if a receive overlaps itself.
///
/// Strided messages share `budget` runs, and are sampled beyond that. All others are examined whole.
fn find<M: Memory>(messages: &MessageList<M>, budget: u64) -> Result<Option<([usize; 2], u64)>> {
    let strided = messages.all.iter().filter(|message| !message.memory.layout().is_contiguous()).count() as u64;
    let share = (budget / strided.max(1)).max(2);
    let mut intervals: Vec<Interval> = try_with_capacity(messages.all.len() + (strided * share) as usize)?;
    for (index, (message, detail)) in messages.iter().enumerate() {
        let layout = message.memory.layout();
        let used_to = match (detail, message.direction) {
            (Some(&Detail::Accumulated(_, element, _)), _) => Use::Accumulate(element),
            (_, Direction::Send) => Use::Read,
            (_, Direction::Receive) => Use::Write,
        };
        let mut add = |start: u64, bytes: u64| match intervals.last_mut() {
            _ if bytes == 0 => Ok(()),
            Some(last) if last.message as usize == index && last.end == start => {
                last.end += bytes;
                Ok(())
            }
            _ => try_reserve(&mut intervals, 1)
                .map(|()| intervals.push(Interval { start, end: start + bytes, message: index as u32, used_to })),
        };
        if let Some(Detail::Counted { count, .. }) = detail {
            add(count.layout().address, count.bytes())?;
        }
        if let Some(list) = detail.and_then(Detail::list) {
            list.offsets.iter().try_for_each(|offset| add(layout.address + offset, list.element_bytes))?;
        } else if layout.is_contiguous() {
            add(layout.address, layout.bytes())?;
        } else if used_to == Use::Write && layout.axes().iter().any(|axis| axis.stride.unsigned_abs() < layout.run()) {
            return Ok(Some(([index; 2], layout.address)));
        } else {
            // The corners are where a halo that is one cell too wide shows.
            let runs = layout.run_count();
            let head = runs.min(share / 2);
            (0..head)
                .chain(head.max(runs - head)..runs)
                .try_for_each(|run| add(layout.address_of_run(run), layout.run()))?;
        }
    }
    intervals.sort_unstable_by_key(|interval| interval.start);
    Ok(first_conflict(&intervals).map(|[a, b]| ([a.message as usize, b.message as usize], a.start.max(b.start))))
}

/// `intervals` are sorted by their starts.
fn first_conflict(intervals: &[Interval]) -> Option<[&Interval; 2]> {
    // For each use, the one that reaches furthest.
    let mut furthest: Vec<&Interval> = Vec::new();
    for interval in intervals {
        let conflicts = |open: &&&Interval| open.end > interval.start && open.used_to.conflicts_with(interval.used_to);
        if let Some(&open) = furthest.iter().find(conflicts) {
            return Some(if open.used_to == Use::Read { [interval, open] } else { [open, interval] });
        }
        match furthest.iter_mut().find(|open| open.used_to == interval.used_to) {
            Some(open) if open.end >= interval.end => {}
            Some(open) => *open = interval,
            None => furthest.push(interval),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::Random;
    use crate::model::layout::tests::random_layout;
    use std::collections::HashMap;

    #[test]
    fn it_is_exact_within_its_budget_and_never_wrong_beyond() {
        let mut random = Random(2);
        let mut verdicts = [0; 2];
        for _ in 0..3000 {
            let (mut messages, mut users) = (MessageList::default(), HashMap::<u64, Vec<Direction>>::new());
            for _ in 0..1 + random.below(4) {
                let (layout, addresses) = random_layout(&mut random);
                let direction = [Direction::Send, Direction::Receive][random.below(2) as usize];
                addresses.into_iter().for_each(|address| users.entry(address).or_default().push(direction));
                messages.push(Message { memory: layout, direction, peer: 0, tag: 0 }, None).unwrap();
            }
            let overlaps = users.values().any(|users| users.len() > 1 && users.contains(&Direction::Receive));
            assert_eq!(find(&messages, 1 << 20).unwrap().is_some(), overlaps);
            assert!(overlaps || find(&messages, 4).unwrap().is_none());
            verdicts[usize::from(overlaps)] += 1;
        }
        assert!(verdicts.iter().all(|&count| count > 500), "{verdicts:?}");
    }

    #[test]
    fn lists_count_by_their_elements_and_counts_count_too() {
        use super::super::irregular::IndexList;
        use super::super::reduction::Operator;
        use Direction::{Receive, Send};
        let list = |bytes, indices: &[i64]| std::sync::Arc::new(IndexList::new(indices, bytes, 8, true).unwrap());
        let indexed = |direction, indices: &[i64]| (direction, Detail::Indexed(list(8, indices)));
        let summed = |element: Element, indices: &[i64]| {
            (Receive, Detail::Accumulated(list(element.bytes(), indices), element, Operator::Sum))
        };
        let counted =
            |direction, at| (direction, Detail::Counted { element_bytes: 8, count: Layout::contiguous(at, 8) });
        let overlaps = |details: &[(Direction, Detail<Layout>)]| {
            let mut messages = MessageList::default();
            for (direction, detail) in details.iter().cloned() {
                let message = Message { memory: Layout::contiguous(64, 64), direction, peer: 0, tag: 0 };
                messages.push(message, Some(detail)).unwrap();
            }
            check(&messages, false).is_err()
        };
        assert!(!overlaps(&[indexed(Send, &[0, 2, 2]), indexed(Receive, &[3, 1]), indexed(Receive, &[4])]));
        assert!(overlaps(&[indexed(Send, &[0, 2]), indexed(Receive, &[3, 2])]));
        assert!(!overlaps(&[summed(Element::Int64, &[1, 1]), summed(Element::Int64, &[1]), indexed(Send, &[1])]));
        assert!(overlaps(&[summed(Element::Int64, &[1]), indexed(Receive, &[1])]));
        assert!(overlaps(&[summed(Element::Int64, &[1]), summed(Element::Float32, &[3])]));
        assert!(overlaps(&[counted(Receive, 120)]) && !overlaps(&[counted(Receive, 56)]));
        assert!(!overlaps(&[counted(Send, 8), counted(Send, 8)]));
    }
}
