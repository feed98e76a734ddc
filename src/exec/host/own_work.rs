//! The parts of a stage that involve no peer. They go in bounded pieces, so that a pass of the engine stays short.

use crate::Rank;
use crate::model::{BadCount, Buffer, Memory};
use crate::route::{HostStage, host_copy};

const BYTES_PER_PASS: u64 = 1 << 20;

/// Which item of a list is under way, and how many of its bytes are done.
#[derive(Clone, Copy, Default)]
struct ListCursor {
    index: usize,
    skip: u64,
}

impl ListCursor {
    /// `run` gets an item, where to begin and how many bytes to take. Says whether it was called.
    fn advance<T>(&mut self, items: &[T], length: impl Fn(&T) -> u64, run: impl Fn(&T, u64, u64)) -> bool {
        let (mut allowance, has_work) = (BYTES_PER_PASS, self.index < items.len());
        while let Some(item) = items.get(self.index).filter(|_| allowance > 0) {
            let rest = length(item).saturating_sub(self.skip);
            let bytes = rest.min(allowance);
            run(item, self.skip, bytes);
            // It stays a multiple of any element's size.
            allowance -= bytes.next_multiple_of(16);
            *self = match bytes == rest {
                true => ListCursor { index: self.index + 1, skip: 0 },
                false => ListCursor { skip: self.skip + bytes, ..*self },
            };
        }
        has_work
    }
}

/// How far a stage's own copies and computations have got.
#[derive(Clone, Copy, Default)]
pub struct OwnProgress {
    copies: ListCursor,
    computations: ListCursor,
}

/// `None` if it is counted, and its count is out of range.
fn bytes_to_send(buffer: &Buffer) -> Option<u64> {
    let layout = buffer.layout();
    if layout.is_counted() { layout.bytes_for_count(host_copy::read_count(buffer)) } else { Some(layout.bytes()) }
}

impl OwnProgress {
    /// Says whether it copied anything.
    #[inline(never)]
    pub fn copy(&mut self, stage: &HostStage) -> bool {
        let length = |(from, _): &(Buffer, Buffer)| bytes_to_send(from).unwrap_or(0);
        self.copies.advance(&stage.own_copies, length, |(from, to), skip, bytes| {
            host_copy::between(from, to, skip, bytes);
            if from.layout().is_counted() {
                host_copy::write_count(to, host_copy::read_count(from));
            }
        })
    }

    pub fn has_copied_all(&self, stage: &HostStage) -> bool {
        self.copies.index == stage.own_copies.len()
    }

    /// Says whether all have finished now.
    #[inline(never)]
    pub fn compute(&mut self, stage: &HostStage) -> bool {
        self.computations.advance(
            &stage.computations,
            |each| each.bytes(),
            |each, skip, bytes| each.run_part(skip, bytes),
        );
        self.computations.index == stage.computations.len()
    }

    /// Whether it has begun to compute, and has more to do.
    pub fn is_computing(&self) -> bool {
        self.computations.index > 0 || self.computations.skip > 0
    }
}

/// The first count of a send that is out of range. `rank` is this one.
#[inline(never)]
pub fn find_bad_count(stage: &HostStage, rank: Rank) -> Option<BadCount> {
    let to_peers = stage.sends.iter().flat_map(|send| send.flow.buffers.iter().map(|buffer| (buffer, send.flow.peer)));
    let mut sends = to_peers.chain(stage.own_copies.iter().map(|(from, _)| (from, rank)));
    let (buffer, peer) = sends.find(|(buffer, _)| bytes_to_send(buffer).is_none())?;
    Some(BadCount { count: host_copy::read_count(buffer), capacity: buffer.layout().run_count(), peer })
}
