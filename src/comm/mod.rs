//! A communicator's life: the start agreement, its groups and reductions, and its end.

mod agreement;
mod create;
mod group;
mod reduce;
mod roll_call;
mod rounds;
mod settings;
mod state;
mod trace;

pub use create::create;
pub use group::Group;
pub use settings::Config;

use crate::clock::{self, Timeout, millis};
use crate::error::{Code, Error, Result, catching};
use crate::gpu::Stream;
use crate::health::{Health, OVERTIME};
use crate::transport::{self, Kind, Transport};
use crate::{Rank, lock, os, text};
use settings::Settings;
use state::State;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use trace::Trace;

pub const NO_PEER: i32 = -32768;

/// Longer reasons for an abort are cut.
const MAX_REASON_BYTES: usize = 4096;
/// NCCL's destroy can wait for peers that leave much later. After this long it is left to finish in the background.
const JOIN_PATIENCE: Duration = Duration::from_secs(3);

/// The parts that run in the background, and so must be torn down.
struct Machinery {
    health: Arc<Health>,
    transport: Option<Arc<dyn Transport>>,
    threads: Vec<JoinHandle<()>>,
}

impl Machinery {
    /// Says whether nothing touches the caller's buffers any more.
    fn tear_down(self, deadline: Instant) -> bool {
        let last_moment = deadline + OVERTIME;
        self.health.stop(last_moment);
        let is_quiet = self.transport.is_none_or(|transport| {
            let is_quiet = clock::poll_until(last_moment, || transport.is_quiet());
            transport.close(deadline.max(Instant::now() + millis(200)));
            is_quiet
        });
        let patience = last_moment.min(Instant::now() + JOIN_PATIENCE);
        if self.threads.into_iter().filter_map(|thread| (!os::thread::join_by(thread, patience)).then_some(())).count()
            > 0
        {
            transport::hold_exit();
            log::info!(
                "rank {}: the transport is still shutting down, and goes on in the background",
                self.health.roster.rank
            );
        }
        is_quiet
    }
}

/// What a communicator shares with its groups, which may outlive it.
#[derive(Clone)]
struct Shared(Arc<Mutex<Option<State>>>);

impl Shared {
    /// Runs one call. An error that does not leave the communicator usable kills it here, and a panic does too.
    fn call<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut guard = lock(&self.0);
        let state = guard.as_mut().ok_or_else(|| Error::argument("the group's communicator has been destroyed"))?;
        catching(|| work(state))
            .map_err(|error| if error.code.leaves_usable() { error } else { state.health.fail(error) })
    }
}

pub struct Communicator {
    /// Other threads reach these without the lock, while one is inside a wait.
    machinery: Machinery,
    shared: Shared,
    default_timeout: Timeout,
    pub kind: Kind,
    pub device: Option<i32>,
    pub description: String,
}

impl Communicator {
    fn new(
        machinery: Machinery,
        transport: Arc<dyn Transport>,
        kind: Kind,
        device: Option<i32>,
        description: String,
        settings: &Settings,
        trace: Option<Trace>,
    ) -> Communicator {
        let state = State::new(machinery.health.clone(), transport, kind, settings.null_peer, trace);
        let shared = Shared(Arc::new(Mutex::new(Some(state))));
        Communicator { machinery, shared, default_timeout: settings.default_timeout, kind, device, description }
    }

    fn health(&self) -> &Health {
        &self.machinery.health
    }

    pub fn rank(&self) -> Rank {
        self.health().roster.rank
    }

    pub fn size(&self) -> Rank {
        self.health().roster.size()
    }

    pub fn set_timeout(&self, seconds: f64) -> Result<()> {
        self.health().set_timeout(Timeout::from_seconds(seconds)?.unwrap_or(self.default_timeout));
        Ok(())
    }

    pub fn warm_up(&self, peers: &[i32]) -> Result<()> {
        self.shared.call(|state| {
            let peers = peers.iter().filter_map(|&peer| state.peer(peer).transpose()).collect::<Result<_>>()?;
            state.warm_up(peers, state.health.timeout().deadline())
        })
    }

    pub fn warm_up_all(&self) -> Result<()> {
        self.shared.call(|state| {
            let deadline = state.health.timeout().deadline();
            // Half done, it could not be called again.
            state.finish(state.last_posted, deadline)?;
            state.warm_up((0..self.size()).collect(), deadline)?;
            state.warm_up_reductions(deadline)
        })
    }

    pub fn wait_stream(&self, stream: Stream) -> Result<()> {
        self.shared.call(|state| {
            let (began, deadline) = state.begin()?;
            let stream = state.transport.admit_stream(stream)?;
            let waited = state.transport.wait_stream(stream, state.last_posted, deadline);
            state.end_wait("wait_stream", began, waited, deadline)
        })
    }

    pub fn abort(&self, reason: &str) {
        self.health().abort(&text::printable(text::clipped(reason, MAX_REASON_BYTES)));
    }

    pub fn check(&self) -> Result<()> {
        self.health().confirm(self.health().timeout().deadline())
    }

    pub fn culprit(&self) -> Option<Rank> {
        self.health().verdict().err()?.culprit
    }

    pub fn report(&self) -> String {
        self.health().report()
    }

    pub fn drain(&self, seconds: f64) -> Result<()> {
        let deadline = Timeout::from_seconds(seconds)?.map_or_else(Instant::now, Timeout::deadline);
        let is_quiet = |transport: &Arc<dyn Transport>| {
            transport.poll();
            transport.is_quiet()
        };
        match clock::poll_until(deadline, || self.machinery.transport.as_ref().is_none_or(is_quiet)) {
            true => Ok(()),
            false => Err(Error::new(
                Code::Busy,
                format!("rank {}: exchanges still use its buffers; call again", self.rank()),
            )),
        }
    }

    pub fn destroy(self) -> Result<()> {
        let (rank, timeout) = (self.rank(), self.health().timeout());
        let deadline = timeout.deadline();
        // A failure here has been reported, and changes nothing about what is returned.
        let _ = self.shared.call(|state| state.leave(deadline));
        let trace = lock(&self.shared.0).take().and_then(|state| state.trace);
        trace.into_iter().for_each(Trace::close);
        if self.machinery.tear_down(deadline) {
            return Ok(());
        }
        let text = format!(
            "rank {rank}: after {timeout} its stream still holds exchanges; synchronise it before freeing their buffers"
        );
        Err(Error::new(Code::Timeout, text))
    }
}
