//! What an operation moves, whichever routes carry it. An exchange is one stage, and a collective may be several in
//! a row.

use super::buffer::Memory;
use super::message::Direction;
use super::partial_sums::Merge;
use super::reduction::{Element, Operator, Reduction, ReductionStep};
use crate::Rank;
use std::sync::Arc;

/// All that a stage moves in one direction between this rank and another.
pub struct Flow<M> {
    pub peer: Rank,
    pub buffers: Vec<M>,
    /// Of its envelope, once the operation has been matched to channels.
    pub signature: u64,
}

/// Makes a stage's receive combine what arrives with this rank's own values, rather than store it.
#[derive(Clone, Copy)]
pub struct Combine<M> {
    pub element: Element,
    pub operator: Operator,
    pub own_values: M,
    pub own_first: bool,
}

/// Adds up partial sums, once a stage's flows have finished.
pub struct Summation<M> {
    pub merge: Arc<Merge>,
    /// What each partial sum holds.
    pub reduction: Reduction,
    pub row: M,
    pub kept: M,
}

/// Where a large message in host memory may travel straight from or to its buffer, with no copy of ours between.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum InPlace {
    /// What arrives has to be combined.
    #[default]
    Never,
    /// Not through MPI, which may keep a buffer after a failure: a blocking call has no way to say so.
    WithinHost,
    Always,
}

/// Flows that move side by side.
#[derive(Default)]
pub struct Stage<M> {
    pub receives: Vec<Flow<M>>,
    pub sends: Vec<Flow<M>>,
    /// Source and target of each message that this rank sends itself.
    pub own_copies: Vec<(M, M)>,
    /// The target may be what is being sent, so no slot is combined before the same slot has been packed.
    pub combine: Option<Combine<M>>,
    pub summation: Option<Box<Summation<M>>>,
    pub in_place: InPlace,
}

impl<M: Memory + Default> Stage<M> {
    /// Receives first.
    pub fn flows(&self) -> impl Iterator<Item = (Direction, &Flow<M>)> {
        let receives = self.receives.iter().map(|flow| (Direction::Receive, flow));
        receives.chain(self.sends.iter().map(|flow| (Direction::Send, flow)))
    }

    pub fn has_flows(&self) -> bool {
        !(self.receives.is_empty() && self.sends.is_empty())
    }

    pub fn flows_mut(&mut self, direction: Direction) -> &mut Vec<Flow<M>> {
        if direction == Direction::Send { &mut self.sends } else { &mut self.receives }
    }

    /// Moves the flows that `is_taken` picks into a stage of their own.
    pub fn split_off(&mut self, is_taken: impl Fn(&Flow<M>) -> bool) -> Stage<M> {
        let [receives, sends] =
            [&mut self.receives, &mut self.sends].map(|flows| flows.extract_if(.., |flow| is_taken(flow)).collect());
        Stage { receives, sends, combine: self.combine, in_place: self.in_place, ..Stage::default() }
    }

    pub fn of_reduction(
        reduction: Reduction,
        [input, output]: [M; 2],
        rank: Rank,
        steps: &[ReductionStep],
        signature: u64,
    ) -> Vec<Stage<M>> {
        if steps.is_empty() {
            let is_in_place = input.layout() == output.layout();
            return vec![Stage {
                own_copies: Vec::from_iter((!is_in_place).then_some((input, output))),
                ..Stage::default()
            }];
        }
        let (Reduction { element, operator, .. }, mut own_values) = (reduction, input);
        let stage = |&step: &ReductionStep| {
            let (mut stage, peer) = (Stage::default(), step.peer());
            for &direction in step.directions() {
                let buffer = if direction == Direction::Send { own_values } else { output };
                stage.flows_mut(direction).push(Flow { peer, buffers: vec![buffer], signature });
            }
            let combines = matches!(step, ReductionStep::Combine(_) | ReductionStep::Swap(_));
            stage.combine = combines.then_some(Combine { element, operator, own_values, own_first: rank < peer });
            own_values = output;
            stage
        };
        steps.iter().map(stage).collect()
    }
}
