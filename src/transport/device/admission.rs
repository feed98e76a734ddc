//! Which memory and streams the device transports take.

use super::Gpu;
use crate::error::{Error, Result};
use crate::gpu::{Residence, Stream};
use crate::group::{Allocation, Layout};
use crate::lock;
use crate::transport::Admitted;
use std::sync::atomic::Ordering::Relaxed;

const MAX_REMEMBERED: usize = 1024;

impl Gpu {
    pub fn admit_stream(&self, stream: Stream) -> Result<Admitted> {
        Ok(Admitted { stream, id: self.context.enter()?.admit(stream)? })
    }

    pub fn admit(&self, layout: Layout) -> Result<(Layout, Option<Allocation>)> {
        if layout.bytes() == 0 {
            return Ok((layout, None));
        }
        let (context, address, span) = (&self.context, layout.address, layout.span());
        let _entered = context.enter()?;
        // Asking for the id alone is ten times quicker, and a group's messages mostly lie in a few arrays.
        let id = context.buffer_id(address);
        if let Some(known) =
            lock(&self.allocations).get(&id).filter(|known| known.start <= span.start && span.end <= known.end)
        {
            return Ok((layout, Some(Allocation { base: known.start, id })));
        }
        let pointer = context.pointer(address);
        if !matches!(pointer.residence, Residence::Plain | Residence::Mapped) {
            self.reaches_beyond_gpu.store(true, Relaxed);
        }
        let refuse = |why: String| Err(Error::argument(format!("{address:#x} {why}")));
        match pointer.residence {
            Residence::Unknown if context.facts.shares_page_tables => return Ok((layout, None)),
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
        Ok((layout.at(on_device), is_plain.then_some(Allocation { base: pointer.allocation.start, id })))
    }
}
