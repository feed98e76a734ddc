//! A 64-bit hash that is the same in every process and build. It guards against mistakes, not attackers.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// SplitMix64's output function: a bijection in which each input bit affects all output bits.
pub const fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// Takes one more word into a hash, which starts at 0.
pub const fn absorb(state: u64, word: u64) -> u64 {
    mix(mix(state) ^ word)
}

pub fn words(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0, absorb)
}

pub fn bytes(bytes: &[u8]) -> u64 {
    words(bytes.iter().map(|&byte| u64::from(byte)))
}

/// For keys of a few integers that each post looks up, where the standard hasher costs more than the search.
pub type IntegerMap<K, V> = HashMap<K, V, BuildHasherDefault<IntegerHasher>>;

#[derive(Default)]
pub struct IntegerHasher(u64);

impl Hasher for IntegerHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    fn write_u64(&mut self, word: u64) {
        // The product's high bits are the well mixed ones, and the table indexes by the low.
        self.0 = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26);
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Seeded random numbers for property tests.
#[cfg(test)]
pub struct Random(pub u64);

#[cfg(test)]
impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = mix(self.0);
        self.0 % bound
    }

    pub fn duration_below(&mut self, bound: std::time::Duration) -> std::time::Duration {
        std::time::Duration::from_nanos(self.below(bound.as_nanos() as u64))
    }
}
