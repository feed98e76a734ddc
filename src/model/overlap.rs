//! Proves that a receive overlaps another message, or itself. It never reports one on suspicion.

use super::buffer::Memory;
use super::layout::Layout;
use super::message::{Direction, Message};
use crate::error::{Result, try_with_capacity};

struct Interval {
    start: u64,
    end: u64,
    message: usize,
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

/// Two messages that share a byte, the receive first; they are the same if a receive overlaps itself.
///
/// Contiguous messages are always examined whole. Strided ones share `budget` runs, and are sampled beyond that.
pub fn find<M: Memory>(messages: &[Message<M>], budget: u64) -> Result<Option<(usize, usize)>> {
    if are_few_and_apart(messages) {
        return Ok(None);
    }
    let strided = messages.iter().filter(|message| !message.memory.layout().is_contiguous()).count() as u64;
    let share = (budget / strided.max(1)).max(2);
    let mut intervals = try_with_capacity(messages.len() + (strided * share) as usize)?;
    for (index, message) in messages.iter().enumerate() {
        let layout = message.memory.layout();
        if layout.is_contiguous() {
            if layout.bytes() > 0 {
                intervals.push(Interval {
                    start: layout.address,
                    end: layout.address + layout.bytes(),
                    message: index,
                });
            }
            continue;
        }
        let folds_back = layout.axes().iter().any(|axis| axis.stride.unsigned_abs() < layout.run());
        if folds_back && message.direction == Direction::Receive {
            return Ok(Some((index, index)));
        }
        // The corners are where a halo that is one cell too wide shows.
        let runs = layout.run_count();
        let head = runs.min(share / 2);
        for run in (0..head).chain(head.max(runs - head)..runs) {
            let start = layout.address_of_run(run);
            intervals.push(Interval { start, end: start + layout.run(), message: index });
        }
    }
    intervals.sort_unstable_by_key(|interval| interval.start);

    let (mut furthest_send, mut furthest_receive): (Option<&Interval>, Option<&Interval>) = (None, None);
    for interval in &intervals {
        if let Some(receive) = furthest_receive.filter(|receive| receive.end > interval.start) {
            return Ok(Some((receive.message, interval.message)));
        }
        match (messages[interval.message].direction, furthest_send) {
            (Direction::Receive, Some(send)) if send.end > interval.start => {
                return Ok(Some((interval.message, send.message)));
            }
            (Direction::Receive, _) => furthest_receive = Some(interval),
            (Direction::Send, Some(send)) if send.end >= interval.end => {}
            (Direction::Send, _) => furthest_send = Some(interval),
        }
    }
    Ok(None)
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
            let (mut messages, mut users) = (Vec::new(), HashMap::<u64, Vec<Direction>>::new());
            for _ in 0..1 + random.below(4) {
                let (layout, addresses) = random_layout(&mut random);
                let direction = [Direction::Send, Direction::Receive][random.below(2) as usize];
                addresses.into_iter().for_each(|address| users.entry(address).or_default().push(direction));
                messages.push(Message { memory: layout, direction, peer: 0, tag: 0 });
            }
            let overlaps = users.values().any(|users| users.len() > 1 && users.contains(&Direction::Receive));
            assert_eq!(find(&messages, 1 << 20).unwrap().is_some(), overlaps);
            assert!(overlaps || find(&messages, 4).unwrap().is_none());
            verdicts[usize::from(overlaps)] += 1;
        }
        assert!(verdicts.iter().all(|&count| count > 500), "{verdicts:?}");
    }
}
