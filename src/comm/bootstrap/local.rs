//! What a rank finds out and makes ready alone, between the rounds of create.

use super::agreement::{Facts, GpuFacts, HOST_NAME_BYTES, NcclFacts, Readiness};
use super::shared_memory::SharedMemory;
use crate::comm::settings::Settings;
use crate::control::{Listener, LocalSocket, interface};
use crate::error::{Error, Result};
use crate::exec::{Libraries, Trace};
use crate::gpu::nccl::{Nccl, NcclFeatures, Version};
use crate::gpu::{Context, Driver, NcclVariables};
use crate::model::{Identity, Member, MemoryKind, Token, Topology, Transport};
use crate::monitor::Sockets;
use crate::mpi::{Callbacks, Mpi};
use crate::os::identity;
use crate::route::{RouteKind, Routing};
use crate::{hash, text};
use std::sync::Arc;

fn host_key(overridden: Option<String>) -> u64 {
    hash::bytes(overridden.unwrap_or_else(identity::host_identity).as_bytes())
}

fn nccl_facts(version: Version, variables: &NcclVariables) -> NcclFacts {
    NcclFacts {
        version,
        host: host_key(variables.text("NCCL_HOSTID")),
        may_share_gpu: variables.number("NCCL_MULTI_RANK_GPU_ENABLE").is_some_and(|value| value != 0),
        features: NcclFeatures {
            mixes_graphs: variables.number("NCCL_GRAPH_MIXING_SUPPORT") != Some(0),
            shares_abort_flag: variables.number("NCCL_COMM_SPLIT_SHARE_RESOURCES").is_none_or(|value| value == 1),
            registers_in_graphs: variables.number("NCCL_GRAPH_REGISTER") != Some(0),
            registers_plain_memory: variables.number("NCCL_LEGACY_CUDA_REGISTER").is_some_and(|value| value != 0),
        },
    }
}

/// What a rank can find out alone.
pub struct LocalFacts {
    pub settings: Settings,
    pub context: Option<Arc<Context>>,
    pub mpi: Option<Arc<Mpi>>,
    pub facts: Facts,
    pub random: [u64; Token::WORDS],
}

impl LocalFacts {
    pub fn probe(settings: Settings, callbacks: Option<Callbacks>) -> Result<LocalFacts> {
        let wants_gpu = match settings.transport {
            Some(Transport::Host) => false,
            Some(Transport::Nccl | Transport::Ipc) => true,
            Some(Transport::Mpi) | None => {
                settings.device.is_some() || Driver::in_use()?.is_some_and(Driver::has_current_context)
            }
        };
        let context = wants_gpu.then(|| Context::select(settings.device)).transpose()?;
        let unrandom = |cause| Error::system("read /dev/urandom", cause);
        let (process, thread) = (identity::process_identity().map_err(unrandom)?, identity::thread_identity());
        let member = Member {
            identity: Identity { host: host_key(settings.host_id.clone()), process, thread },
            host_name: text::clipped(&identity::host_name(), HOST_NAME_BYTES).into(),
            pid: std::process::id(),
            world_rank: settings.world_rank,
            pid_namespace: identity::namespace("pid"),
            address: None,
        };
        let facts = Facts {
            member,
            asked_for: settings.transport,
            mpi: callbacks.map(|callbacks| callbacks.thread_level),
            gpu: context.as_ref().map(|context| &context.facts).map(|gpu| GpuFacts {
                uuid: gpu.uuid,
                bus_id: gpu.bus_id,
                is_primary_context: gpu.is_primary,
            }),
        };
        let random = identity::random_words().map_err(unrandom)?;
        Ok(LocalFacts { settings, context, mpi: callbacks.map(Mpi::new).transpose()?, facts, random })
    }

    pub fn describe(&self, topology: &Topology, routing: Routing, libraries: &Libraries) -> String {
        let pid = self.facts.member.pid;
        let mut text = format!(
            "{}: host {}, pid {pid}, transport {}",
            topology.heading(None),
            identity::host_name(),
            routing.transport.name()
        );
        if routing.transport == Transport::Mpi {
            text += &format!(" ({})", routing.describe());
        }
        if let Some(gpu) = self.context.as_ref().map(|context| &context.facts) {
            let [domain_high, domain_low, bus, device] = gpu.bus_id.to_be_bytes();
            text += &format!(
                ", GPU {} ({}, {domain_high:02x}{domain_low:02x}:{bus:02x}:{device:02x})",
                gpu.ordinal, gpu.name
            );
            text += &format!(", driver for CUDA {}.{}", gpu.driver_version / 1000, gpu.driver_version % 1000 / 10);
        }
        if let Some(nccl) = &libraries.nccl {
            text += &format!(", NCCL {}", nccl.version);
        }
        text.extend(topology.member(topology.rank).address.map(|address| format!(", control link {address}")));
        text
    }
}

/// What a rank makes ready once the transport is known.
pub struct HostResources {
    pub libraries: Libraries,
    nccl: NcclFacts,
    pub sockets: Sockets,
    pub shared_memory: SharedMemory,
    pub trace: Option<Trace>,
}

impl HostResources {
    pub fn new(local: &LocalFacts, routing: Routing, topology: &Topology) -> Result<HostResources> {
        let (settings, is_one_host) = (&local.settings, topology.is_one_host());
        let uses_nccl = routing.uses(MemoryKind::Device, RouteKind::Nccl);
        let nccl = uses_nccl.then(|| Nccl::load(settings.nccl_library.as_deref())).transpose()?;
        let variables = nccl.as_ref().map(|nccl| NcclVariables::read(nccl.version));
        let pattern = settings.interface.clone().or_else(|| variables.as_ref()?.socket_interface());
        let listener = (!is_one_host).then(|| Listener::open(interface::address(pattern.as_deref())?));
        Ok(HostResources {
            nccl: nccl
                .as_ref()
                .zip(variables)
                .map(|(nccl, variables)| nccl_facts(nccl.version, &variables))
                .unwrap_or_default(),
            libraries: Libraries {
                context: local.context.clone(),
                nccl,
                is_direct_off: settings.is_direct_off,
                ..Libraries::default()
            },
            sockets: Sockets { listener: listener.transpose()?, local: LocalSocket::open(topology)? },
            shared_memory: SharedMemory::prepare(topology, routing)?,
            trace: settings.trace.as_deref().map(|path| Trace::open(path, topology)).transpose()?,
        })
    }

    pub fn readiness(&self) -> Readiness {
        Readiness { address: self.sockets.listener.as_ref().and_then(|listener| listener.address), nccl: self.nccl }
    }
}
