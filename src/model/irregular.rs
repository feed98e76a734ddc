//! Messages that a layout alone does not describe: counted ones, and those with an index list.

use super::buffer::Memory;
use super::message::Message;
use super::reduction::{Element, Operator};
use crate::Rank;
use crate::error::{Error, Result, try_collect, try_reserve};
use std::sync::Arc;

/// The elements of an array that a message holds, in travelling order.
pub struct IndexList {
    pub element_bytes: u64,
    /// In bytes, from the start of the array.
    pub offsets: Vec<u64>,
}

impl IndexList {
    /// The array's size must have been checked.
    pub fn new(indices: &[i64], element_bytes: u64, length: u64, may_repeat: bool) -> Result<IndexList> {
        if let Some(at) = indices.iter().position(|&index| !u64::try_from(index).is_ok_and(|index| index < length)) {
            return Err(Error::argument(format!(
                "indices[{at}] is {}, which is outside the array of {length} elements; indices count from 0",
                indices[at]
            )));
        }
        if !may_repeat && !indices.is_sorted_by(|a, b| a < b) {
            let mut sorted = try_collect(indices.iter().copied().zip(0..indices.len()))?;
            sorted.sort_unstable();
            if let Some(&[(_, first), (_, second)]) = sorted.windows(2).find(|pair| pair[0].0 == pair[1].0) {
                return Err(Error::argument(format!(
                    "indices[{first}] and indices[{second}] name the same element, which can receive only one value; \
                     gpuwire_group_accumulate_indexed combines several"
                )));
            }
        }
        let offsets = try_collect(indices.iter().map(|&index| index as u64 * element_bytes))?;
        Ok(IndexList { element_bytes, offsets })
    }

    pub fn bytes(&self) -> u64 {
        (self.offsets.len() as u64).saturating_mul(self.element_bytes)
    }
}

/// What a message has beside its memory, which is then the whole array.
#[derive(Clone)]
pub enum Detail<M> {
    Counted {
        element_bytes: u64,
        count: M,
    },
    Indexed(Arc<IndexList>),
    Accumulated(Arc<IndexList>, Element, Operator),
    /// A counted receive from no peer. Its memory is the count, which becomes 0.
    NoSender,
}

impl<M> Detail<M> {
    pub fn list(&self) -> Option<&IndexList> {
        if let Detail::Indexed(list) | Detail::Accumulated(list, ..) = self { Some(list) } else { None }
    }

    /// The same, in another kind of memory.
    pub fn converted<T>(&self, convert: impl FnOnce(&M) -> Result<T>) -> Result<Detail<T>> {
        Ok(match self {
            Detail::Counted { element_bytes, count } => {
                Detail::Counted { element_bytes: *element_bytes, count: convert(count)? }
            }
            Detail::Indexed(list) => Detail::Indexed(list.clone()),
            Detail::Accumulated(list, element, operator) => Detail::Accumulated(list.clone(), *element, *operator),
            Detail::NoSender => Detail::NoSender,
        })
    }
}

/// The count of a send to `peer`, which has turned out to be below 0 or above the capacity.
#[derive(Clone, Copy, Debug)]
pub struct BadCount {
    pub count: i64,
    pub capacity: u64,
    pub peer: Rank,
}

/// A group's messages, in the order added.
#[derive(Default)]
pub struct MessageList<M> {
    pub all: Vec<Message<M>>,
    /// With the index of the message, ascending. They stand apart so that a group without any pays nothing for them.
    details: Vec<(usize, Detail<M>)>,
}

/// What has `arrived` is combined into the elements of `array` that `list` names.
pub struct Accumulation<M> {
    pub array: M,
    pub list: Arc<IndexList>,
    pub arrived: M,
    pub element: Element,
    pub operator: Operator,
}

/// A group as the routes carry it, once its lists and its contributions have memory.
pub struct Placed<M> {
    pub messages: Vec<Message<M>>,
    /// Source and target of the copies that clear counts.
    pub cleared_counts: Vec<(M, M)>,
    /// In the order in which they apply: by peer, then by tag, then as added.
    pub accumulations: Vec<Accumulation<M>>,
}

/// Contributions start on this boundary, so that they can be copied in wide words.
const SCRATCH_ALIGNMENT: u64 = 16;

impl<M: Memory> MessageList<M> {
    pub fn push(&mut self, message: Message<M>, detail: Option<Detail<M>>) -> Result<()> {
        try_reserve(&mut self.all, 1)?;
        if let Some(detail) = detail {
            try_reserve(&mut self.details, 1)?;
            self.details.push((self.all.len(), detail));
        }
        self.all.push(message);
        Ok(())
    }

    pub fn clear(&mut self) {
        self.all.clear();
        self.details.clear();
    }

    pub fn is_regular(&self) -> bool {
        self.details.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Message<M>, Option<&Detail<M>>)> {
        let mut details = self.details.iter().peekable();
        let detail = move |(at, message)| (message, details.next_if(|(of, _)| *of == at).map(|(_, detail)| detail));
        self.all.iter().enumerate().map(detail)
    }

    /// How many elements its messages accumulate.
    pub fn contributions(&self) -> u64 {
        let accumulated = self.details.iter().filter(|(_, detail)| matches!(detail, Detail::Accumulated(..)));
        accumulated.filter_map(|(_, detail)| detail.list()).map(|list| list.offsets.len() as u64).sum()
    }

    /// The bytes of the table and of the scratch memory that `place` needs.
    pub fn placement_bytes(&self) -> [u64; 2] {
        let sizes = |[table, scratch]: [u64; 2], (_, detail): &(_, Detail<M>)| match detail {
            Detail::Counted { .. } => [table, scratch],
            Detail::NoSender => [table + 8, scratch],
            Detail::Indexed(list) => [table + 8 * list.offsets.len() as u64, scratch],
            Detail::Accumulated(list, ..) => [table, scratch + list.bytes().next_multiple_of(SCRATCH_ALIGNMENT)],
        };
        self.details.iter().fold([0; 2], sizes)
    }

    /// `write` stores words at an offset in `table`. Messages that accumulate are received into `scratch`.
    pub fn place(&self, [table, scratch]: [M; 2], mut write: impl FnMut(u64, &[u64])) -> Result<Placed<M>> {
        let mut placed = Placed { messages: Vec::new(), cleared_counts: Vec::new(), accumulations: Vec::new() };
        let (mut table_used, mut scratch_used, mut accumulations) = (0, 0, Vec::new());
        try_reserve(&mut placed.messages, self.all.len())?;
        let mut store = |words: &[u64]| {
            let stored = table.part(table_used, size_of_val(words) as u64);
            write(table_used, words);
            table_used += stored.bytes();
            stored
        };
        for (&message, detail) in self.iter() {
            let array = message.memory;
            let memory = match detail {
                None => array,
                Some(Detail::Counted { element_bytes, count }) => array.counted(*element_bytes, count),
                Some(Detail::Indexed(list)) => array.indexed(list.element_bytes, &store(&list.offsets)),
                Some(&Detail::Accumulated(ref list, element, operator)) => {
                    let (list, arrived) = (list.clone(), scratch.part(scratch_used, list.bytes()));
                    scratch_used += list.bytes().next_multiple_of(SCRATCH_ALIGNMENT);
                    try_reserve(&mut accumulations, 1)?;
                    accumulations
                        .push(((message.peer, message.tag), Accumulation { array, list, arrived, element, operator }));
                    arrived
                }
                Some(Detail::NoSender) => {
                    try_reserve(&mut placed.cleared_counts, 1)?;
                    placed.cleared_counts.push((store(&[0]), array));
                    continue;
                }
            };
            placed.messages.push(Message { memory, ..message });
        }
        accumulations.sort_by_key(|&(order, _)| order);
        placed.accumulations = try_collect(accumulations.into_iter().map(|(_, accumulation)| accumulation))?;
        Ok(placed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_index_is_named_by_its_position() {
        let text =
            |indices: &[i64], may_repeat| IndexList::new(indices, 8, 5, may_repeat).err().map(|error| error.text);
        assert!(text(&[0, 5], true).unwrap().contains("indices[1] is 5"));
        assert!(text(&[-1], true).unwrap().contains("indices[0] is -1"));
        assert!(text(&[3, 1, 4, 1], false).unwrap().contains("indices[1] and indices[3]"));
        assert_eq!([text(&[3, 1, 4, 1], true), text(&[3, 1, 4], false), text(&[], false)], [None, None, None]);
    }
}
