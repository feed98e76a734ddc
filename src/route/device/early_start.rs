//! Lets the thread that will launch an operation record its start event while the caller is still checking the post.
//!
//! A thread's first call into the driver takes microseconds, for cache lines that another core has used last. This way
//! the checks and that call run side by side. Each thread writes only a line of its own, so a request costs one miss.

use crate::gpu::Stream;
use crate::sync::{AtomicU64, OwnCacheLine, fence};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// Set in a ticket once its request has been withdrawn, and while it is being served. Tickets are even otherwise.
const MARK: u64 = 1;

#[derive(Default)]
struct StartRequest {
    ticket: AtomicU64,
    /// Among the operations on the GPU.
    number: AtomicU64,
    stream: AtomicU64,
}

#[derive(Default)]
pub struct EarlyStart {
    request: OwnCacheLine<StartRequest>,
    /// The last ticket that the launching thread has taken up.
    served: OwnCacheLine<AtomicU64>,
}

impl EarlyStart {
    /// The last request must have been served or withdrawn, and the stream must live until this one has.
    pub fn request(&self, number_on_gpu: u64, stream: Stream) {
        self.request.number.store(number_on_gpu, Relaxed);
        self.request.stream.store(stream.0 as u64, Relaxed);
        self.request.ticket.store((self.request.ticket.load(Relaxed) | MARK) + 1, Release);
    }

    fn waiting_ticket(&self) -> Option<u64> {
        Some(self.request.ticket.load(Acquire))
            .filter(|&ticket| ticket & MARK == 0 && ticket != self.served.load(Relaxed))
    }

    pub fn is_requested(&self) -> bool {
        self.waiting_ticket().is_some()
    }

    /// Calls `record` with the request's number and stream, if there is one. Only for the launching thread.
    pub fn serve<T>(&self, record: impl FnOnce(u64, Stream) -> T) -> Option<T> {
        let (ticket, StartRequest { number, stream, .. }) = (self.waiting_ticket()?, &*self.request);
        // With the fence in `withdraw`, at least one of the two threads sees the other's mark.
        self.served.store(ticket | MARK, Relaxed);
        fence(SeqCst);
        let is_wanted = self.request.ticket.load(Relaxed) == ticket;
        let recorded = is_wanted.then(|| record(number.load(Relaxed), Stream(stream.load(Relaxed) as usize)));
        self.served.store(ticket, Release);
        recorded
    }

    /// False while the event may be being recorded. The first true is final: a later call may be false for nothing.
    pub fn withdraw(&self) -> bool {
        self.request.ticket.store(self.request.ticket.load(Relaxed) | MARK, Relaxed);
        fence(SeqCst);
        self.served.load(Acquire) & MARK == 0
    }
}
