//! The CUDA driver's functions.
//!
//! cudarc gives the types. Its functions are not used: they panic on a missing library or symbol, and return
//! a Rust enum, which a newer driver's error code would make undefined.

use crate::error::{Code, Error, Result};
use crate::os::library::{self, Library, c_text, function_table};
use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdeviceptr, CUevent, CUfunction, CUgraph, CUgraphExec, CUlaunchConfig, CUmemAccessDesc,
    CUmemAllocationProp, CUmodule, CUpointer_attribute, CUresult, CUstream, CUstreamBatchMemOpParams,
};
use serde::{Deserialize, Serialize};
use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const LIBRARY: &str = "libcuda.so.1";
pub(super) const NOT_READY: i32 = CUresult::CUDA_ERROR_NOT_READY as i32;
/// What every call gives once a kernel has faulted.
const KERNEL_FAULTS: [i32; 9] = [
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS as i32,
    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT as i32,
    CUresult::CUDA_ERROR_ASSERT as i32,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR as i32,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION as i32,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS as i32,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE as i32,
    CUresult::CUDA_ERROR_INVALID_PC as i32,
    CUresult::CUDA_ERROR_LAUNCH_FAILED as i32,
];

/// `CUipcMemHandle`, in a form that can be sent.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IpcHandle(pub [u64; 8]);

function_table!(Driver {
    cuInit(u32);
    cuDriverGetVersion(*mut i32);
    cuGetErrorName(i32, *mut *const c_char);
    cuGetErrorString(i32, *mut *const c_char);
    cuDeviceGet(*mut CUdevice, i32);
    cuDeviceGetCount(*mut i32);
    cuDeviceGetName(*mut c_char, i32, CUdevice);
    cuDeviceGetUuid_v2(*mut [u8; 16], CUdevice);
    cuDeviceGetAttribute(*mut i32, i32, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxGetDevice(*mut CUdevice);
    cuCtxEnablePeerAccess(CUcontext, u32);
    cuCtxGetStreamPriorityRange(*mut i32, *mut i32);
    cuStreamCreateWithPriority(*mut CUstream, u32, i32);
    cuStreamDestroy_v2(CUstream);
    cuStreamQuery(CUstream);
    cuStreamGetCtx(CUstream, *mut CUcontext);
    cuCtxSynchronize();
    cuStreamGetId(CUstream, *mut u64);
    cuStreamGetCaptureInfo_v2(CUstream, *mut i32, *mut u64, *mut CUgraph, *mut *const c_void, *mut usize);
    cuStreamWaitEvent(CUstream, CUevent, u32);
    cuStreamBatchMemOp_v2(CUstream, u32, *const CUstreamBatchMemOpParams, u32);
    cuStreamBeginCapture_v2(CUstream, i32);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuThreadExchangeStreamCaptureMode(*mut i32);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
    cuGraphGetNodes(CUgraph, *mut *mut c_void, *mut usize);
    cuGraphNodeGetType(*mut c_void, *mut u32);
    cuUserObjectCreate(*mut *mut c_void, *mut c_void, extern "C" fn(*mut c_void), u32, u32);
    cuGraphRetainUserObject(CUgraph, *mut c_void, u32, u32);
    cuGraphLaunch(CUgraphExec, CUstream);
    cuGraphDestroy(CUgraph);
    cuGraphExecDestroy(CUgraphExec);
    cuEventCreate(*mut CUevent, u32);
    cuEventRecord(CUevent, CUstream);
    cuEventQuery(CUevent);
    cuEventDestroy_v2(CUevent);
    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleUnload(CUmodule);
    cuLaunchKernelEx(*const CUlaunchConfig, CUfunction, *mut *mut c_void, *mut *mut c_void);
    cuLaunchKernel(CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void, *mut *mut c_void);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, u32);
    cuMemFreeHost(*mut c_void);
    cuMemHostRegister_v2(*mut c_void, usize, u32);
    cuMemHostUnregister(*mut c_void);
    cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, u32);
    cuMemCreate(*mut u64, usize, *const CUmemAllocationProp, u64);
    cuMemRelease(u64);
    cuMemExportToShareableHandle(*mut c_void, u64, u32, u64);
    cuMemImportFromShareableHandle(*mut u64, *mut c_void, u32);
    cuMemAddressReserve(*mut CUdeviceptr, usize, usize, CUdeviceptr, u64);
    cuMemAddressFree(CUdeviceptr, usize);
    cuMemMap(CUdeviceptr, usize, usize, u64, u64);
    cuMemUnmap(CUdeviceptr, usize);
    cuMemSetAccess(CUdeviceptr, usize, *const CUmemAccessDesc, usize);
    cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
    cuPointerGetAttributes(u32, *const CUpointer_attribute, *const *mut c_void, CUdeviceptr);
    cuIpcGetMemHandle(*mut IpcHandle, CUdeviceptr);
    cuIpcOpenMemHandle_v2(*mut CUdeviceptr, IpcHandle, u32);
    cuIpcCloseMemHandle(CUdeviceptr);
});

/// Calls a driver function, and makes an error of its status.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.checked(stringify!($name), ($driver.$name)($($argument),*))
    };
}
pub(super) use call;

static DRIVER: OnceLock<Driver> = OnceLock::new();

impl Driver {
    /// Loads and initialises the driver.
    pub fn get() -> Result<&'static Driver> {
        let library = Library::open(LIBRARY).map_err(|cause| {
            Error::unsupported(format!("no CUDA driver ({cause}); install NVIDIA's driver, or use the host transport"))
        })?;
        let driver = Driver::bind(&library)?;
        // SAFETY: it takes no pointer.
        unsafe { call!(driver, cuInit(0)) }
            .map_err(|error| Error::unsupported(format!("the CUDA driver has no usable GPU: {}", error.text)))?;
        Ok(driver)
    }

    /// The driver, if the application has loaded it. A program that uses no GPU must not be made to.
    pub fn in_use() -> Result<Option<&'static Driver>> {
        static ABSENT_AT: AtomicU64 = AtomicU64::new(0);
        if let Some(driver) = DRIVER.get() {
            return Ok(Some(driver));
        }
        let loads = library::load_count();
        if ABSENT_AT.load(Relaxed) == loads {
            return Ok(None);
        }
        let library = Library::already_loaded(LIBRARY);
        if library.is_none() {
            ABSENT_AT.store(loads, Relaxed);
        }
        library.as_ref().map(Driver::bind).transpose()
    }

    fn bind(library: &Library) -> Result<&'static Driver> {
        let driver = Driver::load(library).map_err(|cause| {
            Error::unsupported(format!(
                "the CUDA driver is too old ({cause}); gpuwire needs one for CUDA 12.0 or later"
            ))
        })?;
        Ok(DRIVER.get_or_init(|| driver))
    }

    pub(super) fn checked(&self, function: &str, status: i32) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(function, status)) }
    }

    /// Like `checked`, but running out of memory harms nothing, and so is only a refusal.
    pub(super) fn allocated(&self, function: &str, status: i32) -> Result<()> {
        let is_refusal = status == CUresult::CUDA_ERROR_OUT_OF_MEMORY as i32;
        self.checked(function, status).map_err(|error| if is_refusal { Error::unsupported(error.text) } else { error })
    }

    #[cold]
    fn error(&self, function: &str, status: i32) -> Error {
        let (mut name, mut meaning) = (ptr::null(), ptr::null());
        // SAFETY: each call stores null or a static C string.
        let (name, meaning) = unsafe {
            (self.cuGetErrorName)(status, &mut name);
            (self.cuGetErrorString)(status, &mut meaning);
            (c_text(name), c_text(meaning))
        };
        let cause = if KERNEL_FAULTS.contains(&status) {
            "; CUDA reports a kernel's fault to whichever call comes next, so the usual cause is one of the \
             application's own earlier kernels: run with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer, to find it"
        } else {
            ""
        };
        Error::new(Code::Cuda, format!("{function} failed with {name} ({status}): {meaning}{cause}"))
    }
}
