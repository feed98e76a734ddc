//! What replays of the caller's graphs have on the GPU. They share no state with other operations, so that one which runs
//! beside those, or out of step, can spoil nothing.

use crate::Rank;
use crate::gpu::{DeviceMemory, Registration};
use crate::hash::IntegerMap;
use crate::model::Direction;
use crate::sync::lock;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub struct ReplayMemory {
    pub counters: DeviceMemory,
    pub log: Registration,
}

/// Where a route cannot keep replays apart, and other operations therefore have to carry their signatures too.
#[derive(Default)]
pub struct SharedWithReplays {
    channels: Mutex<IntegerMap<(Rank, Direction), ()>>,
    collectives: AtomicBool,
    changes: AtomicU64,
}

impl SharedWithReplays {
    /// A plan that was made when this was lower is out of date.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    pub fn has_channel(&self, peer: Rank, direction: Direction) -> bool {
        self.changes() != 0 && lock(&self.channels).contains_key(&(peer, direction))
    }

    pub fn has_collectives(&self) -> bool {
        self.collectives.load(SeqCst)
    }

    pub fn add_channels(&self, channels: &[(Rank, Direction)]) {
        lock(&self.channels).extend(channels.iter().map(|&channel| (channel, ())));
        self.changes.fetch_add(1, SeqCst);
    }

    pub fn add_collectives(&self) {
        self.collectives.store(true, SeqCst);
        self.changes.fetch_add(1, SeqCst);
    }
}
