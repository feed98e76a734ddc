//! Where the caller's thread leaves an operation's calls for the NCCL thread.
//!
//! An ordinary job takes 2 µs to get there and back, in allocations and in cache lines that both threads write. So while
//! operations follow each other, the thread watches one slot instead.

use crate::error::{Error, Result};
use crate::gpu::Stream;
use crate::gpu::nccl::Call;
use crate::route::device_part::LaunchesAround;
use crate::sync::OwnCacheLine;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex};

/// The slot may still hold the last request: taking that out would cost its caller two more cache misses.
pub const IDLE: u8 = 0;
pub const REQUESTED: u8 = 1;
/// There is an error for the caller.
pub const FAILED: u8 = 2;
/// The communicator has failed meanwhile, so this is for good.
pub const ABANDONED: u8 = 3;

/// The first field of a `Sequence`. It keeps the reference count, which each post writes, out of the cache lines that the
/// NCCL thread reads. Aligning the rest would slow the allocator.
#[derive(Default)]
pub struct Padding(#[allow(dead_code, reason = "it only takes room")] [u64; 6]);

/// NCCL's groups for an operation, with any launches of ours between them.
pub trait Sequence: Send + Sync {
    /// `call` puts one group on the stream. `number` is as in `Status`, and the context must be current.
    fn enqueue(&self, call: &dyn Fn(&[Call]) -> Result<()>, number: u64, stream: Stream) -> Result<()>;
}

/// The NCCL thread only borrows it, so that its reference counts stay in the caller's cache.
pub struct HandedOver {
    pub calls: Arc<dyn Sequence>,
    pub around: Option<Arc<dyn LaunchesAround>>,
    pub stream: Stream,
    pub number_on_gpu: u64,
    pub has_run: bool,
}

const _: () = assert!(size_of::<Mutex<Option<HandedOver>>>() <= 64, "a second cache line is a second miss");

#[derive(Default)]
#[repr(align(128))]
pub struct CallSlot {
    pub state: AtomicU8,
    /// A job that serves the slot is queued or running.
    pub is_served: AtomicBool,
    /// Apart from the state, whose line the waiting thread takes back after every store to it.
    pub slot: OwnCacheLine<Mutex<Option<HandedOver>>>,
    pub error: Mutex<Option<Error>>,
}
