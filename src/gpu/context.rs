//! The CUDA context that a communicator works in.

use super::driver::{Driver, call};
use crate::error::{Error, Result};
use crate::os::library::c_text;
use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute as Attribute, CUresult, CUstreamCaptureMode};
use std::ptr;
use std::sync::Arc;

/// Drivers before CUDA 12.3 refuse it.
const ATTRIBUTE_MPS_ENABLED: i32 = 133;

pub struct Context {
    pub(super) driver: &'static Driver,
    pub(super) handle: CUcontext,
    device: CUdevice,
    pub facts: DeviceFacts,
}

#[derive(Clone, Debug)]
pub struct DeviceFacts {
    pub ordinal: i32,
    pub name: String,
    /// Tells MIG slices apart, which the bus id does not.
    pub uuid: [u8; 16],
    pub bus_id: u32,
    pub driver_version: i32,
    pub multiprocessors: u32,
    pub major_capability: u32,
    pub is_primary: bool,
    /// Whether the GPU walks the CPU's page tables, as on Grace Hopper, and so can address any host memory.
    pub shares_page_tables: bool,
    /// Whether processes run side by side on the GPU, rather than in turns.
    pub is_under_mps: bool,
}

// SAFETY: a context may be made current on any thread.
unsafe impl Send for Context {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Context {}

impl Driver {
    fn current(&self) -> CUcontext {
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is alive for the call. An uninitialised driver leaves it null.
        unsafe { (self.cuCtxGetCurrent)(&mut context) };
        context
    }

    pub fn has_current_context(&self) -> bool {
        !self.current().is_null()
    }
}

impl Context {
    /// The primary context of the device named, or else the calling thread's current context.
    pub fn select(ordinal: Option<i32>) -> Result<Arc<Context>> {
        let driver = Driver::get()?;
        let (mut device, mut count, mut primary) = (0, 0, ptr::null_mut());
        // SAFETY: every pointer is alive for its call.
        unsafe {
            call!(driver, cuDeviceGetCount(&mut count))?;
            match ordinal {
                Some(ordinal) if ordinal >= count => {
                    let visible = crate::text::counted(count as usize, "GPU");
                    let text = format!("device_plus_one names device {ordinal}, but this process sees {visible}");
                    return Err(Error::argument(text));
                }
                Some(ordinal) => call!(driver, cuDeviceGet(&mut device, ordinal))?,
                None if driver.has_current_context() => call!(driver, cuCtxGetDevice(&mut device))?,
                None => {
                    return Err(Error::unsupported(
                        "no GPU is selected: call cudaSetDevice before gpuwire_create, or set device_plus_one",
                    ));
                }
            }
            let mut facts = DeviceFacts::of(driver, device)?;
            call!(driver, cuDevicePrimaryCtxRetain(&mut primary, device))?;
            let handle = if ordinal.is_some() { primary } else { driver.current() };
            facts.is_primary = handle == primary;
            Ok(Arc::new(Context { driver, handle, device, facts }))
        }
    }

    /// Makes it current until the guard is dropped.
    pub fn enter(&self) -> Result<Entered<'_>> {
        let previous = self.driver.current();
        if previous != self.handle {
            // SAFETY: the context is alive.
            unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.handle)) }?;
        }
        Ok(Entered { context: self, previous })
    }

    /// Puts the calling thread in the state that `with` gives, for the rest of its life. Only for our threads.
    pub fn bind_thread(&self) -> Result<()> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as i32;
        // SAFETY: the context is alive, and the pointer is alive for its call.
        unsafe {
            call!(self.driver, cuCtxPushCurrent_v2(self.handle))?;
            call!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode))
        }
    }

    /// Runs calls that a capture elsewhere in the process would otherwise forbid, and be spoilt by.
    pub fn with<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _entered = self.enter()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as i32;
        // SAFETY: the pointer is alive for the call.
        unsafe { call!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        let result = work();
        // SAFETY: as above.
        unsafe { call!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode)) }.and(result)
    }

    /// Waits for all work in the context. Only for our threads.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: it takes no arguments.
        self.with(|| unsafe { call!(self.driver, cuCtxSynchronize()) })
    }

    /// Releases a resource. Errors are only logged: after a fault on the GPU, every call fails.
    pub(super) fn release(&self, function: &str, release: impl FnOnce(&Driver) -> i32) {
        if let Err(error) = self.with(|| self.driver.checked(function, release(self.driver))) {
            log::debug!("{}", error.text);
        }
    }

    /// Lets this context's kernels address the memory of another in the same process.
    pub fn reach_into(&self, other: &Context) -> Result<()> {
        if self.handle == other.handle {
            return Ok(());
        }
        // SAFETY: both contexts are alive.
        self.with(|| match unsafe { (self.driver.cuCtxEnablePeerAccess)(other.handle, 0) } {
            status if status == CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as i32 => Ok(()),
            status => self.driver.checked("cuCtxEnablePeerAccess", status),
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: `select` retained it.
        unsafe { (self.driver.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

pub struct Entered<'a> {
    pub(super) context: &'a Context,
    pub(super) previous: CUcontext,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if self.previous != self.context.handle {
            let mut popped = ptr::null_mut();
            // SAFETY: `enter` pushed it on this thread.
            unsafe { (self.context.driver.cuCtxPopCurrent_v2)(&mut popped) };
        }
    }
}

impl DeviceFacts {
    fn of(driver: &Driver, device: CUdevice) -> Result<DeviceFacts> {
        let attribute = |which: i32| {
            let mut value = 0;
            // SAFETY: the pointer is alive for the call.
            unsafe { call!(driver, cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as u32)
        };
        let (mut name, mut uuid, mut driver_version) = ([0; 128], [0; 16], 0);
        // SAFETY: each buffer has the size that its call expects, and the name keeps its terminator.
        let name = unsafe {
            call!(driver, cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device))?;
            call!(driver, cuDeviceGetUuid_v2(&mut uuid, device))?;
            call!(driver, cuDriverGetVersion(&mut driver_version))?;
            c_text(name.as_ptr())
        };
        let bus_id = attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID as i32)? << 16
            | attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID as i32)? << 8
            | attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID as i32)?;
        let shares_page_tables =
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES as i32)? != 0;
        Ok(DeviceFacts {
            ordinal: device,
            name,
            uuid,
            bus_id,
            driver_version,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT as i32)?,
            major_capability: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as i32)?,
            is_primary: true,
            shares_page_tables,
            is_under_mps: attribute(ATTRIBUTE_MPS_ENABLED) == Ok(1),
        })
    }
}
