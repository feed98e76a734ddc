//! Reads and writes the caller's host memory.
//!
//! Every address here is in a ring of ours, or in a buffer that the caller has posted and must keep alive and
//! leave alone until it is done. That contract, from the header, is what makes these functions sound.
#![allow(unsafe_code)]

use crate::group::{Element, Layout, Operation, Row};
use crate::transport::slots::Combine;
use std::ptr;

/// Copies `row.count` pieces, stepping each side by its stride. A constant size lets the copy be inlined.
#[inline(always)]
fn copy_pieces(mut from: (u64, i64), mut to: (u64, i64), count: u64, bytes: u64) {
    for _ in 0..count {
        // SAFETY: see the top of the file. Overlaps that the cheap check missed are tolerated.
        unsafe { ptr::copy(from.0 as *const u8, to.0 as *mut u8, bytes as usize) };
        (from.0, to.0) = (from.0.wrapping_add_signed(from.1), to.0.wrapping_add_signed(to.1));
    }
}

fn copy_row(from: (u64, i64), to: (u64, i64), row: Row) {
    match row.bytes {
        4 => copy_pieces(from, to, row.count, 4),
        8 => copy_pieces(from, to, row.count, 8),
        16 => copy_pieces(from, to, row.count, 16),
        bytes => copy_pieces(from, to, row.count, bytes),
    }
}

pub fn pack(layout: &Layout, skip: u64, bytes: u64, mut packed: u64) {
    layout.for_each_row(skip, bytes, |row| {
        copy_row((row.address, row.stride), (packed, row.bytes as i64), row);
        packed += row.count * row.bytes;
    });
}

pub fn unpack(layout: &Layout, skip: u64, bytes: u64, mut packed: u64) {
    layout.for_each_row(skip, bytes, |row| {
        copy_row((packed, row.bytes as i64), (row.address, row.stride), row);
        packed += row.count * row.bytes;
    });
}

/// Copies `bytes` bytes, after the first `skip`, between any two layouts.
pub fn between(from: &Layout, to: &Layout, skip: u64, bytes: u64) {
    if to.is_contiguous() {
        return pack(from, skip, bytes, to.address + skip);
    }
    if from.is_contiguous() {
        return unpack(to, skip, bytes, from.address + skip);
    }
    const CHUNK: usize = 8 << 10;
    let mut bounce = std::mem::MaybeUninit::<[u8; CHUNK]>::uninit();
    let packed = bounce.as_mut_ptr().expose_provenance() as u64;
    for at in (skip..skip + bytes).step_by(CHUNK) {
        let bytes = (skip + bytes - at).min(CHUNK as u64);
        pack(from, at, bytes, packed);
        unpack(to, at, bytes, packed);
    }
}

/// Stores at `target + skip` the combination of `arrived` with this rank's values from `skip` on.
pub fn combine(how: &Combine, target: u64, skip: u64, bytes: u64, arrived: u64) {
    let own = how.own_values + skip;
    let operands = if how.own_first { [own, arrived] } else { [arrived, own] };
    let (target, operation) = (target + skip, how.operation);
    match how.element {
        Element::Int32 => combine_as(operands, target, bytes, operation, i32::wrapping_add),
        Element::Int64 => combine_as(operands, target, bytes, operation, i64::wrapping_add),
        Element::Uint64 => combine_as(operands, target, bytes, operation, u64::wrapping_add),
        Element::Float32 => combine_as(operands, target, bytes, operation, |a: f32, b| a + b),
        Element::Float64 => combine_as(operands, target, bytes, operation, |a: f64, b| a + b),
    }
}

fn combine_as<T: Copy + PartialOrd>(
    operands: [u64; 2],
    target: u64,
    bytes: u64,
    operation: Operation,
    add: impl Fn(T, T) -> T,
) {
    // A NaN wins a minimum or maximum, so that it is not hidden.
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    match operation {
        Operation::Sum => apply(operands, target, bytes, add),
        Operation::Min => apply(operands, target, bytes, |a: T, b| if is_nan(b) || b < a { b } else { a }),
        Operation::Max => apply(operands, target, bytes, |a: T, b| if is_nan(b) || b > a { b } else { a }),
    }
}

fn apply<T: Copy>([left, right]: [u64; 2], target: u64, bytes: u64, function: impl Fn(T, T) -> T) {
    let (left, right, target) = (left as *const T, right as *const T, target as *mut T);
    for at in 0..bytes as usize / size_of::<T>() {
        // SAFETY: see the top of the file. Reductions' buffers and slots are aligned to the type.
        unsafe { target.add(at).write(function(left.add(at).read(), right.add(at).read())) };
    }
}
