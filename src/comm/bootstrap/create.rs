//! Brings a communicator up in steps. After each, the ranks agree whether it worked everywhere.

use super::agreement::{self, Facts, Readiness};
use super::handshake::Claim;
use super::local::{HostResources, LocalFacts};
use super::rounds::{Allreduce, Rounds, StepError, decode, encode};
use crate::Rank;
use crate::clock::Timeout;
use crate::comm::background::Background;
use crate::comm::communicator::Communicator;
use crate::comm::settings::{self, Config, process_environment};
use crate::error::{Code, Error, Result, catching};
use crate::exec::Backends;
use crate::logging::{self, KeepWriter};
use crate::model::{MemoryKind, Token, Topology, Transport};
use crate::monitor::{self, Monitor, MonitorSettings};
use crate::route::{RouteKind, Routing};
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

    bring_up(&mut rounds, config).map_err(|error| {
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

fn bring_up(rounds: &mut Rounds, config: Result<Config>) -> Result<Communicator> {
    rounds.handshake()?;
    rounds.are_ranks_sound = true;
    let (rank, size) = (rounds.rank(), rounds.size());

    let local =
        attempt(|| config.and_then(|config| LocalFacts::probe(config.settings(&process_environment)?, config.mpi)));
    let (local, words) = rounds.agree(local, size * Facts::WORDS + Token::WORDS, |local, words| {
        encode(&local.facts, &mut words[rank as usize * Facts::WORDS..][..Facts::WORDS]);
        words[size * Facts::WORDS..].copy_from_slice(&local.random);
    })?;
    let (facts, token) = words.split_at(size * Facts::WORDS);
    let mut facts = facts.chunks(Facts::WORDS).map(decode).collect::<Result<Vec<Facts>>>()?;
    agreement::drop_needless_world_ranks(&mut facts);
    let routings = agreement::choose_routings(&facts)?;

    let mut setbacks: Vec<(Routing, Error)> = Vec::new();
    let mut token = Token(std::array::from_fn(|at| token[at]));
    for routing in routings {
        let mut start = Start { routing, local: &local, facts: &facts, background: None, may_fall_back: false };
        let error = match start.run(rounds, token) {
            Ok(communicator) => {
                warn_of_fallback(&setbacks, routing, rank);
                return Ok(communicator);
            }
            Err(error) => error,
        };
        if let Some(background) = start.background {
            // Peers whose own callback succeeded have no other way to learn of it.
            background.monitor.report_error(error.clone());
            background.tear_down(rounds.timeout.deadline());
        }
        setbacks.push((routing, error));
        if !start.may_fall_back || rounds.has_callback_failed {
            break;
        }
        token = token.renewed();
    }
    if !rounds.has_callback_failed {
        local.mpi.iter().for_each(|mpi| mpi.retire_duplicate());
    }
    Err(setbacks.pop().expect("there is a routing to try").1)
}

fn warn_of_fallback(setbacks: &[(Routing, Error)], chosen: Routing, rank: Rank) {
    let explain = |(routing, error): &(Routing, Error)| {
        let route = if routing.transport == Transport::Nccl { "NCCL" } else { "the direct route" };
        format!("{route} could not start: {}", error.text.replace("\n  ", "; ").replace('\n', " "))
    };
    if rank == 0 && !setbacks.is_empty() {
        let (routes, causes) = (chosen.describe(), Vec::from_iter(setbacks.iter().map(explain)).join("; and "));
        log::warn!("gpuwire_create: warning: falling back on the mpi transport ({routes}), because {causes}");
    }
}

/// One attempt to start a routing.
struct Start<'a> {
    routing: Routing,
    local: &'a LocalFacts,
    facts: &'a [Facts],
    /// Whatever must be torn down if it fails.
    background: Option<Background>,
    /// It has failed for a cause that another routing may not have. The same on every rank.
    may_fall_back: bool,
}

impl Start<'_> {
    fn run(&mut self, rounds: &mut Rounds, token: Token) -> Result<Communicator> {
        let (Start { routing, local, facts, .. }, rank, size, timeout) =
            (&*self, rounds.rank(), rounds.size(), rounds.timeout);
        let (routing, local, facts) = (*routing, *local, *facts);
        let mut topology = Topology::new(rank, facts.iter().map(|facts| facts.member.clone()).collect(), token);

        let needed_mpi = local.mpi.as_ref().filter(|_| routing.uses(MemoryKind::Host, RouteKind::Mpi));
        let resources = catching(|| needed_mpi.map_or(Ok(()), |mpi| mpi.duplicate(timeout)))
            .map_err(|error| StepError { is_secondary: error.code == Code::Timeout, error })
            .and_then(|()| attempt(|| HostResources::new(local, routing, &topology)));
        let (mut resources, words) = rounds
            .agree(resources, size * Readiness::WORDS, |resources, words| {
                encode(&resources.readiness(), &mut words[rank as usize * Readiness::WORDS..][..Readiness::WORDS]);
            })
            .inspect_err(|error| self.may_fall_back = error.code == Code::Unsupported)?;
        let readiness = words.chunks(Readiness::WORDS).map(decode).collect::<Result<Vec<Readiness>>>()?;
        if resources.libraries.nccl.is_some() {
            let nccl = Vec::from_iter(readiness.iter().map(|ready| ready.nccl));
            agreement::check_nccl(facts, &nccl).inspect_err(|_| self.may_fall_back = true)?;
            resources.libraries.nccl_features = agreement::nccl_features(&nccl);
        }
        Arc::make_mut(&mut topology.members)
            .iter_mut()
            .zip(readiness)
            .for_each(|(member, ready)| member.address = ready.address);

        let description = local.describe(&topology, routing, &resources.libraries);
        let HostResources { libraries, sockets, shared_memory, trace, .. } = resources;
        let started = attempt(|| {
            let (monitors_part, routes_part) =
                shared_memory.share(&topology, local.mpi.as_deref(), timeout.step_deadline())?;
            let settings =
                MonitorSettings { timeout, exits_on_failure: local.settings.exits_on_failure, mpi: local.mpi.clone() };
            Ok((monitor::start(Arc::new(topology), monitors_part, sockets, settings)?, routes_part))
        });
        let opened = started.and_then(|((monitor, monitor_thread), shared)| {
            let background = self.background.insert(Background {
                monitor: monitor.clone(),
                monitor_thread,
                backends: None,
                threads: Vec::new(),
                shared_memory: shared.clone(),
            });
            attempt_together(&monitor, || {
                let deadline = timeout.step_deadline();
                let opened =
                    Backends::open(&monitor, routing, (libraries, shared, trace), &mut background.threads, deadline)?;
                background.backends = Some(opened.0.clone());
                monitor.await_links(deadline).map(|()| opened)
            })
        });
        let ((backends, exchanges), _) = rounds.agree(opened, 0, |_, _| {})?;

        self.may_fall_back = true;
        // Only now is NCCL's id made: one that is never used leaks a thread and a socket.
        for exchange in exchanges {
            let mut own_part = vec![0; exchange.words()];
            let published = attempt(|| exchange.clone().publish(&mut own_part, timeout.step_deadline()));
            let ((), words) = rounds.agree(published, own_part.len(), |(), words| words.copy_from_slice(&own_part))?;
            let connected = attempt_together(&backends.monitor, || exchange.connect(&words, timeout.step_deadline()));
            rounds.agree(connected, 0, |(), _| {})?;
        }
        backends.monitor.open();
        if facts.iter().all(|facts| facts.mpi.is_some()) {
            backends.monitor.await_last_round();
        }
        local
            .mpi
            .iter()
            .filter(|_| routing.transport != Transport::Mpi)
            .for_each(|mpi| mpi.stop_relying_on_serialization());
        log::info!("{description}");
        let device = local.context.as_ref().map(|context| context.facts.ordinal);
        Ok(Communicator::new(
            self.background.take().expect("set above"),
            backends,
            &local.settings,
            device,
            description,
        ))
    }
}
