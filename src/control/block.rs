//! The shared control block, in which the ranks of a host show their failure, their presence and their wait states.
//!
//! Every rank maps the words. The long records behind them are mapped only by the rank that writes them.

use super::failure::{EarlierFailure, Failure};
use super::wait_state::WaitState;
use crate::clock;
use crate::model::{LocalRank, Topology};
use crate::os::doorbell::Doorbell;
use crate::os::liveness::LivenessMutex;
use crate::os::segment::{PAGE, Segment, SharedRange};
use crate::{Rank, text};
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

/// The host's words, and then each rank's, take this much. Words that different threads write are a cache line apart.
const SLOT_BYTES: usize = 640;

/// 0, or 1 + the local rank whose record is the host's failure.
const FIRST_FAILED: usize = 0;
const DEPARTURES: usize = 8;
const HAS_WARNED: usize = 16;
const EXITS: usize = 128;

const PRESENCE: usize = 0;
const EXIT_ORDER: usize = 8;
const DONE: usize = 16;
const FAILURE_LENGTH: usize = 24;
/// Odd while the wait state is being written.
const STATE_VERSION: usize = 32;
const STATE_LENGTH: usize = 40;
const ANSWERED: usize = 48;
/// 0, or for an exit after another communicator's failure 2 + its culprit, which is -1 if there is none.
const EXIT_CAUSE: usize = 56;
const REQUESTS: usize = 64;
const IS_WOKEN: usize = 72;
const LIVENESS: usize = 128;
const CALLER_DOORBELL: usize = 256;
const PROGRESS_DOORBELL: usize = 384;
const ACTIVITY: usize = 512;

const PRESENT: u64 = 1;
const LEFT: u64 = 2;

const FAILURE_BYTES: usize = 256 << 10;
/// Room for both channels with a peer, and the waits on them.
const STATE_BYTES_PER_PEER: usize = 160;

#[derive(Serialize, Deserialize)]
struct Published {
    activity: u64,
    at: Duration,
    state: Box<WaitState>,
}

pub struct ControlBlock {
    words: Segment,
    records: SharedRange,
    own_records: Segment,
    own: LocalRank,
    local_ranks: Vec<LocalRank>,
    size: Rank,
}

fn words_bytes(topology: &Topology) -> usize {
    ((1 + topology.local_size()) * SLOT_BYTES).next_multiple_of(PAGE)
}

fn records_bytes(size: Rank) -> usize {
    FAILURE_BYTES + ((16 + size as usize) * STATE_BYTES_PER_PEER).next_multiple_of(PAGE)
}

impl ControlBlock {
    /// A whole number of pages.
    pub fn bytes(topology: &Topology) -> usize {
        words_bytes(topology) + topology.local_size() * records_bytes(topology.size())
    }

    pub fn map(range: &SharedRange, topology: &Topology) -> io::Result<ControlBlock> {
        let (head, each, own) = (words_bytes(topology), records_bytes(topology.size()), topology.local_rank);
        let records = range.part(head, topology.local_size() * each);
        Ok(ControlBlock {
            words: range.part(0, head).map()?,
            own_records: records.part(own.index() * each, each).map()?,
            records,
            own,
            local_ranks: topology.local_ranks().map(|(local, _)| local).collect(),
            size: topology.size(),
        })
    }

    fn offset(rank: LocalRank, part: usize) -> usize {
        (1 + rank.index()) * SLOT_BYTES + part
    }

    fn word(&self, rank: LocalRank, part: usize) -> &AtomicU64 {
        self.words.at(ControlBlock::offset(rank, part))
    }

    fn host_word(&self, part: usize) -> &AtomicU64 {
        self.words.at(part)
    }

    /// What a rank sleeps on while it waits for a peer's bytes.
    pub fn doorbell(&self, rank: LocalRank) -> &Doorbell {
        self.words.at(ControlBlock::offset(rank, CALLER_DOORBELL))
    }

    /// What a rank's progress thread sleeps on while it has nothing to do.
    pub fn progress_doorbell(&self, rank: LocalRank) -> &Doorbell {
        self.words.at(ControlBlock::offset(rank, PROGRESS_DOORBELL))
    }

    fn liveness(&self, rank: LocalRank) -> &LivenessMutex {
        self.words.at(ControlBlock::offset(rank, LIVENESS))
    }

    /// Shows this rank as present during `work`, and as having left afterwards.
    pub fn attend(&self, work: impl FnOnce()) {
        self.liveness(self.own).hold_during(|| {
            self.word(self.own, PRESENCE).store(PRESENT, SeqCst);
            work();
            self.word(self.own, PRESENCE).store(LEFT, SeqCst);
            self.host_word(DEPARTURES).fetch_add(1, SeqCst);
        });
    }

    /// Grows whenever a rank has left.
    pub fn departures(&self) -> u64 {
        self.host_word(DEPARTURES).load(SeqCst)
    }

    pub fn has_left(&self, rank: LocalRank) -> bool {
        self.word(rank, PRESENCE).load(SeqCst) == LEFT
    }

    pub fn has_died(&self, rank: LocalRank) -> bool {
        let is_present = || self.word(rank, PRESENCE).load(SeqCst) == PRESENT;
        is_present() && !self.liveness(rank).is_held() && is_present()
    }

    /// Records that this rank's process has called `exit`.
    pub fn mark_exiting(&self, earlier: Option<EarlierFailure>) {
        let cause = earlier.map_or(0, |earlier| earlier.culprit.map_or(1, |culprit| 2 + u64::from(culprit)));
        self.word(self.own, EXIT_CAUSE).store(cause, SeqCst);
        self.word(self.own, EXIT_ORDER).store(1 + self.host_word(EXITS).fetch_add(1, SeqCst), SeqCst);
    }

    pub fn exit_cause(&self, rank: LocalRank) -> Option<EarlierFailure> {
        let culprit = self.word(rank, EXIT_CAUSE).load(SeqCst).checked_sub(1)?.checked_sub(1);
        Some(EarlierFailure { culprit: culprit.filter(|&culprit| culprit < self.size.into()).map(|rank| rank as Rank) })
    }

    /// 1 for the host's first rank to call `exit`, and so on.
    pub fn exit_order(&self, rank: LocalRank) -> Option<u64> {
        Some(self.word(rank, EXIT_ORDER).load(SeqCst)).filter(|&order| order != 0)
    }

    /// Shows how many operations this rank has finished, for senders that are leaving.
    pub fn publish_done(&self, done: u64) {
        self.word(self.own, DONE).fetch_max(done, SeqCst);
    }

    pub fn done(&self, rank: LocalRank) -> u64 {
        self.word(rank, DONE).load(SeqCst)
    }

    fn write_record(&self, offset: usize, length_word: usize, bytes: &[u8]) {
        let words = self.own_records.slice::<AtomicU64>(offset, bytes.len().div_ceil(8));
        words.iter().zip(text::pack(bytes)).for_each(|(word, packed)| word.store(packed, Relaxed));
        self.word(self.own, length_word).store(bytes.len() as u64, Relaxed);
    }

    fn read_record(&self, rank: LocalRank, offset: usize, length_word: usize) -> Option<Vec<u8>> {
        let each = records_bytes(self.size);
        let length = self.word(rank, length_word).load(Relaxed) as usize;
        self.records.part(rank.index() * each + offset, each - offset).read(length).ok()
    }

    pub fn has_failure(&self) -> bool {
        self.words.early_word(FIRST_FAILED / 8).load(SeqCst) != 0
    }

    /// Makes it the host's failure unless there is one. One thread of a rank calls it at a time.
    pub fn claim_failure(&self, failure: Failure) {
        if self.has_failure() {
            return;
        }
        self.write_record(0, FAILURE_LENGTH, &failure.encode_within(FAILURE_BYTES));
        let _ = self.host_word(FIRST_FAILED).compare_exchange(0, 1 + self.own.index() as u64, SeqCst, SeqCst);
        self.local_ranks.iter().for_each(|&rank| self.doorbell(rank).ring());
    }

    /// `None` if there is none, or if its record is corrupt.
    pub fn failure(&self) -> Option<Failure> {
        let first = self.local_ranks.get(self.host_word(FIRST_FAILED).load(SeqCst).checked_sub(1)? as usize)?;
        let failure: Failure = postcard::from_bytes(&self.read_record(*first, 0, FAILURE_LENGTH)?).ok()?;
        failure.names_only_ranks_below(self.size).then_some(failure)
    }

    /// True for the host's first caller only, so that a slip which every rank makes is printed once.
    pub fn claim_warning(&self) -> bool {
        self.host_word(HAS_WARNED).swap(1, SeqCst) == 0
    }

    /// Says whether the rank's monitor thread needs a wake-up: all who want one before it runs share the first.
    pub fn needs_waking(&self, rank: LocalRank) -> bool {
        self.word(rank, IS_WOKEN).swap(1, SeqCst) == 0
    }

    /// Asks a rank to publish its wait state, and gives the number of the request.
    pub fn request_state(&self, rank: LocalRank) -> u64 {
        1 + self.word(rank, REQUESTS).fetch_add(1, SeqCst)
    }

    /// The last request for this rank's state, if it has not been answered.
    pub fn open_request(&self) -> Option<u64> {
        self.word(self.own, IS_WOKEN).store(0, SeqCst);
        Some(self.word(self.own, REQUESTS).load(SeqCst)).filter(|&request| !self.has_answered(self.own, request))
    }

    pub fn mark_answered(&self, request: u64) {
        self.word(self.own, ANSWERED).store(request, SeqCst);
    }

    pub fn has_answered(&self, rank: LocalRank, request: u64) -> bool {
        self.word(rank, ANSWERED).load(SeqCst) >= request
    }

    /// Changes whenever the rank's caller posts, blocks or goes on, which outdates its published state.
    pub fn publish_activity(&self, activity: u64) {
        self.word(self.own, ACTIVITY).store(activity, Release);
    }

    pub fn publish_state(&self, state: Box<WaitState>, activity: u64) {
        let bytes = postcard::to_stdvec(&Published { activity, at: clock::monotonic(), state }).expect("plain data");
        let fits = bytes.len() <= records_bytes(self.size) - FAILURE_BYTES;
        let version = self.word(self.own, STATE_VERSION);
        version.fetch_add(1, SeqCst);
        fence(SeqCst);
        self.write_record(FAILURE_BYTES, STATE_LENGTH, if fits { &bytes } else { &[] });
        version.fetch_add(1, SeqCst);
    }

    /// The state that a rank has last published, and whether its caller has done nothing since.
    pub fn state(&self, rank: LocalRank) -> Option<(Box<WaitState>, bool)> {
        let version = self.word(rank, STATE_VERSION).load(SeqCst);
        let bytes = self.read_record(rank, FAILURE_BYTES, STATE_LENGTH)?;
        fence(SeqCst);
        if version % 2 == 1 || self.word(rank, STATE_VERSION).load(SeqCst) != version {
            return None;
        }
        let Published { activity, at, mut state } = postcard::from_bytes(&bytes).ok()?;
        state.age_by(clock::monotonic().saturating_sub(at));
        let is_current = self.word(rank, ACTIVITY).load(Acquire) == activity;
        state.names_only_ranks_below(self.size).then_some((state, is_current))
    }
}
