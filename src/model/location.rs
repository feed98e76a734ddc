//! A value and its location as one integer, of which the lowest over all ranks is the answer.

use super::reduction::Operator;

const SIGN: u64 = 1 << 63;

/// The high word of -0. That of +0 is the next.
const ZEROS: u128 = (!SIGN as u128) << 64;

fn flipped(value: f64, operator: Operator) -> f64 {
    if operator == Operator::Max { -value } else { value }
}

/// A NaN wins, as in a reduction. -0 and +0 tie, so their keys are ordered by location, with the sign last.
pub fn key(value: f64, location: i64, operator: Operator) -> u128 {
    let (bits, location) = (flipped(value, operator).to_bits(), u128::from(location as u64 ^ SIGN));
    if value.is_nan() {
        location
    } else if value == 0.0 {
        ZEROS + (location << 1 | u128::from(bits >> 63))
    } else {
        u128::from(if bits & SIGN == 0 { bits | SIGN } else { !bits }) << 64 | location
    }
}

pub fn value_and_location(key: u128, operator: Operator) -> (f64, i64) {
    let (high, in_zeros) = ((key >> 64) as u64, key.wrapping_sub(ZEROS));
    let (value, location) = match high {
        0 => (f64::NAN, key),
        _ if in_zeros >> 65 == 0 => (flipped(f64::from_bits((in_zeros as u64) << 63), operator), in_zeros >> 1),
        _ => (flipped(f64::from_bits(if high & SIGN == 0 { !high } else { high ^ SIGN }), operator), key),
    };
    (value, (location as u64 ^ SIGN) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lower_key_is_that_of_the_better_value_or_else_the_lower_location() {
        let tiny = f64::from_bits(1);
        let values = [f64::NAN, f64::NEG_INFINITY, -1.0, -tiny, -0.0, 0.0, tiny, 1.0, f64::INFINITY];
        let pairs = Vec::from_iter(values.iter().flat_map(|&value| [i64::MIN, -1, 0, i64::MAX].map(|at| (value, at))));
        for operator in [Operator::Min, Operator::Max] {
            for (a, b) in pairs.iter().flat_map(|&a| pairs.iter().map(move |&b| (a, b))).filter(|(a, b)| a.1 < b.1) {
                let is_better = if operator == Operator::Min { b.0 < a.0 } else { b.0 > a.0 };
                let winner = if !a.0.is_nan() && (b.0.is_nan() || is_better) { b } else { a };
                let found = value_and_location(key(a.0, a.1, operator).min(key(b.0, b.1, operator)), operator);
                assert_eq!((found.0.to_bits(), found.1), (winner.0.to_bits(), winner.1), "{a:?} {b:?} {operator}");
            }
        }
    }
}
