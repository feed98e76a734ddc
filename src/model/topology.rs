//! Who the ranks of a communicator are, and where.

use super::label::Name;
use super::token::Token;
use crate::Rank;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::sync::Arc;

/// The thread that created a rank. It identifies the same participant in different communicators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub host: u64,
    pub process: u64,
    pub thread: u64,
}

impl Identity {
    pub fn shares_process_with(&self, other: &Identity) -> bool {
        (self.host, self.process) == (other.host, other.process)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub identity: Identity,
    pub host_name: String,
    pub pid: u32,
    /// Its rank in the whole job. `None` if that is unknown, or is the same as here for every member.
    pub world_rank: Option<Rank>,
    /// 0 if unknown.
    pub pid_namespace: u32,
    /// Where it takes control links from other hosts.
    pub address: Option<SocketAddr>,
}

impl Member {
    /// Such as "rank 3 (world rank 7, node08, pid 9120)".
    pub fn introduce(&self, rank: Rank) -> String {
        let in_world = self.world_rank.map_or(String::new(), |rank| format!("world rank {rank}, "));
        format!("rank {rank} ({in_world}{}, pid {})", self.host_name, self.pid)
    }
}

/// A rank's index among those of its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalRank(usize);

impl LocalRank {
    pub fn index(self) -> usize {
        self.0
    }
}

/// As one rank sees it.
#[derive(Clone)]
pub struct Topology {
    pub rank: Rank,
    pub local_rank: LocalRank,
    pub members: Arc<[Member]>,
    pub token: Token,
    /// Ascending.
    ranks_on_host: Vec<Rank>,
}

impl Topology {
    pub fn new(rank: Rank, members: Arc<[Member]>, token: Token) -> Topology {
        let host = members[rank as usize].identity.host;
        let on_host = (0..).zip(&*members).filter(|(_, member)| member.identity.host == host);
        let ranks_on_host: Vec<_> = on_host.map(|(rank, _)| rank).collect();
        let local_rank = LocalRank(ranks_on_host.partition_point(|&lower| lower < rank));
        Topology { rank, local_rank, members, token, ranks_on_host }
    }

    pub fn size(&self) -> Rank {
        self.members.len() as Rank
    }

    pub fn local_size(&self) -> usize {
        self.ranks_on_host.len()
    }

    /// Whether any host has several ranks.
    pub fn has_shared_host(&self) -> bool {
        let mut hosts = std::collections::HashSet::new();
        self.members.iter().any(|member| !hosts.insert(member.identity.host))
    }

    pub fn is_one_host(&self) -> bool {
        self.local_size() == self.members.len()
    }

    /// `None` for a rank on another host.
    pub fn local(&self, rank: Rank) -> Option<LocalRank> {
        self.ranks_on_host.binary_search(&rank).ok().map(LocalRank)
    }

    pub fn is_local(&self, rank: Rank) -> bool {
        self.local(rank).is_some()
    }

    /// The ranks of this host, this one included, ascending.
    pub fn local_ranks(&self) -> impl Iterator<Item = (LocalRank, Rank)> {
        self.ranks_on_host.iter().enumerate().map(|(index, &rank)| (LocalRank(index), rank))
    }

    pub fn local_peers(&self) -> impl Iterator<Item = (LocalRank, Rank)> {
        self.local_ranks().filter(|&(_, rank)| rank != self.rank)
    }

    pub fn member(&self, rank: Rank) -> &Member {
        &self.members[rank as usize]
    }

    pub fn identity(&self, rank: Rank) -> &Identity {
        &self.member(rank).identity
    }

    pub fn introduce(&self, rank: Rank) -> String {
        self.member(rank).introduce(rank)
    }

    /// This rank, for the head of a report: such as `rank 3 of 4 in "ocean" (world rank 7)`.
    pub fn heading(&self, communicator: Option<&Name>) -> String {
        let mut text = format!("rank {} of {}", self.rank, self.size());
        text.extend(communicator.map(|name| format!(" in {name}")));
        text.extend(self.member(self.rank).world_rank.map(|rank| format!(" (world rank {rank})")));
        text
    }

    pub fn shares_process_with(&self, peer: Rank) -> bool {
        self.identity(peer).shares_process_with(self.identity(self.rank))
    }

    /// The rank that a participant in another communicator has in this one.
    pub fn rank_of(&self, identity: &Identity) -> Option<Rank> {
        let in_process = (0..self.size()).filter(|&rank| self.identity(rank).shares_process_with(identity));
        match in_process.collect::<Vec<_>>()[..] {
            [only] => Some(only),
            ref threads => threads.iter().copied().find(|&rank| self.identity(rank).thread == identity.thread),
        }
    }

    /// The ranks 1, 2, 4, ... above this one, to which it keeps links so that notices get round.
    ///
    /// Each hop halves the distance, and there are as many separate paths as links, so deaths on the way do no harm.
    pub fn relays_above(&self) -> impl Iterator<Item = Rank> {
        self.relay_distances().map(|distance| (self.rank + distance) % self.size())
    }

    /// Those that have this rank above them.
    pub fn relays_below(&self) -> impl Iterator<Item = Rank> {
        self.relay_distances().map(|distance| (self.rank + self.size() - distance) % self.size())
    }

    /// A rank may appear twice.
    pub fn relays(&self) -> impl Iterator<Item = Rank> {
        self.relays_above().chain(self.relays_below())
    }

    fn relay_distances(&self) -> impl Iterator<Item = Rank> {
        (0..Rank::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < self.size())
    }
}
