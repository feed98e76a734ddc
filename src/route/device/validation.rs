//! Checks the memory and the streams that callers pass.

use super::resources::Device;
use crate::error::{Error, Result};
use crate::gpu::{Capture, Driver, Residence, Stream};
use crate::model::{Allocation, Buffer, DeviceBuffer, Layout, Memory};
use crate::os::thread;
use crate::sync::lock;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

const MAX_REMEMBERED: usize = 1024;

/// A stream of the communicator's context.
#[derive(Clone, Copy, Debug)]
pub struct ValidStream {
    pub stream: Stream,
    /// 0 in a capture.
    pub id: u64,
    pub capture: Option<Capture>,
}

/// The last two plain allocations in which a group's messages, or a collective's operands, were found, with their ids.
/// Asking the driver again would show nothing, since a group's allocations are checked once more when it is posted.
#[derive(Default)]
pub struct RecentAllocations([(Range<u64>, u64); 2]);

fn residence(layout: &Layout) -> Residence {
    // Asking the driver takes longer than a small reduction does.
    if thread::is_in_callers_frame(layout.address) {
        return Residence::Unknown;
    }
    // A driver too old to be asked cannot be told apart from none.
    let driver = Driver::in_use().ok().flatten().filter(|driver| layout.bytes() > 0 && driver.knows(layout.address));
    driver.map_or(Residence::Unknown, |driver| driver.pointer(layout.address).residence)
}

pub fn are_pageable(buffers: &[Buffer]) -> bool {
    buffers.iter().all(|buffer| residence(buffer.layout()) == Residence::Unknown)
}

/// Refuses memory that lives on a GPU. `remedy` says what to do instead.
pub fn validate_host_memory(layout: &Layout, remedy: &str) -> Result<()> {
    let kind = match residence(layout) {
        Residence::Unknown | Residence::Pinned => return Ok(()),
        Residence::Managed => "managed",
        Residence::Plain | Residence::Mapped => "device",
    };
    Err(Error::argument(format!("{:#x} is {kind} memory, {remedy}", layout.address)))
}

/// For what the caller's own thread reads at once, which may be managed memory too.
pub fn validate_readable_by_host(layout: &Layout, remedy: &str) -> Result<()> {
    if residence(layout) == Residence::Managed { Ok(()) } else { validate_host_memory(layout, remedy) }
}

impl Device {
    pub fn validate_stream(&self, stream: Stream) -> Result<ValidStream> {
        let (id, capture) = self.context.enter()?.validate(stream)?;
        Ok(ValidStream { stream, id, capture })
    }

    /// Gives the memory as the GPU addresses it. `note` gets an address and the id of each allocation under it, unless
    /// that is among the `recent` ones.
    #[inline]
    pub fn validate(
        &self,
        layout: &Layout,
        recent: &mut RecentAllocations,
        note: impl FnMut(u64, u64),
    ) -> Result<DeviceBuffer> {
        if layout.bytes() == 0 {
            return Ok(DeviceBuffer { layout: *layout, plain: None });
        }
        let span = layout.span();
        match recent.0.iter().find(|(range, _)| range.start <= span.start && span.end <= range.end) {
            Some(&(ref range, id)) => {
                Ok(DeviceBuffer { layout: *layout, plain: Some(Allocation { base: range.start, id }) })
            }
            None => self.ask_driver(*layout, recent, note),
        }
    }

    fn ask_driver(
        &self,
        layout: Layout,
        recent: &mut RecentAllocations,
        mut note: impl FnMut(u64, u64),
    ) -> Result<DeviceBuffer> {
        let (context, address, span) = (&self.context, layout.address, layout.span());
        // Asking for the id alone is ten times quicker, and a group's messages mostly lie in a few arrays.
        let id = context.buffer_id(address);
        if let Some(known) =
            lock(&self.allocations).get(&id).filter(|known| known.start <= span.start && span.end <= known.end)
        {
            note(address, id);
            recent.0 = [(known.clone(), id), recent.0[0].clone()];
            return Ok(DeviceBuffer { layout, plain: Some(Allocation { base: known.start, id }) });
        }
        // An id that is known needs no context to vouch for it, but any other answer does.
        let _entered = context.enter()?;
        let (id, pointer) = (if id == 0 { context.buffer_id(address) } else { id }, context.pointer(address));
        if !matches!(pointer.residence, Residence::Plain | Residence::Mapped) {
            self.reaches_beyond_gpu.store(true, Relaxed);
        }
        let refuse = |why: String| Err(Error::argument(format!("{address:#x} {why}")));
        match pointer.residence {
            Residence::Unknown if context.facts.shares_page_tables => return Ok(DeviceBuffer { layout, plain: None }),
            Residence::Unknown => {
                return refuse(
                    "is host memory that the GPU cannot address, or has been freed; pass device, managed or pinned \
                     memory (under OpenACC or OpenMP, inside host_data or use_device_addr)"
                        .into(),
                );
            }
            Residence::Plain | Residence::Mapped if pointer.ordinal != context.facts.ordinal => {
                let (theirs, ours) = (pointer.ordinal, context.facts.ordinal);
                return refuse(format!(
                    "is memory of another GPU, device {theirs}; the communicator is on device {ours}"
                ));
            }
            Residence::Plain if pointer.belongs_to_other_context_than(context) => {
                return refuse("is memory of another CUDA context than the communicator's".into());
            }
            _ => {}
        }
        // Mappings and pinned ranges may adjoin, and then only an end that is no memory at all proves anything.
        let is_inside = pointer.allocation.start <= span.start && span.end <= pointer.allocation.end;
        let has_loose_end =
            || [span.start, span.end - 1].iter().any(|&end| context.pointer(end).residence == Residence::Unknown);
        let overruns = match pointer.residence {
            Residence::Plain | Residence::Managed => !is_inside,
            Residence::Pinned => !is_inside && has_loose_end(),
            _ => has_loose_end(),
        };
        if overruns {
            let (start, bytes) = (pointer.allocation.start, pointer.allocation.end - pointer.allocation.start);
            return refuse(format!(
                "with its extent covers {:#x} to {:#x}, which runs past its allocation of {bytes} bytes at {start:#x}",
                span.start, span.end
            ));
        }
        note(address, id);
        if !is_inside || pointer.residence == Residence::Mapped {
            // It may lie in several mappings, each of which can be released on its own.
            [span.start, span.end - 1].into_iter().for_each(|end| note(end, context.buffer_id(end)));
        }
        let is_plain = pointer.residence == Residence::Plain && id != 0;
        if is_plain {
            let mut allocations = lock(&self.allocations);
            if allocations.len() == MAX_REMEMBERED {
                allocations.clear();
            }
            allocations.insert(id, pointer.allocation.clone());
        }
        let on_device = if pointer.residence == Residence::Pinned && pointer.device_address != 0 {
            pointer.device_address
        } else {
            address
        };
        Ok(DeviceBuffer {
            layout: layout.at(on_device),
            plain: is_plain.then_some(Allocation { base: pointer.allocation.start, id }),
        })
    }
}
