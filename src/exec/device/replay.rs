//! Replays a plan's launches as a graph, which reaches the GPU about 3 µs sooner than the first of them would.

use crate::error::Result;
use crate::gpu::{Graph, OwnStream, Stream};
use crate::route::device::Device;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// What is posted only a few times is spared the cost of a recording.
const LAUNCHES_BEFORE_RECORDING: u32 = 16;

pub struct Replay {
    launches_until_due: AtomicU32,
    graph: Arc<OnceLock<Graph>>,
}

impl Replay {
    /// That of a committed group is recorded at once, and so is never due.
    pub fn new(is_committed: bool) -> Replay {
        let launches = if is_committed { 0 } else { LAUNCHES_BEFORE_RECORDING };
        Replay { launches_until_due: launches.into(), graph: Arc::default() }
    }

    /// Counts a launch, and says whether it is the one at which to record.
    pub fn is_due(&self) -> bool {
        self.launches_until_due.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1)
    }

    /// Nothing else may use the stream.
    pub fn record(
        &self,
        device: &Device,
        stream: &Arc<OwnStream>,
        enqueue: impl FnOnce(Stream) -> Result<()> + Send + 'static,
    ) {
        let (context, stream, slot) = (device.context.clone(), stream.clone(), self.graph.clone());
        device.make_graph(move || context.with(|| stream.capture(enqueue)).map(|graph| drop(slot.set(graph))));
    }

    pub fn graph(&self) -> Option<&Graph> {
        self.graph.get()
    }
}
