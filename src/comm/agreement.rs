//! The decisions of create. Every rank makes them from the same words, and so reaches the same verdict.

use crate::error::{Error, Result};
use crate::gpu::nccl::Version;
use crate::health::{Identity, Member};
use crate::transport::Kind;
use crate::{Rank, text};
use std::collections::HashMap;
use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

const HOST_NAME_BYTES: usize = 40;
const SHARES_GPUS_FROM: Version = Version(23003);
const TELLS_SLICES_APART_FROM: Version = Version(23005);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gpu {
    pub uuid: [u8; 16],
    pub bus_id: u32,
    pub is_primary_context: bool,
}

/// What a rank tells the others before a transport is chosen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub member: Member,
    pub asked_for: Option<Kind>,
    pub gpu: Option<Gpu>,
    /// NCCL's own idea of which host this is.
    pub nccl_host: u64,
    pub nccl_may_share_gpu: bool,
}

impl Facts {
    pub const WORDS: usize = 7 + HOST_NAME_BYTES / 8;

    pub fn words(&self) -> Vec<u64> {
        let Identity { host, process, thread } = self.member.identity;
        let gpu = self.gpu.unwrap_or(Gpu { uuid: [0; 16], bus_id: 0, is_primary_context: false });
        let flags = [
            self.asked_for.map_or(0, |kind| kind as u8),
            self.gpu.is_some().into(),
            gpu.is_primary_context.into(),
            self.nccl_may_share_gpu.into(),
        ];
        let mut bytes = [
            &flags[..],
            &gpu.bus_id.to_le_bytes(),
            &gpu.uuid,
            text::clipped(&self.member.host_name, HOST_NAME_BYTES).as_bytes(),
        ]
        .concat();
        bytes.resize(24 + HOST_NAME_BYTES, 0);
        [host, process, thread, self.nccl_host].into_iter().chain(text::pack(&bytes)).collect()
    }

    pub fn from_words(&[host, process, thread, nccl_host, ref rest @ ..]: &[u64; Facts::WORDS]) -> Facts {
        let [asked_for, has_gpu, is_primary, may_share, ..] = rest[0].to_le_bytes();
        let uuid = (u128::from(rest[2]) << 64 | u128::from(rest[1])).to_le_bytes();
        Facts {
            member: Member {
                identity: Identity { host, process, thread },
                host_name: unpack_text(&rest[3..]),
                address: None,
            },
            asked_for: Kind::from_number(asked_for.into()),
            gpu: (has_gpu != 0).then_some(Gpu {
                uuid,
                bus_id: (rest[0] >> 32) as u32,
                is_primary_context: is_primary != 0,
            }),
            nccl_host,
            nccl_may_share_gpu: may_share != 0,
        }
    }
}

pub fn unpack_text(words: &[u64]) -> String {
    String::from_utf8_lossy(&Vec::from_iter(
        words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0),
    ))
    .into_owned()
}

/// What a rank tells the others once it has prepared for the transport.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Readiness {
    pub address: Option<SocketAddr>,
    pub nccl: Version,
}

impl Readiness {
    pub const WORDS: usize = 3;

    pub fn words(&self) -> [u64; Readiness::WORDS] {
        let (ip, port) = self.address.map_or((0, 0), |address| match address.ip() {
            IpAddr::V4(ip) => (ip.to_ipv6_mapped().to_bits(), address.port()),
            IpAddr::V6(ip) => (ip.to_bits(), address.port()),
        });
        [(ip >> 64) as u64, ip as u64, u64::from(self.nccl.0) << 16 | u64::from(port)]
    }

    pub fn from_words(&[high, low, rest]: &[u64; Readiness::WORDS]) -> Readiness {
        let (ip, port) = (Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low)).to_canonical(), rest as u16);
        Readiness { address: (port != 0).then(|| SocketAddr::new(ip, port)), nccl: Version((rest >> 16) as u32) }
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

/// The first two ranks with the same key. `None` is no key.
fn first_clash<K: Eq + Hash>(facts: &[Facts], key: impl Fn(&Facts) -> Option<K>) -> Option<[Rank; 2]> {
    let mut seen = HashMap::new();
    (0..).zip(facts).find_map(|(rank, facts)| Some([seen.insert(key(facts)?, rank)?, rank]))
}

fn introduce(facts: &[Facts], ranks: &[Rank]) -> String {
    text::listed(ranks.iter().map(|&rank| facts[rank as usize].member.introduce(rank)), 4)
}

fn refuse<T>(facts: &[Facts], ranks: &[Rank], before: &str, after: &str) -> Result<T> {
    Err(Error::unsupported(format!("{before} {}{after}", introduce(facts, ranks))).blaming(ranks[0]))
}

pub fn choose_transport(facts: &[Facts]) -> Result<Kind> {
    let name = |kind: Option<Kind>| kind.map_or("auto", Kind::name);
    if let Some((usual, others)) = dissenters(&Vec::from_iter(facts.iter().map(|facts| facts.asked_for))) {
        let text = format!(
            "the ranks ask for different transports: {} for most, but {} for {}; set GPUWIRE_TRANSPORT and the config alike on all",
            name(usual),
            name(facts[others[0] as usize].asked_for),
            introduce(facts, &others)
        );
        return Err(Error::argument(text).blaming(others[0]));
    }
    let elsewhere =
        dissenters(&Vec::from_iter(facts.iter().map(|facts| facts.member.identity.host))).map(|(_, others)| others);
    let without_gpu =
        Vec::from_iter((0..).zip(facts).filter(|(_, facts)| facts.gpu.is_none()).map(|(rank, _): (Rank, _)| rank));
    let shared = first_clash(facts, |facts| facts.gpu.map(|gpu| gpu.uuid));
    let kind = match (facts[0].asked_for, shared) {
        (Some(kind), _) => kind,
        _ if without_gpu.len() == facts.len() => Kind::Host,
        _ if !without_gpu.is_empty() => {
            let remedy = "; call cudaSetDevice on every rank before gpuwire_create, or set device_plus_one";
            return refuse(facts, &without_gpu, "some ranks have selected a GPU, but not", remedy);
        }
        (_, None) => Kind::Nccl,
        (_, Some([first, second])) if elsewhere.is_some() => {
            let remedy = "; on several hosts give each rank a GPU of its own, as with cudaSetDevice(local rank)";
            return refuse(facts, &[second, first], "one GPU is shared by", remedy);
        }
        (_, Some(_)) => Kind::Ipc,
    };
    if let Some(others) = elsewhere.filter(|_| kind != Kind::Nccl) {
        let before = format!("the {} transport works on one host, but another host has", kind.name());
        return refuse(facts, &others, &before, "; several hosts need nccl, with a GPU selected for each rank");
    }
    let mut on_host = HashMap::new();
    for facts in facts {
        let count = on_host.entry(facts.member.identity.host).and_modify(|count| *count += 1).or_insert(1);
        if *count > kind.max_ranks_on_a_host() {
            let (name, limit) = (kind.name(), kind.max_ranks_on_a_host());
            return Err(Error::unsupported(format!("the {name} transport takes at most {limit} ranks on a host")));
        }
    }
    Ok(kind)
}

pub fn check_nccl(facts: &[Facts], versions: &[Version]) -> Result<()> {
    if let Some((usual, others)) = dissenters(versions) {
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
    if version >= SHARES_GPUS_FROM && facts.iter().all(|facts| facts.nccl_may_share_gpu) {
        return Ok(());
    }
    if let Some([first, second]) = first_clash(facts, |facts| Some((facts.nccl_host, facts.gpu?.uuid))) {
        let remedy = format!(
            ", which NCCL refuses; give each rank a GPU of its own, or use the ipc transport (for tests, NCCL takes \
             a distinct NCCL_HOSTID for each rank, or NCCL_MULTI_RANK_GPU_ENABLE=1 from {SHARES_GPUS_FROM} on)"
        );
        return refuse(facts, &[second, first], "one GPU is shared by", &remedy);
    }
    match first_clash(facts, |facts| Some((facts.nccl_host, facts.gpu?.bus_id))) {
        Some([first, second]) if version < TELLS_SLICES_APART_FROM => {
            let remedy = format!(
                ", which NCCL {version} takes for the same GPU; use one slice of each GPU, or an NCCL after 2.30.4"
            );
            refuse(facts, &[second, first], "MIG slices of one GPU are used by", &remedy)
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests;
