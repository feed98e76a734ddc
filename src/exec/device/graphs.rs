//! Adds operations to the caller's captures, and keeps what each graph needs for as long as the graph lives.

use super::streams::StreamOrder;
use crate::clock::{self, Time};
use crate::error::Result;
use crate::gpu::{Capture, CudaEvent, OwnStream, Stream};
use crate::matching::Request;
use crate::monitor::CapturedId;
use crate::route::device::{Device, drop_in_background};
use crate::route::{DevicePlan, Retained, Submission, UsableStreams};
use crate::sync::lock;
use crate::timing::CLEANUP_PATIENCE;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// An operation that can be added to any number of captures.
pub struct CapturedWork {
    pub plan: Arc<dyn DevicePlan>,
    pub _id: CapturedId,
}

/// Where an operation ends in its capture.
#[derive(Clone)]
pub struct CapturedEnd {
    pub capture: u64,
    event: Arc<CudaEvent>,
    stream: Stream,
}

struct CallersGraph {
    capture: u64,
    /// The graph holds this too. It is memory alone, with no thread, since it may outlive the communicator.
    retained: Arc<Mutex<Vec<Retained>>>,
    operations: Vec<Arc<CapturedWork>>,
    /// For what cannot go on the caller's stream.
    branch: Option<OwnStream>,
    /// An event may not be destroyed while a capture depends on it.
    ends: Vec<CapturedEnd>,
}

impl CallersGraph {
    fn is_destroyed(&self) -> bool {
        Arc::strong_count(&self.retained) == 1
    }
}

pub struct CallersGraphs {
    graphs: Mutex<Vec<CallersGraph>>,
    has_any: AtomicBool,
    device: Arc<Device>,
}

impl CallersGraphs {
    pub fn new(device: &Arc<Device>) -> CallersGraphs {
        CallersGraphs { graphs: Mutex::default(), has_any: false.into(), device: device.clone() }
    }

    fn open(&self, capture: Capture) -> Result<CallersGraph> {
        let retained = Arc::<Mutex<Vec<Retained>>>::default();
        let held_by_graph = retained.clone();
        capture.when_destroyed(&self.device.context, move || {
            Arc::into_inner(held_by_graph).into_iter().for_each(drop_in_background);
        })?;
        Ok(CallersGraph { capture: capture.id, retained, operations: Vec::new(), branch: None, ends: Vec::new() })
    }

    /// The stream of `order` is part of `capture`. The operation follows the last one in it, whatever their streams.
    pub fn add(
        &self,
        (work, needed): (&Arc<CapturedWork>, Vec<Retained>),
        (capture, order): (Capture, StreamOrder),
        deadline: Time,
    ) -> Result<CapturedEnd> {
        let (context, callers) = (&self.device.context, order.stream().expect("only a stream captures").stream);
        let footprint = work.plan.before_launch(&Request::default(), deadline)?;
        self.forget_destroyed();
        context.with(|| {
            let mut graphs = lock(&self.graphs);
            let index = graphs.iter().rposition(|graph| graph.capture == capture.id).unwrap_or(graphs.len());
            if index == graphs.len() {
                graphs.push(self.open(capture)?);
                self.has_any.store(true, Relaxed);
            }
            let graph = &mut graphs[index];
            keep_each_once(&mut graph.operations, [work.clone()]);
            keep_each_once(&mut lock(&graph.retained), needed.into_iter().chain(work.plan.graph_hold()));

            let event = Arc::new(CudaEvent::new(context)?);
            let stream = match (order, footprint.streams, &mut graph.branch) {
                (StreamOrder::Within(_), UsableStreams::Any, _) => callers,
                (StreamOrder::Within(_), UsableStreams::NotPerThread, _) if !callers.is_per_thread() => callers,
                (.., Some(branch)) => branch.stream,
                (.., none) => none.insert(OwnStream::new(context)?).stream,
            };
            if stream != callers {
                event.record(callers).and_then(|()| event.hold(stream))?;
            }
            let elsewhere = graph.ends.last().filter(|last| last.stream != stream || stream.is_per_thread());
            elsewhere.into_iter().try_for_each(|last| last.event.hold(stream))?;
            work.plan.enqueue(Submission::captured(stream, deadline))?;
            event.record(stream)?;
            if stream != callers && matches!(order, StreamOrder::Within(_)) {
                event.hold(callers)?;
            }
            graph.ends.push(CapturedEnd { capture: capture.id, event, stream });
            Ok(graph.ends[graph.ends.len() - 1].clone())
        })
    }

    /// The stream is part of the same capture.
    pub fn join(&self, end: &CapturedEnd, stream: Stream) -> Result<()> {
        self.device.context.with(|| end.event.hold(stream))
    }

    /// Whether there is any that could yet be replayed. One that is destroyed lives on until its launches have run.
    pub fn is_any_alive(&self) -> bool {
        !lock(&self.graphs).iter().all(CallersGraph::is_destroyed)
    }

    /// Frees nothing itself: the communicator still holds all that they have retained, or has it freed later.
    pub fn forget_destroyed(&self) {
        if self.has_any.load(Relaxed) {
            let mut graphs = lock(&self.graphs);
            let destroyed = Vec::from_iter(graphs.extract_if(.., |graph| graph.is_destroyed()));
            self.has_any.store(!graphs.is_empty(), Relaxed);
            drop(graphs);
            destroyed.into_iter().for_each(|graph| drop(self.device.frees.wrap(graph.retained)));
        }
    }

    /// Leaves to each graph that lives on what it has retained. Only for our threads.
    pub fn let_go(&self) {
        // The driver tells of a graph's end a little late.
        clock::poll_until(Time::now() + CLEANUP_PATIENCE, || !self.is_any_alive());
        let graphs = std::mem::take(&mut *lock(&self.graphs));
        drop(graphs);
    }
}

fn keep_each_once<T: ?Sized>(kept: &mut Vec<Arc<T>>, more: impl IntoIterator<Item = Arc<T>>) {
    for item in more {
        if !kept.iter().any(|known| Arc::ptr_eq(known, &item)) {
            kept.push(item);
        }
    }
}
