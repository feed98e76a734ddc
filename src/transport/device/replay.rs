//! Replays a program's launches as a graph, which reaches the GPU about 3 µs sooner than the first of them would.

use super::Gpu;
use crate::error::Result;
use crate::gpu::{Graph, Stream};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// What is posted only a few times is spared the cost of a recording.
const LAUNCHES_BEFORE_RECORDING: u32 = 16;

#[derive(Default)]
pub struct Replay {
    launches: AtomicU32,
    /// Holds `None` if the driver would not make one. The launches then do as well, only slower.
    graph: OnceLock<Option<Graph>>,
}

impl Replay {
    /// `enqueue` must queue the same every time.
    pub fn record(&self, gpu: &Gpu, enqueue: impl FnOnce(Stream) -> Result<()>) {
        self.graph.get_or_init(|| {
            let graph = gpu.context.with(|| gpu.own.capture(enqueue));
            graph.inspect_err(|error| log::info!("no graph is replayed: {}", error.text)).ok()
        });
    }

    /// The context must be current.
    pub fn launch(&self, gpu: &Gpu, stream: Stream, enqueue: impl Fn(Stream) -> Result<()>) -> Result<()> {
        if self.graph.get().is_none() && self.launches.fetch_add(1, Relaxed) == LAUNCHES_BEFORE_RECORDING {
            self.record(gpu, &enqueue);
        }
        match self.graph.get() {
            Some(Some(graph)) => graph.launch(stream),
            _ => enqueue(stream),
        }
    }
}
