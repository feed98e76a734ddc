//! Large messages of committed groups go in one copy: the receiver maps the sender's allocation and reads it.
//!
//! Only a commit can arrange that, since a post does not meet its peer. The mapping lasts as long as the receiver's
//! group, and the receiver only reads, so a sender that has failed and freed its buffer comes to no harm.

use super::steps::Direct;
use crate::Rank;
use crate::error::{Code, Error, Result};
use crate::gpu::{Import, IpcHandle};
use crate::group::{Allocation, Layout, Leg};
use crate::transport::device::{Disposable, Gpu, batch};
use crate::transport::slots::Flow;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Instant;

/// Below this, staging costs less than the extra wait. Smaller allocations also share their pages with others.
const MIN_BYTES: u64 = 2 << 20;
const MAX_OFFERS: usize = 4096;

#[derive(Serialize, Deserialize)]
struct Offer {
    message: usize,
    handle: IpcHandle,
    /// Its address is an offset into the allocation.
    layout: Layout,
}

#[derive(Default)]
pub struct Arrangement {
    pub direct: Direct,
    pub lent: Vec<Allocation>,
    pub borrowed: Vec<Disposable<Import>>,
}

/// Both ends can tell. Threads need no mapping, and so have nothing that keeps a freed buffer readable.
fn has_offers(gpu: &Gpu, leg: &Leg) -> bool {
    let roster = &gpu.health.roster;
    leg.messages.iter().any(|message| message.layout.bytes() >= MIN_BYTES)
        && !roster.identity(leg.peer).shares_process_with(roster.identity(roster.rank))
}

impl Arrangement {
    /// Offers the leg's large messages to its receiver, and takes them out of `flow`.
    pub fn lend(&mut self, gpu: &Gpu, leg: &Leg, flow: &mut Flow) {
        if !has_offers(gpu, leg) {
            return;
        }
        let mut offers = Vec::new();
        let large = leg.messages.iter().enumerate().filter(|(_, message)| message.layout.bytes() >= MIN_BYTES);
        for (index, message) in large.take(MAX_OFFERS) {
            let Some(allocation) = message.allocation else { continue };
            let Ok(handle) = gpu.context.export(allocation.base) else { continue };
            offers.push(Offer {
                message: index,
                handle,
                layout: message.layout.at(message.layout.address - allocation.base),
            });
            flow.layouts[index] = Layout::default();
            self.direct.readers |= 1 << leg.peer;
            if !self.lent.contains(&allocation) {
                self.lent.push(allocation);
            }
        }
        gpu.health.send_note(leg.peer, postcard::to_stdvec(&offers).expect("plain data"));
    }

    /// Maps what the leg's sender offers, and takes those messages out of `flow`.
    pub fn borrow(&mut self, gpu: &Arc<Gpu>, leg: &Leg, flow: &mut Flow, deadline: Instant) -> Result<()> {
        if !has_offers(gpu, leg) {
            return Ok(());
        }
        let offers: Vec<Offer> =
            postcard::from_bytes(&gpu.health.receive_note(leg.peer, deadline)?).map_err(|error| {
                Error::new(Code::Internal, format!("rank {} sent an unreadable offer: {error}", leg.peer))
            })?;
        let mut mapped: Vec<(IpcHandle, u64)> = Vec::new();
        for offer in offers {
            if !mapped.iter().any(|(handle, _)| *handle == offer.handle) {
                let import = import(gpu, offer.handle, leg.peer, deadline)?;
                mapped.push((offer.handle, import.address));
                self.borrowed.push(import);
            }
            let base = mapped.iter().find(|(handle, _)| *handle == offer.handle).map_or(0, |&(_, base)| base);
            let target = std::mem::take(&mut flow.layouts[offer.message]);
            self.direct.pulls.push(batch::whole(&(offer.layout.at(base + offer.layout.address), target)));
        }
        Ok(())
    }
}

fn import(gpu: &Arc<Gpu>, handle: IpcHandle, peer: Rank, deadline: Instant) -> Result<Disposable<Import>> {
    let shared = gpu.clone();
    let job = gpu.janitor.run(move || {
        // Mappings of earlier groups keep their memory allocated, so they go first.
        shared.empty_bin_if_quiet();
        Import::open(&shared.context, handle).map(|import| shared.disposable(import))
    });
    gpu.health
        .await_with_peers(0, deadline, || job.take())?
        .map_err(|error| error.within(format!("mapping a buffer of rank {peer}")))
}

/// Refuses a post whose peer would read an allocation that has since been freed.
pub fn check_still_allocated(gpu: &Gpu, lent: &[Allocation]) -> Result<()> {
    if lent.is_empty() {
        return Ok(());
    }
    let _entered = gpu.context.enter()?;
    match lent.iter().find(|allocation| gpu.context.buffer_id(allocation.base) != allocation.id) {
        None => Ok(()),
        Some(freed) => Err(Error::argument(format!(
            "the allocation at {:#x} has been freed since the group was committed; \
             clear the group and commit it again, on both ranks",
            freed.base
        ))),
    }
}
