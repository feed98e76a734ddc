use super::*;
use crate::comm::bootstrap::handshake::Claim;
use crate::comm::bootstrap::rounds::{at_fault, decode, encode};
use crate::error::Code;
use crate::model::{Identity, Token, Topology};

const NEW: Version = Version(23203);

/// A rank on each of these hosts and GPUs; GPU 0 is none.
fn job(ranks: impl IntoIterator<Item = (u64, u32)>) -> Vec<Facts> {
    let rank = |(process, (host, gpu)): (u64, (u64, u32))| Facts {
        member: Member {
            identity: Identity { host, process, thread: 7 },
            host_name: format!("node{host}"),
            ..Member::default()
        },
        gpu: (gpu != 0).then(|| GpuFacts {
            uuid: (u128::from(host) << 64 | u128::from(gpu)).to_le_bytes(),
            bus_id: gpu,
            is_primary_context: true,
        }),
        ..Facts::default()
    };
    (0..).zip(ranks).map(rank).collect()
}

fn loaded(version: Version, facts: &[Facts]) -> Vec<NcclFacts> {
    facts.iter().map(|facts| NcclFacts { version, host: facts.member.identity.host, ..NcclFacts::default() }).collect()
}

fn asking(kind: Transport, mut facts: Vec<Facts>) -> Vec<Facts> {
    facts.iter_mut().for_each(|facts| facts.asked_for = Some(kind));
    facts
}

fn choose_transport(facts: &[Facts]) -> Result<Transport> {
    choose_routings(facts).map(|routings| routings[0].transport)
}

fn with_mpi(level: ThreadLevel, mut facts: Vec<Facts>) -> Vec<Facts> {
    facts.iter_mut().for_each(|facts| facts.mpi = Some(level));
    facts
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(verdict: Result<T>, culprit: Rank, words: &str) {
    let error = verdict.unwrap_err();
    assert!(
        error.culprit == Some(culprit)
            && error.text.contains(words)
            && error.text.contains(&format!("rank {culprit} (")),
        "{error:?}"
    );
}

#[test]
fn auto_follows_the_gpus() {
    assert_eq!(choose_transport(&job([(1, 0), (1, 0)])), Ok(Transport::Host));
    assert_eq!(choose_transport(&job([(1, 1)])), Ok(Transport::Nccl));
    assert_eq!(choose_transport(&job([(1, 1), (1, 2), (2, 1)])), Ok(Transport::Nccl));
    assert_eq!(choose_transport(&job([(1, 1), (1, 2), (1, 1)])), Ok(Transport::Ipc));
}

#[test]
fn anything_else_is_refused_with_the_rank_and_the_remedy() {
    assert_refused(choose_transport(&job([(1, 1), (1, 0), (1, 2)])), 1, "cudaSetDevice");
    assert_refused(choose_transport(&job([(1, 1), (2, 1), (2, 1)])), 2, "a GPU of its own");
    assert_refused(choose_transport(&job([(1, 0), (1, 0), (2, 0)])), 2, "one host");
    assert_refused(choose_transport(&asking(Transport::Ipc, job([(2, 1), (1, 1), (1, 1)]))), 0, "one host");
    let mut mixed = asking(Transport::Host, job([(1, 0); 3]));
    mixed[1].asked_for = None;
    assert_refused(choose_transport(&mixed), 1, "different transports");
    assert!(choose_transport(&job([(1, 1); 65])).unwrap_err().text.contains("at most 64"));
}

#[test]
fn with_mpi_auto_goes_on_where_it_would_refuse() {
    use {MpiReach::*, Transport::*};
    let choices = |facts| {
        let routings = choose_routings(&with_mpi(ThreadLevel::Funneled, facts)).unwrap();
        Vec::from_iter(routings.iter().map(|routing| (routing.transport, routing.mpi)))
    };
    assert_eq!(choices(job([(1, 0), (1, 0)])), [(Host, None)]);
    assert_eq!(choices(job([(1, 0), (2, 0)])), [(Mpi, OtherHosts)]);
    assert_eq!(choices(job([(1, 1), (1, 1)])), [(Ipc, None), (Mpi, All)]);
    assert_eq!(choices(job([(1, 1); 65])), [(Mpi, All)]);
    assert_eq!(choices(job([(1, 1), (1, 1), (2, 1)])), [(Mpi, OtherHosts), (Mpi, All)]);
    assert_eq!(choices(job([(1, 1), (2, 1)])), [(Nccl, OtherHosts), (Mpi, OtherHosts), (Mpi, All)]);
    assert_eq!(choices(asking(Nccl, job([(1, 1), (2, 1)]))), [(Nccl, OtherHosts)]);
    assert_eq!(choices(asking(Mpi, job([(1, 0), (1, 0)]))), [(Mpi, All)]);
}

#[test]
fn mpi_changes_no_refusal_of_a_transport_that_was_asked_for_and_needs_every_rank() {
    let mut two_hosts = with_mpi(ThreadLevel::Serialized, job([(1, 1), (1, 2), (2, 1)]));
    assert_eq!(choose_routings(&two_hosts).unwrap()[0].mpi, MpiReach::None);
    assert_refused(choose_routings(&asking(Transport::Ipc, two_hosts.clone())), 2, "one host");
    two_hosts[1].mpi = None;
    assert_eq!(choose_routings(&two_hosts).unwrap().len(), 1);
    assert_refused(choose_routings(&asking(Transport::Mpi, two_hosts)), 1, "needs MPI callbacks");
}

#[test]
fn nccl_shares_a_gpu_only_where_it_allows_that_itself() {
    let facts = job([(1, 1), (1, 1)]);
    let mut nccl = loaded(NEW, &facts);
    assert_refused(check_nccl(&facts, &nccl), 1, "ipc");
    nccl.iter_mut().for_each(|nccl| nccl.may_share_gpu = true);
    assert_eq!(check_nccl(&facts, &nccl), Ok(()));
    nccl.iter_mut().for_each(|nccl| nccl.version = Version(22809));
    assert_refused(check_nccl(&facts, &nccl), 1, "2.30.3");
    nccl[1].host = 2;
    assert_eq!(check_nccl(&facts, &nccl), Ok(()));
}

#[test]
fn nccl_must_be_alike_everywhere_and_in_the_primary_context() {
    let mut facts = job([(1, 1), (1, 2), (1, 3)]);
    let mut mixed = loaded(NEW, &facts);
    mixed[0].version = Version(22203);
    assert_refused(check_nccl(&facts, &mixed), 0, "2.32.3 on most, but 2.22.3");
    facts[2].gpu.as_mut().unwrap().bus_id = 1;
    assert_refused(check_nccl(&facts, &loaded(Version(23004), &facts)), 2, "MIG");
    assert_eq!(check_nccl(&facts, &loaded(NEW, &facts)), Ok(()));
    facts[1].gpu.as_mut().unwrap().is_primary_context = false;
    assert_refused(check_nccl(&facts, &loaded(NEW, &facts)), 1, "primary");
}

fn words_of(value: &impl Serialize, count: usize) -> Vec<u64> {
    let mut words = vec![0; count];
    encode(value, &mut words);
    words
}

#[test]
fn the_longest_records_survive_their_words() {
    let mut facts = asking(Transport::Ipc, job([(u64::MAX, u32::MAX - 1)])).remove(0);
    facts.mpi = Some(ThreadLevel::Multiple);
    facts.member = Member {
        identity: Identity { host: u64::MAX, process: u64::MAX, thread: u64::MAX },
        host_name: "œ".repeat(HOST_NAME_BYTES / 2),
        pid: u32::MAX,
        world_rank: Some(u32::MAX),
        pid_namespace: u32::MAX,
        address: None,
    };
    assert_eq!(decode(&words_of(&facts, Facts::WORDS)), Ok(facts));
    for address in [None, "127.0.0.1:80".parse().ok(), "[fd00::7]:65535".parse().ok()] {
        let nccl = NcclFacts { version: Version(u32::MAX), host: u64::MAX, ..NcclFacts::default() };
        let readiness = Readiness { address, nccl };
        assert_eq!(decode(&words_of(&readiness, Readiness::WORDS)), Ok(readiness));
    }
}

#[test]
fn ranks_that_only_heard_of_a_failure_are_not_at_fault() {
    let (unlinked, heard) = (Code::System as u64 | 1 << 8, Code::Peer as u64 | 2 << 8);
    assert_eq!(at_fault(&[unlinked, heard, Code::Timeout as u64]), [2]);
    assert_eq!(at_fault(&[heard, unlinked]), [1]);
    assert_eq!(at_fault(&[heard, 0, Code::Nccl as u64, heard]), [2]);
    assert_eq!(at_fault(&[0, heard]), [1]);
}

#[test]
fn at_scale_one_rank_reaches_the_verdict() {
    const RANKS: u32 = 100_000;
    let mut sent = job((0..RANKS).map(|rank| (u64::from(rank / 8), 1 + rank % 8)));
    let claims = (0..RANKS as i32).map(|rank| Claim::new(rank, RANKS as i32).words());
    let sums = claims.reduce(|a, b| std::array::from_fn(|at| a[at].wrapping_add(b[at]))).unwrap();
    let words: Vec<_> = sent.iter().flat_map(|facts| words_of(facts, Facts::WORDS)).collect();

    let began = std::time::Instant::now();
    assert_eq!(Claim::new(5, RANKS as i32).judge(&sums), Ok(None));
    let facts: Vec<_> = words.chunks(Facts::WORDS).map(|words| decode::<Facts>(words).unwrap()).collect();
    assert_eq!(choose_transport(&facts), Ok(Transport::Nccl));
    assert_eq!(check_nccl(&facts, &loaded(NEW, &facts)), Ok(()));
    let topology = Topology::new(99_999, facts.iter().map(|facts| facts.member.clone()).collect(), Token::default());
    assert_eq!(Vec::from_iter(topology.local_ranks().map(|(_, rank)| rank)), Vec::from_iter(99_992..RANKS));
    println!(
        "the agreement of {RANKS} ranks: {:?}, largest round {} bytes",
        began.elapsed(),
        8 * (words.len() + facts.len())
    );

    sent[77_777].gpu = sent[77_776].gpu;
    assert_refused(choose_transport(&sent), 77_777, "rank 77776");
}
