//! Notices a program that posts to host memory as it would to a stream, and never waits. Nothing holds the CPU until
//! the data has arrived, so such a program computes on old halos. A blocking reduction is not counted as a wait: in a
//! time loop it comes after the halos have been read.

use crate::model::Memory;
use crate::route::host_arithmetic::Computation;
use crate::route::{HostStage, host_copy};

/// So many posts into one buffer with no wait between them cannot be meant: each overwrites the one before.
const SUSPECT_POSTS: u32 = 4;
/// Buffers beyond this many are not watched.
const MAX_WATCHED: usize = 64;

struct Watched {
    address: u64,
    last_operation: u64,
    posts: u32,
}

/// The first byte of the caller's that each operation writes, for as long as the caller has not waited for it.
pub struct Unawaited(Vec<Watched>);

impl Unawaited {
    pub fn new() -> Unawaited {
        Unawaited(Vec::with_capacity(MAX_WATCHED))
    }

    /// Says whether this post is one too many. `awaited` is the last operation that the caller has asked after.
    pub fn add(&mut self, stages: &[HostStage], operation: u64, awaited: u64) -> bool {
        self.0.retain(|watched| watched.last_operation > awaited);
        let written = stages.iter().flat_map(|stage| {
            let received = stage.receives.iter().flat_map(|receive| &receive.flow.buffers);
            received.chain(stage.own_copies.iter().map(|(_, target)| target))
        });
        let mut written = written.filter(|buffer| buffer.bytes() > 0 && !buffer.is_own());
        let accumulated = || stages.last()?.computations.iter().find_map(Computation::first_accumulated);
        let Some(address) = written.next().map(host_copy::first_address).or_else(accumulated) else { return false };
        if let Some(watched) = self.0.iter_mut().find(|watched| watched.address == address) {
            (watched.last_operation, watched.posts) = (operation, watched.posts.saturating_add(1));
            return watched.posts == SUSPECT_POSTS;
        }
        if self.0.len() < MAX_WATCHED {
            self.0.push(Watched { address, last_operation: operation, posts: 1 });
        }
        false
    }
}

pub fn warning(operation: &str) -> String {
    format!(
        "warning: {operation} receives into the same host memory for the {SUSPECT_POSTS}th time, with no wait in between\n  \
         in host memory nothing holds the program until the data is there, so it may be computing on old values\n  \
         call gpuwire_wait or gpuwire_wait_stream before reading what was received"
    )
}
