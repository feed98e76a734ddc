//! The host's side of kernels/flagged*.cuh, whose structs these mirror.

use super::kernel::{FLAGGED_COLLECTIVE, FLAGGED_EXCHANGE, Gathered, Kernel, MAX_SIGNALLED_RANKS, Status};
use super::stream::Stream;
use crate::error::Result;
use std::ptr;

/// A unit carries 8 bytes, and takes twice that with its flags.
pub const UNIT_BYTES: u64 = 8;
pub const FLAGGED_UNIT_BYTES: u64 = 16;
/// What a warp moves at a time.
pub const CHUNK_UNITS: u64 = 32;
pub const INLINE_TABLE_WORDS: usize = 32;
/// A larger table is read where it lies, again and again.
pub const SHARED_TABLE_WORDS: usize = 2048;
/// Of all ranks together, in a reduction.
pub const MAX_GATHERED_UNITS: u64 = 4096;

pub const LINK_WORDS: usize = 8;
pub const HEAD_WORDS: usize = LINK_WORDS * MAX_SIGNALLED_RANKS + 1;

/// Further bits of the marks.
pub const SENDS: u32 = 8;
pub const RECEIVES: u32 = 16;

pub const FRAME_WORDS: usize = 2;
pub const MESSAGE_WORDS: usize = 4;

/// The addresses in a `Link`, which follow its three counts.
pub struct LinkAddresses {
    pub peers_taken: u64,
    pub outgoing: u64,
    pub incoming: u64,
    pub collective_outgoing: u64,
    pub collective_incoming: u64,
}

impl LinkAddresses {
    pub fn words(&self) -> [u64; LINK_WORDS] {
        [0, 0, 0, self.peers_taken, self.outgoing, self.incoming, self.collective_outgoing, self.collective_incoming]
    }
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

pub fn frame_words(signature: u64, link: usize, peer: u32) -> [u64; FRAME_WORDS] {
    [signature, pair(link as u32, peer)]
}

pub struct FlaggedMessage {
    pub address: u64,
    pub bytes: u32,
    pub first_chunk: u32,
    pub first_unit: u32,
    pub side: u32,
    pub peer: u32,
    pub link: u8,
    pub word: u8,
    pub is_counted: bool,
    pub is_huge: bool,
}

impl FlaggedMessage {
    pub fn words(&self) -> [u64; MESSAGE_WORDS] {
        let bytes = u32::from_le_bytes([self.link, self.word, self.is_counted.into(), self.is_huge.into()]);
        [self.address, pair(self.bytes, self.first_chunk), pair(self.first_unit, self.side), pair(self.peer, bytes)]
    }
}

/// Each pair is for the sends and then the receives.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct FlaggedExchange {
    pub inbox: u64,
    pub table: u64,
    pub status: Status,
    pub awaited_slots: u64,
    pub table_words: u32,
    pub links: u32,
    pub frame_units: u32,
    pub marks: u32,
    pub frames: [u32; 2],
    pub messages: [u32; 2],
    pub chunks: [u32; 2],
}

pub type InlineTable = [u64; INLINE_TABLE_WORDS];

#[repr(u32)]
#[derive(Clone, Copy)]
pub enum CollectiveKind {
    Reduce,
    Broadcast,
    Allgather,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct FlaggedCollective {
    pub inbox: u64,
    pub status: Status,
    pub input: u64,
    pub output: u64,
    pub signature: u64,
    pub gathered: Gathered,
    pub bytes: u32,
    pub rank: u32,
    pub root: u32,
    pub kind: CollectiveKind,
    pub frame_units: u32,
    pub marks: u32,
}

impl Kernel {
    /// The context must be current.
    pub fn launch_flagged_exchange(
        &self,
        [blocks, threads]: [u32; 2],
        job: &FlaggedExchange,
        inline: &InlineTable,
        stream: Stream,
    ) -> Result<()> {
        let parameters = [ptr::from_ref(job).cast(), ptr::from_ref(inline).cast()];
        let shared_table = if job.table_words <= SHARED_TABLE_WORDS as u32 { job.table_words } else { 0 };
        self.start(
            FLAGGED_EXCHANGE,
            [blocks, threads, 8 * (job.links * LINK_WORDS as u32 + shared_table)],
            &parameters,
            (stream, job.status.is_in_graph()),
        )
    }

    /// The context must be current.
    pub fn launch_flagged_collective(&self, threads: u32, job: &FlaggedCollective, stream: Stream) -> Result<()> {
        let slots = job.gathered.ranks * job.bytes.next_multiple_of(8);
        self.start(
            FLAGGED_COLLECTIVE,
            [1, threads, slots],
            &[ptr::from_ref(job).cast()],
            (stream, job.status.is_in_graph()),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::kernel::PTX;
    use super::*;

    #[test]
    fn the_jobs_have_the_sizes_that_the_kernels_expect() {
        assert!(PTX.contains(&format!("gpuwire_flagged_exchange_param_0[{}]", size_of::<FlaggedExchange>())));
        assert!(PTX.contains(&format!("gpuwire_flagged_exchange_param_1[{}]", size_of::<InlineTable>())));
        assert!(PTX.contains(&format!("gpuwire_flagged_collective_param_0[{}]", size_of::<FlaggedCollective>())));
    }
}
