//! Counted messages, and messages by index list.

use super::constants::gpuwire_status;
use super::group::buffer;
use super::guard::{array, group_of, guard};
use super::handles::gpuwire_group;
use super::operands::{element_of, operator_of};
use crate::error::{Error, Result};
use crate::model::{Buffer, Detail, Direction, IndexList, Layout};
use crate::route::device::validate_readable_by_host;
use std::ffi::c_void;
use std::sync::Arc;

fn layout_of<T>(name: &str, pointer: *const T, element_bytes: u64, length: usize, alignment: u64) -> Result<Layout> {
    if element_bytes == 0 {
        return Err(Error::argument("element_bytes is 0"));
    }
    Layout::array(name, pointer.expose_provenance() as u64, length as u64, element_bytes, alignment)
}

unsafe fn count_of(count: *const i64, direction: Direction) -> Result<Buffer> {
    // SAFETY: the header's contract.
    layout_of("`count`", count, 8, 1, 8).map(|layout| unsafe { buffer(layout, direction) })
}

unsafe fn counted(
    direction: Direction,
    data: *const c_void,
    element_bytes: usize,
    capacity: usize,
    count: *const i64,
) -> Result<(Buffer, Option<Detail<Buffer>>)> {
    let element_bytes = element_bytes as u64;
    let layout = layout_of("`data`", data, element_bytes, capacity, 1)?;
    // SAFETY: the header's contract.
    unsafe {
        Ok((buffer(layout, direction), Some(Detail::Counted { element_bytes, count: count_of(count, direction)? })))
    }
}

/// The array, and the list of its elements. Only what accumulates needs aligned elements, and may receive one twice.
unsafe fn indexed(
    (direction, accumulates): (Direction, bool),
    data: *const c_void,
    element_bytes: u64,
    length: usize,
    indices: *const i64,
    count: usize,
) -> Result<(Buffer, Arc<IndexList>)> {
    let layout = layout_of("`data`", data, element_bytes, length, if accumulates { element_bytes } else { 1 })?;
    let remedy = "but an index list is given in host memory";
    validate_readable_by_host(&layout_of("`indices`", indices, 8, count, 8)?, remedy)
        .map_err(|error| error.within("`indices`"))?;
    // SAFETY: the header's contract.
    let (array, indices) = unsafe { (buffer(layout, direction), array(indices, count, "indices")?) };
    let list = IndexList::new(indices, element_bytes, length as u64, accumulates || direction == Direction::Send)?;
    Ok((array, Arc::new(list)))
}

/// Adds a send of the first `*count` elements of `data`, as in particle migration.
///
/// `count` is in the transport's memory, like `data`, and is read when the exchange runs. So the group can be committed
/// once. It matches only a counted receive with the same `element_bytes` and `capacity`. A count below 0 or above the
/// capacity fails the communicator with `GPUWIRE_ERR_MISMATCH`, and the sender is the culprit. Over NCCL the whole
/// capacity travels, and elsewhere only the counted elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_send_counted(
    group: *mut gpuwire_group,
    data: *const c_void,
    element_bytes: usize,
    capacity: usize,
    count: *const i64,
    peer: i32,
    tag: i32,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_send_counted", || unsafe {
        group_of(group)?.add(
            Direction::Send,
            || counted(Direction::Send, data, element_bytes, capacity, count),
            peer,
            tag,
        )
    })
}

/// Adds a receive of a counted send. The exchange writes `*count`, and leaves the elements past it as they were.
/// From `GPUWIRE_NO_PEER` it writes a count of 0, unless `count` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_recv_counted(
    group: *mut gpuwire_group,
    data: *mut c_void,
    element_bytes: usize,
    capacity: usize,
    count: *mut i64,
    peer: i32,
    tag: i32,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_recv_counted", || unsafe {
        let (group, direction) = (group_of(group)?, Direction::Receive);
        group.add(direction, || counted(direction, data, element_bytes, capacity, count), peer, tag)?;
        if count.is_null() { Ok(()) } else { group.clear_count_if_no_peer(peer, tag, || count_of(count, direction)) }
    })
}

/// Adds a send of `count` elements of an array of `length`, as for the halo of an unstructured mesh.
///
/// `indices` is in host memory, counts from 0, and is checked and copied. The elements travel in its order, and the
/// receive may have any layout with as many bytes, but not a count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_send_indexed(
    group: *mut gpuwire_group,
    data: *const c_void,
    element_bytes: usize,
    length: usize,
    indices: *const i64,
    count: usize,
    peer: i32,
    tag: i32,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_send_indexed", || unsafe {
        let contents = || indexed((Direction::Send, false), data, element_bytes as u64, length, indices, count);
        let contents = || contents().map(|(array, list)| (array, Some(Detail::Indexed(list))));
        group_of(group)?.add(Direction::Send, contents, peer, tag)
    })
}

/// Adds a receive into elements that are given as for `gpuwire_group_send_indexed`. No index may repeat.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_recv_indexed(
    group: *mut gpuwire_group,
    data: *mut c_void,
    element_bytes: usize,
    length: usize,
    indices: *const i64,
    count: usize,
    peer: i32,
    tag: i32,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_recv_indexed", || unsafe {
        let contents = || indexed((Direction::Receive, false), data, element_bytes as u64, length, indices, count);
        let contents = || contents().map(|(array, list)| (array, Some(Detail::Indexed(list))));
        group_of(group)?.add(Direction::Receive, contents, peer, tag)
    })
}

/// Adds a receive that combines what arrives into `data[indices[i]]`, as in finite-element assembly.
///
/// Indices may repeat, within and between such messages. The elements may be sent too: sends read the values from
/// before the exchange. Contributions apply in order of peer, then tag, then message as added, then position. So the
/// bits are the same on every run and transport.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_accumulate_indexed(
    group: *mut gpuwire_group,
    data: *mut c_void,
    r#type: i32,
    op: i32,
    length: usize,
    indices: *const i64,
    count: usize,
    peer: i32,
    tag: i32,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_accumulate_indexed", || unsafe {
        let (group, element, operator) = (group_of(group)?, element_of(r#type)?, operator_of(op)?);
        let contents = || indexed((Direction::Receive, true), data, element.bytes(), length, indices, count);
        let contents = || contents().map(|(array, list)| (array, Some(Detail::Accumulated(list, element, operator))));
        group.add(Direction::Receive, contents, peer, tag)
    })
}
