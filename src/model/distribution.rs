//! The collectives that move bytes and combine none.
//!
//! A broadcast and an allgather take the steps of a reduction. A step carries the blocks that its sender has and its
//! receiver lacks, and else nothing but the signature. So no rank finishes before all have agreed on the call.

use super::buffer::Memory;
use super::reduction::ReductionStep;
use super::stage::{Flow, InPlace, Stage};
use crate::Rank;
use std::ops::Range;

/// Ranges that are ascending, and do not adjoin.
#[derive(Clone, Default)]
pub struct RankSet(Vec<Range<Rank>>);

impl RankSet {
    pub fn of(ranges: impl Iterator<Item = Range<Rank>>) -> RankSet {
        let mut ranges = Vec::from_iter(ranges.filter(|range| !range.is_empty()));
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, last| (last.end == next.start).then(|| last.end = next.end).is_some());
        ranges.shrink_to_fit();
        RankSet(ranges)
    }

    fn others(&self, size: Rank) -> RankSet {
        let starts = [0].into_iter().chain(self.0.iter().map(|range| range.end));
        RankSet::of(starts.zip(self.0.iter().map(|range| range.start).chain([size])).map(|(start, end)| start..end))
    }

    fn contains(&self, rank: Rank) -> bool {
        self.0.iter().any(|range| range.contains(&rank))
    }
}

/// The ranks whose blocks one step carries, in each direction in which it has a flow.
struct Carried {
    peer: Rank,
    received: Option<RankSet>,
    sent: Option<RankSet>,
}

pub struct Distribution {
    steps: Vec<Carried>,
    rank: Rank,
    size: Rank,
}

impl Distribution {
    /// Each step comes with the ranks whose values it would combine into this rank's.
    pub fn new(rank: Rank, size: Rank, schedule: &[(ReductionStep, Vec<Rank>)]) -> Distribution {
        let (mut steps, mut held) = (Vec::<Carried>::new(), RankSet::of(std::iter::once(rank..rank + 1)));
        for (step, sources) in schedule {
            let (peer, sources) = (step.peer(), RankSet::of(sources.iter().map(|&source| source..source + 1)));
            let heard_from_peer = steps.iter().find(|earlier| earlier.peer == peer).and_then(|it| it.received.as_ref());
            let (received, sent) = match step {
                ReductionStep::Send(_) => (None, Some(heard_from_peer.map_or(held.clone(), |its| its.others(size)))),
                ReductionStep::Receive(_) => (Some(held.others(size)), None),
                ReductionStep::Combine(_) => (Some(sources), None),
                ReductionStep::Swap(_) => (Some(sources), Some(held.clone())),
            };
            held = RankSet::of(held.0.iter().chain(received.iter().flat_map(|ranks| &ranks.0)).cloned());
            steps.push(Carried { peer, received, sent });
        }
        Distribution { steps, rank, size }
    }

    /// There is one even for a single rank.
    fn stages<M: Memory + Default>(
        &self,
        in_place: InPlace,
        signature: u64,
        buffers: impl Fn(&RankSet) -> Vec<M>,
    ) -> Vec<Stage<M>> {
        let mut stages = Vec::from_iter(self.steps.iter().map(|Carried { peer, received, sent }| {
            let [receives, sends] = [received, sent].map(|ranks| {
                Vec::from_iter(ranks.iter().map(|ranks| Flow { peer: *peer, buffers: buffers(ranks), signature }))
            });
            Stage { receives, sends, in_place, ..Stage::default() }
        }));
        stages.resize_with(stages.len().max(1), Stage::default);
        stages
    }

    pub fn broadcast<M: Memory + Default>(
        &self,
        root: Rank,
        [input, output]: [M; 2],
        in_place: InPlace,
        signature: u64,
    ) -> Vec<Stage<M>> {
        let data = if self.rank == root { input } else { output };
        self.stages(in_place, signature, |ranks| Vec::from_iter(ranks.contains(root).then_some(data)))
    }

    pub fn allgather<M: Memory + Default>(
        &self,
        [input, output]: [M; 2],
        in_place: InPlace,
        signature: u64,
    ) -> Vec<Stage<M>> {
        let own = self.rank..self.rank + 1;
        let blocks = |ranks: &Range<Rank>| {
            output.part(u64::from(ranks.start) * input.bytes(), ranks.len() as u64 * input.bytes())
        };
        // The first step sends this rank's block while that is being copied to the output.
        let source = |ranks: &Range<Rank>| if *ranks == own { input } else { blocks(ranks) };
        let mut stages = self.stages(in_place, signature, |ranks| ranks.0.iter().map(source).collect());
        stages[0].own_copies.extend((input.layout() != blocks(&own).layout()).then(|| (input, blocks(&own))));
        stages
    }

    /// One exchange with every rank. Each begins with another peer, so that they do not all queue at the same one.
    pub fn alltoall<M: Memory + Default>(&self, buffers: [M; 2], in_place: InPlace, signature: u64) -> Vec<Stage<M>> {
        let (rank, size, bytes) = (self.rank, self.size, buffers[0].bytes() / u64::from(self.size));
        let [from, to] = buffers.map(|buffer| move |peer: Rank| buffer.part(u64::from(peer) * bytes, bytes));
        let flow = |peer, buffer| Flow { peer, buffers: vec![buffer], signature };
        vec![Stage {
            sends: (1..size).map(|distance| (rank + distance) % size).map(|peer| flow(peer, from(peer))).collect(),
            receives: (1..size)
                .map(|distance| (rank + size - distance) % size)
                .map(|peer| flow(peer, to(peer)))
                .collect(),
            own_copies: vec![(from(rank), to(rank))],
            in_place,
            ..Stage::default()
        }]
    }
}
