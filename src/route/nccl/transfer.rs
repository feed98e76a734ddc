//! An exchange's NCCL groups, which run between the executor's pack and unpack.

use super::call_slot::{Padding, Sequence};
use super::session::Session;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::Stream;
use crate::gpu::nccl::Call;
use crate::monitor::Awaited;
use crate::route::device_part::{GraphLaunch, LaunchesAround, Submission, Transfer, UsableStreams};
use crate::route::interface::Retained;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A graph saves 5 µs. But any slows all of the communicator's plain launches by 1 µs, and those that follow it by 7.
const GRAPH_FROM_BYTES: u64 = 64 << 10;

#[repr(C)]
pub struct NcclTransfer {
    pub padding: Padding,
    pub session: Arc<Session>,
    /// The first names every peer.
    pub groups: Vec<Vec<Call>>,
    /// Whether NCCL is given only plain allocations, which it does not register with a peer on this host.
    pub is_all_plain: bool,
    /// Set once NCCL is known to be connected to every peer, which spares each post the search.
    pub is_connected: AtomicBool,
}

impl Sequence for NcclTransfer {
    fn enqueue(&self, call: &dyn Fn(&[Call]) -> Result<()>, _: u64, _: Stream) -> Result<()> {
        self.groups.iter().try_for_each(|group| call(group))
    }
}

impl Transfer for NcclTransfer {
    fn streams(&self) -> UsableStreams {
        if self.is_connected.load(Relaxed) {
            return UsableStreams::NotPerThread;
        }
        let streams = self.session.streams_for(&self.groups[0]);
        self.is_connected.store(matches!(streams, UsableStreams::NotPerThread), Relaxed);
        streams
    }

    fn enqueue(self: Arc<Self>, around: Option<Arc<dyn LaunchesAround>>, submission: Submission) -> Result<()> {
        let (session, calls) = (&self.session, self.clone());
        if self.is_connected.load(Relaxed) {
            return session.hand_over(calls, around, submission);
        }
        session.prepare_to_connect(&self.groups[0], submission.awaited(), submission.deadline)?;
        session.hand_over(calls, around, submission).map(|()| session.note_connected(&self.groups[0]))
    }

    fn graph_hold(&self) -> Retained {
        self.session.callers_graphs.hold(&self.session.device.context)
    }

    fn gains_from_graph(&self) -> bool {
        let bytes =
            |call: &Call| if let Call::Send { bytes, .. } | Call::Receive { bytes, .. } = *call { bytes } else { 0 };
        let is_long = self.groups.iter().flatten().any(|call| bytes(call) >= GRAPH_FROM_BYTES);
        is_long && self.is_all_plain && self.session.may_record_messages()
    }

    fn record(self: Arc<Self>, around: Arc<dyn LaunchesAround>, deadline: Time) -> Result<Option<GraphLaunch>> {
        let session = self.session.clone();
        let job = session.run(move |session| {
            let recorded = session.device.own.record(|stream| {
                around.before(0, stream)?;
                self.groups.iter().try_for_each(|group| session.submit(group, stream))?;
                around.after(0, stream)
            })?;
            // A host node drives the network, which NCCL may use within a host too. There a graph registers its buffers,
            // and a message hangs or is cut short if only one end does so.
            Ok((!recorded.calls_host()?).then_some(recorded))
        });
        let Some(recorded) =
            session.device.monitor.await_with_peers(Awaited::LastCommit, deadline, || job.take())??
        else {
            log::debug!("no graph is replayed: NCCL uses its proxy for this exchange");
            return Ok(None);
        };
        let ((recording, slot), device) = (session.new_recording(), session.device.clone());
        device.make_graph(move || session.fill(&slot, recorded));
        Ok(Some(Box::new(move |stream| recording.launch(stream))))
    }
}
