//! Brings a communicator up in steps. After each, the ranks agree whether it worked everywhere.

use super::agreement::{self, Facts, GpuFacts, HOST_NAME_BYTES, NcclFacts, Readiness};
use super::handshake::Claim;
use super::rounds::{Allreduce, Rounds, StepError, decode, encode};
use super::shared_memory::SharedMemory;
use crate::clock::Timeout;
use crate::comm::background::Background;
use crate::comm::communicator::Communicator;
use crate::comm::settings::{self, Config, Settings, process_environment};
use crate::control::{Listener, LocalSocket, interface};
use crate::error::{Code, Error, Result, catching};
use crate::exec::{Backends, Libraries, Trace};
use crate::gpu::nccl::{Nccl, NcclFeatures, Version};
use crate::gpu::{Context, Driver, NcclVariables};
use crate::logging::KeepWriter;
use crate::model::{Identity, Member, MemoryKind, Token, Topology, Transport};
use crate::monitor::{self, Monitor, MonitorSettings, Sockets};
use crate::os::identity;
use crate::route::{RouteKind, routes_for};
use crate::{hash, logging, text};
use std::sync::Arc;

/// `config` holds the error if the caller's arguments were bad: this rank must still take part, to say so.
pub fn create(rank: i32, size: i32, allreduce: Allreduce, config: Result<Config>) -> Result<Communicator> {
    crate::os::stderr::occupy_standard_descriptors();
    let environment = &process_environment;
    logging::set_level(settings::log_level(environment).unwrap_or(log::LevelFilter::Warn));
    let _log_writer = KeepWriter::new();
    let readable = config.clone().unwrap_or_default();
    let timeout = readable.timeout(environment).or_else(|_| Config::default().timeout(environment));
    let mut rounds = Rounds::new(allreduce, Claim::new(rank, size), timeout.unwrap_or(Timeout::DEFAULT));

    let mut background = None;
    let settings = config.and_then(|config| config.settings(environment));
    bring_up(&mut rounds, settings, &mut background).map_err(|error| {
        if let Some(background) = background.take() {
            // Peers whose own callback succeeded have no other way to learn of it.
            background.monitor.report_error(error.clone());
            background.tear_down(rounds.timeout.deadline());
        }
        let exits = readable.exits_on_failure(environment) == Ok(true);
        let prints = rank == 0 || rounds.has_callback_failed;
        let error = error.within("gpuwire_create");
        if prints {
            monitor::print_failure(&error, exits);
        }
        if exits {
            monitor::exit_after_failure(prints);
        }
        // Ranks that are numbered wrongly may have no rank 0 among them.
        Error { is_printed: prints || rounds.are_ranks_sound, ..error }
    })
}

fn attempt<T>(step: impl FnOnce() -> Result<T>) -> std::result::Result<T, StepError> {
    catching(step).map_err(StepError::from)
}

/// Like `attempt`, once there is a control channel: a failure also ends the peers' wait for this rank.
fn attempt_together<T>(monitor: &Monitor, step: impl FnOnce() -> Result<T>) -> std::result::Result<T, StepError> {
    catching(step).map_err(|error| {
        monitor.report_error(error.clone());
        match monitor.cause() {
            // Whoever is still in a step when one rank runs out of time in it has run out of time too.
            Some((cause, origin))
                if origin == monitor.topology.rank && cause.code != Code::Peer || cause.code == Code::Timeout =>
            {
                cause.into()
            }
            _ => StepError { error, is_secondary: true },
        }
    })
}

/// Leaves in `background` whatever must be torn down if it fails.
fn bring_up(
    rounds: &mut Rounds,
    settings: Result<Settings>,
    background: &mut Option<Background>,
) -> Result<Communicator> {
    rounds.handshake()?;
    rounds.are_ranks_sound = true;
    let (rank, size, timeout) = (rounds.rank(), rounds.size(), rounds.timeout);

    let local = attempt(|| LocalFacts::probe(settings?));
    let (local, words) = rounds.agree(local, size * Facts::WORDS + Token::WORDS, |local, words| {
        encode(&local.facts, &mut words[rank as usize * Facts::WORDS..][..Facts::WORDS]);
        words[size * Facts::WORDS..].copy_from_slice(&local.random);
    })?;
    let (facts, token) = words.split_at(size * Facts::WORDS);
    let mut facts = facts.chunks(Facts::WORDS).map(decode).collect::<Result<Vec<Facts>>>()?;
    agreement::drop_needless_world_ranks(&mut facts);
    let transport = agreement::choose_transport(&facts)?;
    let members = facts.iter().map(|facts| facts.member.clone()).collect();
    let mut topology = Topology::new(rank, members, Token(std::array::from_fn(|at| token[at])));

    let resources = attempt(|| HostResources::new(&local, transport, &topology));
    let (mut resources, words) = rounds.agree(resources, size * Readiness::WORDS, |resources, words| {
        encode(&resources.readiness(), &mut words[rank as usize * Readiness::WORDS..][..Readiness::WORDS]);
    })?;
    let readiness = words.chunks(Readiness::WORDS).map(decode).collect::<Result<Vec<Readiness>>>()?;
    if resources.libraries.nccl.is_some() {
        let nccl = Vec::from_iter(readiness.iter().map(|ready| ready.nccl));
        agreement::check_nccl(&facts, &nccl)?;
        resources.libraries.nccl_features = agreement::nccl_features(&nccl);
    }
    Arc::make_mut(&mut topology.members)
        .iter_mut()
        .zip(readiness)
        .for_each(|(member, ready)| member.address = ready.address);

    let description = local.describe(&topology, transport, &resources.libraries);
    let HostResources { libraries, sockets, shared_memory, trace, .. } = resources;
    let started = attempt(|| {
        let (monitors_part, routes_part) = shared_memory.share(&topology, timeout.step_deadline())?;
        let settings = MonitorSettings { timeout, exits_on_failure: local.settings.exits_on_failure };
        Ok((monitor::start(Arc::new(topology), monitors_part, sockets, settings)?, routes_part))
    });
    let opened = started.and_then(|((monitor, monitor_thread), shared)| {
        let background = background.insert(Background {
            monitor: monitor.clone(),
            monitor_thread,
            backends: None,
            threads: Vec::new(),
            shared_memory: shared.clone(),
        });
        attempt_together(&monitor, || {
            let deadline = timeout.step_deadline();
            let opened =
                Backends::open(&monitor, transport, (libraries, shared, trace), &mut background.threads, deadline)?;
            background.backends = Some(opened.0.clone());
            monitor.await_links(deadline).map(|()| opened)
        })
    });
    let ((backends, exchanges), _) = rounds.agree(opened, 0, |_, _| {})?;

    // Only now is NCCL's id made: one that is never used leaks a thread and a socket.
    for exchange in exchanges {
        let mut own_part = vec![0; exchange.words()];
        let published = attempt(|| exchange.publish(&mut own_part, timeout.step_deadline()));
        let ((), words) = rounds.agree(published, own_part.len(), |(), words| words.copy_from_slice(&own_part))?;
        let connected = attempt_together(&backends.monitor, || exchange.connect(&words, timeout.step_deadline()));
        rounds.agree(connected, 0, |(), _| {})?;
    }
    backends.monitor.open();
    log::info!("{description}");
    let device = local.context.as_ref().map(|context| context.facts.ordinal);
    Ok(Communicator::new(background.take().expect("set above"), backends, &local.settings, device, description))
}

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
        },
    }
}

/// What a rank can find out alone.
struct LocalFacts {
    settings: Settings,
    context: Option<Arc<Context>>,
    facts: Facts,
    random: [u64; Token::WORDS],
}

impl LocalFacts {
    fn probe(settings: Settings) -> Result<LocalFacts> {
        let wants_gpu = match settings.transport {
            Some(transport) => transport.memory() == MemoryKind::Device,
            None => settings.device.is_some() || Driver::in_use()?.is_some_and(Driver::has_current_context),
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
            gpu: context.as_ref().map(|context| &context.facts).map(|gpu| GpuFacts {
                uuid: gpu.uuid,
                bus_id: gpu.bus_id,
                is_primary_context: gpu.is_primary,
            }),
        };
        let random = identity::random_words().map_err(unrandom)?;
        Ok(LocalFacts { settings, context, facts, random })
    }

    fn describe(&self, topology: &Topology, transport: Transport, libraries: &Libraries) -> String {
        let pid = self.facts.member.pid;
        let mut text = format!(
            "{}: host {}, pid {pid}, transport {}",
            topology.heading(None),
            identity::host_name(),
            transport.name()
        );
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
struct HostResources {
    libraries: Libraries,
    nccl: NcclFacts,
    sockets: Sockets,
    shared_memory: SharedMemory,
    trace: Option<Trace>,
}

impl HostResources {
    fn new(local: &LocalFacts, transport: Transport, topology: &Topology) -> Result<HostResources> {
        let (settings, is_one_host) = (&local.settings, topology.is_one_host());
        let uses_nccl = routes_for(transport, MemoryKind::Device, is_one_host).contains(&RouteKind::Nccl);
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
            libraries: Libraries { context: local.context.clone(), nccl, ..Libraries::default() },
            sockets: Sockets { listener: listener.transpose()?, local: LocalSocket::open(topology)? },
            shared_memory: SharedMemory::prepare(topology, transport)?,
            trace: settings.trace.as_deref().map(|path| Trace::open(path, topology)).transpose()?,
        })
    }

    fn readiness(&self) -> Readiness {
        Readiness { address: self.sockets.listener.as_ref().and_then(|listener| listener.address), nccl: self.nccl }
    }
}
