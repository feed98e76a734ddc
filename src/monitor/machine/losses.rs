//! Decides which of several lost ranks went first. When one rank dies, its launcher kills the others soon after.

use crate::Rank;
use crate::clock::Time;
use crate::control::{EarlierFailure, Failure};
use crate::model::Topology;
use crate::monitor::report::{GONE, UNREACHABLE};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

pub enum Fate {
    Died,
    /// It was gone before this rank had a link to it, so it may have said goodbye to others.
    Gone,
    Unreachable(String),
}

#[derive(Default)]
pub struct Losses {
    /// With the time within which each happened.
    lost: BTreeMap<Rank, (Fate, RangeInclusive<Time>)>,
    /// Ranks that have called `exit` while they knew of no death, with numbers that give their order.
    exits: BTreeMap<Rank, (u64, Option<EarlierFailure>)>,
    first_known_at: Option<Time>,
}

impl Losses {
    pub fn add(&mut self, peer: Rank, fate: Fate, within: RangeInclusive<Time>, now: Time) {
        self.lost.entry(peer).or_insert((fate, within));
        self.first_known_at.get_or_insert(now);
    }

    pub fn note_exit(&mut self, peer: Rank, order: Option<u64>, cause: Option<EarlierFailure>) {
        let by_arrival = self.exits.len() as u64;
        self.exits.entry(peer).or_insert((order.unwrap_or(by_arrival), cause));
    }

    /// For a peer whose goodbye has come after all.
    pub fn remove(&mut self, peer: Rank) {
        self.lost.remove(&peer);
        self.first_known_at.take_if(|_| self.lost.is_empty());
    }

    pub fn is_empty(&self) -> bool {
        self.lost.is_empty()
    }

    /// The failure, once the first loss has been known for `hold`.
    pub fn conclude(&self, topology: &Topology, hold: Duration, now: Time) -> Option<Failure> {
        self.first_known_at.filter(|&known_at| now - known_at >= hold)?;
        let first_by = self.lost.values().map(|(_, within)| within.end()).min()?;
        let candidates = Vec::from_iter(self.lost.iter().filter(|(_, (_, within))| within.start() <= first_by));
        let first_to_exit = candidates.iter().filter_map(|&(peer, _)| Some((self.exits.get(peer)?.0, *peer))).min();
        let dead = candidates.iter().filter(|(_, (fate, _))| matches!(fate, Fate::Died)).map(|&(&peer, _)| peer);
        Some(match (first_to_exit, &Vec::from_iter(dead)[..], candidates[0]) {
            (Some((_, peer)), ..) | (None, &[peer], _) => {
                Failure::died(topology, peer, self.exits.get(&peer).and_then(|exit| exit.1))
            }
            (None, [], (&peer, (Fate::Unreachable(cause), _))) => {
                Failure::peer(topology, peer, &format!("{UNREACHABLE}: {cause}"))
            }
            (None, [], (&peer, _)) => Failure::peer(topology, peer, GONE),
            (None, several, _) => Failure::died_together(topology, several),
        })
    }
}
