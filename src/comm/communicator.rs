//! The calls on a communicator as a whole.

use super::background::Background;
use super::settings::Settings;
use super::state::Shared;
use crate::clock::{Time, Timeout};
use crate::error::{Code, Error, Result};
use crate::exec::{Backends, Executor, Holder};
use crate::gpu::Stream;
use crate::logging::KeepWriter;
use crate::model::{Layout, Name, Transport};
use crate::monitor::{self, Monitor};
use crate::{Rank, text};
use std::ffi::CStr;

/// Longer reasons for an abort are cut.
const MAX_REASON_BYTES: usize = 4096;
const HELD_BY_MPI: &str = "MPI still holds the buffer of a large message, and cannot be made to let go; only a peer that \
                           is in gpuwire_drain or gpuwire_destroy can release it";

pub struct Communicator {
    pub(super) shared: Shared,
    /// Other threads reach these without the lock, while one is inside a wait.
    background: Background,
    default_timeout: Timeout,
    pub transport: Transport,
    pub device: Option<i32>,
    pub description: String,
    _log_writer: KeepWriter,
}

impl Communicator {
    pub(super) fn new(
        background: Background,
        backends: Backends,
        settings: &Settings,
        device: Option<i32>,
        description: String,
    ) -> Communicator {
        Communicator {
            transport: backends.routing.transport,
            shared: Shared::new(Executor::new(backends), settings.null_peer),
            background,
            default_timeout: settings.default_timeout,
            device,
            description,
            _log_writer: KeepWriter::new(),
        }
    }

    fn monitor(&self) -> Result<&Monitor> {
        self.shared.refuse_in_child().map(|()| &*self.background.monitor)
    }

    pub fn rank(&self) -> Rank {
        self.background.monitor.topology.rank
    }

    pub fn size(&self) -> Rank {
        self.background.monitor.topology.size()
    }

    pub fn route(&self, peer: i32, bytes: u64) -> Result<&'static CStr> {
        let (backends, size) = (self.background.backends.as_ref().expect("create has opened them"), self.size());
        match Rank::try_from(peer) {
            Ok(peer) if peer == self.rank() => Ok(c"copy"),
            Ok(peer) if peer < size => Ok(backends.route(peer, Some(&[Layout::contiguous(0, bytes)])).name()),
            _ => Err(Error::argument(format!("peer {peer} is out of range: it must be from 0 to {}", size - 1))),
        }
    }

    pub fn set_timeout(&self, seconds: f64) -> Result<()> {
        self.monitor()?.set_timeout(Timeout::from_seconds(seconds)?.unwrap_or(self.default_timeout));
        Ok(())
    }

    pub fn set_name(&self, name: &str) -> Result<()> {
        let name = Name::new(name);
        self.monitor()?.set_name(name.clone());
        self.background.backends.iter().for_each(|backends| backends.name_trace(name.as_ref()));
        Ok(())
    }

    pub fn set_step(&self, step: i64) -> Result<()> {
        self.monitor().map(|monitor| monitor.set_step(step))
    }

    pub fn expect_delay(&self, seconds: f64, reason: &str) -> Result<()> {
        let length = Timeout::from_seconds(seconds)
            .map_err(|_| Error::argument(format!("`seconds` is {seconds}; it must not be negative or NaN")))?;
        self.monitor().map(|monitor| monitor::expect_delay(monitor, length, Name::new(reason)))
    }

    pub fn warm_up(&self, peers: &[i32]) -> Result<()> {
        self.shared.call(|state| {
            let peers = peers.iter().filter_map(|&peer| state.peer(peer).transpose()).collect::<Result<_>>()?;
            state.executor.warm_up(peers, state.executor.begin()?.deadline)
        })
    }

    pub fn wait_stream(&self, stream: Stream) -> Result<()> {
        self.shared.call(|state| state.executor.wait_stream(stream))
    }

    pub fn abort(&self, reason: &str) -> Result<()> {
        self.monitor().map(|monitor| monitor.abort(text::printable(text::clipped(reason, MAX_REASON_BYTES))))
    }

    pub fn check(&self) -> Result<()> {
        self.monitor().and_then(|monitor| monitor.confirm(monitor.timeout().deadline()))
    }

    pub fn culprit(&self) -> Result<Option<Rank>> {
        self.monitor().map(|monitor| monitor.verdict().err()?.culprit)
    }

    pub fn report(&self) -> Result<String> {
        let monitor = self.monitor()?;
        if !monitor.is_failing() {
            self.background.backends.iter().for_each(|backends| backends.refresh_progress());
        }
        Ok(monitor.report())
    }

    pub fn drain(&self, seconds: f64) -> Result<()> {
        self.shared.refuse_in_child()?;
        let deadline = Timeout::from_seconds(seconds)?.map_or_else(Time::now, Timeout::deadline);
        let Some(backends) = &self.background.backends else { return Ok(()) };
        let mut holder = None;
        backends.monitor.poll_until(deadline, || {
            backends.poll();
            backends.note_awaited(backends.monitor.progress.done());
            holder = backends.holder();
            holder.is_none()
        });
        backends.linger_after_failure(deadline);
        let cause = match holder {
            None => return Ok(()),
            Some(Holder::Exchanges) => "exchanges still use its buffers",
            Some(Holder::Mpi) => HELD_BY_MPI,
        };
        backends.monitor.mpi.iter().for_each(|mpi| mpi.drive_once());
        Err(Error::new(Code::Busy, format!("rank {}: {cause}", self.rank())))
    }

    pub fn destroy(self) -> Result<()> {
        let Ok(timeout) = self.monitor().map(Monitor::timeout) else {
            // A forked child runs its parent's destructors when it exits. All that it holds is the parent's to end.
            std::mem::forget(self);
            return Ok(());
        };
        let (rank, deadline) = (self.rank(), timeout.deadline());
        // A failure here has been reported, and changes nothing about what is returned.
        let _ = self.shared.call(|state| state.executor.leave(deadline));
        let state = self.shared.lock()?.take();
        state.into_iter().for_each(|state| state.executor.backends.close_trace());
        let deadline = self.background.monitor.extended(deadline);
        let cause = match self.background.tear_down(deadline) {
            None => return Ok(()),
            Some(Holder::Exchanges) => {
                format!("after {timeout} its stream still holds exchanges; synchronise it before freeing their buffers")
            }
            Some(Holder::Mpi) => format!("{HELD_BY_MPI}; keep the buffers until MPI has ended"),
        };
        Err(Error::new(Code::Timeout, format!("rank {rank}: {cause}")))
    }
}
