//! The secret that keeps other jobs and users out of a communicator.

use crate::{Rank, hash};

/// The random secret that the ranks agree in create. Its parts are independent: none gives another away.
#[derive(Clone, Copy, Debug, Default)]
pub struct Token(pub [u64; Token::WORDS]);

impl Token {
    pub const WORDS: usize = 5;

    /// Public: it names the communicator and its sockets.
    pub fn id(&self) -> u64 {
        self.0[0]
    }

    /// For a second attempt at the same communicator, while threads of the first may still hold its sockets.
    pub fn renewed(self) -> Token {
        Token(self.0.map(hash::mix))
    }

    pub fn challenge(&self) -> [u8; 16] {
        self.part(1)
    }

    pub fn response(&self) -> [u8; 16] {
        self.part(3)
    }

    fn part(&self, first: usize) -> [u8; 16] {
        (u128::from(self.0[first]) << 64 | u128::from(self.0[first + 1])).to_le_bytes()
    }

    pub fn socket_name(&self, role: &str, rank: Rank) -> String {
        format!("gpuwire-{role}-{:016x}", hash::words([self.id(), u64::from(rank)]))
    }
}
