//! Keeps reused addresses out of graphs.
//!
//! A capture may register an allocation with the network card or a peer. NCCL caches that by address, and forgets it
//! at no fixed time, so a later allocation at the same address would be served the old pages.

use crate::error::Result;
use crate::gpu::Context;
use crate::sync::lock;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// NCCL rounds its entries to the host's pages, which are this large at most.
const PAGE_BYTES: u64 = 64 << 10;

pub struct CapturedMemory {
    context: Arc<Context>,
    /// Every allocation that a capture has been given, by its id, for the communicator's life.
    allocations: Mutex<HashMap<u64, Range<u64>>>,
}

impl CapturedMemory {
    pub fn new(context: Arc<Context>) -> CapturedMemory {
        CapturedMemory { context, allocations: Mutex::default() }
    }

    /// Says whether a capture may be given the plain allocation at `address`, and if so remembers it.
    pub fn claim(&self, address: u64) -> Result<bool> {
        let _entered = self.context.enter()?;
        let (id, mut allocations) = (self.context.buffer_id(address), lock(&self.allocations));
        if allocations.contains_key(&id) {
            return Ok(true);
        }
        let range = self.context.pointer(address).allocation;
        let pages = range.start / PAGE_BYTES * PAGE_BYTES..range.end.next_multiple_of(PAGE_BYTES);
        let is_reused = allocations.iter().any(|(&earlier_id, earlier)| {
            earlier.start < pages.end
                && pages.start < earlier.end
                && self.context.buffer_id(earlier.start) != earlier_id
        });
        if !is_reused {
            allocations.insert(id, range);
        }
        Ok(!is_reused)
    }
}
