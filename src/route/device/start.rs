//! Sets a GPU up in create, on threads that the caller can abandon.

use super::resources::Device;
use crate::clock::Time;
use crate::error::{Code, Error, Result};
use crate::gpu::Context;
use crate::gpu::kernel::{COUNTER_WORDS, first_word_of_signal};
use crate::monitor::Monitor;
use crate::os::thread::Pending;
use crate::route::interface::Planning;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

/// Waits for a job of create. It gives up early if a peer has failed.
pub fn await_setup<T>(monitor: &Monitor, what: &str, job: Pending<T>, deadline: Time) -> Result<T> {
    let result = monitor.poll_for(deadline, || job.take().map(Some).or(monitor.is_failing().then_some(None)));
    monitor.verdict()?;
    result.flatten().unwrap_or_else(|| {
        Err(Error::new(Code::Timeout, format!("{what} did not finish in time (the timeout is {})", monitor.timeout())))
    })
}

impl Device {
    /// Sets the GPU up on a new cleanup thread, and there calls `build` with it.
    pub fn open<T: Send + 'static>(
        context: Arc<Context>,
        monitor: &Arc<Monitor>,
        threads: &mut Vec<JoinHandle<()>>,
        deadline: Time,
        build: impl FnOnce(Arc<Device>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (cleanup, thread) = monitor.start_worker("gpuwire-cleanup", Duration::ZERO)?;
        threads.push(thread);
        let (shared, handle) = (monitor.clone(), cleanup.clone());
        let job = cleanup.run(move || {
            let built = Device::new(context, shared, handle).map(Arc::new).and_then(|device| {
                device.warm_up()?;
                build(device)
            });
            // With no communicator to go on with, running out of memory is CUDA's error rather than a refusal.
            built.map_err(
                |error| if error.code == Code::Unsupported { Error { code: Code::Cuda, ..error } } else { error },
            )
        });
        await_setup(monitor, "setting up the GPU, which waits for its other work,", job, deadline)
    }

    /// A first launch is slow, and later could block behind an exchange.
    fn warm_up(&self) -> Result<()> {
        self.set_signals(std::iter::empty())?;
        let nothing = self.batch(Vec::new(), 0, Planning::uncommitted(Time::NEVER))?;
        self.context.with(|| self.run(&nothing, 0, self.own.stream).and_then(|()| self.sync_own_stream()))
    }

    /// Tells the kernel where each signal goes, and sets its counts to zero. Only for our threads, in create.
    pub fn set_signals(&self, signals: impl Iterator<Item = (usize, [u64; 3])>) -> Result<()> {
        let mut counters = [0u64; COUNTER_WORDS];
        signals
            .for_each(|(signal, addresses)| counters[first_word_of_signal(signal)..][..3].copy_from_slice(&addresses));
        self.write_now(self.counters.address, &counters)
    }

    /// Returns when it is done. Only for our threads, in create.
    pub fn write_now(&self, address: u64, words: &[u64]) -> Result<()> {
        self.bounce.write(self.bounce.address, words);
        self.context.with(|| {
            self.bounce.upload(self.bounce.address, address, size_of_val(words) as u64, self.own.stream)?;
            self.sync_own_stream()
        })
    }
}
