//! Small pieces of wording that reports share, and their packing for the way to other ranks.

use crate::Rank;
use std::time::Duration;

/// Little-endian words, the last filled up with zeros.
pub fn pack(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(8).map(|bytes| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
}

/// Exact, since two sizes that differ must not read the same.
pub fn bytes(count: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.iter().find(|(shift, _)| count != 0 && count.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{} {unit}", count >> shift),
        None => format!("{count} B"),
    }
}

pub fn ago(age: Duration) -> String {
    format!("{:.1} s ago", age.as_secs_f64())
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first `shown` items, and how many more there are.
pub fn listed(items: impl ExactSizeIterator<Item = String>, shown: usize) -> String {
    let hidden = items.len().saturating_sub(shown);
    let list = items.take(shown).collect::<Vec<_>>().join(", ");
    if hidden == 0 { list } else { format!("{list} and {hidden} more") }
}

pub fn ranks(ranks: &[Rank]) -> String {
    listed(ranks.iter().map(|rank| format!("rank {rank}")), 8)
}

/// The longest start of `text` that is whole characters and at most `limit` bytes.
pub fn clipped(text: &str, limit: usize) -> &str {
    let end = (0..=limit.min(text.len())).rev().find(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

/// A user's words on one line, so that they cannot pass for lines of a report or steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact() {
        assert_eq!([0, 1023, 65536, 65537, 3 << 30].map(bytes), ["0 B", "1023 B", "64 KiB", "65537 B", "3 GiB"]);
    }

    #[test]
    fn clipping_keeps_characters_whole() {
        assert_eq!([0, 1, 2, 3, 9].map(|limit| clipped("aé", limit)), ["", "a", "a", "aé", "aé"]);
    }

    #[test]
    fn control_characters_are_escaped_and_the_rest_is_kept() {
        assert_eq!(printable("50%s é\n\u{1b}[2J"), "50%s é\\n\\u{1b}[2J");
    }
}
