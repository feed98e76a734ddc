//! A rank's steps in a collective. On several hosts each host's ranks combine their values in a binomial tree, its
//! lowest rank takes part in recursive doubling between the hosts, and the result goes back down the tree.

use super::buffer::{Buffer, Memory};
use super::collective::Collective;
use super::distribution::Distribution;
use super::message::Direction;
use super::partial_sums::{Merge, PartialSums};
use super::reduction::{Element, Operator, ReductionStep};
use super::stage::{Flow, InPlace, Stage, Summation};
use super::topology::Topology;
use crate::Rank;
use crate::hash::IntegerMap;
use std::sync::Arc;

/// Floating-point sums up to this size, for one rank and for all together, have the same bits on any hosts.
const MAX_ORDERED_BYTES: u64 = 4096;
const MAX_ORDERED_BYTES_IN_ALL: u64 = 1 << 20;

pub struct Schedule {
    pub steps: Vec<ReductionStep>,
    /// One for each step that combines. Empty if the steps are those of recursive doubling, or no sum is small enough.
    merges: Vec<Arc<Merge>>,
    distribution: Distribution,
    rank: Rank,
    size: Rank,
}

/// The ranks of each host, both ascending.
fn hosts(topology: &Topology) -> Vec<Vec<Rank>> {
    let (mut hosts, mut indices) = (Vec::<Vec<Rank>>::new(), IntegerMap::default());
    for rank in 0..topology.size() {
        let index = *indices.entry(topology.identity(rank).host).or_insert(hosts.len());
        hosts.resize_with(hosts.len().max(index + 1), Vec::new);
        hosts[index].push(rank);
    }
    hosts
}

/// The steps of the lowest rank of a host, each with the ranks whose values it brings.
fn between_hosts(hosts: &[Vec<Rank>], own: usize) -> impl Iterator<Item = (ReductionStep, Vec<Rank>)> {
    let core = 1 << hosts.len().ilog2();
    ReductionStep::schedule(own as Rank, hosts.len() as Rank).into_iter().map(move |step| {
        let peer = step.peer() as usize;
        let sources: Vec<_> = match step {
            ReductionStep::Swap(_) => {
                let first = peer & !((peer ^ own) - 1);
                (first..first + (peer ^ own)).flat_map(|host| [host, host + core]).collect()
            }
            ReductionStep::Combine(_) => vec![peer],
            ReductionStep::Send(_) | ReductionStep::Receive(_) => Vec::new(),
        };
        let ranks = sources.into_iter().filter_map(|host| hosts.get(host)).flatten().copied();
        (step.with_peer(hosts[peer][0]), ranks.collect())
    })
}

impl Schedule {
    pub fn new(topology: &Topology) -> Schedule {
        let (rank, size) = (topology.rank, topology.size());
        if topology.is_one_host() {
            let steps = Vec::from_iter(between_hosts(&Vec::from_iter((0..size).map(|rank| vec![rank])), rank as usize));
            return Schedule::of_steps(steps, Vec::new(), rank, size);
        }
        let (hosts, local) = (hosts(topology), topology.local_rank.index());
        let own = hosts.iter().position(|ranks| ranks.get(local) == Some(&rank)).expect("it is on some host");
        let locals = &hosts[own];
        let span = if local == 0 { locals.len() } else { 1 << local.trailing_zeros() };
        let distances = (0..usize::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < span);
        let children = Vec::from_iter(distances.filter(|distance| local + distance < locals.len()));

        let mut steps = Vec::from_iter(children.iter().map(|distance| {
            let subtree = &locals[local + distance..locals.len().min(local + 2 * distance)];
            (ReductionStep::Combine(subtree[0]), subtree.to_vec())
        }));
        match local {
            0 => steps.extend(between_hosts(&hosts, own)),
            _ => steps.extend(
                [ReductionStep::Send, ReductionStep::Receive].map(|step| (step(locals[local - span]), Vec::new())),
            ),
        }
        steps.extend(children.iter().rev().map(|distance| (ReductionStep::Send(locals[local + distance]), Vec::new())));

        let mut sums = PartialSums::of_ranks([rank].into_iter(), size);
        let has_ordered_sums = Element::Float32.bytes() * u64::from(size) <= MAX_ORDERED_BYTES_IN_ALL;
        let sources =
            steps.iter().map(|(_, sources)| sources).filter(|sources| has_ordered_sums && !sources.is_empty());
        let merges = sources.map(|sources| Arc::new(sums.merge(PartialSums::of_ranks(sources.iter().copied(), size))));
        let merges = merges.collect();
        Schedule::of_steps(steps, merges, rank, size)
    }

    fn of_steps(steps: Vec<(ReductionStep, Vec<Rank>)>, merges: Vec<Arc<Merge>>, rank: Rank, size: Rank) -> Schedule {
        let distribution = Distribution::new(rank, size, &steps);
        Schedule { steps: steps.into_iter().map(|(step, _)| step).collect(), merges, distribution, rank, size }
    }

    /// The channels on which ranks compare the signatures of a call, whatever carries it.
    pub fn channels(&self, call: Collective) -> Vec<(Rank, Direction)> {
        if call.is_pairwise() {
            let peers = (0..self.size).filter(|&peer| peer != self.rank);
            return peers.flat_map(|peer| Direction::BOTH.map(|direction| (peer, direction))).collect();
        }
        self.steps.iter().flat_map(|step| step.directions().iter().map(|&direction| (step.peer(), direction))).collect()
    }

    /// `in_place` is for the calls that combine nothing.
    pub fn stages<M: Memory + Default>(
        &self,
        call: Collective,
        buffers: [M; 2],
        in_place: InPlace,
        signature: u64,
    ) -> Vec<Stage<M>> {
        match call {
            Collective::Reduction(reduction) => {
                Stage::of_reduction(reduction, buffers, self.rank, &self.steps, signature)
            }
            Collective::Broadcast { root, .. } => self.distribution.broadcast(root, buffers, in_place, signature),
            Collective::Allgather { .. } => self.distribution.allgather(buffers, in_place, signature),
            Collective::Alltoall { bytes: 0 } => self.distribution.broadcast(0, buffers, in_place, signature),
            Collective::Alltoall { .. } => self.distribution.alltoall(buffers, in_place, signature),
            Collective::ExactSum { .. } | Collective::Location(_) => unreachable!("these travel as reductions"),
        }
    }

    /// The bytes that `ordered_stages` needs beside the operands, or `None` if `stages` is the one to use. A rank that
    /// combines nothing sends and receives the same either way.
    pub fn scratch_bytes(&self, call: Collective) -> Option<u64> {
        let Collective::Reduction(reduction) = call else { return None };
        let is_float = matches!(reduction.element, Element::Float32 | Element::Float64);
        let is_small = (1..=MAX_ORDERED_BYTES).contains(&reduction.bytes())
            && reduction.bytes() * u64::from(self.size) <= MAX_ORDERED_BYTES_IN_ALL;
        let longest_row = self.merges.iter().map(|merge| merge.own + merge.arrived).max()?;
        (is_float && is_small && reduction.operator == Operator::Sum)
            .then_some(2 * u64::from(longest_row) * reduction.bytes())
    }

    /// Stages that pass partial sums on, so that they are added as on one host. Each merge reads one half of `scratch`,
    /// and leaves what it keeps in the other.
    pub fn ordered_stages(
        &self,
        call: Collective,
        [input, output]: [Buffer; 2],
        scratch: Buffer,
        signature: u64,
    ) -> Vec<Stage<Buffer>> {
        let Collective::Reduction(reduction) = call else { unreachable!("only a sum has `scratch_bytes`") };
        let bytes = |sums: u32| u64::from(sums) * reduction.bytes();
        let mut rows = [0, 1].map(|half| scratch.part(half * scratch.bytes() / 2, scratch.bytes() / 2));
        let (mut held, mut merges) = (input, self.merges.iter());
        let mut stages = Vec::from_iter(self.steps.iter().map(|&step| {
            let (mut stage, flow) =
                (Stage::default(), |buffer| Flow { peer: step.peer(), buffers: vec![buffer], signature });
            if matches!(step, ReductionStep::Send(_) | ReductionStep::Swap(_)) {
                stage.sends.push(flow(held));
            }
            match step {
                ReductionStep::Send(_) => {}
                ReductionStep::Receive(_) => {
                    held = output;
                    stage.receives.push(flow(output));
                }
                ReductionStep::Combine(_) | ReductionStep::Swap(_) => {
                    let merge = merges.next().expect("each such step has one").clone();
                    let is_whole =
                        merges.len() == 0 && !self.steps.iter().any(|step| matches!(step, ReductionStep::Receive(_)));
                    held = if is_whole { output } else { rows[1].part(0, bytes(merge.kept.len() as u32)) };
                    stage.receives.push(flow(rows[0].part(bytes(merge.own), bytes(merge.arrived))));
                    stage.summation = Some(Box::new(Summation { merge, reduction, row: rows[0], kept: held }));
                    rows.swap(0, 1);
                }
            }
            stage
        }));
        stages[0].own_copies.push((input, scratch.part(0, input.bytes())));
        stages
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::{self, Random};
    use crate::model::{Identity, Layout, Member, Token};
    use std::collections::HashMap;

    fn schedules(hosts: &[u64]) -> Vec<Schedule> {
        let member = |&host| Member { identity: Identity { host, ..Identity::default() }, ..Member::default() };
        let members: Arc<[Member]> = hosts.iter().map(member).collect();
        Vec::from_iter(
            (0..hosts.len() as Rank).map(|rank| Schedule::new(&Topology::new(rank, members.clone(), Token::default()))),
        )
    }

    /// Each rank's result, for an addition that neither commutes nor associates. Without merges, a step adds at once.
    fn run(schedules: &[Schedule]) -> Vec<Vec<u64>> {
        let mut held = Vec::from_iter((0..schedules.len() as u64).map(|rank| vec![rank]));
        let (mut in_flight, mut places) = (HashMap::new(), vec![(0, 0, false); schedules.len()]);
        while schedules.iter().zip(&places).any(|(schedule, place)| place.0 < schedule.steps.len()) {
            for ((schedule, held), (at, merges, has_sent)) in schedules.iter().zip(&mut held).zip(&mut places) {
                let Some(&step) = schedule.steps.get(*at) else { continue };
                if step.directions().contains(&Direction::Send) && !std::mem::replace(has_sent, true) {
                    assert!(in_flight.insert((schedule.rank, step.peer()), held.clone()).is_none());
                }
                if step.directions().contains(&Direction::Receive) {
                    let Some(arrived) = in_flight.remove(&(step.peer(), schedule.rank)) else { continue };
                    let mut row = [&held[..], &arrived].concat();
                    *held = match (step, schedule.merges.get(*merges)) {
                        (ReductionStep::Receive(_), _) => arrived,
                        (_, None) if schedule.rank < step.peer() => vec![hash::words(row)],
                        (_, None) => vec![hash::words(row.into_iter().rev())],
                        (_, Some(merge)) => {
                            assert_eq!([merge.own, merge.arrived], [held.len(), arrived.len()].map(|sums| sums as u32));
                            for [left, right] in merge.additions.iter().map(|pair| pair.map(|index| index as usize)) {
                                row[left] = hash::words([row[left], row[right]]);
                            }
                            *merges += 1;
                            merge.kept.iter().map(|&index| row[index as usize]).collect()
                        }
                    };
                }
                (*at, *has_sent) = (*at + 1, false);
            }
        }
        assert!(in_flight.is_empty());
        held
    }

    #[test]
    fn any_placement_adds_in_the_order_of_one_host_and_only_lowest_ranks_cross_hosts() {
        let mut random = Random(6);
        for size in (2..40).chain([100, 257]) {
            let on_one_host = run(&schedules(&vec![0; size]));
            for _ in 0..10 {
                let (count, is_in_blocks) = (2 + random.below(9), random.below(2) == 0);
                let mut hosts = Vec::from_iter((0..size).map(|_| random.below(count)));
                hosts[..if is_in_blocks { size } else { 0 }].sort_unstable();
                let schedules = schedules(&hosts);
                assert_eq!(run(&schedules), on_one_host, "{hosts:?}");
                for (rank, schedule) in schedules.iter().enumerate() {
                    let crosses = schedule.steps.iter().any(|step| hosts[step.peer() as usize] != hosts[rank]);
                    assert!(!crosses || !hosts[..rank].contains(&hosts[rank]), "{hosts:?}");
                }
            }
        }
    }

    /// Runs each rank's stages on memory in which each address holds one number. Ranks' blocks are one byte long.
    fn distribute(stages: Vec<Vec<Stage<Layout>>>, memories: &mut [HashMap<u64, u64>]) -> usize {
        let addresses = |flow: &Flow<Layout>| Vec::from_iter(flow.buffers.iter().flat_map(Layout::span));
        let sizes = |flow: &Flow<Layout>| Vec::from_iter(flow.buffers.iter().map(Layout::bytes));
        let (mut in_flight, mut places, mut moved) = (HashMap::new(), vec![(0, false); stages.len()], 0);
        while stages.iter().zip(&places).any(|(stages, place)| place.0 < stages.len()) {
            for (rank, (memory, (at, has_sent))) in (0..).zip(memories.iter_mut().zip(&mut places)) {
                let Some(stage) = stages[rank as usize].get(*at) else { continue };
                for flow in stage.sends.iter().filter(|_| !*has_sent) {
                    let values = Vec::from_iter(addresses(flow).iter().map(|address| memory[address]));
                    moved += values.len();
                    assert!(in_flight.insert((rank, flow.peer), (sizes(flow), values)).is_none());
                }
                *has_sent = true;
                if stage.receives.iter().all(|flow| in_flight.contains_key(&(flow.peer, rank))) {
                    for flow in &stage.receives {
                        let (sent_sizes, values) = in_flight.remove(&(flow.peer, rank)).unwrap();
                        assert_eq!(sent_sizes, sizes(flow));
                        memory.extend(addresses(flow).into_iter().zip(values));
                    }
                    stage.own_copies.iter().for_each(|(from, to)| _ = memory.insert(to.address, memory[&from.address]));
                    (*at, *has_sent) = (*at + 1, false);
                }
            }
        }
        moved
    }

    #[test]
    fn on_any_hosts_each_block_reaches_each_rank_once() {
        let mut random = Random(7);
        for size in (1..24).chain([70]).flat_map(|size| [size; 6]) {
            let count = 1 + random.below(6);
            let schedules = schedules(&Vec::from_iter((0..size).map(|_| random.below(count))));
            let root = random.below(size);
            let calls = [Collective::Broadcast { bytes: 1, root: root as Rank }, Collective::Allgather { bytes: 1 }];
            for (call, expected) in calls.into_iter().zip([root..root + 1, 0..size]) {
                let stages = schedules.iter().map(|schedule| {
                    let [input, output] = call.blocks(schedule.rank, schedule.size);
                    schedule.stages(
                        call,
                        [Layout::contiguous(1, input), Layout::contiguous(2, output)],
                        InPlace::Never,
                        0,
                    )
                });
                let mut memories = Vec::from_iter((0..size).map(|rank| HashMap::from([(1, rank)])));
                assert_eq!(distribute(stages.collect(), &mut memories), expected.clone().count() * (size as usize - 1));
                for (_, memory) in (0..).zip(&memories).filter(|&(rank, _)| call != calls[0] || rank != root) {
                    assert!((2..).zip(expected.clone()).all(|(address, value)| memory[&address] == value));
                }
            }
        }
    }

    #[test]
    fn hosts_that_fit_the_tree_pass_on_one_partial_sum() {
        let hosts = Vec::from_iter((0..256).map(|rank| rank / 16));
        assert!(schedules(&hosts).iter().flat_map(|schedule| &schedule.merges).all(|merge| merge.kept.len() == 1));
    }
}
