//! Reads and writes host memory: a caller's, which a `Buffer` vouches for, and our own, which `RawBytes` does.
#![allow(unsafe_code)]

use crate::model::{Axis, Buffer, COUNT_HEADER_BYTES, Element, Layout, Memory, Permission, Piece, Row, Shape};
use crate::os::bytes::RawBytes;
use std::mem::MaybeUninit;
use std::ptr;

/// Copies `count` pieces, stepping each side by its stride. A constant size lets the copy be inlined.
///
/// # Safety
/// Every piece must be readable at `from` and writable at `to`. They may overlap.
#[inline(always)]
unsafe fn copy_pieces(mut from: (u64, i64), mut to: (u64, i64), count: u64, bytes: u64) {
    const UNROLLED: u64 = 4;
    let mut copy_one = || {
        // SAFETY: the caller vouches for it.
        unsafe { ptr::copy(from.0 as *const u8, to.0 as *mut u8, bytes as usize) };
        (from.0, to.0) = (from.0.wrapping_add_signed(from.1), to.0.wrapping_add_signed(to.1));
    };
    let groups = if bytes <= 16 { count / UNROLLED } else { 0 };
    for _ in 0..groups {
        (0..UNROLLED).for_each(|_| copy_one());
    }
    (groups * UNROLLED..count).for_each(|_| copy_one());
}

/// # Safety
/// As for `copy_pieces`.
#[inline(always)]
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

/// # Safety
/// As for `copy_plane`.
#[inline(always)]
unsafe fn copy_rows<const PACKS: bool>(mut address: u64, [inner, outer]: [Axis; 2], run: u64, mut packed: u64) {
    for _ in 0..outer.extent {
        let (ours, callers) = ((packed, run as i64), (address, inner.stride));
        let (from, to) = if PACKS { (callers, ours) } else { (ours, callers) };
        // SAFETY: the caller vouches for it.
        unsafe { copy_pieces(from, to, inner.extent, run) };
        (packed, address) = (packed + inner.extent * run, address.wrapping_add_signed(outer.stride));
    }
}

/// Copies the whole of a layout with up to two axes, such as a face, and says whether it is one. Going through it row
/// by row would take longer than copying a small one.
///
/// # Safety
/// As for `copy_pieces`, with all of the layout on one side, and as many bytes at `packed` on the other.
#[inline(always)]
unsafe fn copy_plane<const PACKS: bool>(layout: &Layout, packed: u64) -> bool {
    let (inner, outer) = match *layout.axes() {
        [inner] => (inner, Axis { extent: 1, stride: 0 }),
        [inner, outer] => (inner, outer),
        _ => return false,
    };
    // SAFETY: the caller vouches for it.
    unsafe {
        match layout.run() {
            4 => copy_rows::<PACKS>(layout.address, [inner, outer], 4, packed),
            8 => copy_rows::<PACKS>(layout.address, [inner, outer], 8, packed),
            16 => copy_rows::<PACKS>(layout.address, [inner, outer], 16, packed),
            run => copy_rows::<PACKS>(layout.address, [inner, outer], run, packed),
        }
    }
    true
}

pub(super) fn assert_within(buffer: &Buffer, skip: u64, bytes: u64) {
    assert!(skip <= buffer.bytes() && bytes <= buffer.bytes() - skip);
}

/// Like `Layout::for_each_row`, for any buffer. The range must lie within it.
#[inline(always)]
fn for_each_row(buffer: &Buffer, skip: u64, bytes: u64, mut visit: impl FnMut(Row)) {
    let layout = buffer.layout();
    let &Shape::Indexed { offsets, array_bytes } = layout.shape() else {
        return layout.for_each_row(skip, bytes, visit);
    };
    let (run, end) = (layout.run(), skip + bytes);
    let last_offset = array_bytes.saturating_sub(run);
    let address = |index: u64| {
        // SAFETY: the buffer vouches for an offset for each run.
        let offset = unsafe { (offsets as *const u64).add(index as usize).read_unaligned() };
        assert!(offset <= last_offset);
        layout.address + offset
    };
    let (mut index, mut at) = (skip / run, skip);
    // A constant size lets the copy be inlined.
    if run == 8 && skip.is_multiple_of(8) {
        (index..end / 8).for_each(|index| visit(Row { address: address(index), stride: 0, count: 1, bytes: 8 }));
        (index, at) = (end / 8, end / 8 * 8);
    }
    while at < end {
        let within = at - index * run;
        let bytes = (run - within).min(end - at);
        visit(Row { address: address(index) + within, stride: 0, count: 1, bytes });
        (index, at) = (index + 1, at + bytes);
    }
}

/// Where the first byte to travel lies, of a buffer that has one.
pub fn first_address(buffer: &Buffer) -> u64 {
    let mut first = buffer.layout().address;
    if let Shape::Indexed { .. } = buffer.layout().shape() {
        assert_within(buffer, 0, 1);
        for_each_row(buffer, 0, 1, |row| first = row.address);
    }
    first
}

/// `bytes` bytes of a buffer that is writable and has no gaps, after its first `skip`.
pub fn raw_part(buffer: &Buffer, skip: u64, bytes: u64) -> RawBytes<'_> {
    assert!(buffer.is_writable() && buffer.layout().has_no_gaps());
    // SAFETY: the buffer vouches for all of its bytes.
    unsafe { RawBytes::new(buffer.layout().address, buffer.bytes()) }.slice(skip, bytes)
}

/// Memory of our own, for stages that hold its owner as their `OwnMemory`.
pub fn own_buffer(memory: RawBytes) -> Buffer {
    // SAFETY: it is host memory, and an operation keeps its stages until it has finished.
    unsafe { Buffer::new(Layout::contiguous(memory.address(), memory.bytes()), Permission::Own) }
}

/// Fills `to` with the buffer's bytes from `skip` on.
pub fn pack(from: &Buffer, skip: u64, to: RawBytes) {
    assert_within(from, skip, to.bytes());
    let mut packed = to.address();
    // SAFETY: `to` is as long as the buffer.
    if to.bytes() == from.bytes() && unsafe { copy_plane::<true>(from.layout(), packed) } {
        return;
    }
    for_each_row(from, skip, to.bytes(), |row| {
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
    // SAFETY: there are as many bytes as the buffer has.
    if bytes == to.bytes() && unsafe { copy_plane::<false>(to.layout(), packed) } {
        return;
    }
    for_each_row(to, skip, bytes, |row| {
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
        Element::Int32 | Element::Int64 | Element::Uint64 | Element::Uint128 => return,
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

/// The first words of a buffer.
pub fn read_words<const N: usize>(from: &Buffer) -> [u64; N] {
    let mut words = MaybeUninit::<[u64; N]>::uninit();
    pack(from, 0, RawBytes::of(&mut words));
    // SAFETY: they have all been written.
    unsafe { words.assume_init() }
}

pub fn write_words(to: &Buffer, words: &[u64]) {
    raw_part(to, 0, to.bytes()).write_words(words);
}

/// Copies `bytes` bytes, after the first `skip`, between any two layouts.
pub fn between(from: &Buffer, to: &Buffer, skip: u64, bytes: u64) {
    if to.layout().has_no_gaps() {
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

/// The address of a counted buffer's count.
fn count_of(buffer: &Buffer) -> *mut i64 {
    let &Shape::Counted { count } = buffer.layout().shape() else {
        unreachable!("it is asked only of a counted buffer")
    };
    count as *mut i64
}

pub fn read_count(from: &Buffer) -> i64 {
    // SAFETY: the buffer vouches for its count.
    unsafe { count_of(from).read_unaligned() }
}

pub fn write_count(to: &Buffer, count: i64) {
    assert!(to.is_writable());
    // SAFETY: the buffer vouches for its count.
    unsafe { count_of(to).write_unaligned(count) }
}

/// How many of a piece's bytes lie within the count, or `None` if that is out of range.
fn counted_bytes(piece: &Piece<Buffer>, count: i64) -> Option<u64> {
    Some(piece.buffer.layout().bytes_for_count(count)?.saturating_sub(piece.skip).min(piece.bytes))
}

fn header_of<'a>(piece: &Piece<Buffer>, slot: RawBytes<'a>) -> RawBytes<'a> {
    slot.slice(piece.offset_in_slot - COUNT_HEADER_BYTES, COUNT_HEADER_BYTES)
}

/// Puts a piece of a send into a slot or a frame, and gives how many of its bytes are in use.
#[inline]
pub fn pack_piece(piece: &Piece<Buffer>, slot: RawBytes) -> u64 {
    let mut bytes = piece.bytes;
    if piece.buffer.layout().is_counted() {
        let count = read_count(piece.buffer);
        bytes = counted_bytes(piece, count).unwrap_or(0);
        header_of(piece, slot).write_words(&[count as u64, bytes]);
    }
    pack(piece.buffer, piece.skip, slot.slice(piece.offset_in_slot, bytes));
    bytes
}

/// The reverse of `pack_piece`. With a count out of range it writes nothing, and gives `None`.
#[inline]
pub fn unpack_piece(piece: &Piece<Buffer>, slot: RawBytes) -> Option<u64> {
    let mut bytes = piece.bytes;
    if piece.buffer.layout().is_counted() {
        let count = header_of(piece, slot).read_word() as i64;
        bytes = counted_bytes(piece, count)?;
        write_count(piece.buffer, count);
    }
    unpack(slot.slice(piece.offset_in_slot, bytes), piece.buffer, piece.skip);
    Some(bytes)
}
