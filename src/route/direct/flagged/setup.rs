//! The steps of create that connect the route. Whatever goes wrong for a pair only leaves that pair to another route.

use super::exchange::Placement;
use super::probe::probe;
use super::route::{Flagged, Inboxes};
use super::selection::Agreed;
use crate::clock::{self, Time};
use crate::error::{Error, Result};
use crate::gpu::SharedMapping;
use crate::gpu::flagged::{HEAD_WORDS, LINK_WORDS};
use crate::gpu::kernel::MAX_SIGNALLED_RANKS;
use crate::model::{LocalRank, Topology};
use crate::os::fork::CloseOnFork;
use crate::os::{handover, net};
use crate::route::device::await_setup;
use crate::route::interface::{AddressExchange, Planning};
use crate::sync::lock;
use crate::timing::PROBE_PATIENCE;
use crate::{Rank, hash, text};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex};

const SOCKET_ROLE: &str = "inbox";
const MAX_BLOCKS: u32 = 32;

/// Bits of what a rank offers. The others are a hash of its GPU's UUID.
const HAS_INBOX: u64 = 1;
const SPINS_BESIDE_OTHERS: u64 = 2;
const GPU: u64 = !3;

#[derive(Clone, Copy, PartialEq)]
pub enum FlaggedUse {
    Never,
    /// Only for replays if ranks take turns on a GPU, where a kernel that spins uses up its whole turn.
    SideBySide,
    /// For when the other route's kernels spin too.
    Always,
}

#[derive(Clone, Copy)]
enum Step {
    Map,
    Probe,
    Agree,
}

struct Offer {
    inbox: SharedMapping,
    descriptor: OwnedFd,
    socket: CloseOnFork<UnixDatagram>,
}

#[derive(Default)]
struct State {
    offer: Option<Offer>,
    /// A bit for each local rank with which the last step has worked here.
    peers: u64,
    runs_side_by_side: bool,
}

pub struct FlaggedSetup {
    step: Step,
    usage: FlaggedUse,
    state: Arc<Mutex<State>>,
    route: Arc<Flagged>,
}

/// The peers for which this rank's word has a bit, and whose words have one for this rank.
fn mutual_peers(topology: &Topology, words: &[u64]) -> Vec<(LocalRank, Rank)> {
    let lists =
        |rank: Rank, local: LocalRank| words[rank as usize].checked_shr(local.index() as u32).unwrap_or(0) & 1 != 0;
    topology
        .local_peers()
        .filter(|&(local, peer)| lists(topology.rank, local) && lists(peer, topology.local_rank))
        .collect()
}

impl FlaggedSetup {
    pub fn steps(route: &Arc<Flagged>, usage: FlaggedUse) -> [FlaggedSetup; 3] {
        let state = Arc::<Mutex<State>>::default();
        [Step::Map, Step::Probe, Step::Agree].map(|step| FlaggedSetup {
            step,
            usage,
            state: state.clone(),
            route: route.clone(),
        })
    }

    fn topology(&self) -> &Topology {
        &self.route.device.monitor.topology
    }

    fn do_without(&self, whom: &str, error: &Error) {
        log::info!("rank {}: no flagged stores with {whom}: {}", self.topology().rank, error.text);
    }

    /// Only for our threads.
    fn make_offer(&self) -> Result<Offer> {
        let (device, topology) = (&self.route.device, self.topology());
        let socket = net::local_datagram_socket(&topology.token.socket_name(SOCKET_ROLE, topology.rank))
            .map_err(|cause| Error::system("open a socket", cause))?;
        let (inbox, descriptor) = SharedMapping::create(&device.context, self.route.peers.layout.bytes())?;
        device.context.with(|| inbox.zero(device.own.stream).and_then(|()| device.sync_own_stream()))?;
        Ok(Offer { inbox, descriptor, socket })
    }

    /// Hands this rank's descriptor to the peers, and gives `arrived` each of theirs. A socket holds only a few at once.
    fn swap_descriptors(
        &self,
        offer: &Offer,
        peers: Vec<Rank>,
        deadline: Time,
        mut arrived: impl FnMut(Rank, OwnedFd),
    ) {
        let (topology, secret) = (self.topology(), self.topology().token.challenge());
        let (mut unsent, mut awaited) = (peers.clone(), peers);
        clock::poll_until(deadline, || {
            unsent.retain(|&peer| {
                let name = topology.token.socket_name(SOCKET_ROLE, peer);
                handover::send(offer.descriptor.as_fd(), topology.rank, &secret, &name)
                    .is_err_and(|cause| net::is_transient(&cause))
            });
            while let Ok(Some((peer, descriptor))) = handover::receive(&offer.socket, &secret) {
                if let Some(at) = awaited.iter().position(|&awaited| awaited == peer) {
                    arrived(awaited.swap_remove(at), descriptor);
                }
            }
            unsent.is_empty() && awaited.is_empty() || self.route.device.monitor.is_failing()
        });
    }

    /// Only for our threads.
    fn map(&self, offers: &[u64], deadline: Time) -> Result<()> {
        let (device, topology, layout) = (&self.route.device, self.topology(), self.route.peers.layout);
        let Some(offer) = lock(&self.state).offer.take() else { return Ok(()) };
        let offer_of = |rank: Rank| offers[rank as usize];
        let ranks_on_gpu_of =
            |rank| topology.local_ranks().filter(|&(_, other)| (offer_of(other) ^ offer_of(rank)) & GPU == 0).count();
        let may_spin = |(_, rank)| offer_of(rank) & SPINS_BESIDE_OTHERS != 0 || ranks_on_gpu_of(rank) == 1;
        lock(&self.state).runs_side_by_side = topology.local_ranks().all(may_spin);
        let peers = topology.local_peers().map(|(_, peer)| peer).filter(|&peer| offer_of(peer) & HAS_INBOX != 0);
        let (mut heads, mut mappings, mut mapped) =
            ([(0, [0; HEAD_WORDS]), (layout.second_offset(), [0; HEAD_WORDS])], Vec::new(), 0);
        let patience = Time::now() + (PROBE_PATIENCE * topology.local_size() as u32).min((deadline - Time::now()) / 2);
        self.swap_descriptors(&offer, peers.collect(), patience, |peer, descriptor| {
            let local = topology.local(peer).expect("only local peers are awaited");
            match SharedMapping::import(&device.context, descriptor.as_fd(), layout.bytes()) {
                Ok(mapping) => {
                    for (offset, head) in &mut heads {
                        let own = (topology.local_rank, offer.inbox.address + *offset);
                        let link = layout.link(own, (local, mapping.address + *offset));
                        head[LINK_WORDS * local.index()..][..LINK_WORDS].copy_from_slice(&link.words());
                    }
                    mappings.push(mapping);
                    mapped |= 1 << local.index();
                }
                Err(error) => self.do_without(&format!("rank {peer}"), &error),
            }
        });
        heads.iter().try_for_each(|(offset, head)| device.write_now(offer.inbox.address + offset, head))?;
        let share = device.context.facts.multiprocessors / ranks_on_gpu_of(topology.rank) as u32;
        let placement = Placement { inbox: offer.inbox.address, layout, max_blocks: share.clamp(1, MAX_BLOCKS) };
        mappings.push(offer.inbox);
        self.route.inboxes.get_or_init(|| Inboxes { placement, mappings: Arc::new(device.frees.wrap(mappings)) });
        lock(&self.state).peers = mapped;
        Ok(())
    }

    /// Only for our threads.
    fn probe(&self, mapped: &[u64], deadline: Time) -> Result<()> {
        let (device, peers) = (&self.route.device, mutual_peers(self.topology(), mapped));
        let placement = || self.route.placement(Planning::uncommitted(deadline));
        let passed = if peers.is_empty() { 0 } else { probe(device, placement(), &peers, deadline)? };
        let failed = peers.iter().filter(|(local, _)| passed >> local.index() & 1 == 0).map(|&(_, peer)| peer);
        let failed = Vec::from_iter(failed);
        if !failed.is_empty() && !device.monitor.is_failing() {
            log::warn!(
                "gpuwire_create: warning: a test pattern that {} stored in the GPU memory of {} did not arrive whole and in \
                 time, so small messages between them take a slower route; run gpuwire-check, and look for an IOMMU or PCI ACS between the GPUs",
                text::ranks(&failed),
                self.topology().introduce(self.topology().rank)
            );
        }
        lock(&self.state).peers = passed;
        Ok(())
    }

    fn agree(&self, passed: &[u64]) {
        let topology = self.topology();
        let peers = mutual_peers(topology, passed).iter().fold(0, |peers, (local, _)| peers | 1 << local.index());
        let is_every_pair =
            topology.is_one_host() && passed.iter().all(|word| word.count_ones() + 1 == topology.size());
        let runs_side_by_side = lock(&self.state).runs_side_by_side;
        self.route.peers.agreed.get_or_init(|| Agreed { peers, is_every_pair, runs_side_by_side });
    }

    fn in_background(
        self: &Arc<Self>,
        deadline: Time,
        job: impl FnOnce(&FlaggedSetup) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (device, setup) = (&self.route.device, self.clone());
        let job = device.cleanup.run(move || job(&setup));
        await_setup(&device.monitor, "connecting to the GPUs of this host's other ranks", job, deadline)
    }
}

impl AddressExchange for FlaggedSetup {
    fn words(&self) -> usize {
        self.topology().size() as usize
    }

    fn publish(self: Arc<Self>, words: &mut [u64], deadline: Time) -> Result<()> {
        let (topology, facts) = (self.topology(), &self.route.device.context.facts);
        let Step::Map = self.step else {
            words[topology.rank as usize] = lock(&self.state).peers;
            return Ok(());
        };
        if self.usage != FlaggedUse::Never && (2..=MAX_SIGNALLED_RANKS).contains(&topology.local_size()) {
            self.in_background(deadline, |setup| {
                let offer = setup.make_offer().inspect_err(|error| setup.do_without("any rank", error));
                lock(&setup.state).offer = offer.ok();
                Ok(())
            })?;
        }
        let has_inbox = if lock(&self.state).offer.is_some() { HAS_INBOX } else { 0 };
        let spins = if self.usage != FlaggedUse::SideBySide || facts.is_under_mps { SPINS_BESIDE_OTHERS } else { 0 };
        words[topology.rank as usize] = hash::bytes(&facts.uuid) & GPU | spins | has_inbox;
        Ok(())
    }

    fn connect(self: Arc<Self>, words: &[u64], deadline: Time) -> Result<()> {
        let words = words.to_vec();
        match self.step {
            Step::Map => self.in_background(deadline, move |setup| setup.map(&words, deadline)),
            Step::Probe => self.in_background(deadline, move |setup| setup.probe(&words, deadline)),
            Step::Agree => {
                self.agree(&words);
                Ok(())
            }
        }
    }
}
