//! Keeps a forked child apart from its parent's communicators. The child inherits their memory, locks and sockets,
//! but none of their threads, and is not a rank.

use crate::sync::lock;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Mutex, MutexGuard, Once};
use std::{io, ptr};

static FORKS: AtomicU64 = AtomicU64::new(0);
static DESCRIPTORS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

type HeldDescriptors = ManuallyDrop<MutexGuard<'static, BTreeSet<RawFd>>>;
thread_local! {
    /// From just before a fork on this thread until just after it.
    static HELD: Cell<Option<HeldDescriptors>> = const { Cell::new(None) };
}

fn watch_forks() {
    extern "C" fn before() {
        HELD.set(Some(ManuallyDrop::new(lock(&DESCRIPTORS))));
    }
    extern "C" fn in_parent() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        if let Some(mut descriptors) = HELD.take().map(ManuallyDrop::into_inner) {
            while let Some(descriptor) = descriptors.pop_first() {
                // SAFETY: its owner is the parent's, and the child neither uses nor drops it.
                unsafe { libc::close(descriptor) };
            }
        }
    }
    static WATCH: Once = Once::new();
    // SAFETY: the library is never unloaded, so the handlers stay mapped.
    WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) });
}

/// Tells a process from its forked children, with no system call.
#[derive(Clone, Copy, PartialEq)]
pub struct Generation(u64);

impl Generation {
    pub fn current() -> Generation {
        watch_forks();
        Generation(FORKS.load(Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A process-wide value. A forked child starts a new one, since a thread that it lacks may have locked the parent's.
pub struct PerProcess<T>(AtomicPtr<(Generation, Mutex<T>)>);

impl<T: Default + Send + 'static> PerProcess<T> {
    pub const fn new() -> PerProcess<T> {
        PerProcess(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn lock(&self) -> MutexGuard<'static, T> {
        loop {
            let known = self.0.load(Acquire);
            // SAFETY: it is null, or a box that is never freed.
            match unsafe { known.as_ref() } {
                Some((generation, value)) if generation.is_current() => return lock(value),
                _ => {
                    let fresh = Box::into_raw(Box::new((Generation::current(), Mutex::default())));
                    // The loser of a race leaks a few bytes.
                    let _ = self.0.compare_exchange(known, fresh, AcqRel, Acquire);
                }
            }
        }
    }
}

/// A descriptor that is closed in a forked child. Left open there, a socket would hide this process's death.
pub struct CloseOnFork<T: AsRawFd>(ManuallyDrop<T>);

impl<T: AsRawFd> CloseOnFork<T> {
    /// No fork can fall between `open` and the registration of what it opened.
    pub fn open(open: impl FnOnce() -> io::Result<T>) -> io::Result<CloseOnFork<T>> {
        watch_forks();
        super::stderr::occupy_standard_descriptors();
        let mut descriptors = lock(&DESCRIPTORS);
        let file = open()?;
        descriptors.insert(file.as_raw_fd());
        Ok(CloseOnFork(ManuallyDrop::new(file)))
    }
}

impl<T: AsRawFd> Deref for CloseOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> Drop for CloseOnFork<T> {
    fn drop(&mut self) {
        let mut descriptors = lock(&DESCRIPTORS);
        descriptors.remove(&self.0.as_raw_fd());
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}
