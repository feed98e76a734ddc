//! NCCL, through a function table of our own.

use super::stream::Stream;
use crate::Rank;
use crate::error::{Code, Error, Result};
use crate::os::library::{Library, c_text, function_table};
use cudarc::driver::sys::CUstream;
use serde::{Deserialize, Serialize};
use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::{fmt, ptr};

const REMOTE_ERROR: i32 = 6;
const IN_PROGRESS: i32 = 7;
const BYTES: i32 = 1;

/// `ncclDataType_t` and `ncclRedOp_t`.
pub const INT32: i32 = 2;
pub const INT64: i32 = 4;
pub const UINT64: i32 = 5;
pub const FLOAT32: i32 = 7;
pub const FLOAT64: i32 = 8;
pub const SUM: i32 = 0;
pub const MAX: i32 = 2;
pub const MIN: i32 = 3;

/// As `ncclGetVersion` gives it: 22809 is 2.28.9.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u32);

impl Version {
    const OLDEST: Version = Version(22200);

    /// 2.22 connects a collective on the caller's thread, and crashes if that fails or is aborted.
    pub fn connects_collectives_safely(self) -> bool {
        self >= Version(22300)
    }

    /// Before 2.24, while any graph exists, a plain launch over the network races with the next and can be lost.
    pub fn mixes_graphs_safely(self) -> bool {
        self >= Version(22400)
    }

    /// Before 2.26, a thread that has called a non-blocking communicator goes on treating its groups that way.
    pub fn mixes_blocking_and_not(self) -> bool {
        self >= Version(22600)
    }

    /// Before 2.28 a failed connect aborts the kernels in flight, which then signal success with their bytes missing.
    pub fn fails_connects_safely(self) -> bool {
        self >= Version(22800)
    }

    /// Before 2.29.7, ranks can disagree on the order of a group that has several messages for one peer, and hang.
    pub fn orders_repeated_peers(self) -> bool {
        self >= Version(22907)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Before 2.9 the major number counted thousands.
        let major = if self.0 < 10000 { 1000 } else { 10000 };
        write!(f, "{}.{}.{}", self.0 / major, self.0 % major / 100, self.0 % 100)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct UniqueId(pub [u64; 16]);

/// `ncclConfig_t` as of 2.22, which later versions accept.
#[repr(C)]
pub(super) struct NcclConfig {
    size: usize,
    magic: u32,
    version: u32,
    blocking: i32,
    cluster_size_and_block_limits: [i32; 3],
    net_name: *const c_char,
    split_share: i32,
    /// Padding in 2.22, but 2.26 reads it.
    traffic_class: i32,
}

const UNSET: i32 = i32::MIN;

impl NcclConfig {
    fn new(is_blocking: bool) -> NcclConfig {
        NcclConfig {
            size: size_of::<NcclConfig>(),
            magic: 0xcafe_beef,
            version: 22203,
            blocking: is_blocking.into(),
            cluster_size_and_block_limits: [UNSET; 3],
            net_name: ptr::null(),
            split_share: UNSET,
            traffic_class: UNSET,
        }
    }
}

function_table!(Functions {
    ncclGetUniqueId(*mut UniqueId);
    ncclCommInitRankConfig(*mut *mut c_void, i32, UniqueId, i32, *const NcclConfig);
    ncclCommSplit(*mut c_void, i32, i32, *mut *mut c_void, *const NcclConfig);
    ncclCommGetAsyncError(*mut c_void, *mut i32);
    ncclCommFinalize(*mut c_void);
    ncclCommDestroy(*mut c_void);
    ncclCommAbort(*mut c_void);
    ncclGroupStart();
    ncclGroupEnd();
    ncclSend(u64, usize, i32, i32, *mut c_void, CUstream);
    ncclRecv(u64, usize, i32, i32, *mut c_void, CUstream);
    ncclAllReduce(u64, u64, usize, i32, i32, *mut c_void, CUstream);
    ncclBroadcast(u64, u64, usize, i32, i32, *mut c_void, CUstream);
    ncclAllGather(u64, u64, usize, i32, *mut c_void, CUstream);
    ncclGetErrorString(i32) -> *const c_char;
    ncclGetLastError(*mut c_void) -> *const c_char;
});

pub struct Nccl {
    functions: Functions,
    pub version: Version,
}

impl Nccl {
    /// From `path` if given, else the copy that the process already has, else the loader's search path.
    pub fn load(path: Option<&str>) -> Result<Arc<Nccl>> {
        let library = match path {
            Some(path) => Library::open(path),
            None => Library::already_loaded("libnccl.so.2").ok_or(()).or_else(|()| {
                Library::open("libnccl.so.2").or_else(|cause| Library::open("libnccl.so").map_err(|_| cause))
            }),
        };
        let unusable = |cause: String| {
            Error::unsupported(format!(
                "no usable libnccl ({cause}); put NCCL 2.22 or later on LD_LIBRARY_PATH, \
                 or name its file in GPUWIRE_NCCL_LIBRARY"
            ))
        };
        let library = library.map_err(unusable)?;
        // NCCL calls its own functions through the loader, which would pick the other copy's. Profilers wrap the
        // plain names, so the one with a `p` is compared.
        if let Some([theirs, ours]) = library.shadowed_by(c"pncclCommGetAsyncError") {
            return Err(Error::unsupported(format!(
                "the process already has NCCL from {theirs}, and a second copy, {ours}, would call into it; \
                 unset GPUWIRE_NCCL_LIBRARY, or have the program load that file too"
            )));
        }
        let mut version = Version(0);
        // SAFETY: this is the function's signature in every version, and the pointer is alive for the call.
        unsafe {
            library.function::<unsafe extern "C" fn(*mut u32) -> i32>("ncclGetVersion").map_err(unusable)?(
                &mut version.0,
            );
        }
        if version < Version::OLDEST {
            return Err(unusable(format!("NCCL {version} is too old")));
        }
        Ok(Arc::new(Nccl { functions: Functions::load(&library).map_err(unusable)?, version }))
    }

    pub fn unique_id(&self) -> Result<UniqueId> {
        let mut id = UniqueId::default();
        // SAFETY: the pointer is alive for the call.
        self.checked("ncclGetUniqueId", unsafe { (self.functions.ncclGetUniqueId)(&mut id) }).map(|()| id)
    }

    fn checked(&self, function: &str, status: i32) -> Result<()> {
        if status == 0 || status == IN_PROGRESS {
            return Ok(());
        }
        // SAFETY: both give C strings, and the second ignores its argument.
        let (meaning, warning) = unsafe {
            (
                c_text((self.functions.ncclGetErrorString)(status)),
                c_text((self.functions.ncclGetLastError)(ptr::null_mut())),
            )
        };
        // NCCL keeps one text for the whole process and never clears it, so it may be about something else.
        let warning = if warning.is_empty() { warning } else { format!("; NCCL's last warning: {}", warning.trim()) };
        let code = if status == REMOTE_ERROR { Code::Peer } else { Code::Nccl };
        Err(Error::new(code, format!("{function} failed: {meaning}{warning}")))
    }
}

/// NCCL connects each algorithm for reductions on first use, and picks one by size.
pub fn sizes_for_every_algorithm(largest_bytes: u64) -> [u64; 3] {
    [4, largest_bytes / 64, largest_bytes]
}

/// What the variables of every rank allow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NcclFeatures {
    /// A plain launch may follow a graph that is still running.
    pub mixes_graphs: bool,
    /// A communicator that is split off shares the abort flag of its parent.
    pub shares_abort_flag: bool,
    /// A graph registers even plain allocations with peers on this host.
    pub registers_plain_memory: bool,
    /// A graph registers any memory at all.
    pub registers_in_graphs: bool,
}

impl NcclFeatures {
    pub fn shared_with(self, other: NcclFeatures) -> NcclFeatures {
        NcclFeatures {
            mixes_graphs: self.mixes_graphs && other.mixes_graphs,
            shares_abort_flag: self.shares_abort_flag && other.shares_abort_flag,
            registers_plain_memory: self.registers_plain_memory || other.registers_plain_memory,
            registers_in_graphs: self.registers_in_graphs || other.registers_in_graphs,
        }
    }
}

/// One call in an NCCL group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Send { address: u64, bytes: u64, peer: Rank },
    Receive { address: u64, bytes: u64, peer: Rank },
    AllReduce { input: u64, output: u64, count: u64, element: i32, operation: i32 },
    Broadcast { address: u64, bytes: u64, root: Rank },
    AllGather { input: u64, output: u64, bytes: u64 },
}

/// One thread makes all its calls, though another may abort it as a last resort.
pub struct NcclCommunicator {
    nccl: Arc<Nccl>,
    /// Null before `init` and once it has been handed to abort or destroy.
    handle: AtomicPtr<c_void>,
}

impl NcclCommunicator {
    pub fn new(nccl: Arc<Nccl>) -> NcclCommunicator {
        NcclCommunicator { nccl, handle: AtomicPtr::default() }
    }

    /// It is non-blocking, unless NCCL's variables say otherwise.
    pub fn init(&self, id: UniqueId, rank: Rank, size: Rank, shares_abort_flag: bool) -> Result<()> {
        let config = NcclConfig { split_share: if shares_abort_flag { 1 } else { UNSET }, ..NcclConfig::new(false) };
        // NCCL stores the handle before it blocks, which lets even a blocking init be aborted.
        let (init, handle) = (self.nccl.functions.ncclCommInitRankConfig, self.handle.as_ptr());
        // SAFETY: both pointers outlive the call.
        self.nccl.checked("ncclCommInitRankConfig", unsafe { init(handle, size as i32, id, rank as i32, &config) })
    }

    /// Makes `child` a communicator of the same ranks, a blocking one if this NCCL allows. Every rank must call it, and then
    /// wait until this one is ready. NCCL may store the child's handle at any time until then, so `child` must be kept.
    pub fn split_into(&self, child: &NcclCommunicator) -> Result<()> {
        let config = NcclConfig::new(self.version().mixes_blocking_and_not());
        // SAFETY: the communicator is live, and the child is kept until it is ready or aborted. Equal keys keep the order.
        self.nccl.checked("ncclCommSplit", unsafe {
            (self.nccl.functions.ncclCommSplit)(self.live()?, 0, 0, child.handle.as_ptr(), &config)
        })
    }

    /// Moves this communicator to `retired`, and `next` here. False if this one has been ended.
    pub fn make_way_for(&self, next: &NcclCommunicator, retired: &NcclCommunicator) -> bool {
        let (old, new) = (self.handle.load(SeqCst), next.handle.load(SeqCst));
        let is_moved =
            !old.is_null() && !new.is_null() && self.handle.compare_exchange(old, new, SeqCst, SeqCst).is_ok();
        if is_moved {
            next.handle.store(ptr::null_mut(), SeqCst);
            retired.handle.store(old, SeqCst);
        }
        is_moved
    }

    /// Moves it out, unless it has been ended.
    pub fn take(&self) -> Option<NcclCommunicator> {
        let handle = self.handle.swap(ptr::null_mut(), SeqCst);
        (!handle.is_null()).then(|| NcclCommunicator { nccl: self.nccl.clone(), handle: handle.into() })
    }

    pub fn version(&self) -> Version {
        self.nccl.version
    }

    fn live(&self) -> Result<*mut c_void> {
        let handle = self.handle.load(SeqCst);
        if handle.is_null() { Err(Error::new(Code::Nccl, "the NCCL communicator is gone")) } else { Ok(handle) }
    }

    /// Whether the last call has been carried out; or the error that NCCL has met since.
    pub fn is_ready(&self, doing: &str) -> Result<bool> {
        let mut state = 0;
        // SAFETY: the communicator is live, and the pointer is alive for the call.
        self.nccl.checked(doing, unsafe { (self.nccl.functions.ncclCommGetAsyncError)(self.live()?, &mut state) })?;
        self.nccl.checked(doing, state).map(|()| state == 0)
    }

    /// Says whether the group is on the stream. If not, `is_ready` tells when it is.
    pub fn submit(&self, calls: &[Call], stream: Stream) -> Result<bool> {
        let (nccl, comm, stream) = (&self.nccl.functions, self.live()?, stream.raw());
        // SAFETY: the communicator is live, and the addresses were checked when their messages were added.
        unsafe {
            self.nccl.checked("ncclGroupStart", (nccl.ncclGroupStart)())?;
            let added = calls.iter().try_for_each(|call| match *call {
                Call::Send { address, bytes, peer } => self
                    .nccl
                    .checked("ncclSend", (nccl.ncclSend)(address, bytes as usize, BYTES, peer as i32, comm, stream)),
                Call::Receive { address, bytes, peer } => self
                    .nccl
                    .checked("ncclRecv", (nccl.ncclRecv)(address, bytes as usize, BYTES, peer as i32, comm, stream)),
                Call::AllReduce { input, output, count, element, operation } => {
                    let status = (nccl.ncclAllReduce)(input, output, count as usize, element, operation, comm, stream);
                    self.nccl.checked("ncclAllReduce", status)
                }
                Call::Broadcast { address, bytes, root } => {
                    let status =
                        (nccl.ncclBroadcast)(address, address, bytes as usize, BYTES, root as i32, comm, stream);
                    self.nccl.checked("ncclBroadcast", status)
                }
                Call::AllGather { input, output, bytes } => {
                    let status = (nccl.ncclAllGather)(input, output, bytes as usize, BYTES, comm, stream);
                    self.nccl.checked("ncclAllGather", status)
                }
            });
            let status = (nccl.ncclGroupEnd)();
            added.and(self.nccl.checked("ncclGroupEnd", status)).map(|()| status != IN_PROGRESS)
        }
    }

    pub fn finalize(&self) -> Result<()> {
        // SAFETY: the communicator is live.
        self.nccl.checked("ncclCommFinalize", unsafe { (self.nccl.functions.ncclCommFinalize)(self.live()?) })
    }

    pub fn destroy(&self) -> Option<Result<()>> {
        self.end("ncclCommDestroy", self.nccl.functions.ncclCommDestroy)
    }

    /// Frees the stream at once, but returns only when every graph that captured the communicator is destroyed.
    pub fn abort(&self) -> Option<Result<()>> {
        self.end("ncclCommAbort", self.nccl.functions.ncclCommAbort)
    }

    pub fn is_ended(&self) -> bool {
        self.handle.load(SeqCst).is_null()
    }

    /// `None` if it has been ended already, or was never made.
    fn end(&self, name: &str, function: unsafe extern "C" fn(*mut c_void) -> i32) -> Option<Result<()>> {
        let handle = self.handle.swap(ptr::null_mut(), SeqCst);
        // SAFETY: the swap gives the communicator to one caller only.
        (!handle.is_null()).then(|| self.nccl.checked(name, unsafe { function(handle) }))
    }
}
