//! The device memory into which messages are packed. Operations run one at a time, so all share it. Replays of the caller's
//! graphs have another.

use super::session::Session;
use crate::clock::Time;
use crate::error::Result;
use crate::gpu::DeviceMemory;
use crate::route::device::Disposable;
use crate::sync::lock;
use std::sync::{Arc, Mutex};

const MIN_BYTES: u64 = 4 << 20;

pub type ScratchMemory = Arc<Disposable<DeviceMemory>>;

pub struct Scratch {
    /// Plans keep the one that they were made for. NCCL may have registered those of replays, so here all of them stay.
    allocations: Mutex<Vec<ScratchMemory>>,
    is_for_replays: bool,
    session: Arc<Session>,
}

impl Scratch {
    pub fn new(session: &Arc<Session>, is_for_replays: bool) -> Arc<Scratch> {
        Arc::new(Scratch { allocations: Mutex::default(), is_for_replays, session: session.clone() })
    }

    pub fn current(&self) -> Option<ScratchMemory> {
        lock(&self.allocations).last().cloned()
    }

    pub fn all(&self) -> Vec<ScratchMemory> {
        lock(&self.allocations).clone()
    }

    /// An allocation can wait for the device, so the cleanup thread makes it, and this may say BUSY.
    pub fn grow(self: &Arc<Self>, needed: u64, deadline: Time) -> Result<()> {
        let (scratch, device) = (self.clone(), &self.session.device);
        let job = device.cleanup.run(move || scratch.allocate(needed));
        device.monitor.await_local("CUDA is allocating memory for the group", deadline, || job.take())?
    }

    fn allocate(&self, needed: u64) -> Result<()> {
        // The headroom spares a slowly growing exchange an allocation at every step.
        let headroom = if self.is_for_replays { needed / 2 } else { (needed / 4).min(64 << 20) };
        let (device, bytes) = (&self.session.device, (needed + headroom).max(MIN_BYTES));
        // An earlier call that its caller gave up on may have done it.
        while self.current().is_none_or(|memory| memory.bytes < needed) {
            // One at an address that no graph may use is freed only later, so the next lands elsewhere.
            let memory = Arc::new(device.frees.wrap(DeviceMemory::new(&device.context, bytes)?));
            match self.is_for_replays {
                false => *lock(&self.allocations) = vec![memory],
                true if self.session.captured_memory.claim(memory.address)? => lock(&self.allocations).push(memory),
                true => {}
            }
        }
        Ok(())
    }
}
