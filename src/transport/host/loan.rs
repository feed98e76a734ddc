//! Large contiguous messages go in one copy where the receiver may read the sender's memory.
//!
//! Nothing depends on that right. The receiver tries it when a first large message comes through the ring, and
//! after any read that fails, the message and all later ones go through the ring again.

use super::copy;
use super::ring::Ring;
use crate::group::Layout;
use crate::health::Health;
use crate::os::peek;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// From this size a message starts a slot of its own, and may be lent.
pub const MIN_BYTES: u64 = 32 << 10;
const BYTES_PER_PASS: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Untried,
    Granted,
    Denied,
}

impl Access {
    pub fn of(ring: &Ring) -> Access {
        [Access::Untried, Access::Granted, Access::Denied][ring.access().load(Acquire).min(2) as usize]
    }

    pub fn record(self, ring: &Ring) {
        ring.access().store(self as u64, Release);
    }
}

pub fn invite(ring: &Ring) {
    ring.probe().store(ring.probe().as_ptr().addr() as u64, Relaxed);
}

/// `None` if the peer is in another pid namespace, where its number means something else.
fn pid_of(health: &Health, peer: usize) -> Option<u32> {
    let [ours, theirs] = [health.board.own_seat, peer].map(|seat| health.roster.members[seat].identity.process);
    (ours >> 32 == theirs >> 32).then_some(theirs as u32)
}

pub fn try_access(ring: &Ring, health: &Health, peer: usize) {
    let (address, mut read) = (ring.probe().load(Relaxed), 0u64);
    let target = (&raw mut read).expose_provenance() as u64;
    let is_readable = pid_of(health, peer).is_some_and(|pid| peek::read(pid, address, target, 8));
    if is_readable && read == address { Access::Granted } else { Access::Denied }.record(ring);
}

/// Reads some of a lent message from `skip` on, and gives how much; or `None` if it cannot be read.
/// A strided target takes its bytes through `bounce`.
pub fn read(health: &Health, peer: usize, from: u64, target: &Layout, skip: u64, bounce: Layout) -> Option<u64> {
    let (to, room) =
        if target.is_contiguous() { (target.address + skip, BYTES_PER_PASS) } else { (bounce.address, bounce.bytes()) };
    let bytes = (target.bytes() - skip).min(room);
    // A dead sender's pid may be another process's by now.
    if !peek::read(pid_of(health, peer)?, from + skip, to, bytes) || health.board.has_died(peer) {
        return None;
    }
    if !target.is_contiguous() {
        copy::unpack(target, skip, bytes, bounce.address);
    }
    Some(bytes)
}
