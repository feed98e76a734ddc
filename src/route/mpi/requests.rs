//! What MPI holds. It cannot be made to let go of a send, so memory of ours is leaked if a request outlives the route.

use crate::error::{Error, Result};
use crate::model::{Buffer, Direction, Memory};
use crate::mpi::{ANY, InMpi, MAX_PACKET_BYTES, MpiRequest};
use crate::os::bytes::HeapBytes;
use crate::route::host_part::OwnMemory;
use crate::text;
use std::collections::VecDeque;

/// Frames that are free, by the logarithm of their size. They are kept, since fresh pages are slow to touch.
pub struct FramePool([Vec<HeapBytes>; MAX_PACKET_BYTES.ilog2() as usize + 1]);

impl FramePool {
    #[inline]
    pub fn take(&mut self, bytes: u64) -> Result<HeapBytes> {
        let logarithm = (bytes.max(256) - 1).ilog2() + 1;
        self.0[logarithm as usize].pop().map_or_else(|| FramePool::allocate(1 << logarithm), Ok)
    }

    #[cold]
    fn allocate(bytes: u64) -> Result<HeapBytes> {
        let doing = || format!("allocate {} for a message", text::bytes(bytes));
        HeapBytes::new(bytes).ok_or_else(|| Error::system(&doing(), std::io::Error::from_raw_os_error(libc::ENOMEM)))
    }

    #[inline]
    pub fn give_back(&mut self, frame: HeapBytes) {
        self.0[frame.raw().bytes().ilog2() as usize].push(frame);
    }
}

/// Where a packet lies while it travels.
pub enum Holding {
    /// So many bytes at its start.
    Frame(HeapBytes, u64),
    InPlace(PartOfBuffer),
}

/// Contiguous bytes of a `Buffer`, which takes several times the room.
pub struct PartOfBuffer {
    address: u64,
    bytes: u64,
    is_writable: bool,
    is_own: bool,
    _owner: Option<OwnMemory>,
}

impl Holding {
    /// If the buffer is ours, `owner` keeps it allocated.
    pub fn in_place(buffer: Buffer, owner: Option<OwnMemory>) -> Holding {
        assert!(buffer.layout().is_contiguous());
        let (address, is_writable, is_own) = (buffer.layout().address, buffer.is_writable(), buffer.is_own());
        Holding::InPlace(PartOfBuffer { address, bytes: buffer.bytes(), is_writable, is_own, _owner: owner })
    }
}

pub struct HeldRequest {
    request: MpiRequest,
    /// `None` once MPI has let go.
    holding: Option<Holding>,
    can_be_cancelled: bool,
}

impl HeldRequest {
    #[inline(always)]
    pub fn start(
        mpi: &InMpi,
        holding: Holding,
        direction: Direction,
        peer_and_tag: [i32; 2],
        is_synchronous: bool,
    ) -> Result<HeldRequest> {
        let (address, bytes) = match &holding {
            Holding::Frame(frame, bytes) => (frame.raw().slice(0, *bytes).address(), *bytes),
            Holding::InPlace(part) => {
                assert!(direction == Direction::Send || part.is_writable);
                (part.address, part.bytes)
            }
        };
        // SAFETY: this holds our memory until the request is over, or else leaks it. The caller keeps its own until its
        // operation has finished or drain says so, and both wait for the request.
        let request = unsafe {
            match direction {
                Direction::Send => mpi.send(address, bytes as i32, peer_and_tag, is_synchronous),
                Direction::Receive => mpi.receive(address, bytes as i32, peer_and_tag),
            }
        }?;
        Ok(HeldRequest { request, holding: Some(holding), can_be_cancelled: direction == Direction::Receive })
    }

    /// Once it has given an outcome it must be dropped. After an error MPI may still hold the memory.
    #[inline(always)]
    pub fn test(&mut self, mpi: &InMpi) -> Option<Result<Holding>> {
        let outcome = mpi.test(&mut self.request)?;
        Some(outcome.map(|()| self.holding.take().expect("a request is over only once")))
    }

    fn cancel(&mut self, mpi: &InMpi) {
        if std::mem::take(&mut self.can_be_cancelled) {
            mpi.cancel(&mut self.request);
        }
    }
}

impl Drop for HeldRequest {
    fn drop(&mut self) {
        std::mem::forget(self.holding.take());
    }
}

/// One direction with one peer.
#[derive(Default)]
pub struct ChannelRequests {
    pub in_flight: VecDeque<HeldRequest>,
    /// How many flows it has begun.
    pub flows: u64,
}

pub struct Requests {
    pub channels: Vec<ChannelRequests>,
    pub frames: FramePool,
    /// Receives whatever still comes after a failure, since nothing else would free its sender's buffer.
    sink: Option<HeldRequest>,
    /// A fault-tolerant MPI fails every receive from any peer once one is dead, and leaves it posted.
    has_sink_failed: bool,
    /// Messages may be left that no receive will match.
    pub is_abandoned: bool,
}

impl Requests {
    pub fn new() -> Requests {
        Requests {
            channels: Vec::new(),
            frames: FramePool(Default::default()),
            sink: None,
            has_sink_failed: false,
            is_abandoned: false,
        }
    }

    pub fn holds_callers_memory(&self) -> bool {
        let mut all = self.channels.iter().flat_map(|channel| &channel.in_flight);
        all.any(|request| matches!(&request.holding, Some(Holding::InPlace(part)) if !part.is_own))
    }

    /// One pass over what is left after a failure. Says whether anything ended.
    pub fn wind_down(&mut self, mpi: &InMpi) -> bool {
        let mut has_moved = false;
        for channel in &mut self.channels {
            let before = channel.in_flight.len();
            // The newest first, or a packet could meet the shorter receive of a later one, which is an error in MPI.
            channel.in_flight.iter_mut().rev().for_each(|request| request.cancel(mpi));
            channel.in_flight.retain_mut(|request| request.test(mpi).is_none());
            has_moved |= channel.in_flight.len() < before;
        }
        if let Some(outcome) = self.sink.as_mut().and_then(|sink| sink.test(mpi)) {
            (self.sink, self.has_sink_failed, has_moved) = (None, outcome.is_err(), has_moved || outcome.is_ok());
            if let Ok(Holding::Frame(frame, _)) = outcome {
                self.frames.give_back(frame);
            }
        }
        if self.sink.is_none() && !self.has_sink_failed {
            let frame = self.frames.take(MAX_PACKET_BYTES).map(|frame| Holding::Frame(frame, MAX_PACKET_BYTES));
            self.sink =
                frame.and_then(|frame| HeldRequest::start(mpi, frame, Direction::Receive, [ANY; 2], false)).ok();
        }
        has_moved
    }

    pub fn close_sink(&mut self, mpi: &InMpi) {
        if let Some(mut sink) = self.sink.take() {
            sink.cancel(mpi);
            sink.test(mpi);
        }
    }
}
