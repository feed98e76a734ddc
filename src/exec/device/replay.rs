//! Replays a plan's launches as a graph, which reaches the GPU about 3 µs sooner than the first of them would.

use crate::error::Result;
use crate::gpu::{Graph, OwnStream, Stream};
use crate::route::device::Device;
use std::sync::{Arc, OnceLock};

#[derive(Default)]
pub struct Replay {
    graph: Arc<OnceLock<Graph>>,
}

impl Replay {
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
