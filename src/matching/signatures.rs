//! The handshake by which two ranks of a host compare their posts before either launches anything.
//!
//! Each writes its signature, calls `finish_signing`, and reads the other's. So at least one of the two sees both.

use crate::sync::{AtomicU64, fence};
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

/// Each end of a channel keeps the signatures of this many posts.
pub const RING: usize = 256;
/// How far one end may run ahead of the other, so that it never overwrites a signature that has yet to be read.
pub const MAX_LEAD: u64 = RING as u64 / 2;
/// The low bits of an entry hold its sequence number, so one load tells both whether and what the peer has posted.
const SEQUENCE_MASK: u64 = 4 * RING as u64 - 1;

pub fn sign(entry: &AtomicU64, sequence: u64, signature: u64) {
    entry.store(signature & !SEQUENCE_MASK | sequence & SEQUENCE_MASK, Release);
}

pub fn finish_signing() {
    fence(SeqCst);
}

/// Whether the peer's entry has this signature, or `None` if the peer has not made that post yet.
pub fn agrees(entry: &AtomicU64, sequence: u64, signature: u64) -> Option<bool> {
    let entry = entry.load(Acquire);
    ((entry ^ sequence) & SEQUENCE_MASK == 0).then_some((entry ^ signature) & !SEQUENCE_MASK == 0)
}
