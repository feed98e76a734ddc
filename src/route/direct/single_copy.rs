//! Large messages of committed groups go in one copy: the receiver maps the sender's allocation and reads it.
//!
//! Only a commit can arrange that, since a post does not meet its peer. The mapping lasts as long as the receiver's
//! group, and the receiver only reads, so a sender that has failed and freed its buffer comes to no harm.

use crate::Rank;
use crate::clock::Time;
use crate::error::{Code, Error, Result};
use crate::gpu::kernel::CopyTask;
use crate::gpu::{Import, IpcHandle};
use crate::model::{DeviceBuffer, Flow, Layout, Memory, Shape, Stage};
use crate::monitor::Awaited;
use crate::route::device::{Device, Disposable, batch};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Below this, staging costs less than the extra wait. Smaller allocations also share their pages with others.
const MIN_BYTES: u64 = 2 << 20;
const MAX_EXPORTS: usize = 4096;

/// A message that its receiver may read from the sender's allocation.
#[derive(Serialize, Deserialize)]
struct Export {
    message: usize,
    handle: IpcHandle,
    /// Its address is an offset into the allocation.
    layout: Layout,
}

#[derive(Default)]
pub struct SingleCopies {
    /// They may start once the sender's first slot has come, which says that its buffers are ready.
    pub reads: Vec<CopyTask>,
    /// The peers that read this rank's buffers, a bit for each local rank.
    pub readers: u64,
    pub mappings: Vec<Disposable<Import>>,
}

/// Sender and receiver both know the sizes, so they agree on whether a list of exports is sent.
/// Threads get none: without a mapping, nothing would keep a freed buffer readable.
fn has_exports(device: &Device, flow: &Flow<DeviceBuffer>) -> bool {
    flow.buffers.iter().any(|buffer| buffer.bytes() >= MIN_BYTES)
        && !device.monitor.topology.shares_process_with(flow.peer)
}

impl SingleCopies {
    /// Agrees with the peers which messages go in one copy, and empties those in `stage`.
    pub fn arrange(device: &Arc<Device>, stage: &mut Stage<DeviceBuffer>, deadline: Time) -> Result<SingleCopies> {
        let mut arranged = SingleCopies::default();
        stage.sends.iter_mut().filter(|flow| has_exports(device, flow)).for_each(|flow| arranged.export(device, flow));
        let mut receives = stage.receives.iter_mut().filter(|flow| has_exports(device, flow));
        receives.try_for_each(|flow| arranged.import(device, flow, deadline)).map(|()| arranged)
    }

    fn export(&mut self, device: &Device, flow: &mut Flow<DeviceBuffer>) {
        let mut exports = Vec::new();
        let large = flow.buffers.iter_mut().enumerate().filter(|(_, buffer)| buffer.bytes() >= MIN_BYTES);
        for (message, buffer) in large.take(MAX_EXPORTS) {
            // An index list or a count lies in another allocation.
            let (Some(allocation), Shape::Grid { .. }) = (buffer.plain, buffer.layout.shape()) else { continue };
            let Ok(handle) = device.context.export(allocation.base) else { continue };
            let layout = std::mem::take(buffer).layout;
            exports.push(Export { message, handle, layout: layout.at(layout.address - allocation.base) });
            self.readers |= device.monitor.topology.local(flow.peer).map_or(0, |local| 1 << local.index());
        }
        device.monitor.send_note(flow.peer, postcard::to_stdvec(&exports).expect("plain data"));
    }

    fn import(&mut self, device: &Arc<Device>, flow: &mut Flow<DeviceBuffer>, deadline: Time) -> Result<()> {
        let exports: Vec<Export> =
            postcard::from_bytes(&device.monitor.receive_note(flow.peer, deadline)?).map_err(|error| {
                Error::new(Code::Internal, format!("rank {} sent unreadable handles: {error}", flow.peer))
            })?;
        let mut mapped: Vec<(IpcHandle, u64)> = Vec::new();
        for Export { message, handle, layout } in exports {
            let base = match mapped.iter().find(|(known, _)| *known == handle) {
                Some(&(_, base)) => base,
                None => {
                    self.mappings.push(map(device, handle, flow.peer, deadline)?);
                    let base = self.mappings[self.mappings.len() - 1].address;
                    mapped.push((handle, base));
                    base
                }
            };
            let target = std::mem::take(&mut flow.buffers[message]).layout;
            self.reads.push(batch::whole(&layout.at(base + layout.address), &target));
        }
        Ok(())
    }
}

fn map(device: &Arc<Device>, handle: IpcHandle, peer: Rank, deadline: Time) -> Result<Disposable<Import>> {
    let shared = device.clone();
    let job = device.cleanup.run(move || {
        // Mappings of earlier groups keep their memory allocated, so they go first.
        shared.free_if_quiet();
        Import::open(&shared.context, handle).map(|import| shared.frees.wrap(import))
    });
    let mapped = device.monitor.await_with_peers(Awaited::LastCommit, deadline, || job.take())?;
    mapped.map_err(|error| error.within(format!("mapping a buffer of rank {peer}")))
}
