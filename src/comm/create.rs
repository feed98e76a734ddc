//! Brings a communicator up in steps. After each, the ranks agree whether it worked everywhere.

use super::agreement::{self, Facts, Gpu, Readiness};
use super::roll_call::Claim;
use super::rounds::{Allreduce, Complaint, Rounds};
use super::settings::{self, Config, Settings, process_environment};
use super::trace::Trace;
use super::{Communicator, Machinery};
use crate::clock::{self, Timeout};
use crate::error::{Code, Error, Result, catching};
use crate::gpu::nccl::Nccl;
use crate::gpu::{Context, Driver};
use crate::health::{self, Health, Identity, Listeners, Member, Roster, Token};
use crate::os::handover::{self, Mailbox};
use crate::os::segment::Segment;
use crate::os::{identity, net};
use crate::transport::{self, Kind, Parts};
use crate::{hash, logging};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

/// `config` holds the error if the caller's arguments were bad: this rank must still take part, to say so.
pub fn create(rank: i32, size: i32, allreduce: Allreduce, config: Result<Config>) -> Result<Communicator> {
    let environment = &process_environment;
    logging::set_level(settings::log_level(environment).unwrap_or(log::LevelFilter::Warn));
    let readable = config.clone().unwrap_or_default();
    let timeout = readable.timeout(environment).or_else(|_| Config::default().timeout(environment));
    let mut rounds = Rounds::new(allreduce, Claim::new(rank, size), timeout.unwrap_or(Timeout::DEFAULT));

    let mut machinery = None;
    let settings = config.and_then(|config| config.settings(environment));
    bring_up(&mut rounds, settings, &mut machinery).inspect_err(|error| {
        if let Some(machinery) = machinery.take() {
            // Peers whose own callback succeeded have no other way to learn of it.
            machinery.health.report_error(error.clone());
            machinery.tear_down(rounds.timeout.deadline());
        }
        let exits = readable.exits_on_failure(environment) == Ok(true);
        let prints = rank == 0 || rounds.has_callback_failed;
        if prints {
            health::print_failure(&error.clone().within("gpuwire_create"), exits);
        }
        if exits {
            health::exit_after_failure(prints);
        }
    })
}

fn attempt<T>(step: impl FnOnce() -> Result<T>) -> std::result::Result<T, Complaint> {
    catching(step).map_err(Complaint::from)
}

/// Like `attempt`, once there is a control channel: a failure also ends the peers' wait for this rank.
fn attempt_together<T>(health: &Health, step: impl FnOnce() -> Result<T>) -> std::result::Result<T, Complaint> {
    catching(step).map_err(|error| {
        health.report_error(error.clone());
        match health.cause() {
            // Whoever is still in a step when one rank runs out of time in it has run out of time too.
            Some((cause, origin))
                if origin == health.roster.rank && cause.code != Code::Peer || cause.code == Code::Timeout =>
            {
                cause.into()
            }
            _ => Complaint { error, is_hearsay: true },
        }
    })
}

/// Leaves in `machinery` whatever must be torn down if it fails.
fn bring_up(
    rounds: &mut Rounds,
    settings: Result<Settings>,
    machinery: &mut Option<Machinery>,
) -> Result<Communicator> {
    rounds.roll_call()?;
    let (rank, size, timeout) = (rounds.rank(), rounds.size(), rounds.timeout);

    let local = attempt(|| Local::probe(settings?));
    let (local, words) = rounds.agree(local, size * Facts::WORDS + Token::WORDS, |local, words| {
        words[rank as usize * Facts::WORDS..][..Facts::WORDS].copy_from_slice(&local.facts.words());
        words[size * Facts::WORDS..].copy_from_slice(&local.random);
    })?;
    let (facts, token) = words.split_at(size * Facts::WORDS);
    let facts: Vec<_> = facts.as_chunks().0.iter().map(Facts::from_words).collect();
    let kind = agreement::choose_transport(&facts)?;
    let members = facts.iter().map(|facts| facts.member.clone()).collect();
    let mut roster = Roster::new(rank, members, Token(std::array::from_fn(|at| token[at])));

    let prepared = attempt(|| Prepared::new(&local, kind, &roster));
    let (prepared, words) = rounds.agree(prepared, size * Readiness::WORDS, |prepared, words| {
        words[rank as usize * Readiness::WORDS..][..Readiness::WORDS].copy_from_slice(&prepared.readiness().words());
    })?;
    let readiness: Vec<_> = words.as_chunks().0.iter().map(Readiness::from_words).collect();
    if kind == Kind::Nccl {
        agreement::check_nccl(&facts, &Vec::from_iter(readiness.iter().map(|ready| ready.nccl)))?;
    }
    roster.members.iter_mut().zip(readiness).for_each(|(member, ready)| member.address = ready.address);

    let description = local.describe(&roster, kind, &prepared.parts);
    let Prepared { parts, listeners, source, trace } = prepared;
    let started = attempt(|| {
        let segment = source.share(&roster, kind, timeout)?;
        Health::start(roster, segment, listeners, timeout, local.settings.exits_on_failure)
    });
    let opened = started.and_then(|health| {
        let machinery = machinery.insert(Machinery { health: health.clone(), transport: None, threads: Vec::new() });
        attempt_together(&health, || {
            let deadline = timeout.step_deadline();
            let transport = transport::open(parts, &health, &mut machinery.threads, deadline)?;
            machinery.transport = Some(transport.clone());
            health.await_links(deadline).map(|()| (health.clone(), transport))
        })
    });
    let ((health, transport), _) = rounds.agree(opened, 0, |_, _| {})?;

    // Only now is NCCL's id made: one that is never used leaks a thread and a socket.
    let count = kind.offer_words(size);
    if count > 0 {
        let mut offer = vec![0; count];
        let offered = attempt(|| transport.offer(&mut offer, timeout.step_deadline()));
        let ((), offers) = rounds.agree(offered, count, |(), words| words.copy_from_slice(&offer))?;
        rounds.agree(
            attempt_together(&health, || transport.connect(&offers, timeout.step_deadline())),
            0,
            |(), _| {},
        )?;
    }
    health.open();
    log::info!("{description}");
    let device = local.context.as_ref().map(|context| context.facts.ordinal);
    Ok(Communicator::new(
        machinery.take().expect("set above"),
        transport,
        kind,
        device,
        description,
        &local.settings,
        trace,
    ))
}

/// What a rank can find out alone.
struct Local {
    settings: Settings,
    context: Option<Arc<Context>>,
    facts: Facts,
    random: [u64; Token::WORDS],
}

impl Local {
    fn probe(settings: Settings) -> Result<Local> {
        let wants_gpu = match settings.transport {
            Some(kind) => kind != Kind::Host,
            None => settings.device.is_some() || Driver::in_use()?.is_some_and(Driver::has_current_context),
        };
        let context = wants_gpu.then(|| Context::select(settings.device)).transpose()?;
        let host =
            |overridden: Option<String>| hash::bytes(overridden.unwrap_or_else(identity::host_identity).as_bytes());
        let identity = Identity {
            host: host(settings.host_id.clone()),
            process: identity::process_identity(),
            thread: identity::thread_identity(),
        };
        let facts = Facts {
            member: Member { identity, host_name: identity::host_name(), address: None },
            asked_for: settings.transport,
            gpu: context.as_ref().map(|context| &context.facts).map(|gpu| Gpu {
                uuid: gpu.uuid,
                bus_id: gpu.bus_id,
                is_primary_context: gpu.is_primary,
            }),
            nccl_host: host(process_environment("NCCL_HOSTID")),
            nccl_may_share_gpu: process_environment("NCCL_MULTI_RANK_GPU_ENABLE").is_some_and(|value| value != "0"),
        };
        let random = identity::random_words().map_err(|cause| Error::system("read /dev/urandom", cause))?;
        Ok(Local { settings, context, facts, random })
    }

    fn describe(&self, roster: &Roster, kind: Kind, parts: &Parts) -> String {
        let (member, pid) = (&self.facts.member, std::process::id());
        let mut text = format!(
            "rank {} of {}: host {}, pid {pid}, transport {}",
            roster.rank,
            roster.size(),
            member.host_name,
            kind.name()
        );
        if let Some(gpu) = self.context.as_ref().map(|context| &context.facts) {
            let [domain_high, domain_low, bus, device] = gpu.bus_id.to_be_bytes();
            text += &format!(
                ", GPU {} ({}, {domain_high:02x}{domain_low:02x}:{bus:02x}:{device:02x})",
                gpu.ordinal, gpu.name
            );
            text += &format!(", driver for CUDA {}.{}", gpu.driver_version / 1000, gpu.driver_version % 1000 / 10);
        }
        if let Parts::Nccl(_, nccl) = parts {
            text += &format!(", NCCL {}", nccl.version);
        }
        text.extend(roster.members[roster.rank as usize].address.map(|address| format!(", control link {address}")));
        text
    }
}

/// What a rank makes ready once the transport is known.
struct Prepared {
    parts: Parts,
    listeners: Listeners,
    source: SegmentSource,
    trace: Option<Trace>,
}

impl Prepared {
    fn new(local: &Local, kind: Kind, roster: &Roster) -> Result<Prepared> {
        let settings = &local.settings;
        let parts = match (kind, local.context.clone()) {
            (Kind::Nccl, Some(context)) => Parts::Nccl(context, Nccl::load(settings.nccl_library.as_deref())?),
            (Kind::Ipc, Some(context)) => Parts::Ipc(context),
            _ => Parts::Host,
        };
        let interface =
            roster.spans_hosts().then(|| health::interface::address(settings.interface.as_deref())).transpose()?;
        Ok(Prepared {
            parts,
            listeners: Listeners::open(&roster.token, roster.rank, interface)?,
            source: SegmentSource::new(roster, kind)
                .map_err(|cause| Error::system("make the host's shared memory", cause))?,
            trace: settings.trace.as_deref().map(|path| Trace::open(path, roster)).transpose()?,
        })
    }

    fn readiness(&self) -> Readiness {
        let nccl = if let Parts::Nccl(_, nccl) = &self.parts { nccl.version } else { Default::default() };
        Readiness { address: self.listeners.address, nccl }
    }
}

/// The lowest rank of a host makes its shared segment, and hands it to the others.
enum SegmentSource {
    Own(OwnedFd),
    Awaited(Mailbox),
}

impl SegmentSource {
    fn new(roster: &Roster, kind: Kind) -> std::io::Result<SegmentSource> {
        if roster.seated[0] == roster.rank {
            Segment::create_file(kind.segment_bytes(roster.seated.len())).map(SegmentSource::Own)
        } else {
            Mailbox::open(&net::local_address(&roster.token.socket_name("segment", roster.rank))?)
                .map(SegmentSource::Awaited)
        }
    }

    fn share(self, roster: &Roster, kind: Kind, timeout: Timeout) -> Result<Arc<Segment>> {
        let (secret, deadline) = (roster.token.challenge(), timeout.step_deadline());
        let file = match self {
            SegmentSource::Own(file) => {
                for &rank in &roster.seated[1..] {
                    let mut sent = Ok(());
                    clock::poll_until(deadline, || {
                        let address = net::local_address(&roster.token.socket_name("segment", rank));
                        sent = address.and_then(|address| handover::send(file.as_fd(), &secret, &address));
                        !sent.as_ref().is_err_and(net::is_transient)
                    });
                    let doing = format!(
                        "hand shared memory to {}, which has the same host identity (GPUWIRE_HOST_ID)",
                        roster.introduce(rank)
                    );
                    sent.map_err(|cause| Error::system(&doing, cause))?;
                }
                file
            }
            SegmentSource::Awaited(mailbox) => {
                let file = mailbox
                    .receive(&secret, deadline)
                    .map_err(|cause| Error::system("receive shared memory", cause))?;
                file.ok_or_else(|| {
                    let maker = roster.seated[0];
                    Error::new(Code::Timeout, format!("no shared memory came from {}", roster.introduce(maker)))
                        .blaming(maker)
                })?
            }
        };
        let bytes = kind.segment_bytes(roster.seated.len());
        Segment::map(file.as_fd(), bytes)
            .map(Arc::new)
            .map_err(|cause| Error::system(&format!("map {bytes} bytes of shared memory"), cause))
    }
}
