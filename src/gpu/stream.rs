//! Streams, events and graphs. Unless a function enters the context itself, it must be current.

use super::capture::Capture;
use super::context::{Context, Entered};
use super::driver::{NOT_READY, call};
use crate::error::{Error, Result};
use cudarc::driver::sys::{
    CUevent, CUevent_flags, CUgraph, CUgraphExec, CUgraphNodeType, CUresult, CUstream, CUstream_flags,
    CUstreamBatchMemOpParams, CUstreamBatchMemOpType, CUstreamCaptureMode, CUstreamCaptureStatus,
};
use std::ptr;
use std::sync::Arc;

/// Null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`, which name streams of whichever context is current.
const LAST_IMPLICIT_STREAM: usize = 2;

/// A `CUstream` that someone else owns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stream(pub usize);

impl Stream {
    pub const NULL: Stream = Stream(0);

    /// Whether another thread would take this handle for a stream of its own.
    pub fn is_per_thread(self) -> bool {
        self.0 == LAST_IMPLICIT_STREAM
    }

    pub(super) fn raw(self) -> CUstream {
        self.0 as CUstream
    }
}

impl Entered<'_> {
    /// Checks a caller's stream. Gives its id, which is never reused and tells per-thread streams apart; or, since asking for
    /// that would spoil it, the capture that it is part of.
    pub fn validate(&self, stream: Stream) -> Result<(u64, Option<Capture>)> {
        let (driver, ours) = (self.context.driver, self.context.handle);
        let invalid = |error: Error| Error::argument(format!("the stream is not valid: {}", error.text));
        let (mut state, mut owner, mut id, mut graph) = (0, self.previous, 0, ptr::null_mut());
        // SAFETY: each result's pointer is null, or alive for its call. The caller vouches for the stream.
        unsafe {
            let (nodes, count) = (ptr::null_mut(), ptr::null_mut());
            let status =
                (driver.cuStreamGetCaptureInfo_v2)(stream.raw(), &mut state, &mut id, &mut graph, nodes, count);
            if status == CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as i32 {
                return Err(Error::argument(
                    "the default stream cannot be used while a stream that it waits for is capturing a CUDA graph; \
                     pass the capturing stream, or make that one with cudaStreamNonBlocking",
                ));
            }
            if state == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED as i32 {
                return Err(Error::argument(
                    "the stream is capturing a CUDA graph, and an earlier call has spoilt that capture",
                ));
            }
            if status == CUresult::CUDA_ERROR_INVALID_HANDLE as i32 {
                return driver.checked("cuStreamGetCaptureInfo", status).map(|()| (0, None)).map_err(invalid);
            }
            if stream.0 > LAST_IMPLICIT_STREAM {
                call!(driver, cuStreamGetCtx(stream.raw(), &mut owner)).map_err(invalid)?;
            }
            if !owner.is_null() && owner != ours {
                return Err(Error::argument(format!(
                    "the stream belongs to another CUDA context than the communicator's, which is on device {}",
                    self.context.facts.ordinal
                )));
            }
            if state != 0 {
                return Ok((0, Some(Capture { id, graph: graph.expose_provenance() })));
            }
            call!(driver, cuStreamGetId(stream.raw(), &mut id))?;
        }
        Ok((id, None))
    }
}

impl Context {
    fn finished(&self, function: &str, status: i32) -> Result<bool> {
        if status == NOT_READY { Ok(false) } else { self.driver.checked(function, status).map(|()| true) }
    }

    pub fn is_idle(&self, stream: Stream) -> Result<bool> {
        // SAFETY: the stream has been validated, or is ours.
        self.finished("cuStreamQuery", unsafe { (self.driver.cuStreamQuery)(stream.raw()) })
    }

    pub fn enqueue(&self, stream: Stream, operations: &[MemoryOperation]) -> Result<()> {
        let (count, operations) = (operations.len() as u32, operations.as_ptr().cast());
        // SAFETY: `MemoryOperation` is the driver's own struct, and the array is alive for the call.
        unsafe { call!(self.driver, cuStreamBatchMemOp_v2(stream.raw(), count, operations, 0)) }
    }
}

/// A step that a stream takes without a kernel. While it waits, other processes get the GPU.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct MemoryOperation(CUstreamBatchMemOpParams);

impl MemoryOperation {
    pub fn wait_for_at_least(address: u64, value: u64) -> Self {
        Self::new(CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WAIT_VALUE_64, address, value)
    }

    pub fn write(address: u64, value: u64) -> Self {
        Self::new(CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_64, address, value)
    }

    /// Both kinds are operation, address, value, and flags whose default is zero.
    fn new(kind: CUstreamBatchMemOpType, address: u64, value: u64) -> Self {
        MemoryOperation(CUstreamBatchMemOpParams { pad: [kind as u64, address, value, 0, 0, 0] })
    }
}

/// A stream of our own. It has the highest priority, so that an exchange is not starved by what it overlaps.
pub struct OwnStream {
    context: Arc<Context>,
    pub stream: Stream,
    pub id: u64,
}

impl OwnStream {
    pub fn new(context: &Arc<Context>) -> Result<OwnStream> {
        let (mut lowest, mut highest, mut raw) = (0, 0, ptr::null_mut());
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: each pointer is alive for its call.
        context.with(|| unsafe {
            call!(context.driver, cuCtxGetStreamPriorityRange(&mut lowest, &mut highest))?;
            call!(context.driver, cuStreamCreateWithPriority(&mut raw, flags, highest))?;
            let mut own = OwnStream { context: context.clone(), stream: Stream(raw.expose_provenance()), id: 0 };
            call!(context.driver, cuStreamGetId(raw, &mut own.id))?;
            Ok(own)
        })
    }

    /// Makes a graph of what `enqueue` queues. The capture is relaxed, because NCCL adds its work from its own thread.
    pub fn capture(&self, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<Graph> {
        self.record(enqueue)?.instantiate()
    }

    /// The part of `capture` that never waits for the device.
    pub fn record(&self, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<Recorded> {
        let (driver, mode) = (self.context.driver, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as i32);
        // SAFETY: the stream is ours.
        unsafe { call!(driver, cuStreamBeginCapture_v2(self.stream.raw(), mode)) }?;
        let (enqueued, mut handle) = (enqueue(self.stream), ptr::null_mut());
        // SAFETY: the stream is ours, and the pointer is alive for the call.
        let ended = unsafe { call!(driver, cuStreamEndCapture(self.stream.raw(), &mut handle)) };
        enqueued.and(ended.map(|()| Recorded { context: self.context.clone(), handle: handle.expose_provenance() }))
    }
}

/// A graph that has yet to be made executable.
pub struct Recorded {
    context: Arc<Context>,
    handle: usize,
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        self.context.release("cuGraphDestroy", |driver| unsafe { (driver.cuGraphDestroy)(self.handle as CUgraph) });
    }
}

impl Recorded {
    /// The context must be current.
    pub fn instantiate(self) -> Result<Graph> {
        let mut handle: CUgraphExec = ptr::null_mut();
        // SAFETY: the graph is ours, and the pointer is alive for the call.
        unsafe { call!(self.context.driver, cuGraphInstantiateWithFlags(&mut handle, self.handle as CUgraph, 0)) }?;
        Ok(Graph { context: self.context.clone(), handle: handle.expose_provenance() })
    }

    /// Whether it has a node that runs on the CPU.
    pub fn calls_host(&self) -> Result<bool> {
        let (driver, graph, mut count, mut kind) = (self.context.driver, self.handle as CUgraph, 0, 0);
        // SAFETY: the graph is alive, and the list has the length that the driver asked for.
        unsafe {
            call!(driver, cuGraphGetNodes(graph, ptr::null_mut(), &mut count))?;
            let mut nodes = vec![ptr::null_mut(); count];
            if count > 0 {
                call!(driver, cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count))?;
            }
            nodes.into_iter().try_fold(false, |found, node| {
                call!(driver, cuGraphNodeGetType(node, &mut kind))?;
                Ok(found || kind == CUgraphNodeType::CU_GRAPH_NODE_TYPE_HOST as u32)
            })
        }
    }
}

impl Drop for OwnStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours.
        self.context.release("cuStreamDestroy", |driver| unsafe { (driver.cuStreamDestroy_v2)(self.stream.raw()) });
    }
}

pub struct CudaEvent {
    context: Arc<Context>,
    handle: usize,
}

impl CudaEvent {
    pub fn new(context: &Arc<Context>) -> Result<CudaEvent> {
        let (mut handle, flags) = (ptr::null_mut(), CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: the pointer is alive for the call.
        context.with(|| unsafe { call!(context.driver, cuEventCreate(&mut handle, flags)) })?;
        Ok(CudaEvent { context: context.clone(), handle: handle.expose_provenance() })
    }

    pub fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: the event is ours, and the stream has been validated or is ours.
        unsafe { call!(self.context.driver, cuEventRecord(self.handle as CUevent, stream.raw())) }
    }

    /// Holds the stream's later work until what was last recorded has happened.
    pub fn hold(&self, stream: Stream) -> Result<()> {
        // SAFETY: as for `record`.
        unsafe { call!(self.context.driver, cuStreamWaitEvent(stream.raw(), self.handle as CUevent, 0)) }
    }

    pub fn has_happened(&self) -> Result<bool> {
        // SAFETY: the event is ours.
        self.context.finished("cuEventQuery", unsafe { (self.context.driver.cuEventQuery)(self.handle as CUevent) })
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.context.release("cuEventDestroy", |driver| unsafe { (driver.cuEventDestroy_v2)(self.handle as CUevent) });
    }
}

/// An executable graph. It may be dropped while it runs.
pub struct Graph {
    context: Arc<Context>,
    handle: usize,
}

impl Graph {
    pub fn launch(&self, stream: Stream) -> Result<()> {
        // SAFETY: the graph is ours, and the stream has been validated or is ours.
        unsafe { call!(self.context.driver, cuGraphLaunch(self.handle as CUgraphExec, stream.raw())) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let handle = self.handle as CUgraphExec;
        // SAFETY: the graph is ours.
        self.context.release("cuGraphExecDestroy", |driver| unsafe { (driver.cuGraphExecDestroy)(handle) });
    }
}
