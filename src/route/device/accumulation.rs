//! Turns a group's accumulations into work for the kernel. One thread takes all the contributions to an element, in
//! their order, so no atomics are needed and the bits are those that the host gives.

use super::batch::{at, blocks_for};
use crate::error::{Result, try_reserve, try_with_capacity};
use crate::gpu::kernel::{CopyKind, CopyTask, Side};
use crate::model::{Accumulation, DeviceBuffer};

/// The most bytes that `lay_out` writes.
pub fn table_bytes(contributions: u64) -> u64 {
    3 * 8 * contributions
}

/// Gives the words of a table that is to lie at `address`, and a copy for each type of element.
///
/// A copy's part of the table has two words for each target: its address, and where its contributions end. These follow,
/// each the address of a value with the operator in its two lowest bits.
pub fn lay_out(accumulations: &[Accumulation<DeviceBuffer>], address: u64) -> Result<(Vec<u64>, Vec<CopyTask>)> {
    let mut all = try_with_capacity(accumulations.iter().map(|each| each.list.offsets.len()).sum())?;
    for Accumulation { array, list, arrived, element, operator } in accumulations {
        for (&offset, at) in list.offsets.iter().zip(0..) {
            let source = (arrived.layout.address + at * element.bytes()) | *operator as u64;
            all.push((*element as u8, array.layout.address + offset, all.len(), source));
        }
    }
    all.sort_unstable();
    let (mut words, mut copies) = (Vec::new(), Vec::new());
    try_reserve(&mut words, table_bytes(all.len() as u64) as usize / 8)?;
    for of_one_type in all.chunk_by(|a, b| a.0 == b.0) {
        let (first_word, mut end) = (words.len() as u64, 0);
        for to_one_target in of_one_type.chunk_by(|a, b| a.1 == b.1) {
            end += to_one_target.len() as u64;
            words.extend([to_one_target[0].1, end]);
        }
        let targets = (words.len() as u64 - first_word) / 2;
        copies.push(CopyTask {
            kind: CopyKind::Accumulate,
            from: Side { list: address + 8 * words.len() as u64, ..Side::default() },
            to: Side { list: address + 8 * first_word, ..at(of_one_type[0].1) },
            operand: targets,
            element: of_one_type[0].0,
            // A thread's loads depend on each other, so it takes fewer elements than in a copy.
            blocks: blocks_for(4 * targets),
            ..CopyTask::default()
        });
        words.extend(of_one_type.iter().map(|&(.., source)| source));
    }
    Ok((words, copies))
}
