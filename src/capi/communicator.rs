//! Creating, asking about and destroying communicators.

use super::constants::gpuwire_status;
use super::guard::{array, communicator, copy_out, growing_struct, guard, guard_bare, guard_value, null, output, take};
use super::handles::gpuwire_comm;
use super::mpi_table::{gpuwire_mpi_table, read_table};
use crate::comm::{self, Config};
use crate::error::{Error, Result};
use std::ffi::{c_char, c_void};
use std::ptr;

/// Its size in each release that changed it. That of 1.0 ended with `null_peer`.
const CONFIG_SIZES: [usize; 2] = [32, 48];

/// Replaces each word with its wrapping sum over all ranks, and returns 0. It should give up after `timeout_s`,
/// which may be INFINITY, and return anything else. gpuwire_mpi.h has one for MPI.
pub type gpuwire_allreduce_fn =
    Option<unsafe extern "C" fn(words: *mut u64, count: usize, timeout_s: f64, user: *mut c_void) -> i32>;

/// Zero means the default in every field after `struct_size`.
#[repr(C)]
pub struct gpuwire_config {
    /// `sizeof(gpuwire_config)`.
    pub struct_size: usize,
    /// The default is GPUWIRE_TIMEOUT_S, else 300. INFINITY, for a debugger, is allowed.
    pub timeout_s: f64,
    /// A `GPUWIRE_TRANSPORT_` number. The variable GPUWIRE_TRANSPORT stands in for AUTO.
    pub transport: i32,
    /// A `GPUWIRE_ON_FAILURE_` number. The variable GPUWIRE_ON_FAILURE stands in for RETURN.
    pub on_failure: i32,
    /// The default is the device of the calling thread's current CUDA context.
    pub device_plus_one: i32,
    /// A negative number that also means `GPUWIRE_NO_PEER`. The MPI helpers set MPI_PROC_NULL.
    pub null_peer: i32,
    /// This rank's number in the whole job, which reports give beside its number here. The MPI helpers set it.
    pub world_rank_plus_one: i64,
    /// The caller's MPI, which is copied. Without it, several hosts need NCCL. The MPI helpers set it.
    pub mpi: *const gpuwire_mpi_table,
}

unsafe fn read_config(config: *const gpuwire_config) -> Result<Config> {
    if config.is_null() {
        return Ok(Config::default());
    }
    // SAFETY: it starts with its size, and its fields are numbers and a pointer.
    let gpuwire_config {
        timeout_s, transport, on_failure, device_plus_one, null_peer, world_rank_plus_one, mpi, ..
    } = unsafe { growing_struct(config, ["config.", "gpuwire_config"], &CONFIG_SIZES) }?;
    // SAFETY: the header's contract.
    let mpi = (!mpi.is_null()).then(|| unsafe { read_table(mpi) }).transpose()?;
    Ok(Config { timeout_s, transport, on_failure, device_plus_one, null_peer, world_rank_plus_one, mpi })
}

/// Creates a communicator. Collective. `config` may be NULL, for all defaults.
///
/// The callback is called only from here, on this thread, and equally often on every rank; each call of it, and
/// each step between, has one timeout. Every rank gets the same verdict, and `gpuwire_last_culprit` names the rank
/// at fault. Only a callback that fails is that rank's alone: it gets `GPUWIRE_ERR_CALLBACK`, and the others fail
/// within the timeout, at the latest in their next call. On failure `*out` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_create(
    rank: i32,
    size: i32,
    allreduce: gpuwire_allreduce_fn,
    user: *mut c_void,
    config: *const gpuwire_config,
    out: *mut *mut gpuwire_comm,
) -> gpuwire_status {
    guard_bare(|| {
        // SAFETY: the header's contract.
        let (out, config) = unsafe { (output(out, "out", ptr::null_mut()), read_config(config)) };
        let allreduce = allreduce.ok_or_else(|| null("allreduce").within("gpuwire_create"))?;
        // SAFETY: the callback gets a live array, and the pointer that came with it.
        let mut sum =
            |words: &mut [u64], timeout_s| unsafe { allreduce(words.as_mut_ptr(), words.len(), timeout_s, user) };
        let comm = comm::create(rank, size, &mut sum, out.as_ref().map_err(Error::clone).and(config))?;
        *out? = Box::into_raw(Box::new(gpuwire_comm(comm)));
        Ok(())
    })
}

/// Waits for and connects the peers named, each of which must name this rank in turn.
///
/// Duplicates, this rank itself and `GPUWIRE_NO_PEER` are fine. It is optional: over NCCL a first post connects
/// too, but then blocks until the peer posts. So does a commit, but then NCCL's later launches are a little slower.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_warm_up(comm: *mut gpuwire_comm, peers: *const i32, count: usize) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_warm_up", || unsafe { communicator(comm)?.warm_up(array(peers, count, "peers")?) })
}

/// Connects every pair of ranks, and the collectives. Collective. Over NCCL each peer costs device memory.
///
/// A collective that goes through NCCL can be captured only after this, or after the same call outside a capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_warm_up_all(comm: *mut gpuwire_comm) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_warm_up_all", || unsafe { communicator(comm) }?.warm_up_all())
}

/// Sets this rank's timeout, also for what is in flight. Zero means the default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_set_timeout(comm: *mut gpuwire_comm, timeout_s: f64) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_set_timeout", || unsafe { communicator(comm) }?.set_timeout(timeout_s))
}

/// Frees the communicator and sets `*comm` to NULL, whatever it returns. A null handle is fine. Not collective.
///
/// A healthy communicator first finishes its posts, and lets the peers receive what it has sent. Returns
/// `GPUWIRE_OK`, dead or alive, once nothing touches the caller's buffers, MPI included; else `GPUWIRE_ERR_TIMEOUT`.
/// While a CUDA graph holds its operations, a healthy one waits for all of the GPU's work, and so for the replays that
/// have been launched. A dead one waits only for those that have begun. Later ones finish, with undefined data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_destroy(comm: *mut *mut gpuwire_comm) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_destroy", || unsafe { take(comm) }.map_or(Ok(()), |comm| comm.0.destroy()))
}

/// This rank, or -1 for a null handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_rank(comm: *const gpuwire_comm) -> i32 {
    // SAFETY: the header's contract.
    guard_value("gpuwire_rank", -1, || Ok(unsafe { communicator(comm) }?.rank() as i32))
}

/// The number of ranks, or -1 for a null handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_size(comm: *const gpuwire_comm) -> i32 {
    // SAFETY: the header's contract.
    guard_value("gpuwire_size", -1, || Ok(unsafe { communicator(comm) }?.size() as i32))
}

/// The transport in use, never AUTO; or -1 for a null handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_transport(comm: *const gpuwire_comm) -> i32 {
    // SAFETY: the header's contract.
    guard_value("gpuwire_transport", -1, || Ok(unsafe { communicator(comm) }?.transport as i32))
}

/// How a group's only message of `bytes` bytes would travel between this rank and `peer`: "direct", "nccl", "shm", "mpi",
/// or "copy" if `peer` is this rank. Static, and never NULL: it is "" for a null handle, or if `peer` is no rank.
/// Several messages for a peer go by their total size. Later releases may add names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_route(comm: *const gpuwire_comm, peer: i32, bytes: usize) -> *const c_char {
    // SAFETY: the header's contract.
    guard_value("gpuwire_route", c"", || unsafe { communicator(comm) }?.route(peer, bytes as u64)).as_ptr()
}

/// This rank's CUDA device, or -1 where groups hold host memory and for a null handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_device(comm: *const gpuwire_comm) -> i32 {
    // SAFETY: the header's contract.
    guard_value("gpuwire_device", -1, || Ok(unsafe { communicator(comm) }?.device.unwrap_or(-1)))
}

/// One line on this rank: its host, pid, transport, GPU, driver and NCCL. Writes and returns as snprintf does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_describe(comm: *const gpuwire_comm, text: *mut c_char, capacity: usize) -> usize {
    // SAFETY: the header's contract.
    unsafe { copy_out(guard_value("gpuwire_describe", "", || Ok(&communicator(comm)?.description)), text, capacity) }
}
