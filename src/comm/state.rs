//! What the one thread that uses a communicator works on. Its groups share it, and may outlive the communicator.

use crate::Rank;
use crate::clock::Time;
use crate::error::{Error, Result, catching};
use crate::exec::{CapturedEnd, CapturedPlan, Executor, Messages, OperandPlace, Operands, Plan};
use crate::model::{Buffer, Collective, DeviceBuffer, GroupLabel, MemoryKind, Purpose};
use crate::os::bytes::HeapBytes;
use crate::os::fork::Generation;
use crate::os::thread::Pending;
use crate::sync::lock;
use std::sync::{Arc, Mutex, MutexGuard};

pub const NO_PEER: i32 = -32768;

/// A time loop repeats the same few collectives, which are then planned only once.
const REMEMBERED_COLLECTIVES: usize = 16;

/// How far a group's messages have been made ready to post. Only a large group is ever left between two steps.
#[derive(Default)]
pub enum Preparation {
    #[default]
    None,
    Planning(Pending<Plan>),
    /// Kept from one post to the next while the messages stay the same.
    Planned(Plan),

    Committing(Pending<Plan>),
    Committed(Plan),
}

/// The communicator holds these, since it must be able to free them all when it ends.
#[derive(Default)]
pub struct GroupContents {
    /// Shared only with a job that is planning them.
    pub messages: Arc<Messages>,
    pub preparation: Preparation,
    /// Of a committed group, once it has been captured.
    pub captured: Option<CapturedPlan>,
    pub last_started: u64,
    /// If its last post or start went into a capture, rather than on a stream.
    pub last_captured: Option<CapturedEnd>,
    pub label: GroupLabel,
    /// Whether any of its present messages has been posted.
    pub has_posted: bool,
    /// As `Plan::is_queued_by_worker`, of its last post. The next is likely to be the same, even with other messages.
    pub was_queued_by_worker: bool,
}

pub type CollectiveKey = (Collective, Purpose, (MemoryKind, [u64; 2]));

pub struct RememberedCollective {
    pub key: CollectiveKey,
    pub plan: Plan,
    pub place: OperandPlace,
}

/// What NCCL may be given in a graph depends on the allocations too.
pub type CapturedKey = (Collective, Purpose, [DeviceBuffer; 2]);

/// Of a call that finds the location of an extreme.
pub struct LocationOperands {
    /// `None` unless they are pageable, and so need no second check.
    pub addresses: Option<[u64; 2]>,
    /// The value and its location, which have been checked.
    pub callers: [Buffer; 2],
    /// What is reduced in their place, as the input and the output.
    pub keys: [Buffer; 2],
}

pub struct CallState {
    pub executor: Executor,
    pub null_peer: Option<i32>,
    pub groups: Vec<GroupContents>,
    pub free_groups: Vec<usize>,
    /// The most recently used is last.
    pub collectives: Vec<RememberedCollective>,
    /// Likewise, in the form for the caller's graphs.
    pub captured_collectives: Vec<(CapturedKey, CapturedPlan)>,
    /// What a blocking call reduces in place of its operands. It keeps its address, so that the plan is found again.
    pub own_operand: Option<HeapBytes>,
    pub last_location: Option<Box<LocationOperands>>,
    /// Beside NCCL: some rank has made a collective in host memory where it could not call MPI.
    pub has_lost_mpi: bool,
}

impl CallState {
    pub fn plan_collective(
        &mut self,
        call: Collective,
        operands: &Operands,
        purpose: Purpose,
        deadline: Time,
    ) -> Result<(&mut Executor, &Plan)> {
        let key = (call, purpose, operands.key());
        if self.collectives.first().is_some_and(|oldest| !self.executor.backends.is_up_to_date(&oldest.plan)) {
            self.collectives.clear();
        }
        match self.collectives.iter().rposition(|known| known.key == key) {
            Some(index) => {
                // Other allocations may have taken the addresses. For host memory it would mean asking CUDA once more.
                if let Operands::Device(_) = operands {
                    self.collectives[index].place = operands.place();
                }
                self.collectives[index..].rotate_left(1);
            }
            None => {
                let plan = self.executor.backends.plan_collective(call, *operands, purpose, deadline)?;
                self.collectives.push(RememberedCollective { key, plan, place: operands.place() });
                self.collectives.drain(..self.collectives.len().saturating_sub(REMEMBERED_COLLECTIVES));
            }
        }
        Ok((&mut self.executor, &self.collectives[self.collectives.len() - 1].plan))
    }

    pub fn plan_captured_collective(
        &mut self,
        call: Collective,
        operands: &Operands,
        purpose: Purpose,
        deadline: Time,
    ) -> Result<CapturedPlan> {
        let (Operands::Device(buffers), known) = (*operands, &mut self.captured_collectives) else {
            unreachable!("only device memory has streams")
        };
        let key = (call, purpose, buffers);
        if let Some((_, plan)) = known.iter().rfind(|(known, _)| *known == key) {
            return Ok(plan.clone());
        }
        let plan = self.executor.backends.plan_captured_collective(call, *operands, purpose, deadline)?;
        known.push((key, plan.clone()));
        known.drain(..known.len().saturating_sub(REMEMBERED_COLLECTIVES));
        Ok(plan)
    }

    /// `None` for no peer.
    pub fn peer(&self, peer: i32) -> Result<Option<Rank>> {
        let size = self.executor.monitor().topology.size();
        match Rank::try_from(peer) {
            Ok(rank) if rank < size => Ok(Some(rank)),
            _ if peer == NO_PEER || Some(peer) == self.null_peer => Ok(None),
            _ => Err(Error::argument(format!(
                "peer {peer} is out of range: it must be from 0 to {}, or GPUWIRE_NO_PEER",
                size - 1
            ))),
        }
    }
}

#[derive(Clone)]
pub struct Shared {
    state: Arc<Mutex<Option<CallState>>>,
    created_in: Generation,
}

impl Shared {
    pub fn new(executor: Executor, null_peer: Option<i32>) -> Shared {
        let state = CallState {
            executor,
            null_peer,
            groups: Vec::new(),
            free_groups: Vec::new(),
            collectives: Vec::new(),
            captured_collectives: Vec::new(),
            own_operand: None,
            last_location: None,
            has_lost_mpi: false,
        };
        Shared { state: Arc::new(Mutex::new(Some(state))), created_in: Generation::current() }
    }

    /// A forked child shares its parent's rings and control block, so anything that it did would be in the parent's name.
    pub fn refuse_in_child(&self) -> Result<()> {
        match self.created_in.is_current() {
            true => Ok(()),
            false => Err(Error::argument(
                "this process was forked from the one that made the communicator, and is not its rank",
            )),
        }
    }

    /// It holds `None` once the communicator has been destroyed.
    pub fn lock(&self) -> Result<MutexGuard<'_, Option<CallState>>> {
        self.refuse_in_child().map(|()| lock(&self.state))
    }

    /// Runs one call. An error that does not leave the communicator usable kills it here, and a panic does too.
    pub fn call<T>(&self, work: impl FnOnce(&mut CallState) -> Result<T>) -> Result<T> {
        let mut guard = self.lock()?;
        let state = guard.as_mut().ok_or_else(|| Error::argument("the group's communicator has been destroyed"))?;
        catching(|| work(state))
            .map_err(|error| if error.code.leaves_usable() { error } else { state.executor.fail(error) })
    }
}
