//! One rank: its machine, and what its application is doing.

use super::network::Arrival;
use crate::Rank;
use crate::clock::{Now, RunningClock, Timeout};
use crate::error::Error;
use crate::matching::{Guarantees, Operation, Pairs, Position};
use crate::model::{Direction, Envelope, MessageSize, Purpose, Schedule, Topology};
use crate::monitor::machine::{Event, Machine};
use crate::os::segment::SharedRange;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Creating,
    ComputingUntil(Duration),
    /// In a first post, which waits for the peers' own.
    Connecting,
    /// With the moment at which the wait saw its operation done, once it has.
    Waiting(Option<Now>),
    Leaving,
    Stopping,
    /// A call has failed.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Process {
    Running,
    Suspended,
    Dead,
    /// It has destroyed its communicator.
    Left,
}

pub struct SimulatedRank {
    pub topology: Arc<Topology>,
    pub machine: Machine,
    pub process: Process,
    pub activity: Activity,
    pairs: Pairs,
    clock: RunningClock,
    /// What the monitor thread finds when it next runs.
    pub packets: Vec<Arrival>,
    pub events: Vec<Event>,
    pub next_round: Duration,
    /// Peers on the host that have asked for its wait state.
    pub askers: Vec<Rank>,
    pub published_done: u64,
    pub exit_order: Option<u64>,

    /// The last operation that its stream has reached, and the last that it has finished.
    pub reached: u64,
    pub done: u64,
    /// An operation that completed with an aborted sender's bytes.
    pub corrupt: Option<u64>,
    /// It posts no more from this operation on, or posts that one with the wrong size.
    pub stalls_at: u64,
    pub errs_at: u64,
    pub errs_in: Direction,

    pub verdict: Option<(Error, Duration)>,
    pub halted_at: Option<Duration>,
}

impl SimulatedRank {
    pub fn new(topology: Topology, file: SharedRange, timeout: Timeout) -> SimulatedRank {
        let (topology, clock) = (Arc::new(topology), RunningClock::new());
        SimulatedRank {
            machine: Machine::new(topology.clone(), timeout, false, clock.read(|| Duration::ZERO)),
            pairs: Pairs::new(file, topology.local_rank, 0),
            topology,
            process: Process::Running,
            activity: Activity::Creating,
            clock,
            packets: Vec::new(),
            events: Vec::new(),
            next_round: Duration::MAX,
            askers: Vec::new(),
            published_done: 0,
            exit_order: None,
            reached: 0,
            done: 0,
            corrupt: None,
            stalls_at: u64::MAX,
            errs_at: u64::MAX,
            errs_in: Direction::Send,
            verdict: None,
            halted_at: None,
        }
    }

    pub fn now(&self, monotonic: Duration) -> Now {
        self.clock.read(|| monotonic)
    }

    pub fn position(&self) -> Position {
        Position { done: self.done, running: (self.reached > self.done).then_some(self.reached) }
    }

    /// A halo exchange with `neighbours`, or else a barrier, with the guarantees of the NCCL route.
    pub fn operation(&mut self, neighbours: Option<&[Rank]>, bytes: u64) -> Arc<Operation> {
        let topology = &self.topology;
        let (purpose, legs): (_, Vec<_>) = match neighbours {
            Some(peers) => {
                (Purpose::Exchange, peers.iter().flat_map(|&peer| Direction::BOTH.map(|way| (peer, way))).collect())
            }
            None => {
                let steps = Schedule::new(topology).steps.into_iter();
                (
                    Purpose::Barrier,
                    steps.flat_map(|step| step.directions().iter().map(move |&way| (step.peer(), way))).collect(),
                )
            }
        };
        let leg = |(peer, direction)| {
            let needs_lease = neighbours.is_some() && direction == Direction::Receive && !topology.is_local(peer);
            let pair = topology.local(peer).map(|local| self.pairs.with(local).unwrap());
            let envelope =
                Envelope::new(purpose, vec![MessageSize::fixed(0, if direction == self.errs_in { bytes } else { 8 })]);
            (
                peer,
                direction,
                envelope,
                Guarantees { needs_lease, connects_on_first_use: true, is_checked_by_route: false },
                pair,
            )
        };
        self.machine.queue.operation(purpose, legs.into_iter().map(leg))
    }
}
