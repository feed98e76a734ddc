//! Allocates what replays need, when the first operation is captured.

use super::replay_state::ReplayMemory;
use super::resources::Device;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::kernel::COUNTER_WORDS;
use crate::gpu::{DeviceMemory, OwnStream, Registration};
use crate::matching::ReplayLog;
use std::sync::Arc;

impl Device {
    /// The first call allocates it, on the cleanup thread, and so may say BUSY.
    pub fn prepare_for_replays(self: &Arc<Self>, deadline: Time) -> Result<()> {
        if self.replay_memory.get().is_none() {
            let device = self.clone();
            let job = self.cleanup.run(move || device.allocate_replay_memory());
            self.monitor.await_local("CUDA is allocating memory for the graph", deadline, || job.take())??;
        }
        Ok(())
    }

    fn allocate_replay_memory(&self) -> Result<()> {
        if self.replay_memory.get().is_some() {
            return Ok(());
        }
        let (context, log) = (&self.context, &self.monitor.replay_log);
        let counters = DeviceMemory::new(context, 8 * COUNTER_WORDS as u64)?;
        // Our usual stream may be held by an exchange.
        let stream = OwnStream::new(context)?;
        context.with(|| counters.zero(stream.stream).and_then(|()| self.sync_stream(stream.stream)))?;
        let log = Registration::new(context, log.progress.address(), ReplayLog::BYTES, log.clone())?;
        self.replay_memory.get_or_init(|| Arc::new(ReplayMemory { counters, log }));
        Ok(())
    }
}
