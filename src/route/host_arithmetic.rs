//! Combines and sums numbers in host memory.
#![allow(unsafe_code)]

use super::host_copy::{self, assert_within, raw_part};
use crate::model::exact_sum::{WORDS, WideSum};
use crate::model::{Accumulation, Buffer, Combine, Element, Memory, Operator, Piece, Summation};
use crate::os::bytes::RawBytes;

/// A loop that is compiled for each type and operator.
trait Combining {
    /// `T` is a number, for which any bits are a value.
    fn run<T: Copy>(self, function: impl Fn(T, T) -> T);
}

fn dispatch(element: Element, operator: Operator, work: impl Combining) {
    match element {
        Element::Int32 => dispatch_as(operator, work, i32::wrapping_add, |_| false),
        Element::Int64 => dispatch_as(operator, work, i64::wrapping_add, |_| false),
        Element::Uint64 => dispatch_as(operator, work, u64::wrapping_add, |_| false),
        Element::Uint128 => dispatch_as(operator, work, u128::wrapping_add, |_| false),
        Element::Float32 => dispatch_as(operator, work, |a, b| or_nan(a + b, f32::NAN), f32::is_sign_negative),
        Element::Float64 => dispatch_as(operator, work, |a, b| or_nan(a + b, f64::NAN), f64::is_sign_negative),
    }
}

/// Which NaN a sum gives depends on the order of its operands, which the compiler may swap in one loop and not another.
fn or_nan<T: PartialOrd>(sum: T, nan: T) -> T {
    if sum.partial_cmp(&sum).is_none() { nan } else { sum }
}

/// A NaN wins a minimum or maximum, so that it is not hidden. -0 is below +0, so that the result does not depend on
/// which rank holds which.
fn dispatch_as<T: Copy + PartialOrd>(
    operator: Operator,
    work: impl Combining,
    add: impl Fn(T, T) -> T,
    has_sign_bit: impl Fn(T) -> bool,
) {
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    match operator {
        Operator::Sum => work.run(add),
        Operator::Min => work.run(|a: T, b: T| if is_nan(b) || b < a || b == a && has_sign_bit(b) { b } else { a }),
        Operator::Max => work.run(|a: T, b: T| if is_nan(b) || b > a || b == a && has_sign_bit(a) { b } else { a }),
    }
}

/// The addresses of two operands, each of which is readable for the length of the target.
struct Elementwise<'a>([u64; 2], RawBytes<'a>);

impl Combining for Elementwise<'_> {
    fn run<T: Copy>(self, function: impl Fn(T, T) -> T) {
        let Elementwise([left, right], target) = self;
        let (left, right, result) = (left as *const T, right as *const T, target.address() as *mut T);
        for at in 0..target.bytes() as usize / size_of::<T>() {
            // SAFETY: as the type says.
            unsafe {
                result.add(at).write_unaligned(function(left.add(at).read_unaligned(), right.add(at).read_unaligned()))
            };
        }
    }
}

/// Combines each value that has arrived into the array's element at the offset that goes with it.
struct Scattered<'a> {
    array: RawBytes<'a>,
    offsets: &'a [u64],
    arrived: RawBytes<'a>,
}

impl Combining for Scattered<'_> {
    fn run<T: Copy>(self, function: impl Fn(T, T) -> T) {
        let width = size_of::<T>() as u64;
        let arrived = self.arrived.slice(0, self.offsets.len() as u64 * width).address() as *const T;
        for (at, &offset) in self.offsets.iter().enumerate() {
            let target = self.array.slice(offset, width).address() as *mut T;
            // SAFETY: the slices have shown that both elements are there.
            unsafe { target.write_unaligned(function(target.read_unaligned(), arrived.add(at).read_unaligned())) };
        }
    }
}

/// As `host_copy::unpack_piece`, or with `how` it stores the piece's combination with this rank's values.
#[inline]
pub fn deliver(piece: &Piece<Buffer>, slot: RawBytes, how: &Option<Combine<Buffer>>) -> Option<u64> {
    let Some(how) = how else { return host_copy::unpack_piece(piece, slot) };
    let own = how.own_values.part(piece.skip, piece.bytes).layout().address;
    let arrived = slot.slice(piece.offset_in_slot, piece.bytes).address();
    let operands = if how.own_first { [own, arrived] } else { [arrived, own] };
    dispatch(how.element, how.operator, Elementwise(operands, raw_part(piece.buffer, piece.skip, piece.bytes)));
    Some(piece.bytes)
}

pub fn add_partial_sums(Summation { merge, reduction, row, kept }: &Summation<Buffer>) {
    let bytes = reduction.bytes();
    let sum = |buffer, index: u32| raw_part(buffer, u64::from(index) * bytes, bytes);
    for &[left, right] in &merge.additions {
        let operands = [left, right].map(|index| sum(row, index).address());
        dispatch(reduction.element, Operator::Sum, Elementwise(operands, sum(row, left)));
    }
    (0..).zip(&merge.kept).for_each(|(to, &from)| host_copy::pack(row, u64::from(from) * bytes, sum(kept, to)));
}

/// Adds the floats in `bytes` bytes of `input`, after its first `skip`.
pub fn add_exactly(sum: &mut WideSum, input: &Buffer, element: Element, skip: u64, bytes: u64) {
    assert!(input.layout().is_contiguous() && matches!(element, Element::Float32 | Element::Float64));
    assert_within(input, skip, bytes);
    let (first, indices) = (input.layout().address + skip, 0..(bytes / element.bytes()) as usize);
    // SAFETY: the elements lie in the buffer.
    unsafe {
        match element {
            Element::Float32 => sum.add(indices.map(|at| (first as *const f32).add(at).read_unaligned().into())),
            _ => sum.add(indices.map(|at| (first as *const f64).add(at).read_unaligned())),
        }
    }
}

pub fn read_wide_sum(from: &Buffer) -> WideSum {
    WideSum(host_copy::read_words::<WORDS>(from).map(|word| word as i64))
}

pub fn write_wide_sum(to: &Buffer, sum: &WideSum) {
    host_copy::write_words(to, &sum.0.map(|word| word as u64));
}

/// Work of this rank's own, which a stage does once its flows have finished.
pub enum Computation {
    Accumulate(Accumulation<Buffer>),
    SumExactly { input: Buffer, element: Element, wide_sum: Buffer },
    Round { wide_sum: Buffer, sum: Buffer },
}

impl Computation {
    /// A measure of its length, by which it is cut into parts.
    pub fn bytes(&self) -> u64 {
        match self {
            Computation::Accumulate(Accumulation { arrived, .. }) => arrived.bytes(),
            Computation::SumExactly { input, .. } => input.bytes(),
            Computation::Round { .. } => 0,
        }
    }

    /// The address of the first element that it accumulates into, if any.
    pub fn first_accumulated(&self) -> Option<u64> {
        let Computation::Accumulate(Accumulation { array, list, .. }) = self else { return None };
        Some(array.layout().address + list.offsets.first()?)
    }

    /// The parts come in order, and end between elements.
    pub fn run_part(&self, skip: u64, bytes: u64) {
        match self {
            Computation::Accumulate(Accumulation { array, list, arrived, element, operator }) => {
                let [first, count] = [skip, bytes].map(|bytes| (bytes / element.bytes()) as usize);
                let (array, arrived) = (raw_part(array, 0, array.bytes()), raw_part(arrived, skip, bytes));
                dispatch(*element, *operator, Scattered { array, offsets: &list.offsets[first..][..count], arrived });
            }
            Computation::SumExactly { input, element, wide_sum } => {
                let mut sum = if skip == 0 { WideSum::ZERO } else { read_wide_sum(wide_sum) };
                add_exactly(&mut sum, input, *element, skip, bytes);
                write_wide_sum(wide_sum, &sum);
            }
            Computation::Round { wide_sum, sum } => {
                host_copy::write_words(sum, &[read_wide_sum(wide_sum).round().to_bits()]);
            }
        }
    }
}
