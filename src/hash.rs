//! A 64-bit hash that is the same in every process and build. It guards against mistakes, not attackers.

/// SplitMix64's output function: a bijection in which each input bit affects all output bits.
pub fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

pub fn words(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0, |state, word| mix(mix(state) ^ word))
}

pub fn bytes(bytes: &[u8]) -> u64 {
    words(bytes.iter().map(|&byte| u64::from(byte)))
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
