//! A route's share of an operation on host memory.

use crate::model::{Buffer, Combine, Cursor, Flow};
use std::sync::Arc;

/// Moves flows in one direction with one peer. One thread at a time calls it, and it never waits.
pub trait HostChannel: Send + Sync {
    /// Moves a bounded amount, and takes the cursor no further than `slot_limit` slots. Says whether anything moved.
    fn advance(&self, flow: &Flow<Buffer>, cursor: &mut Cursor, stage: &HostStage, slot_limit: u64) -> bool;

    /// Whether the peer is held up until this rank advances the flow.
    fn is_pressing(&self, flow: &HostFlow, cursor: &Cursor) -> bool;

    /// Has the peer's progress thread look, in case its caller is elsewhere.
    fn wake_peer(&self);
}

pub struct HostFlow {
    pub flow: Flow<Buffer>,
    pub bytes: u64,
    pub channel: Arc<dyn HostChannel>,
}

/// A `Stage` whose flows have their channels.
#[derive(Default)]
pub struct HostStage {
    pub sends: Vec<HostFlow>,
    pub receives: Vec<HostFlow>,
    pub own_copies: Vec<(Buffer, Buffer)>,
    pub combine: Option<Combine<Buffer>>,
    pub is_exchange: bool,
}

/// One for each stage that the route was given, with all that the stage held.
pub type HostPart = Vec<HostStage>;
