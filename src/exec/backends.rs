//! The queues that run operations, one for each kind of memory, with their routes. Any thread may use them.

use super::device::DeviceQueue;
use super::host::HostQueue;
use super::trace::Trace;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::Context;
use crate::gpu::nccl::{Nccl, NcclFeatures};
use crate::model::{MemoryKind, Name, Topology, Transport};
use crate::monitor::{Monitor, Supervised};
use crate::os::segment::SharedRange;
use crate::route::device::Device;
use crate::route::direct::{self, Direct};
use crate::route::nccl::{NcclReducer, NcclRoute, NcclSplit};
use crate::route::shm::{self, Shm};
use crate::route::{AddressExchange, Reducer, RouteKind, Routes, routes_for};
use crate::timing::NCCL_THREAD_LINGER;
use std::sync::Arc;
use std::thread::JoinHandle;

/// What create has loaded for the routes.
#[derive(Default)]
pub struct Libraries {
    pub context: Option<Arc<Context>>,
    pub nccl: Option<Arc<Nccl>>,
    pub nccl_features: NcclFeatures,
}

/// What the routes need of the host's shared memory.
pub struct SharedLayout {
    pub bytes_for_each_channel: usize,
    pub bytes_for_the_host: usize,
}

impl SharedLayout {
    pub fn of(transport: Transport, topology: &Topology) -> SharedLayout {
        let uses = |memory, kind| routes_for(transport, memory, topology.is_one_host()).contains(&kind);
        let ranks = topology.local_size();
        SharedLayout {
            bytes_for_each_channel: if uses(MemoryKind::Host, RouteKind::Shm) { shm::ring_bytes(ranks) } else { 0 },
            bytes_for_the_host: if uses(MemoryKind::Device, RouteKind::Direct) {
                direct::shared_bytes(ranks)
            } else {
                0
            },
        }
    }
}

#[derive(Clone)]
pub struct Backends {
    pub monitor: Arc<Monitor>,
    pub transport: Transport,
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
        transport: Transport,
        (libraries, shared, trace): (Libraries, SharedRange, Option<Trace>),
        threads: &mut Vec<JoinHandle<()>>,
        deadline: Time,
    ) -> Result<(Backends, AddressExchanges)> {
        let topology = &monitor.topology;
        let mut backends =
            Backends { monitor: monitor.clone(), transport, host: None, device: None, trace: trace.map(Arc::new) };
        if routes_for(transport, MemoryKind::Host, topology.is_one_host()).contains(&RouteKind::Shm) {
            let mut routes = Routes::new(topology.clone(), transport, MemoryKind::Host);
            routes.all.push((RouteKind::Shm, Arc::new(Shm::new(monitor.clone()))));
            let host = backends.host.insert(HostQueue::new(monitor, routes));
            // Beside a GPU it carries only barriers and reductions, which are ten times quicker without the GPU.
            if transport.memory() == MemoryKind::Host {
                threads.push(host.start_progress_thread()?);
            }
        }
        let mut exchanges = Vec::new();
        if let Some(context) = libraries.context {
            let nccl = libraries.nccl.map(|library| {
                let (worker, thread) = monitor.start_worker("gpuwire-nccl", NCCL_THREAD_LINGER)?;
                threads.push(thread);
                Ok((library, worker))
            });
            let (nccl, features, topology) = (nccl.transpose()?, libraries.nccl_features, topology.clone());
            let (queue, found) = Device::open(context, monitor, threads, deadline, move |device| {
                let mut routes = Routes::new(topology.clone(), transport, MemoryKind::Device);
                let (mut exchanges, mut reducer): (AddressExchanges, Option<Arc<dyn Reducer>>) = (Vec::new(), None);
                if routes_for(transport, MemoryKind::Device, topology.is_one_host()).contains(&RouteKind::Direct) {
                    let route = Arc::new(Direct::new(&device, &shared)?);
                    routes.all.push((RouteKind::Direct, route.clone()));
                    exchanges.push(route);
                }
                if let Some((library, worker)) = nccl {
                    let route = Arc::new(NcclRoute::new(&device, library, features, worker));
                    reducer = Some(Arc::new(NcclReducer::new(&route)?));
                    routes.all.push((RouteKind::Nccl, route.clone()));
                    exchanges.push(route.clone());
                    exchanges.extend(NcclSplit::new(&route).map(|split| Arc::new(split) as _));
                }
                Ok((Arc::new(DeviceQueue::new(device, routes, reducer)?), exchanges))
            })?;
            (backends.device, exchanges) = (Some(queue), found);
        }
        monitor.supervise(Arc::new(backends.clone()));
        Ok((backends, exchanges))
    }

    pub(super) fn host_queue(&self) -> &HostQueue {
        self.host.as_ref().expect("operations on host memory are planned only where it has routes")
    }

    pub(super) fn device_queue(&self) -> &DeviceQueue {
        self.device.as_ref().expect("operations on device memory are planned only with a GPU")
    }

    /// The GPU through which host memory has to pass, if it has no routes of its own.
    pub fn staging_device(&self) -> Option<Arc<Device>> {
        self.host.is_none().then(|| self.device_queue().device.clone())
    }

    /// The GPU of a route that reduces by itself, and connects for that on first use.
    pub fn reducing_device(&self) -> Option<Arc<Device>> {
        self.device.as_ref().filter(|queue| queue.reducer.is_some()).map(|queue| queue.device.clone())
    }

    /// Moves what it can without waiting.
    pub fn poll(&self) {
        if self.transport.memory() == MemoryKind::Host {
            self.host_queue().poll();
        }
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

    /// Whether nothing touches the caller's buffers any more.
    pub fn is_quiet(&self) -> bool {
        self.host.iter().all(|host| host.is_quiet()) && self.device.iter().all(|queue| queue.device.is_quiet())
    }

    pub fn close_trace(&self) {
        self.trace.iter().for_each(|trace| trace.close());
    }

    /// Lets go of everything, in the background. The monitor must have stopped.
    pub fn close(self, deadline: Time) {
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
