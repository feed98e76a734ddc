//! What the driver knows of an address.

use super::context::Context;
use super::driver::Driver;
use cudarc::driver::sys::{CUcontext, CUmemorytype, CUpointer_attribute as Attribute};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Residence {
    /// Unknown to the driver: ordinary host memory, or no memory at all.
    Unknown,
    Pinned,
    Managed,
    /// From cudaMalloc.
    Plain,
    /// From a pool, or mapped with the virtual memory calls.
    Mapped,
}

pub struct Pointer {
    pub residence: Residence,
    /// The same byte as the GPU addresses it.
    pub device_address: u64,
    pub ordinal: i32,
    pub allocation: Range<u64>,
    context: CUcontext,
}

impl Pointer {
    pub fn belongs_to_other_context_than(&self, context: &Context) -> bool {
        !self.context.is_null() && self.context != context.handle
    }
}

impl Driver {
    /// False for ordinary host memory. It is quicker than `pointer`.
    pub fn knows(&self, address: u64) -> bool {
        self.attribute(Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) != 0
    }

    /// 0 if the address has none.
    fn attribute(&self, attribute: Attribute, address: u64) -> u64 {
        let mut value = 0u64;
        // SAFETY: the result is at least as wide as either attribute that is asked for.
        unsafe { (self.cuPointerGetAttributes)(1, &attribute, &(&raw mut value).cast(), address) };
        value
    }

    pub fn pointer(&self, address: u64) -> Pointer {
        let (mut memory_type, mut managed, mut exportable, mut ordinal) = (0u32, 0u64, 0u64, 0i32);
        let (mut device_address, mut start, mut size) = (0u64, 0u64, 0u64);
        let mut context: CUcontext = ptr::null_mut();
        let queries: [(Attribute, *mut c_void); 8] = [
            (Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut memory_type).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut managed).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, (&raw mut exportable).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut ordinal).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (&raw mut device_address).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (&raw mut start).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE, (&raw mut size).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_CONTEXT, (&raw mut context).cast()),
        ];
        let (attributes, results) = (queries.map(|query| query.0), queries.map(|query| query.1));
        // SAFETY: each result is at least as wide as its attribute. After an error they stay zero: unknown memory.
        unsafe { (self.cuPointerGetAttributes)(queries.len() as u32, attributes.as_ptr(), results.as_ptr(), address) };
        let residence = match memory_type {
            0 => Residence::Unknown,
            _ if managed != 0 => Residence::Managed,
            host if host == CUmemorytype::CU_MEMORYTYPE_HOST as u32 => Residence::Pinned,
            _ if exportable != 0 => Residence::Plain,
            _ => Residence::Mapped,
        };
        Pointer { residence, device_address, ordinal, allocation: start..start + size, context }
    }
}

impl Context {
    /// The context must be current.
    pub fn pointer(&self, address: u64) -> Pointer {
        self.driver.pointer(address)
    }

    /// The id of the allocation that holds `address`, which unlike the address is never reused; or 0.
    pub fn buffer_id(&self, address: u64) -> u64 {
        self.driver.attribute(Attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID, address)
    }
}
