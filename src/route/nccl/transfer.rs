//! An exchange's NCCL groups, which run between the executor's pack and unpack.

use super::session::{GRAPH_LOAD, Session};
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::Stream;
use crate::gpu::nccl::Call;
use crate::monitor::Awaited;
use crate::route::device_part::{Enqueue, GraphLaunch, Transfer};
use std::sync::Arc;

pub struct NcclTransfer {
    pub session: Arc<Session>,
    /// The first names every peer.
    pub groups: Vec<Vec<Call>>,
    pub is_committed: bool,
}

impl NcclTransfer {
    /// Only for the NCCL thread.
    fn submit(&self, stream: Stream) -> Result<()> {
        self.groups.iter().try_for_each(|group| self.session.submit(group, stream))
    }
}

impl Transfer for NcclTransfer {
    /// The limit on unfinished posts is the same whether or not this NCCL can be given a graph.
    fn load(&self) -> usize {
        if self.is_committed { GRAPH_LOAD } else { 0 }
    }

    fn can_be_captured(&self) -> bool {
        self.session.may_record_messages()
    }

    fn enqueue(self: Arc<Self>, number: u64, stream: Stream, deadline: Time) -> Result<()> {
        let session = self.session.clone();
        session.prepare_to_connect(&self.groups[0], Awaited::Operation(number), deadline)?;
        let job = session.run(move |_| self.submit(stream));
        session.device.monitor.await_with_peers(Awaited::Operation(number), deadline, || job.take())?
    }

    fn capture(self: Arc<Self>, before: Enqueue, after: Enqueue, deadline: Time) -> Result<GraphLaunch> {
        let session = self.session.clone();
        session.prepare_to_connect(&self.groups[0], Awaited::LastCommit, deadline)?;
        let job = session.run(move |session| {
            session.record(|stream| {
                before(stream)?;
                self.submit(stream)?;
                after(stream)
            })
        });
        let recording = session.device.monitor.await_with_peers(Awaited::LastCommit, deadline, || job.take())??;
        Ok(Box::new(move |stream| recording.launch(stream)))
    }
}
