//! Reads and writes host memory: a caller's, which a `Buffer` vouches for, and our own, which `RawBytes` does.
#![allow(unsafe_code)]

use super::gather;
use crate::model::{Buffer, COUNT_HEADER_BYTES, Element, Layout, Memory, Permission, Piece, Shape};
use crate::os::bytes::RawBytes;
use std::mem::MaybeUninit;

pub(super) fn assert_within(buffer: &Buffer, skip: u64, bytes: u64) {
    assert!(skip <= buffer.bytes() && bytes <= buffer.bytes() - skip);
}

/// Where the first byte to travel lies, of a buffer that has one.
pub fn first_address(buffer: &Buffer) -> u64 {
    let layout = buffer.layout();
    let Shape::Indexed { .. } = layout.shape() else { return layout.address };
    // SAFETY: the buffer vouches for its list.
    layout.address + unsafe { gather::offsets_of(layout) }[0]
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
    // SAFETY: the range lies in the buffer, and is as long as `to`.
    unsafe { gather::copy::<true>(from.layout(), skip, to.bytes(), to.address()) }
}

/// # Safety
/// `bytes` bytes must be readable at `packed`.
unsafe fn unpack_from(packed: u64, bytes: u64, to: &Buffer, skip: u64) {
    assert!(to.is_writable());
    assert_within(to, skip, bytes);
    // SAFETY: the range lies in the buffer.
    unsafe { gather::copy::<false>(to.layout(), skip, bytes, packed) }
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
