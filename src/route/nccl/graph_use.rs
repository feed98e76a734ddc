//! NCCL inside the caller's graphs.
//!
//! NCCL's abort and finalize return only once every graph that captured the communicator is destroyed, and the caller's
//! may live as long as the process. So the abort handle raises the flag, which makes later replays harmless, and the
//! communicator itself is left for the last graph to abort.

use crate::gpu::Context;
use crate::gpu::nccl::NcclCommunicator;
use crate::sync::lock;
use std::sync::{Arc, Mutex, Weak};

/// Each of the caller's graphs holds it.
pub struct GraphHold {
    left_behind: Mutex<Option<NcclCommunicator>>,
    context: Arc<Context>,
}

impl Drop for GraphHold {
    fn drop(&mut self) {
        let Some(communicator) = lock(&self.left_behind).take() else { return };
        let aborted = self.context.with(|| communicator.abort().unwrap_or(Ok(())));
        aborted.unwrap_or_else(|error| log::info!("{}", error.text));
    }
}

#[derive(Default)]
pub struct GraphUse(Mutex<Weak<GraphHold>>);

impl GraphUse {
    pub fn hold(&self, context: &Arc<Context>) -> Arc<GraphHold> {
        let mut known = lock(&self.0);
        let hold = known.upgrade();
        let hold =
            hold.unwrap_or_else(|| Arc::new(GraphHold { left_behind: Mutex::default(), context: context.clone() }));
        *known = Arc::downgrade(&hold);
        hold
    }

    pub fn is_held(&self) -> bool {
        lock(&self.0).strong_count() > 0
    }

    /// Takes the communicator, and says so, if some graph may still hold it. Its flag must have been raised.
    pub fn adopt(&self, communicator: &NcclCommunicator) -> bool {
        let hold = lock(&self.0).upgrade();
        if let Some((hold, taken)) = hold.as_ref().and_then(|hold| Some((hold, communicator.take()?))) {
            *lock(&hold.left_behind) = Some(taken);
        }
        hold.is_some()
    }
}
