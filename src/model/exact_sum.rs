//! A sum of floating-point numbers as one wide integer, which ranks can add in any order, and its single rounding.
//! src/gpu/kernels/exact_sum.cuh keeps the same format on the GPU.

use super::reduction::{Element, Operator, Reduction};
use crate::Rank;
use crate::error::{Error, Result};

/// Digit n has the weight 2^(32 n - 1074). Doubles reach digit 65, and the rest take the carries. A digit has a word of
/// 64 bits, so those of many ranks can be added with no carrying.
const DIGITS: usize = 68;

/// Words after the digits, which are not 0 once such an element has been seen. A NaN counts as both infinities.
const POSITIVE_INFINITY: usize = DIGITS;
const NEGATIVE_INFINITY: usize = DIGITS + 1;
const NEGATIVE_ZERO: usize = DIGITS + 2;
const NOT_NEGATIVE_ZERO: usize = DIGITS + 3;

pub const WORDS: usize = DIGITS + 4;

/// What adds up the ranks' wide sums.
pub const REDUCTION: Reduction = Reduction { count: WORDS as u64, element: Element::Int64, operator: Operator::Sum };

/// Within these no word overflows, on a CPU or on a GPU.
const MAX_ELEMENTS: u64 = 1 << 40;
const MAX_RANKS: Rank = 1 << 20;

/// From here on it pays to clear a word for each exponent, and to collect them afterwards.
const MANY_VALUES: usize = 4096;

const SIGN: u64 = 1 << 63;
const FRACTION_BITS: u32 = 52;
const SPECIAL_EXPONENT: u64 = 0x7ff;

pub fn check_limits(count: u64, size: Rank) -> Result<()> {
    if count > MAX_ELEMENTS {
        return Err(Error::argument(format!("count is {count}; an exact sum takes at most 2^40 elements from a rank")));
    }
    if size > MAX_RANKS {
        return Err(Error::unsupported(format!("an exact sum takes at most {MAX_RANKS} ranks")));
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct WideSum(pub [i64; WORDS]);

impl WideSum {
    pub const ZERO: WideSum = WideSum([0; WORDS]);

    /// Leaves each digit but the last below 2^32.
    pub fn add(&mut self, values: impl ExactSizeIterator<Item = f64>) {
        // A term shifted into its digit has at most 95 bits, so one addition does it, and nothing is carried until the end.
        let mut bins = [0i128; DIGITS];
        let mut add_to_bin = |position: usize, term: i64| {
            bins[position / 32] += i128::from(term) * i128::from(1i64 << (position % 32));
        };
        if values.len() < MANY_VALUES {
            self.for_each_term(values, add_to_bin);
        } else {
            // Terms of one exponent need no shift, and a thousand or more fit one word.
            let mut sums = [0i64; SPECIAL_EXPONENT as usize];
            self.for_each_term(values, |position, term| {
                sums[position] = sums[position].checked_add(term).unwrap_or_else(|| {
                    add_to_bin(position, sums[position]);
                    term
                });
            });
            sums.iter().enumerate().for_each(|(position, &sum)| add_to_bin(position, sum));
        }
        let mut carry = 0;
        for (digit, bin) in self.0.iter_mut().zip(bins) {
            let total = i128::from(*digit) + bin + carry;
            (*digit, carry) = (i64::from(total as u32), total >> 32);
        }
        self.0[DIGITS - 1] += (carry as i64) << 32;
    }

    /// Sets the flags, and visits each finite value as a position and a term: it is term * 2^(position - 1074).
    #[inline(always)]
    fn for_each_term(&mut self, values: impl ExactSizeIterator<Item = f64>, mut visit: impl FnMut(usize, i64)) {
        let (count, mut negative_zeros) = (values.len(), 0);
        for bits in values.map(f64::to_bits) {
            let (exponent, fraction) = (bits >> FRACTION_BITS & SPECIAL_EXPONENT, bits & ((1 << FRACTION_BITS) - 1));
            let (position, magnitude) = if exponent.wrapping_sub(1) < SPECIAL_EXPONENT - 1 {
                (exponent - 1, fraction | 1 << FRACTION_BITS)
            } else if exponent == 0 {
                negative_zeros += usize::from(bits == SIGN);
                (0, fraction)
            } else {
                self.0[POSITIVE_INFINITY] |= i64::from(fraction != 0 || bits & SIGN == 0);
                self.0[NEGATIVE_INFINITY] |= i64::from(fraction != 0 || bits & SIGN != 0);
                continue;
            };
            let sign = bits as i64 >> 63;
            visit(position as usize, (magnitude as i64 ^ sign) - sign);
        }
        self.0[NEGATIVE_ZERO] |= i64::from(negative_zeros > 0);
        self.0[NOT_NEGATIVE_ZERO] |= i64::from(negative_zeros < count);
    }

    /// The nearest double, with ties to even. A sum of nothing is +0, and one of nothing but -0 is -0.
    pub fn round(&self) -> f64 {
        let words = &self.0;
        match [POSITIVE_INFINITY, NEGATIVE_INFINITY].map(|flag| words[flag] != 0) {
            [true, true] => return f64::NAN,
            [true, false] => return f64::INFINITY,
            [false, true] => return f64::NEG_INFINITY,
            [false, false] => {}
        }
        let is_negative = words[..DIGITS].iter().fold(0i64, |carry, &word| carry.wrapping_add(word) >> 32) < 0;
        let mut carry = 0i64;
        let digits: [u32; DIGITS] = std::array::from_fn(|at| {
            let total = if is_negative { carry.wrapping_sub(words[at]) } else { carry.wrapping_add(words[at]) };
            carry = total >> 32;
            total as u32
        });
        let Some(top) = digits.iter().rposition(|&digit| digit != 0) else {
            return if words[NEGATIVE_ZERO] != 0 && words[NOT_NEGATIVE_ZERO] == 0 { -0.0 } else { 0.0 };
        };
        let lowest = top.saturating_sub(2);
        let leading = digits[lowest..=top].iter().rev().fold(0, |bits, &digit| bits << 32 | u128::from(digit));
        let dropped = (leading.ilog2()).saturating_sub(FRACTION_BITS);
        let (kept, twice_the_rest) = ((leading >> dropped) as u64, 2 * (leading & ((1 << dropped) - 1)));
        let breaks_tie = kept % 2 == 1 || digits[..lowest].iter().any(|&digit| digit != 0);
        let rounds_up = twice_the_rest + u128::from(breaks_tie) > 1 << dropped;
        // The leading bit of `kept` adds 1 to the exponent, and so does a carry out of its fraction.
        let bits = ((32 * lowest as u64 + u64::from(dropped)) << FRACTION_BITS) + kept + u64::from(rounds_up);
        f64::from_bits(bits.min(f64::INFINITY.to_bits()) | if is_negative { SIGN } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::Random;

    /// Each value on a rank of its own.
    fn sum(values: &[f64]) -> u64 {
        let (mut together, mut apart) = (WideSum::ZERO, WideSum::ZERO);
        together.add(values.iter().copied());
        for &value in values {
            let mut own = WideSum::ZERO;
            own.add([value].into_iter());
            apart.0.iter_mut().zip(own.0).for_each(|(total, word)| *total += word);
        }
        assert_eq!(together.round().to_bits(), apart.round().to_bits(), "{values:?}");
        together.round().to_bits()
    }

    #[test]
    fn the_sum_of_two_is_the_processors() {
        let mut random = Random(9);
        for _ in 0..20_000 {
            let a = random.below(u64::MAX) & u64::MAX << random.below(53);
            let near = a.wrapping_sub(random.below(60) << FRACTION_BITS) ^ random.below(2) << 63;
            let b = (near ^ random.below(1 << FRACTION_BITS)) & u64::MAX << random.below(53);
            let [a, b] = [a, b].map(f64::from_bits);
            assert_eq!(sum(&[a, b]), if (a + b).is_nan() { f64::NAN } else { a + b }.to_bits(), "{a:e} + {b:e}");
        }
    }

    #[test]
    fn many_values_at_once_give_the_words_of_one_at_a_time() {
        let mut random = Random(10);
        // The signs, the lowest exponent field, and how many follow it. With one of each, a word overflows often.
        let kinds = [(0..1, 2046, 1), (1..2, 2046, 1), (1..2, 0, 2), (0..2, 1020, 3), (0..2, 0, 2047), (0..2, 0, 2048)];
        for (signs, lowest, exponents) in kinds {
            let values = Vec::from_iter((0..4 * MANY_VALUES).map(|_| {
                let sign = signs.start + random.below(signs.end - signs.start);
                let fraction = random.below(1 << FRACTION_BITS) * random.below(8).min(1);
                f64::from_bits(sign << 63 | (lowest + random.below(exponents)) << FRACTION_BITS | fraction)
            }));
            let (mut at_once, mut one_by_one) = (WideSum::ZERO, WideSum::ZERO);
            at_once.add(values.iter().copied());
            values.iter().for_each(|&value| one_by_one.add([value].into_iter()));
            assert_eq!(at_once.0, one_by_one.0, "{exponents} exponents from {lowest}");
        }
    }

    #[test]
    fn the_edges_follow_ieee() {
        let (tiny, half_ulp) = (f64::from_bits(1), f64::EPSILON / 2.0);
        let cases: [(&[f64], f64); 11] = [
            (&[], 0.0),
            (&[-0.0, -0.0], -0.0),
            (&[-0.0, 0.0], 0.0),
            (&[-1.0, 1.0, -0.0], 0.0),
            (&[f64::MAX, f64::MAX, tiny, -f64::MAX, -f64::MAX], tiny),
            (&[-f64::MAX, -f64::MAX], f64::NEG_INFINITY),
            (&[1.0, half_ulp], 1.0),
            (&[1.0, half_ulp, tiny], 1.0 + f64::EPSILON),
            (&[f64::MIN_POSITIVE, -tiny], f64::MIN_POSITIVE - tiny),
            (&[f64::INFINITY, -f64::MAX, -f64::MAX], f64::INFINITY),
            (&[f64::INFINITY, f64::NEG_INFINITY], f64::NAN),
        ];
        cases.iter().for_each(|(values, expected)| assert_eq!(sum(values), expected.to_bits(), "{values:?}"));
    }
}
