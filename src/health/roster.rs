//! Who the ranks of a communicator are, and where.

use crate::{Rank, hash};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

/// The thread that created a rank. It identifies the same participant in different communicators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub host: u64,
    /// The pid is its low half.
    pub process: u64,
    pub thread: u64,
}

impl Identity {
    pub fn shares_process_with(&self, other: &Identity) -> bool {
        (self.host, self.process) == (other.host, other.process)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub identity: Identity,
    pub host_name: String,
    /// Where its control channel listens, if the communicator spans hosts.
    pub address: Option<SocketAddr>,
}

impl Member {
    /// Such as "rank 3 (node08, pid 9120)".
    pub fn introduce(&self, rank: Rank) -> String {
        format!("rank {rank} ({}, pid {})", self.host_name, self.identity.process as u32)
    }
}

/// The random secret that the ranks agree in create. Its parts are independent: none gives another away.
#[derive(Clone, Copy, Debug, Default)]
pub struct Token(pub [u64; Token::WORDS]);

impl Token {
    pub const WORDS: usize = 5;

    /// Public: it names the communicator and its sockets.
    pub fn id(&self) -> u64 {
        self.0[0]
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

pub struct Roster {
    pub rank: Rank,
    pub members: Vec<Member>,
    pub token: Token,
    /// The ranks on this host, ascending. A rank's index here is its seat on the board.
    pub seated: Vec<Rank>,
}

impl Roster {
    pub fn new(rank: Rank, members: Vec<Member>, token: Token) -> Roster {
        let host = members[rank as usize].identity.host;
        let seated = (0..).zip(&members).filter(|(_, member)| member.identity.host == host).map(|(rank, _)| rank);
        Roster { rank, seated: seated.collect(), members, token }
    }

    pub fn size(&self) -> Rank {
        self.members.len() as Rank
    }

    pub fn spans_hosts(&self) -> bool {
        self.seated.len() < self.members.len()
    }

    pub fn seat(&self, rank: Rank) -> Option<usize> {
        self.seated.binary_search(&rank).ok()
    }

    pub fn identity(&self, rank: Rank) -> &Identity {
        &self.members[rank as usize].identity
    }

    pub fn introduce(&self, rank: Rank) -> String {
        self.members[rank as usize].introduce(rank)
    }

    pub fn ranks_in_process_of(&self, identity: &Identity) -> Vec<Rank> {
        (0..self.size()).filter(|&rank| self.identity(rank).shares_process_with(identity)).collect()
    }

    /// The rank that a participant in another communicator has in this one.
    pub fn rank_of(&self, identity: &Identity) -> Option<Rank> {
        match self.ranks_in_process_of(identity)[..] {
            [only] => Some(only),
            ref threads => threads.iter().copied().find(|&rank| self.identity(rank).thread == identity.thread),
        }
    }
}

/// The ranks that `rank` links to so that notices get round. As many link to it in turn.
///
/// Each hop halves the distance, and there are as many separate routes as links, so deaths on the way do no harm.
pub fn relays(rank: Rank, size: Rank) -> impl Iterator<Item = Rank> {
    (0..Rank::BITS).map(|bit| 1 << bit).take_while(move |&step| step < size).map(move |step| (rank + step) % size)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::Random;

    /// Floods a notice from rank 0 over links in both directions, and gives each rank's hops.
    fn flood(size: Rank, is_dead: &[bool]) -> Vec<Option<u32>> {
        let mut hops = vec![None; size as usize];
        let mut queue = std::collections::VecDeque::from([(0, 0)]);
        hops[0] = Some(0);
        while let Some((rank, distance)) = queue.pop_front() {
            for peer in relays(rank, size).flat_map(|relay| [relay, (2 * rank + size - relay) % size]) {
                if !is_dead[peer as usize] && hops[peer as usize].is_none() {
                    hops[peer as usize] = Some(distance + 1);
                    queue.push_back((peer, distance + 1));
                }
            }
        }
        hops
    }

    #[test]
    fn a_notice_gets_round_any_one_dead_rank() {
        for size in 2..40 {
            for dead in 1..size {
                let hops = flood(size, &Vec::from_iter((0..size).map(|rank| rank == dead)));
                assert_eq!(hops.iter().flatten().count() as Rank, size - 1);
            }
        }
    }

    #[test]
    fn at_scale_a_notice_reaches_every_living_rank_in_a_few_hops() {
        const RANKS: Rank = 100_000;
        let mut random = Random(7);
        let is_dead: Vec<_> = (0..RANKS).map(|rank| rank > 0 && random.below(10) == 0).collect();
        let began = std::time::Instant::now();
        let hops = flood(RANKS, &is_dead);
        assert!(hops.iter().zip(&is_dead).all(|(hops, &is_dead)| hops.is_some() != is_dead));
        let furthest = *hops.iter().flatten().max().unwrap();
        assert!(furthest <= 10 && relays(0, RANKS).count() == 17);
        println!("a notice to {RANKS} ranks, a tenth of them dead: {furthest} hops, {:?}", began.elapsed());
    }
}
