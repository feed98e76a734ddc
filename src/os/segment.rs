//! Memory shared between the ranks of a host.
//!
//! It is a memfd: it has no name that could outlive a killed job, and the size of /dev/shm does not limit it.

use super::checked;
use super::futex::Doorbell;
use std::cell::UnsafeCell;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::{io, ptr};

/// A multiple of every page size in use, so that regions can be registered with CUDA on their own.
pub const PAGE: usize = 64 << 10;

/// A type that may be laid over shared memory.
///
/// # Safety
/// All zeros must be a valid value, and other processes may change it behind a shared reference.
pub unsafe trait Shareable: Sync {}
// SAFETY: an atomic.
unsafe impl Shareable for AtomicU64 {}
// SAFETY: two atomics.
unsafe impl Shareable for Doorbell {}
// SAFETY: only pthread's process-shared calls touch it, and zeros are an unlocked mutex.
unsafe impl Shareable for Lifeline {}

pub struct Segment {
    base: *mut u8,
    bytes: usize,
}

// SAFETY: the mapping belongs to no thread, and is reached only as `Shareable` values or raw addresses.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    /// Zeroed memory for `map`. Pages cost nothing until they are touched.
    pub fn create_file(bytes: usize) -> io::Result<OwnedFd> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is alive for the call.
        checked(unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) })?;
        if limit.rlim_cur < bytes as u64 {
            // Going on would raise SIGXFSZ.
            return Err(io::Error::other(format!("it takes {bytes} bytes; raise the file size limit (ulimit -f)")));
        }
        // SAFETY: the name is a C string, and the new descriptor has no other owner.
        let file = unsafe { File::from_raw_fd(checked(libc::memfd_create(c"gpuwire".as_ptr(), libc::MFD_CLOEXEC))?) };
        file.set_len(bytes as u64)?;
        Ok(file.into())
    }

    pub fn map(file: BorrowedFd, bytes: usize) -> io::Result<Segment> {
        Segment::mapped(bytes, libc::MAP_SHARED, file.as_raw_fd())
    }

    /// Zeroed whole pages that no other process maps.
    pub fn private(bytes: usize) -> io::Result<Segment> {
        Segment::mapped(bytes, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1)
    }

    fn mapped(bytes: usize, flags: i32, file: i32) -> io::Result<Segment> {
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, file, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // A core dump would touch, and so allocate, every page that was never used.
        // SAFETY: the range is the mapping just made.
        unsafe { libc::madvise(base, bytes, libc::MADV_DONTDUMP) };
        Ok(Segment { base: base.cast(), bytes })
    }

    /// The address of `bytes` bytes at `offset`.
    pub fn address(&self, offset: usize, bytes: usize) -> u64 {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset);
        (self.base.expose_provenance() + offset) as u64
    }

    pub fn slice<T: Shareable>(&self, offset: usize, count: usize) -> &[T] {
        assert!(offset.is_multiple_of(align_of::<T>()));
        // SAFETY: the range is aligned and inside the mapping, which lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.address(offset, count * size_of::<T>()) as *const T, count) }
    }

    pub fn at<T: Shareable>(&self, offset: usize) -> &T {
        &self.slice(offset, 1)[0]
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrowed `self`.
        unsafe { libc::munmap(self.base.cast(), self.bytes) };
    }
}

/// A robust mutex that a thread holds for as long as its rank lives.
///
/// The kernel marks it as soon as that thread dies. Unlike a pid or a socket, it works across pid namespaces,
/// is not kept alive by a forked child, and does not wait for the driver to tear down the GPU's state.
#[repr(transparent)]
pub struct Lifeline(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: a pthread mutex is made to be shared.
unsafe impl Sync for Lifeline {}

impl Lifeline {
    /// Runs `work` while holding it. Call it once, before any other rank looks.
    pub fn hold_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised before use, and nobody else uses the mutex yet.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.0.get(), attributes.as_ptr());
            libc::pthread_mutex_lock(self.0.get());
        }
        let result = work();
        // SAFETY: this thread locked it.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
        result
    }

    pub fn is_held(&self) -> bool {
        // SAFETY: the mutex is initialised, and is unlocked only when this thread has just got it.
        unsafe {
            let status = libc::pthread_mutex_trylock(self.0.get());
            if status == libc::EOWNERDEAD {
                libc::pthread_mutex_consistent(self.0.get());
            }
            if status == 0 || status == libc::EOWNERDEAD {
                libc::pthread_mutex_unlock(self.0.get());
            }
            status == libc::EBUSY
        }
    }
}
