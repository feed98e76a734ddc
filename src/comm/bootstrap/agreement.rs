//! The decisions of create. Every rank makes them from the same words, and so reaches the same verdict.

use crate::error::{Error, Result};
use crate::gpu::nccl::{NcclFeatures, Version};
use crate::model::{Member, MemoryKind, Transport};
use crate::mpi::ThreadLevel;
use crate::route::{MpiReach, Routing};
use crate::{Rank, text};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::hash::Hash;
use std::net::SocketAddr;

/// Longer names are cut.
pub const HOST_NAME_BYTES: usize = 40;
const WITH_MPI: &str =
    "; create it from an MPI communicator, in a program built with the headers of gpuwire 1.1 or later";
const OR_WITH_MPI: &str = ", or let MPI carry the data: create it from an MPI communicator on every rank, in a program \
                           built with the headers of gpuwire 1.1 or later";
const SHARES_GPUS_FROM: Version = Version(23003);
const TELLS_SLICES_APART_FROM: Version = Version(23005);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuFacts {
    pub uuid: [u8; 16],
    pub bus_id: u32,
    pub is_primary_context: bool,
}

/// What a rank tells the others before a transport is chosen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub member: Member,
    pub asked_for: Option<Transport>,
    pub gpu: Option<GpuFacts>,
    /// `None` if it has given no table of MPI callbacks.
    pub mpi: Option<ThreadLevel>,
}

impl Facts {
    /// Enough for the longest.
    pub const WORDS: usize = 16;
}

/// A rank's NCCL, and how its variables set it up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NcclFacts {
    pub version: Version,
    /// NCCL's own idea of which host this is.
    pub host: u64,
    pub may_share_gpu: bool,
    pub features: NcclFeatures,
}

/// What a rank tells the others once it has prepared for the transport.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readiness {
    pub address: Option<SocketAddr>,
    pub nccl: NcclFacts,
}

impl Readiness {
    /// Enough for the longest.
    pub const WORDS: usize = 6;
}

/// World ranks would only clutter the reports of a communicator that numbers its ranks as the whole job does.
pub fn drop_needless_world_ranks(facts: &mut [Facts]) {
    if (0..).zip(&*facts).all(|(rank, facts)| facts.member.world_rank.is_none_or(|in_world| in_world == rank)) {
        facts.iter_mut().for_each(|facts| facts.member.world_rank = None);
    }
}

/// The most common value, a tie going to the lowest rank's, and the ranks that have another.
pub fn dissenters<T: Copy + Eq + Hash>(values: &[T]) -> Option<(T, Vec<Rank>)> {
    let mut counts = HashMap::new();
    values.iter().for_each(|value| *counts.entry(value).or_insert(0) += 1);
    let usual = *values.iter().rev().max_by_key(|value| counts[value])?;
    let others: Vec<_> = (0..).zip(values).filter(|&(_, value)| *value != usual).map(|(rank, _)| rank).collect();
    (!others.is_empty()).then_some((usual, others))
}

/// The first two ranks whose GPUs have the same key.
fn first_clash<K: Eq + Hash>(facts: &[Facts], key: impl Fn(usize, GpuFacts) -> K) -> Option<[Rank; 2]> {
    let mut seen = HashMap::new();
    (0..).zip(facts).find_map(|(rank, facts)| Some([seen.insert(key(rank as usize, facts.gpu?), rank)?, rank]))
}

fn introduce(facts: &[Facts], ranks: &[Rank]) -> String {
    text::listed(ranks.iter().map(|&rank| facts[rank as usize].member.introduce(rank)), 4)
}

fn refuse<T>(facts: &[Facts], ranks: &[Rank], before: &str, after: &str) -> Result<T> {
    Err(Error::unsupported(format!("{before} {}{after}", introduce(facts, ranks))).blaming(ranks[0]))
}

fn ranks_where(facts: &[Facts], is_wanted: impl Fn(&Facts) -> bool) -> Vec<Rank> {
    (0..).zip(facts).filter(|(_, facts)| is_wanted(facts)).map(|(rank, _)| rank).collect()
}

fn agreed_request(facts: &[Facts]) -> Result<Option<Transport>> {
    let name = |transport: Option<Transport>| transport.map_or("auto", Transport::name);
    if let Some((usual, others)) = dissenters(&Vec::from_iter(facts.iter().map(|facts| facts.asked_for))) {
        let text = format!(
            "the ranks ask for different transports: {} for most, but {} for {}; set GPUWIRE_TRANSPORT and the config alike on all",
            name(usual),
            name(facts[others[0] as usize].asked_for),
            introduce(facts, &others)
        );
        return Err(Error::argument(text).blaming(others[0]));
    }
    Ok(facts[0].asked_for)
}

/// The routings to try, the best first. There are several only for AUTO, and the later ones fall back on MPI.
pub fn choose_routings(facts: &[Facts]) -> Result<Vec<Routing>> {
    let asked_for = agreed_request(facts)?;
    let elsewhere =
        dissenters(&Vec::from_iter(facts.iter().map(|facts| facts.member.identity.host))).map(|(_, others)| others);
    let (without_gpu, without_mpi) =
        (ranks_where(facts, |facts| facts.gpu.is_none()), ranks_where(facts, |facts| facts.mpi.is_none()));
    let memory = if without_gpu.len() == facts.len() { MemoryKind::Host } else { MemoryKind::Device };
    if memory == MemoryKind::Device && !without_gpu.is_empty() {
        let remedy = "; call cudaSetDevice on every rank before gpuwire_create, or set device_plus_one";
        return refuse(facts, &without_gpu, "some ranks have selected a GPU, but not", remedy);
    }
    let routing = |transport, mpi| Routing { transport, memory, mpi, is_one_host: elsewhere.is_none() };
    // At this level gpuwire must not call MPI unless the program expects that, which one on NCCL need not.
    let mpi_serves_nccl = facts.iter().all(|facts| facts.mpi.is_some_and(|level| level != ThreadLevel::Serialized));
    let without_help = |transport| {
        routing(
            transport,
            if transport == Transport::Nccl && mpi_serves_nccl { MpiReach::OtherHosts } else { MpiReach::None },
        )
    };
    let mut routings = match (asked_for, first_clash(facts, |_, gpu| gpu.uuid), &elsewhere) {
        (Some(Transport::Mpi), ..) if !without_mpi.is_empty() => {
            return refuse(
                facts,
                &without_mpi,
                "the mpi transport needs MPI callbacks, but there are none on",
                WITH_MPI,
            );
        }
        (Some(Transport::Mpi), ..) => vec![routing(Transport::Mpi, MpiReach::All)],
        (Some(transport @ (Transport::Ipc | Transport::Host)), _, Some(others)) => {
            let before = format!("the {} transport works on one host, but another host has", transport.name());
            return refuse(facts, others, &before, "; on several hosts leave the transport at auto");
        }
        (Some(transport), ..) => vec![without_help(transport)],
        (None, _, None) if memory == MemoryKind::Host => vec![without_help(Transport::Host)],
        (None, None, _) if memory == MemoryKind::Device => vec![without_help(Transport::Nccl)],
        (None, _, None) => vec![without_help(Transport::Ipc)],
        (None, ..) if without_mpi.is_empty() => Vec::new(),
        (None, Some([first, second]), _) => {
            let remedy = format!(
                "; on several hosts give each rank a GPU of its own, as with cudaSetDevice(local rank){OR_WITH_MPI}"
            );
            return refuse(facts, &[second, first], "one GPU is shared by", &remedy);
        }
        (None, None, Some(others)) => {
            let remedy = format!("; on several hosts select a GPU for each rank{OR_WITH_MPI}");
            return refuse(facts, others, "the host transport works on one host, but another host has", &remedy);
        }
    };
    if asked_for.is_none() && without_mpi.is_empty() {
        let is_within_reach = routings.first().is_some_and(|first| first.transport != Transport::Nccl);
        routings.extend((!is_within_reach).then(|| routing(Transport::Mpi, MpiReach::OtherHosts)));
        routings.extend((memory == MemoryKind::Device).then(|| routing(Transport::Mpi, MpiReach::All)));
    }
    with_room(facts, routings)
}

/// Those of the routings that take as many ranks as the fullest host has.
fn with_room(facts: &[Facts], mut routings: Vec<Routing>) -> Result<Vec<Routing>> {
    let mut on_host = HashMap::new();
    facts.iter().for_each(|facts| *on_host.entry(facts.member.identity.host).or_insert(0) += 1);
    let (most, last) = (on_host.into_values().max().unwrap_or(0), routings[routings.len() - 1]);
    routings.retain(|routing| most <= routing.max_ranks_on_a_host());
    if routings.is_empty() {
        let (name, limit) = (last.transport.name(), last.max_ranks_on_a_host());
        return Err(Error::unsupported(format!("the {name} transport takes at most {limit} ranks on a host")));
    }
    Ok(routings)
}

pub fn check_nccl(facts: &[Facts], nccl: &[NcclFacts]) -> Result<()> {
    let versions = Vec::from_iter(nccl.iter().map(|nccl| nccl.version));
    if let Some((usual, others)) = dissenters(&versions) {
        let before = format!(
            "the ranks have different versions of NCCL: {usual} on most, but {} on",
            versions[others[0] as usize]
        );
        return refuse(facts, &others, &before, "; load the same one everywhere, as with GPUWIRE_NCCL_LIBRARY");
    }
    if let Some(rank) = facts.iter().position(|facts| facts.gpu.is_some_and(|gpu| !gpu.is_primary_context)) {
        let remedy = "; call cudaSetDevice first, or set device_plus_one";
        return refuse(
            facts,
            &[rank as Rank],
            "NCCL works in the primary CUDA context only, and another is current on",
            remedy,
        );
    }
    let version = versions[0];
    if version >= SHARES_GPUS_FROM && nccl.iter().all(|nccl| nccl.may_share_gpu) {
        return Ok(());
    }
    if let Some([first, second]) = first_clash(facts, |rank, gpu| (nccl[rank].host, gpu.uuid)) {
        let remedy = format!(
            ", which NCCL refuses; give each rank a GPU of its own, or use the ipc transport (for tests, NCCL takes \
             a distinct NCCL_HOSTID for each rank, or NCCL_MULTI_RANK_GPU_ENABLE=1 from {SHARES_GPUS_FROM} on)"
        );
        return refuse(facts, &[second, first], "one GPU is shared by", &remedy);
    }
    match first_clash(facts, |rank, gpu| (nccl[rank].host, gpu.bus_id)) {
        Some([first, second]) if version < TELLS_SLICES_APART_FROM => {
            let remedy = format!(
                ", which NCCL {version} takes for the same GPU; use one slice of each GPU, or an NCCL after 2.30.4"
            );
            refuse(facts, &[second, first], "MIG slices of one GPU are used by", &remedy)
        }
        _ => Ok(()),
    }
}

/// Both ends of a transfer must launch it alike, so what one rank cannot do, none does.
pub fn nccl_features(nccl: &[NcclFacts]) -> NcclFeatures {
    nccl.iter().map(|nccl| nccl.features).reduce(NcclFeatures::shared_with).unwrap_or_default()
}

#[cfg(test)]
mod tests;
