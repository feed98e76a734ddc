//! Memory of our own that the GPU can address. Dropping any of these may wait for all work on the device.

use super::context::Context;
use super::driver::{IpcHandle, call};
use super::stream::Stream;
use crate::error::Result;
use crate::os::bytes::RawBytes;
use crate::text;
use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE,
    CUipcMem_flags,
};
use std::any::Any;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

pub struct DeviceMemory {
    pub context: Arc<Context>,
    pub address: u64,
    pub bytes: u64,
}

impl DeviceMemory {
    pub fn new(context: &Arc<Context>, bytes: u64) -> Result<DeviceMemory> {
        let mut address = 0;
        // SAFETY: the pointer is alive for the call.
        let allocate = || unsafe { (context.driver.cuMemAlloc_v2)(&mut address, bytes as usize) };
        context
            .with(|| context.driver.allocated("cuMemAlloc_v2", { allocate }()))
            .map_err(|error| error.within(format!("allocating {} of device memory", text::bytes(bytes))))?;
        Ok(DeviceMemory { context: context.clone(), address, bytes })
    }

    /// Queues that. The context must be current.
    pub fn zero(&self, stream: Stream) -> Result<()> {
        // SAFETY: it is the whole allocation, and the stream is ours.
        unsafe { call!(self.context.driver, cuMemsetD8Async(self.address, 0, self.bytes as usize, stream.raw())) }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: this owns the allocation.
        self.context.release("cuMemFree", |driver| unsafe { (driver.cuMemFree_v2)(self.address) });
    }
}

/// Host memory that has the same address on the GPU.
pub struct PinnedMemory {
    context: Arc<Context>,
    pub address: u64,
    pub bytes: u64,
}

/// A type with no padding or pointers to the host, whose bytes a kernel may read.
///
/// # Safety
/// Every byte of a value must be initialised.
pub unsafe trait Plain: Copy {}
// SAFETY: an integer.
unsafe impl Plain for u32 {}
// SAFETY: an integer.
unsafe impl Plain for u64 {}

impl PinnedMemory {
    pub fn new(context: &Arc<Context>, bytes: u64) -> Result<PinnedMemory> {
        let (mut address, flags) = (ptr::null_mut(), CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
        // SAFETY: the pointer is alive for the call.
        let allocate = || unsafe { (context.driver.cuMemHostAlloc)(&mut address, bytes as usize, flags) };
        context.with(|| context.driver.allocated("cuMemHostAlloc", { allocate }()))?;
        Ok(PinnedMemory { context: context.clone(), address: address.expose_provenance() as u64, bytes })
    }

    pub fn raw(&self) -> RawBytes<'_> {
        // SAFETY: it is the whole allocation, to which Rust holds no reference.
        unsafe { RawBytes::new(self.address, self.bytes) }
    }

    /// Writes to a part that the caller alone is using.
    pub fn write<T: Plain>(&self, address: u64, values: &[T]) {
        let bytes = size_of_val(values);
        assert!(address >= self.address && address + bytes as u64 <= self.address + self.bytes);
        // SAFETY: the range is inside the allocation, to which Rust holds no reference.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr().cast::<u8>(), address as *mut u8, bytes) };
    }

    /// Reads a part that nothing else is using.
    pub fn read_words(&self, address: u64, count: usize) -> Vec<u64> {
        assert!(address >= self.address && address + 8 * count as u64 <= self.address + self.bytes);
        // SAFETY: the range is inside the allocation.
        (0..count).map(|at| unsafe { (address as *const u64).add(at).read_unaligned() }).collect()
    }

    /// Queues a copy of a part of it to device memory. The context must be current.
    pub fn upload(&self, from: u64, to: u64, bytes: u64, stream: Stream) -> Result<()> {
        assert!(from >= self.address && from + bytes <= self.address + self.bytes);
        // SAFETY: the source is inside the allocation, and the driver checks the target.
        unsafe {
            call!(self.context.driver, cuMemcpyHtoDAsync_v2(to, from as *const c_void, bytes as usize, stream.raw()))
        }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: this owns the allocation.
        self.context.release("cuMemFreeHost", |driver| unsafe { (driver.cuMemFreeHost)(self.address as *mut c_void) });
    }
}

/// Host pages that the GPU may address.
pub struct Registration {
    context: Arc<Context>,
    host_address: u64,
    pub device_address: u64,
    _owner: Arc<dyn Any + Send + Sync>,
}

impl Registration {
    /// `owner` keeps the pages mapped.
    pub fn new(context: &Arc<Context>, address: u64, bytes: usize, owner: Arc<dyn Any + Send + Sync>) -> Result<Self> {
        let (pages, flags) = (address as *mut c_void, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
        // SAFETY: the driver checks the range, and the result's pointer is alive for its call.
        context.with(|| unsafe {
            call!(context.driver, cuMemHostRegister_v2(pages, bytes, flags))?;
            let mut made = Self { context: context.clone(), host_address: address, device_address: 0, _owner: owner };
            call!(context.driver, cuMemHostGetDevicePointer_v2(&mut made.device_address, pages, 0))?;
            Ok(made)
        })
    }

    pub fn on_device(&self, host_address: u64) -> u64 {
        self.device_address + (host_address - self.host_address)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let pages = self.host_address as *mut c_void;
        // SAFETY: `new` registered them, and the owner still maps them.
        self.context.release("cuMemHostUnregister", |driver| unsafe { (driver.cuMemHostUnregister)(pages) });
    }
}

impl Context {
    /// A handle for the whole plain allocation that starts at `base`.
    pub fn export(&self, base: u64) -> Result<IpcHandle> {
        let mut handle = IpcHandle::default();
        // SAFETY: the pointer is alive for the call, and the driver checks the address.
        self.with(|| unsafe { call!(self.driver, cuIpcGetMemHandle(&mut handle, base)) })?;
        Ok(handle)
    }
}

/// Another process's allocation, mapped into this one.
pub struct Import {
    context: Arc<Context>,
    pub address: u64,
}

impl Import {
    pub fn open(context: &Arc<Context>, handle: IpcHandle) -> Result<Import> {
        let (mut address, flags) = (0, CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32);
        // SAFETY: the pointer is alive for the call, and the driver checks the handle.
        context.with(|| unsafe { call!(context.driver, cuIpcOpenMemHandle_v2(&mut address, handle, flags)) })?;
        Ok(Import { context: context.clone(), address })
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        // SAFETY: this owns the mapping.
        self.context.release("cuIpcCloseMemHandle", |driver| unsafe { (driver.cuIpcCloseMemHandle)(self.address) });
    }
}
