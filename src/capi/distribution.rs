//! Broadcast, allgather and all-to-all.

use super::constants::gpuwire_status;
use super::guard::{communicator, guard};
use super::handles::gpuwire_comm;
use super::operands::{in_stream_order, on_host};
use crate::Rank;
use crate::comm::Communicator;
use crate::error::{Error, Result};
use crate::model::Collective;
use std::ffi::c_void;
use std::ptr;

/// The call, with its input and its output.
fn broadcast_of(
    comm: &Communicator,
    data: *mut c_void,
    bytes: usize,
    root: i32,
) -> Result<(Collective, *const c_void, *mut c_void)> {
    let out_of_range =
        || Error::argument(format!("root {root} is out of range: it must be from 0 to {}", comm.size() - 1));
    let root = Rank::try_from(root).ok().filter(|&root| root < comm.size()).ok_or_else(out_of_range)?;
    let call = Collective::Broadcast { bytes: bytes as u64, root };
    Ok(if root == comm.rank() { (call, data, ptr::null_mut()) } else { (call, ptr::null(), data) })
}

/// Copies `bytes` bytes of the transport's memory from `root` to all other ranks, in stream order. Collective.
///
/// `gpuwire_wait_stream` completes it. The root's `data` is only read. As with every collective, it finishes on no rank
/// before all have made the same call.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_broadcast(
    comm: *mut gpuwire_comm,
    data: *mut c_void,
    bytes: usize,
    root: i32,
    stream: *mut c_void,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_broadcast", || unsafe {
        let comm = communicator(comm)?;
        let (call, input, output) = broadcast_of(comm, data, bytes, root)?;
        in_stream_order(comm, call, input, output, stream)
    })
}

/// Like `gpuwire_broadcast`, for host memory on any transport. It returns when it and all earlier posts are done.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_broadcast_host(
    comm: *mut gpuwire_comm,
    data: *mut c_void,
    bytes: usize,
    root: i32,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_broadcast_host", || unsafe {
        let comm = communicator(comm)?;
        let (call, input, output) = broadcast_of(comm, data, bytes, root)?;
        on_host(comm, call, input, output)
    })
}

/// Gives every rank the `bytes` bytes of each rank's `in`, in the transport's memory and in stream order. Collective.
///
/// `out` has a part for each rank, in rank order. `in` is this rank's own part of `out`, or lies apart from it.
/// `gpuwire_wait_stream` completes it.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_allgather(
    comm: *mut gpuwire_comm,
    r#in: *const c_void,
    out: *mut c_void,
    bytes: usize,
    stream: *mut c_void,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_allgather", || unsafe {
        in_stream_order(communicator(comm)?, Collective::Allgather { bytes: bytes as u64 }, r#in, out, stream)
    })
}

/// Like `gpuwire_allgather`, for host memory on any transport. It returns when it and all earlier posts are done.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_allgather_host(
    comm: *mut gpuwire_comm,
    r#in: *const c_void,
    out: *mut c_void,
    bytes: usize,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_allgather_host", || unsafe {
        on_host(communicator(comm)?, Collective::Allgather { bytes: bytes as u64 }, r#in, out)
    })
}

/// Sends part r of `in` to rank r, and receives part r of `out` from it, in the transport's memory and in stream order.
/// Collective.
///
/// Each part has `bytes` bytes, and `in` and `out` lie apart. For parts of unequal size, use a group.
/// `gpuwire_wait_stream` completes it.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_alltoall(
    comm: *mut gpuwire_comm,
    r#in: *const c_void,
    out: *mut c_void,
    bytes: usize,
    stream: *mut c_void,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_alltoall", || unsafe {
        in_stream_order(communicator(comm)?, Collective::Alltoall { bytes: bytes as u64 }, r#in, out, stream)
    })
}

/// Like `gpuwire_alltoall`, for host memory on any transport. It returns when it and all earlier posts are done.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_alltoall_host(
    comm: *mut gpuwire_comm,
    r#in: *const c_void,
    out: *mut c_void,
    bytes: usize,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_alltoall_host", || unsafe {
        on_host(communicator(comm)?, Collective::Alltoall { bytes: bytes as u64 }, r#in, out)
    })
}
