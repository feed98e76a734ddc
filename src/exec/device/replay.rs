//! Replays a plan's launches as a graph, which reaches the GPU about 3 µs sooner than the first of them would.

use crate::clock::{self, Time};
use crate::error::Result;
use crate::gpu::{Graph, OwnStream, Stream};
use crate::route::device::Device;
use crate::timing::CLEANUP_PATIENCE;
use std::sync::{Arc, OnceLock};

#[derive(Default)]
pub struct Replay {
    graph: Arc<OnceLock<Graph>>,
}

impl Replay {
    /// Making a graph can wait for the device, so the cleanup thread does it, on a stream that nothing else uses.
    /// Until there is a graph, or if the driver makes none, plain launches do as well, only slower.
    pub fn record(
        &self,
        device: &Arc<Device>,
        stream: &Arc<OwnStream>,
        enqueue: impl FnOnce(Stream) -> Result<()> + Send + 'static,
    ) {
        let (context, stream, slot) = (device.context.clone(), stream.clone(), self.graph.clone());
        let job = device.cleanup.run(move || {
            match context.with(|| stream.capture(enqueue)) {
                Ok(graph) => drop(slot.set(graph)),
                Err(error) => log::info!("no graph is replayed: {}", error.text),
            }
            Ok(())
        });
        clock::poll_for(Time::now() + CLEANUP_PATIENCE, || job.take());
    }

    pub fn graph(&self) -> Option<&Graph> {
        self.graph.get()
    }
}
