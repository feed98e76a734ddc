//! The device memory into which messages are packed. Operations run one at a time, so all share it.

use crate::clock::Time;
use crate::error::Result;
use crate::gpu::DeviceMemory;
use crate::route::device::{Device, Disposable};
use crate::sync::lock;
use std::sync::{Arc, Mutex};

const MIN_BYTES: u64 = 4 << 20;

pub type ScratchMemory = Arc<Disposable<DeviceMemory>>;

pub struct Scratch {
    /// Plans keep the one that they were made for.
    current: Mutex<Option<ScratchMemory>>,
    device: Arc<Device>,
}

impl Scratch {
    pub fn new(device: &Arc<Device>) -> Arc<Scratch> {
        Arc::new(Scratch { current: Mutex::default(), device: device.clone() })
    }

    pub fn current(&self) -> Option<ScratchMemory> {
        lock(&self.current).clone()
    }

    /// An allocation can wait for the device, so the cleanup thread makes it, and this may say BUSY.
    pub fn grow(self: &Arc<Self>, needed: u64, deadline: Time) -> Result<()> {
        let scratch = self.clone();
        let job = self.device.cleanup.run(move || {
            // An earlier call that its caller gave up on may have done it.
            if scratch.current().is_none_or(|memory| memory.bytes < needed) {
                // The headroom spares a slowly growing exchange an allocation at every step.
                let (device, bytes) = (&scratch.device, (needed + (needed / 4).min(64 << 20)).max(MIN_BYTES));
                let memory = Arc::new(device.frees.wrap(DeviceMemory::new(&device.context, bytes)?));
                *lock(&scratch.current) = Some(memory);
            }
            Ok(())
        });
        self.device.monitor.await_local("CUDA is allocating memory for the group", deadline, || job.take())?
    }
}
