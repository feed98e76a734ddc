//! Device memory that other ranks of the host can map, through a file descriptor.
//!
//! Unlike an IPC handle, such a mapping does not enable peer access for the whole context, which is the application's to
//! enable, and it stays valid when its owner lets go.

use super::context::Context;
use super::driver::call;
use super::stream::Stream;
use crate::error::Result;
use cudarc::driver::sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationHandleType, CUmemAllocationProp, CUmemAllocationType,
    CUmemLocation, CUmemLocationType,
};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::Arc;

const AS_DESCRIPTOR: CUmemAllocationHandleType = CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Physical memory, of which a process holds one reference for each handle and each mapping.
struct Physical<'a> {
    context: &'a Context,
    handle: u64,
}

impl Drop for Physical<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        self.context.release("cuMemRelease", |driver| unsafe { (driver.cuMemRelease)(self.handle) });
    }
}

pub struct SharedMapping {
    context: Arc<Context>,
    pub address: u64,
    bytes: usize,
    is_mapped: bool,
}

fn location(context: &Context) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: context.facts.ordinal }
}

fn properties(context: &Context) -> CUmemAllocationProp {
    CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: AS_DESCRIPTOR,
        location: location(context),
        win32HandleMetaData: ptr::null_mut(),
        // SAFETY: they are integers, whose default is zero.
        allocFlags: unsafe { std::mem::zeroed() },
    }
}

impl SharedMapping {
    /// Allocates `bytes`, which must be a multiple of 2 MiB, and gives the descriptor that others import.
    pub fn create(context: &Arc<Context>, bytes: u64) -> Result<(SharedMapping, OwnedFd)> {
        let (driver, mut handle, mut descriptor): (_, _, RawFd) = (context.driver, 0, -1);
        // SAFETY: each pointer is alive for its call, and the new descriptor has no other owner.
        context.with(|| unsafe {
            call!(driver, cuMemCreate(&mut handle, bytes as usize, &properties(context), 0))?;
            let (physical, target) = (Physical { context, handle }, ptr::from_mut(&mut descriptor).cast());
            call!(driver, cuMemExportToShareableHandle(target, handle, AS_DESCRIPTOR.0, 0))?;
            let descriptor = OwnedFd::from_raw_fd(descriptor);
            Ok((SharedMapping::of(context, &physical, bytes)?, descriptor))
        })
    }

    pub fn import(context: &Arc<Context>, descriptor: BorrowedFd, bytes: u64) -> Result<SharedMapping> {
        let (mut handle, number) = (0, ptr::without_provenance_mut(descriptor.as_raw_fd() as usize));
        context.with(|| {
            // SAFETY: the pointer is alive for the call, and the driver checks the descriptor.
            unsafe { call!(context.driver, cuMemImportFromShareableHandle(&mut handle, number, AS_DESCRIPTOR.0)) }?;
            SharedMapping::of(context, &Physical { context, handle }, bytes)
        })
    }

    fn of(context: &Arc<Context>, physical: &Physical, bytes: u64) -> Result<SharedMapping> {
        let (driver, bytes, mut address) = (context.driver, bytes as usize, 0);
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        // SAFETY: each pointer is alive for its call, and the range is the one just reserved.
        unsafe {
            call!(driver, cuMemAddressReserve(&mut address, bytes, 0, 0, 0))?;
            let mut mapping = SharedMapping { context: context.clone(), address, bytes, is_mapped: false };
            call!(driver, cuMemMap(address, bytes, 0, physical.handle, 0))?;
            mapping.is_mapped = true;
            call!(driver, cuMemSetAccess(address, bytes, &CUmemAccessDesc { location: location(context), flags }, 1))?;
            Ok(mapping)
        }
    }

    /// Queues that. The context must be current.
    pub fn zero(&self, stream: Stream) -> Result<()> {
        // SAFETY: it is the whole mapping, and the stream is ours.
        unsafe { call!(self.context.driver, cuMemsetD8Async(self.address, 0, self.bytes, stream.raw())) }
    }
}

/// Unlike a free, it does not wait for kernels that use the memory: there must be none.
impl Drop for SharedMapping {
    fn drop(&mut self) {
        let SharedMapping { address, bytes, .. } = *self;
        if self.is_mapped {
            // SAFETY: this owns the mapping.
            self.context.release("cuMemUnmap", |driver| unsafe { (driver.cuMemUnmap)(address, bytes) });
        }
        // SAFETY: this owns the range.
        self.context.release("cuMemAddressFree", |driver| unsafe { (driver.cuMemAddressFree)(address, bytes) });
    }
}
