//! A route's share of an operation on host memory.

use super::host_arithmetic::Computation;
use crate::error::Result;
use crate::model::{Buffer, Combine, Cursor, Direction, Flow, InPlace, Memory, Stage, Summation};
use std::sync::Arc;

/// Moves flows in one direction with one peer. One thread at a time calls it, and it never waits.
pub trait HostChannel: Send + Sync {
    /// Moves a bounded amount, and takes the cursor no further than `slot_limit` slots. Says whether anything moved.
    fn advance(&self, flow: &Flow<Buffer>, cursor: &mut Cursor, stage: &HostStage, slot_limit: u64) -> bool;

    /// Whether the peer is held up until this rank advances the flow.
    fn is_pressing(&self, flow: &HostFlow, cursor: &Cursor) -> bool;

    /// Has the peer's progress thread look, in case its caller is elsewhere.
    fn wake_peer(&self) {}

    /// Starts fetching what the next `advance` will look at first.
    fn prefetch(&self) {}

    /// Whether the rest would move with no further `advance` by the caller.
    fn is_handed_over(&self, _: &Cursor) -> bool {
        true
    }
}

pub struct HostFlow {
    pub flow: Flow<Buffer>,
    pub bytes: u64,
    pub channel: Arc<dyn HostChannel>,
}

/// Keeps alive the memory of ours that a stage's buffers lie in.
pub type OwnMemory = Arc<dyn Send + Sync>;

/// A `Stage` whose flows have their channels.
#[derive(Default)]
pub struct HostStage {
    pub sends: Vec<HostFlow>,
    pub receives: Vec<HostFlow>,
    pub own_copies: Vec<(Buffer, Buffer)>,
    pub combine: Option<Combine<Buffer>>,
    pub summation: Option<Box<Summation<Buffer>>>,
    pub computations: Vec<Computation>,
    pub in_place: InPlace,
    pub memory: Option<OwnMemory>,
    /// In an operation on device memory, it is the last stage of a round.
    pub ends_round: bool,
}

impl HostStage {
    pub fn new(
        Stage { sends, receives, own_copies, combine, summation, in_place }: Stage<Buffer>,
        mut channel: impl FnMut(&Flow<Buffer>, Direction) -> Result<Arc<dyn HostChannel>>,
    ) -> Result<HostStage> {
        let mut open = |flows: Vec<Flow<Buffer>>, direction| {
            let mut opened = Vec::with_capacity(flows.len());
            for flow in flows {
                let channel = channel(&flow, direction)?;
                opened.push(HostFlow { bytes: flow.buffers.iter().map(Buffer::bytes).sum(), flow, channel });
            }
            Ok(opened)
        };
        let (sends, receives) = (open(sends, Direction::Send)?, open(receives, Direction::Receive)?);
        Ok(HostStage { sends, receives, own_copies, combine, summation, in_place, ..HostStage::default() })
    }

    pub fn bytes(&self) -> u64 {
        let flows = self.sends.iter().chain(&self.receives).map(|flow| flow.bytes);
        let own_copies = self.own_copies.iter().map(|(from, _)| from.bytes());
        flows.chain(own_copies).chain(self.computations.iter().map(Computation::bytes)).sum()
    }

    pub fn has_flows(&self) -> bool {
        !(self.sends.is_empty() && self.receives.is_empty())
    }
}

/// One for each stage that the route was given, with all that the stage held.
pub type HostPart = Vec<HostStage>;

/// Waking the progress thread takes tens of microseconds on a busy core, which a smaller flow would feel.
pub const WORTH_WAKING_BYTES: u64 = 4 << 20;
