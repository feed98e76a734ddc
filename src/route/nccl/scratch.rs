//! The device memory into which messages are packed. Operations run one at a time, so all share it.

use super::captured_memory::CapturedMemory;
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
    pub captured: CapturedMemory,
    device: Arc<Device>,
}

impl Scratch {
    pub fn new(device: &Arc<Device>) -> Arc<Scratch> {
        let captured = CapturedMemory::new(device.context.clone());
        Arc::new(Scratch { current: Mutex::default(), captured, device: device.clone() })
    }

    pub fn current(&self) -> Option<ScratchMemory> {
        lock(&self.current).clone()
    }

    pub fn suits(&self, memory: Option<&ScratchMemory>, needed: u64, is_graph: bool) -> Result<bool> {
        match memory {
            _ if needed == 0 => Ok(true),
            Some(memory) if memory.bytes >= needed => Ok(!is_graph || self.captured.claim(memory.address)?),
            _ => Ok(false),
        }
    }

    /// An allocation can wait for the device, so the cleanup thread makes it, and this may say BUSY.
    pub fn replace(self: &Arc<Self>, needed: u64, is_graph: bool, deadline: Time) -> Result<()> {
        let scratch = self.clone();
        let job = self.device.cleanup.run(move || {
            let (device, mut memory) = (&scratch.device, scratch.current());
            // The headroom spares a slowly growing exchange an allocation at every step.
            let bytes = (needed + (needed / 4).min(64 << 20)).max(MIN_BYTES);
            // One at an address that no graph may use is freed only later, so the next lands elsewhere.
            while !scratch.suits(memory.as_ref(), needed, is_graph)? {
                memory = Some(Arc::new(device.frees.wrap(DeviceMemory::new(&device.context, bytes)?)));
            }
            *lock(&scratch.current) = memory;
            Ok(())
        });
        self.device.monitor.await_local("CUDA is allocating memory for the group", deadline, || job.take())?
    }
}
