//! Building, posting and waiting for groups.

use super::constants::{GPUWIRE_MAX_DIMS, gpuwire_status};
use super::guard::{array, communicator, group_of, guard, output, take};
use super::handles::{gpuwire_comm, gpuwire_group};
use crate::error::{Error, Result};
use crate::gpu::Stream;
use crate::model::{Buffer, Detail, Direction, Layout, Permission};
use std::ffi::c_void;
use std::ptr;

pub(super) fn stream_of(stream: *mut c_void) -> Stream {
    Stream(stream.expose_provenance())
}

/// The caller's memory, for a message in this direction.
pub(super) unsafe fn buffer(layout: Layout, direction: Direction) -> Buffer {
    // SAFETY: the header's contract: a posted buffer stays allocated until it is done.
    unsafe { Buffer::new(layout, if direction == Direction::Send { Permission::Read } else { Permission::Write }) }
}

#[inline(always)]
unsafe fn buffer_of(
    direction: Direction,
    data: *const c_void,
    element_bytes: usize,
    dims: i32,
    extents: *const i64,
    strides: *const i64,
) -> Result<(Buffer, Option<Detail<Buffer>>)> {
    if !(0..=GPUWIRE_MAX_DIMS).contains(&dims) {
        return Err(Error::argument(format!("dims is {dims}; it must be from 0 to {GPUWIRE_MAX_DIMS}")));
    }
    // SAFETY: the header's contract.
    let (extents, strides) =
        unsafe { (array(extents, dims as usize, "extents")?, array(strides, dims as usize, "strides")?) };
    let layout = Layout::new(data.expose_provenance() as u64, element_bytes as u64, extents, strides)?;
    // SAFETY: the header's contract.
    Ok((unsafe { buffer(layout, direction) }, None))
}

/// Creates an empty group. It may outlive its communicator, but can then only be cleared and destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_create(comm: *mut gpuwire_comm, out: *mut *mut gpuwire_group) -> gpuwire_status {
    guard("gpuwire_group_create", || {
        // SAFETY: the header's contract.
        let (out, comm) = unsafe { (output(out, "out", ptr::null_mut())?, communicator(comm)?) };
        *out = Box::into_raw(Box::new(gpuwire_group(comm.group()?)));
        Ok(())
    })
}

/// Adds a send. Nothing moves until the group is posted.
///
/// Between a pair of matching groups, messages match by tag, and equal tags in the order added. Both ends must
/// have the same tags and byte counts. A message of zero bytes is matched like any other, and one to
/// `GPUWIRE_NO_PEER` is skipped; both may have a null pointer. A rank may be its own peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_send(
    group: *mut gpuwire_group,
    data: *const c_void,
    bytes: usize,
    peer: i32,
    tag: i32,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_send", || unsafe {
        group_of(group)?.add(
            Direction::Send,
            || buffer_of(Direction::Send, data, bytes, 0, ptr::null(), ptr::null()),
            peer,
            tag,
        )
    })
}

/// Adds a receive. It must not overlap another message of the group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_recv(
    group: *mut gpuwire_group,
    data: *mut c_void,
    bytes: usize,
    peer: i32,
    tag: i32,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_recv", || unsafe {
        group_of(group)?.add(
            Direction::Receive,
            || buffer_of(Direction::Receive, data, bytes, 0, ptr::null(), ptr::null()),
            peer,
            tag,
        )
    })
}

/// Adds a send of an array section of up to `GPUWIRE_MAX_DIMS` dimensions.
///
/// `data` is element (0, 0, ...). Strides are signed, and in bytes. Elements travel with dimension 0 varying
/// fastest, and the receive may have any layout with as many bytes. The two arrays are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_send_strided(
    group: *mut gpuwire_group,
    data: *const c_void,
    element_bytes: usize,
    dims: i32,
    extents: *const i64,
    strides: *const i64,
    peer: i32,
    tag: i32,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_send_strided", || unsafe {
        group_of(group)?.add(
            Direction::Send,
            || buffer_of(Direction::Send, data, element_bytes, dims, extents, strides),
            peer,
            tag,
        )
    })
}

/// Adds a receive into an array section, which is given as for `gpuwire_group_send_strided`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_recv_strided(
    group: *mut gpuwire_group,
    data: *mut c_void,
    element_bytes: usize,
    dims: i32,
    extents: *const i64,
    strides: *const i64,
    peer: i32,
    tag: i32,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_recv_strided", || unsafe {
        group_of(group)?.add(
            Direction::Receive,
            || buffer_of(Direction::Receive, data, element_bytes, dims, extents, strides),
            peer,
            tag,
        )
    })
}

/// Freezes the group, with its addresses, for fast posts. Optional, unless it is to be captured in a CUDA graph.
///
/// It waits for the peers that the group names, which must commit theirs, and checks the match. The groups so paired
/// stay partners: posting one against any other group is a mismatch. Committing again does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_commit(group: *mut gpuwire_group) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_commit", || unsafe { group_of(group) }?.commit())
}

/// Makes the group empty and uncommitted. Earlier posts go on, and `gpuwire_wait` still covers them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_clear(group: *mut gpuwire_group) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_clear", || unsafe { group_of(group) }.map(|group| group.clear()))
}

/// Frees the group and sets `*group` to NULL. It neither waits for its posts nor cancels them. A null handle is fine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_destroy(group: *mut *mut gpuwire_group) -> gpuwire_status {
    guard("gpuwire_group_destroy", || {
        // SAFETY: the header's contract.
        drop(unsafe { take(group) });
        Ok(())
    })
}

/// Begins the exchange after the stream's earlier work. Its later work may run alongside.
///
/// Per direction, the k-th group that one rank posts to another matches the k-th that the other posts from it.
/// A communicator's groups and collectives run in posting order, whatever their streams, so put all the sends and
/// receives of one exchange in one group. A post takes a snapshot: the group may be changed or posted again at once.
///
/// Through MPI, below MPI_THREAD_MULTIPLE, it first waits for the stream and for the post before it, and its data
/// moves during later gpuwire and MPI calls.
///
/// A committed group can be captured in a CUDA graph, and each replay is then a post. An uncommitted one gets
/// `GPUWIRE_ERR_ARGUMENT`. `GPUWIRE_ERR_UNSUPPORTED` is for a peer reached through MPI, an NCCL before 2.26, over
/// 32 KiB for a peer on another host without NCCL_GRAPH_REGISTER=0, and the rarer cases in docs/api.md.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_start(group: *mut gpuwire_group, stream: *mut c_void) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_start", || unsafe { group_of(group) }?.start(stream_of(stream)))
}

/// Holds the stream's later work until the group's last start is done. For host memory it does nothing: only
/// `gpuwire_wait` says that the data is there. It blocks only until device memory has come through MPI, and not
/// under MPI_THREAD_MULTIPLE. A start and its join are in the same capture of a CUDA graph, or neither is in any.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_join(group: *mut gpuwire_group, stream: *mut c_void) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_join", || unsafe { group_of(group) }?.join(stream_of(stream)))
}

/// `gpuwire_start`, then `gpuwire_join`; and faster than the two. It can be captured as they can.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_post(group: *mut gpuwire_group, stream: *mut c_void) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_post", || unsafe { group_of(group) }?.post(stream_of(stream)))
}

/// Waits for every start of this group so far. `GPUWIRE_OK` means that each receive holds exactly the bytes of
/// the send that it matches. If the last start was captured, it is refused: use `gpuwire_wait_stream`.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_wait(group: *mut gpuwire_group) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_wait", || unsafe { group_of(group) }?.wait())
}

/// Sets `*done` to 1 if `gpuwire_wait` would return `GPUWIRE_OK` at once, and else to 0. It is refused where that is.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_test(group: *mut gpuwire_group, done: *mut i32) -> gpuwire_status {
    guard("gpuwire_test", || {
        // SAFETY: the header's contract.
        let (done, group) = unsafe { (output(done, "done", 0)?, group_of(group)?) };
        *done = group.test()?.into();
        Ok(())
    })
}

/// A bounded cudaStreamSynchronize that also vouches for every exchange and collective that has completed.
/// That includes replays of CUDA graphs; a stream that is still capturing is refused. For host memory it waits for
/// all that has been posted.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_wait_stream(comm: *mut gpuwire_comm, stream: *mut c_void) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_wait_stream", || unsafe { communicator(comm) }?.wait_stream(stream_of(stream)))
}
