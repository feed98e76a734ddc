//! Reads and writes host memory: a caller's, which a `Buffer` vouches for, and our own, which `RawBytes` does.
#![allow(unsafe_code)]

use crate::model::{Buffer, Combine, Element, Layout, Memory, Operator, Piece, Row, Summation};
use crate::os::bytes::RawBytes;
use std::mem::MaybeUninit;
use std::ptr;

/// Copies `count` pieces, stepping each side by its stride. A constant size lets the copy be inlined.
///
/// # Safety
/// Every piece must be readable at `from` and writable at `to`. They may overlap.
#[inline(always)]
unsafe fn copy_pieces(mut from: (u64, i64), mut to: (u64, i64), count: u64, bytes: u64) {
    for _ in 0..count {
        // SAFETY: the caller vouches for it.
        unsafe { ptr::copy(from.0 as *const u8, to.0 as *mut u8, bytes as usize) };
        (from.0, to.0) = (from.0.wrapping_add_signed(from.1), to.0.wrapping_add_signed(to.1));
    }
}

/// # Safety
/// As for `copy_pieces`.
unsafe fn copy_row(from: (u64, i64), to: (u64, i64), row: Row) {
    // SAFETY: the caller vouches for it.
    unsafe {
        match row.bytes {
            4 => copy_pieces(from, to, row.count, 4),
            8 => copy_pieces(from, to, row.count, 8),
            16 => copy_pieces(from, to, row.count, 16),
            bytes => copy_pieces(from, to, row.count, bytes),
        }
    }
}

fn assert_within(buffer: &Buffer, skip: u64, bytes: u64) {
    assert!(skip <= buffer.bytes() && bytes <= buffer.bytes() - skip);
}

/// `bytes` bytes of a buffer that is writable and contiguous, after its first `skip`.
pub fn raw_part(buffer: &Buffer, skip: u64, bytes: u64) -> RawBytes<'_> {
    assert!(buffer.is_writable() && buffer.layout().is_contiguous());
    // SAFETY: the buffer vouches for all of its bytes.
    unsafe { RawBytes::new(buffer.layout().address, buffer.bytes()) }.slice(skip, bytes)
}

/// Memory of our own, for stages that hold its owner as their `OwnMemory`.
pub fn own_buffer(memory: RawBytes) -> Buffer {
    // SAFETY: it is host memory, and an operation keeps its stages until it has finished.
    unsafe { Buffer::new(Layout::contiguous(memory.address(), memory.bytes()), true) }
}

/// Fills `to` with the buffer's bytes from `skip` on.
pub fn pack(from: &Buffer, skip: u64, to: RawBytes) {
    assert_within(from, skip, to.bytes());
    let mut packed = to.address();
    from.layout().for_each_row(skip, to.bytes(), |row| {
        // SAFETY: the rows lie in the buffer, and add up to the length of `to`.
        unsafe { copy_row((row.address, row.stride), (packed, row.bytes as i64), row) };
        packed += row.count * row.bytes;
    });
}

/// # Safety
/// `bytes` bytes must be readable at `packed`.
unsafe fn unpack_from(mut packed: u64, bytes: u64, to: &Buffer, skip: u64) {
    assert!(to.is_writable());
    assert_within(to, skip, bytes);
    to.layout().for_each_row(skip, bytes, |row| {
        // SAFETY: the rows lie in the buffer, and add up to `bytes`.
        unsafe { copy_row((packed, row.bytes as i64), (row.address, row.stride), row) };
        packed += row.count * row.bytes;
    });
}

/// Integers have no NaN, and are left as they are.
pub fn fill_with_nan(to: &Buffer, element: Element) {
    let nan: &[u8] = match element {
        Element::Float32 => &f32::NAN.to_ne_bytes(),
        Element::Float64 => &f64::NAN.to_ne_bytes(),
        Element::Int32 | Element::Int64 | Element::Uint64 => return,
    };
    let piece = nan.repeat(512);
    for skip in (0..to.bytes()).step_by(piece.len()) {
        // SAFETY: `piece` is readable.
        unsafe {
            unpack_from(
                piece.as_ptr().expose_provenance() as u64,
                (to.bytes() - skip).min(piece.len() as u64),
                to,
                skip,
            )
        }
    }
}

/// Stores all of `from` in the buffer, after its first `skip` bytes.
pub fn unpack(from: RawBytes, to: &Buffer, skip: u64) {
    // SAFETY: `from` is readable.
    unsafe { unpack_from(from.address(), from.bytes(), to, skip) }
}

/// Copies `bytes` bytes, after the first `skip`, between any two layouts.
pub fn between(from: &Buffer, to: &Buffer, skip: u64, bytes: u64) {
    if to.layout().is_contiguous() {
        return pack(from, skip, raw_part(to, skip, bytes));
    }
    if from.layout().is_contiguous() {
        assert_within(from, skip, bytes);
        // SAFETY: the range lies in the buffer.
        return unsafe { unpack_from(from.layout().address + skip, bytes, to, skip) };
    }
    let mut space = MaybeUninit::<[u8; 8 << 10]>::uninit();
    let bounce = RawBytes::of(&mut space);
    for at in (skip..skip + bytes).step_by(bounce.bytes() as usize) {
        let piece = bounce.slice(0, (skip + bytes - at).min(bounce.bytes()));
        pack(from, at, piece);
        unpack(piece, to, at);
    }
}

/// Stores what has arrived for a piece of a receive, or with `how` its combination with this rank's values.
#[inline]
pub fn deliver(arrived: RawBytes, piece: &Piece<Buffer>, how: &Option<Combine<Buffer>>) {
    match how {
        Some(how) => combine(how, arrived, piece.buffer, piece.skip),
        None => unpack(arrived, piece.buffer, piece.skip),
    }
}

/// Stores in `target` the combination of what has `arrived` with this rank's values, both from `skip` on.
fn combine(how: &Combine<Buffer>, arrived: RawBytes, target: &Buffer, skip: u64) {
    match how.element {
        Element::Int32 => combine_as(how, arrived, target, skip, i32::wrapping_add, |_| false),
        Element::Int64 => combine_as(how, arrived, target, skip, i64::wrapping_add, |_| false),
        Element::Uint64 => combine_as(how, arrived, target, skip, u64::wrapping_add, |_| false),
        Element::Float32 => {
            combine_as(how, arrived, target, skip, |a, b| or_nan(a + b, f32::NAN), f32::is_sign_negative)
        }
        Element::Float64 => {
            combine_as(how, arrived, target, skip, |a, b| or_nan(a + b, f64::NAN), f64::is_sign_negative)
        }
    }
}

pub fn add_partial_sums(Summation { merge, reduction, row, kept }: &Summation<Buffer>) {
    let bytes = reduction.bytes();
    let sum = |buffer, index: u32| raw_part(buffer, u64::from(index) * bytes, bytes);
    for &[left, right] in &merge.additions {
        let (target, operands) = (sum(row, left), [left, right].map(|index| sum(row, index).address()));
        // SAFETY: all three are equally long parts of the row.
        unsafe {
            match reduction.element {
                Element::Float32 => apply(operands, target, |a: f32, b| or_nan(a + b, f32::NAN)),
                _ => apply(operands, target, |a: f64, b| or_nan(a + b, f64::NAN)),
            }
        }
    }
    (0..).zip(&merge.kept).for_each(|(to, &from)| pack(row, u64::from(from) * bytes, sum(kept, to)));
}

/// Which NaN a sum gives depends on the order of its operands, which the compiler may swap in one loop and not another.
fn or_nan<T: PartialOrd>(sum: T, nan: T) -> T {
    if sum.partial_cmp(&sum).is_none() { nan } else { sum }
}

/// A NaN wins a minimum or maximum, so that it is not hidden. -0 is below +0, so that the result does not depend on
/// which rank holds which. `T` must be a number, for which any bits are a value.
fn combine_as<T: Copy + PartialOrd>(
    how: &Combine<Buffer>,
    arrived: RawBytes,
    target: &Buffer,
    skip: u64,
    add: impl Fn(T, T) -> T,
    has_sign_bit: impl Fn(T) -> bool,
) {
    assert!(how.own_values.layout().is_contiguous());
    assert_within(&how.own_values, skip, arrived.bytes());
    let (own, target) = (how.own_values.layout().address + skip, raw_part(target, skip, arrived.bytes()));
    let operands = if how.own_first { [own, arrived.address()] } else { [arrived.address(), own] };
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    let min = |a: T, b: T| if is_nan(b) || b < a || b == a && has_sign_bit(b) { b } else { a };
    let max = |a: T, b: T| if is_nan(b) || b > a || b == a && has_sign_bit(a) { b } else { a };
    // SAFETY: both operands have been shown to be as long as the target.
    unsafe {
        match how.operator {
            Operator::Sum => apply(operands, target, add),
            Operator::Min => apply(operands, target, min),
            Operator::Max => apply(operands, target, max),
        }
    }
}

/// # Safety
/// Both operands must be readable for the length of `target`.
unsafe fn apply<T: Copy>([left, right]: [u64; 2], target: RawBytes, function: impl Fn(T, T) -> T) {
    let (left, right, result) = (left as *const T, right as *const T, target.address() as *mut T);
    for at in 0..target.bytes() as usize / size_of::<T>() {
        // SAFETY: the caller vouches for it.
        unsafe {
            result.add(at).write_unaligned(function(left.add(at).read_unaligned(), right.add(at).read_unaligned()))
        };
    }
}
