//! The queues that run operations, one for each kind of memory, with their routes. Any thread may use them.

use super::device::DeviceQueue;
use super::host::HostQueue;
use super::trace::Trace;
use crate::Rank;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::Context;
use crate::gpu::nccl::{Nccl, NcclFeatures};
use crate::model::{Memory, MemoryKind, Name, Schedule, Topology};
use crate::monitor::{Monitor, Supervised};
use crate::os::segment::SharedRange;
use crate::route::device::Device;
use crate::route::direct::flagged::{Flagged, FlaggedSetup, FlaggedUse};
use crate::route::direct::{self, Direct};
use crate::route::mpi::{MpiRoute, Staging};
use crate::route::nccl::{NcclCollectives, NcclRoute, NcclSplit};
use crate::route::shm::{self, Shm};
use crate::route::{AddressExchange, OwnCollectives, RouteKind, Routes, Routing};
use crate::timing::{MPI_RELEASE_PATIENCE, MPI_SILENCE, NCCL_THREAD_LINGER};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

/// What create has loaded for the routes.
#[derive(Default)]
pub struct Libraries {
    pub context: Option<Arc<Context>>,
    pub nccl: Option<Arc<Nccl>>,
    pub nccl_features: NcclFeatures,
    /// This rank leaves to NCCL even what the direct route could take.
    pub is_direct_off: bool,
}

/// What the routes need of the host's shared memory.
pub struct SharedLayout {
    pub bytes_for_each_channel: usize,
    pub bytes_for_the_host: usize,
}

impl SharedLayout {
    pub fn of(routing: Routing, topology: &Topology) -> SharedLayout {
        let ranks = topology.local_size();
        SharedLayout {
            bytes_for_each_channel: if routing.uses(MemoryKind::Host, RouteKind::Shm) {
                shm::ring_bytes(ranks)
            } else {
                0
            },
            bytes_for_the_host: if routing.uses(MemoryKind::Device, RouteKind::Direct) {
                direct::shared_bytes(ranks)
            } else {
                0
            },
        }
    }
}

/// What still uses the caller's buffers.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Exchanges,
    /// It cannot cancel a send.
    Mpi,
}

#[derive(Clone)]
pub struct Backends {
    pub monitor: Arc<Monitor>,
    pub routing: Routing,
    pub(super) schedule: Arc<Schedule>,
    /// `None` if host memory cannot reach every rank.
    pub(super) host: Option<Arc<HostQueue>>,
    pub(super) device: Option<Arc<DeviceQueue>>,
    pub(super) trace: Option<Arc<Trace>>,
}

type AddressExchanges = Vec<Arc<dyn AddressExchange + Send + Sync>>;

impl Backends {
    /// Builds this rank's side, which is ready once the ranks have made the address exchanges, in this order.
    /// The threads that it starts end when it has been closed and dropped.
    pub fn open(
        monitor: &Arc<Monitor>,
        routing: Routing,
        (libraries, shared, trace): (Libraries, SharedRange, Option<Trace>),
        threads: &mut Vec<JoinHandle<()>>,
        deadline: Time,
    ) -> Result<(Backends, AddressExchanges)> {
        let topology = &monitor.topology;
        let schedule = Arc::new(Schedule::new(topology));
        let mut backends = Backends {
            monitor: monitor.clone(),
            routing,
            schedule: schedule.clone(),
            host: None,
            device: None,
            trace: trace.map(Arc::new),
        };
        let is_staged = routing.uses(MemoryKind::Device, RouteKind::Mpi);
        if routing.carries(MemoryKind::Host) {
            let mut routes = Routes::new(topology.clone(), routing, MemoryKind::Host);
            if routing.uses(MemoryKind::Host, RouteKind::Shm) {
                routes.all.push((RouteKind::Shm, Arc::new(Shm::new(monitor.clone()))));
            }
            if routing.uses(MemoryKind::Host, RouteKind::Mpi) {
                routes.all.push((RouteKind::Mpi, Arc::new(MpiRoute::new(monitor.clone()))));
            }
            backends.host = Some(HostQueue::new(monitor, routes));
        }
        let mut exchanges = Vec::new();
        if let Some(context) = libraries.context {
            let mut start_worker = |name, linger| {
                monitor.start_worker(name, linger).map(|(worker, thread)| {
                    threads.push(thread);
                    worker
                })
            };
            let nccl = libraries.nccl.map(|library| Ok((library, start_worker("gpuwire-nccl", NCCL_THREAD_LINGER)?)));
            let (nccl, features, topology) = (nccl.transpose()?, libraries.nccl_features, topology.clone());
            let may_flag =
                (nccl.is_some() || routing.uses(MemoryKind::Device, RouteKind::Direct)) && topology.has_shared_host();
            let watcher =
                (nccl.is_some() || may_flag).then(|| start_worker("gpuwire-events", Duration::ZERO)).transpose()?;
            let flagged_use = match () {
                () if nccl.is_none() => FlaggedUse::SideBySide,
                () if libraries.is_direct_off => FlaggedUse::Never,
                () => FlaggedUse::Always,
            };
            let host = backends.host.clone();
            let (queue, found) = Device::open(context, monitor, threads, deadline, move |device| {
                let mut routes = Routes::new(topology.clone(), routing, MemoryKind::Device);
                let (mut exchanges, mut own_collectives): (AddressExchanges, Option<Arc<dyn OwnCollectives>>) =
                    (Vec::new(), None);
                let flagged = may_flag.then(|| Arc::new(Flagged::new(&device)));
                if let Some(route) = &flagged {
                    routes.put_first(route.clone(), route.peers.clone());
                }
                if routing.uses(MemoryKind::Device, RouteKind::Direct) {
                    let route = Arc::new(Direct::new(&device, &shared)?);
                    routes.all.push((RouteKind::Direct, route.clone()));
                    exchanges.push(route);
                }
                if is_staged {
                    routes.all.push((RouteKind::Mpi, Arc::new(Staging::new(device.clone(), schedule))));
                }
                if let Some((library, worker)) = nccl {
                    let route = Arc::new(NcclRoute::new(&device, library, features, worker));
                    own_collectives = Some(Arc::new(NcclCollectives::new(&route)?));
                    routes.all.push((RouteKind::Nccl, route.clone()));
                    exchanges.push(route.clone());
                    exchanges.extend(NcclSplit::new(&route).map(|split| Arc::new(split) as _));
                }
                let steps = flagged.iter().flat_map(|route| FlaggedSetup::steps(route, flagged_use));
                exchanges.extend(steps.map(|step| Arc::new(step) as _));
                Ok((Arc::new(DeviceQueue::new(device, routes, own_collectives, host, watcher)?), exchanges))
            })?;
            (backends.device, exchanges) = (Some(queue), found);
        }
        // Last, since only a close ends it. Without it the queue serves what the caller stays for, such as a barrier.
        let needs_thread =
            |host: &&Arc<HostQueue>| routing.memory == MemoryKind::Host || is_staged && host.moves_mpi_by_itself();
        threads.extend(backends.host.as_ref().filter(needs_thread).map(HostQueue::start_progress_thread).transpose()?);
        monitor.supervise(Arc::new(backends.clone()));
        if let Some(mpi) = monitor.mpi.as_ref().filter(|_| routing.uses(MemoryKind::Host, RouteKind::Mpi)) {
            let backends = backends.clone();
            mpi.set_finalize_hook(Some(Box::new(move || backends.finish_with_mpi())));
        }
        Ok((backends, exchanges))
    }

    pub(super) fn host_queue(&self) -> &HostQueue {
        self.host.as_ref().expect("operations on host memory are planned only where it has routes")
    }

    pub(super) fn device_queue(&self) -> &DeviceQueue {
        self.device.as_ref().expect("operations on device memory are planned only with a GPU")
    }

    /// The GPU through which host memory passes between hosts, unless MPI can carry it.
    pub fn staging_device(&self) -> Option<&Arc<Device>> {
        self.reducing_device().filter(|_| !self.routing.is_one_host)
    }

    /// The GPU of a route that reduces by itself, and connects for that on first use.
    pub fn reducing_device(&self) -> Option<&Arc<Device>> {
        self.device.as_ref().filter(|queue| queue.own_collectives.is_some()).map(|queue| &queue.device)
    }

    /// As `Routes::kind_for`, for the memory that groups hold.
    pub fn route<M: Memory>(&self, peer: Rank, messages: Option<&[M]>) -> RouteKind {
        match self.routing.memory {
            MemoryKind::Host => self.host_queue().routes.kind_for(peer, messages, false),
            MemoryKind::Device => self.device_queue().routes.kind_for(peer, messages, false),
        }
    }

    /// Moves what it can without waiting.
    pub fn poll(&self) {
        if self.routing.memory == MemoryKind::Host {
            self.host_queue().poll();
        } else if self.needs_caller() {
            self.host_queue().poll();
            let queued = self.device_queue().queue_deferred(self.monitor.timeout().deadline());
            queued.unwrap_or_else(|error| self.monitor.report_error(error));
        } else if let Err(error) = self.device_queue().device.done() {
            self.monitor.report_error(error);
        }
    }

    /// As `DeviceQueue::refresh_progress`.
    pub fn refresh_progress(&self) {
        self.device.iter().for_each(|queue| queue.refresh_progress());
    }

    /// Whether the last operation stands still unless the caller is in a call. No other can be unfinished then.
    #[inline]
    pub(super) fn needs_caller(&self) -> bool {
        self.monitor.progress.caller_passes() != 0 || self.device.as_ref().is_some_and(|queue| queue.has_deferred())
    }

    /// Moves such an operation until `is_over`. `expected` is as for `Monitor::await_operation`.
    pub(super) fn drive(&self, expected: Option<u64>, deadline: Time, is_over: impl Fn() -> bool) -> Result<()> {
        self.host_queue().drive(expected, deadline, || {
            self.device.iter().try_for_each(|queue| queue.queue_deferred(deadline)).map(|()| is_over())
        })
    }

    /// At the start of `MPI_Finalize`. What has been posted needs no wait before that, on any transport.
    fn finish_with_mpi(&self) {
        let (host, deadline) = (self.host_queue(), self.monitor.timeout().deadline());
        if !self.monitor.is_failing() && !host.is_idle() {
            let finished = self.drive(None, deadline, || host.is_idle() && !self.needs_caller());
            finished.unwrap_or_else(|error| drop(self.monitor.fail(error.within("in MPI_Finalize"))));
        }
        host.close_routes(deadline.max(Time::now() + MPI_SILENCE));
    }

    /// The caller has asked after this operation, and so after all before it.
    #[inline]
    pub fn note_awaited(&self, number: u64) {
        self.host.iter().for_each(|host| host.note_awaited(number));
    }

    /// Waits for a pass that the progress thread is making. After a failure there will be no other.
    pub fn await_host_copies(&self) {
        self.host.iter().for_each(|host| _ = host.is_quiet());
    }

    pub fn name_trace(&self, name: Option<&Name>) {
        self.trace.iter().for_each(|trace| trace.set_heading(self.monitor.topology.heading(name)));
    }

    /// `None` once nothing touches the caller's buffers any more.
    pub fn holder(&self) -> Option<Holder> {
        // After an error the halt settles the streams.
        self.device.iter().for_each(|queue| drop(queue.device.done()));
        let is_quiet = self.host.iter().all(|host| host.is_quiet());
        let is_released = is_quiet && self.host.iter().all(|host| host.is_released());
        match is_quiet && self.device.iter().all(|queue| queue.device.is_quiet()) {
            true => (!is_released).then_some(Holder::Mpi),
            false => Some(Holder::Exchanges),
        }
    }

    /// Takes in, for a moment, what peers have sent to this dead communicator, which frees their buffers.
    pub fn linger_after_failure(&self, deadline: Time) {
        self.host.iter().for_each(|host| host.linger_after_failure(deadline));
    }

    /// Waits until there is no holder, but only a little for MPI, which may never let go.
    pub fn await_release(&self, deadline: Time) -> Option<Holder> {
        let (mut holder, patience) = (None, Time::now() + MPI_RELEASE_PATIENCE);
        self.monitor.poll_until(deadline, || {
            holder = self.holder();
            holder.is_none_or(|holder| holder == Holder::Mpi && Time::now() >= patience)
        });
        holder
    }

    pub fn close_trace(&self) {
        self.trace.iter().for_each(|trace| trace.close());
    }

    /// Lets go of everything, in the background. The monitor must have stopped.
    pub fn close(self, deadline: Time) {
        self.monitor.mpi.iter().for_each(|mpi| mpi.set_finalize_hook(None));
        self.host.into_iter().for_each(|host| host.close(deadline));
        self.device.into_iter().for_each(|queue| queue.close(deadline));
    }
}

impl Supervised for Backends {
    fn check(&self) {
        self.host.iter().for_each(|host| host.wake_progress_thread());
        self.device.iter().for_each(|queue| queue.check());
    }

    /// The host's engine sees the failure by itself.
    fn halt(&self) {
        self.device.iter().for_each(|queue| queue.halt());
    }

    fn before_exit(&self) {
        self.trace.iter().for_each(|trace| trace.clone().close_in_background());
    }
}
