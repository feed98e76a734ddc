//! Large contiguous messages go in one copy where the receiver may read the sender's memory.
//!
//! Nothing depends on that right. The receiver tries it when a first large message comes through the ring, and
//! after any read that fails, the message and all later ones go through the ring again.

use super::layout::RingMemory;
use crate::model::{Buffer, Memory, Topology};
use crate::os::bytes::{RawBytes, read_word_from_process};
use crate::route::host_copy;
use crate::{Rank, hash};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// From this size a message starts a slot of its own, and may go in one copy.
pub const MIN_BYTES: u64 = 32 << 10;
const BYTES_PER_PASS: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Untried,
    Granted,
    Denied,
}

impl Access {
    pub fn of(ring: &RingMemory) -> Access {
        [Access::Untried, Access::Granted, Access::Denied][ring.access().load(Acquire).min(2) as usize]
    }

    pub fn record(self, ring: &RingMemory) {
        ring.access().store(self as u64, Release);
    }
}

/// A word that only this rank of this communicator keeps. A pid from another namespace may name any process here,
/// the reader included, so reading this word is the proof of having reached the sender.
pub fn proof(topology: &Topology, sender: Rank) -> u64 {
    hash::words([topology.token.id(), sender.into()])
}

pub fn try_access(ring: &RingMemory, topology: &Topology, sender: Rank) {
    let found = read_word_from_process(topology.member(sender).pid, ring.proof_address().load(Relaxed));
    if found == Some(proof(topology, sender)) { Access::Granted } else { Access::Denied }.record(ring);
}

/// Reads some of a message at `source` from `skip` on, and gives how much; or `None` if it cannot be read.
/// A strided target takes its bytes through `bounce`.
pub fn read(pid: u32, source: u64, target: &Buffer, skip: u64, bounce: RawBytes) -> Option<u64> {
    let rest = target.bytes() - skip;
    let to = match target.layout().is_contiguous() {
        true => host_copy::raw_part(target, skip, rest.min(BYTES_PER_PASS)),
        false => bounce.slice(0, rest.min(bounce.bytes())),
    };
    to.read_from_process(pid, source + skip).then(|| {
        if !target.layout().is_contiguous() {
            host_copy::unpack(to, target, skip);
        }
        to.bytes()
    })
}
