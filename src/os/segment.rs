//! Memory shared between the ranks of a host.
//!
//! It is a memfd: it has no name that could outlive a killed job, and the size of /dev/shm does not limit it.

use super::bytes::RawBytes;
use super::doorbell::Doorbell;
use super::fork::CloseOnFork;
use super::liveness::LivenessMutex;
use super::process::check_file_size;
use crate::sync::lock;
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::{io, ptr};

/// A multiple of every page size in use, so that parts can be mapped, and registered with CUDA, on their own.
pub const PAGE: usize = 64 << 10;
pub const EARLY_WORDS: usize = 4096 / 8;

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
unsafe impl Shareable for LivenessMutex {}

/// A range of a host's shared file. It costs no memory until it is touched, and no address space until it is mapped.
#[derive(Clone)]
pub struct SharedRange {
    file: Arc<Mutex<Option<Arc<CloseOnFork<File>>>>>,
    offset: usize,
    bytes: usize,
}

impl SharedRange {
    /// The whole of a new, zeroed file.
    pub fn create(bytes: usize) -> io::Result<SharedRange> {
        check_file_size(bytes as u64)?;
        let range = SharedRange::adopt(memfd_create(c"gpuwire", MFdFlags::MFD_CLOEXEC)?, bytes)?;
        range.file()?.set_len(bytes as u64).map(|()| range)
    }

    /// The whole of a file that another process has created.
    pub fn adopt(file: OwnedFd, bytes: usize) -> io::Result<SharedRange> {
        let file = Arc::new(CloseOnFork::open(|| Ok(file.into()))?);
        Ok(SharedRange { file: Arc::new(Mutex::new(Some(file))), offset: 0, bytes })
    }

    pub fn file(&self) -> io::Result<Arc<CloseOnFork<File>>> {
        lock(&self.file).clone().ok_or_else(|| io::Error::other("the communicator has been destroyed"))
    }

    /// Closes the file for every range of it. What has been mapped stays.
    pub fn close_file(&self) {
        let file = lock(&self.file).take();
        drop(file);
    }

    pub fn part(&self, offset: usize, bytes: usize) -> SharedRange {
        assert!(offset + bytes <= self.bytes);
        SharedRange { file: self.file.clone(), offset: self.offset + offset, bytes }
    }

    /// It must start at a multiple of `PAGE`.
    pub fn map(&self) -> io::Result<Segment> {
        Segment::mapped(self.bytes, libc::MAP_SHARED, self.file()?.as_raw_fd(), self.offset)
    }

    /// Its first `bytes` bytes, read with no mapping.
    pub fn read(&self, bytes: usize) -> io::Result<Vec<u8>> {
        let mut contents = vec![0; bytes.min(self.bytes)];
        self.file()?.read_exact_at(&mut contents, self.offset as u64).map(|()| contents)
    }
}

pub struct Segment {
    base: *mut u8,
    bytes: usize,
}

// SAFETY: the mapping belongs to no thread, and is reached only as `Shareable` values or raw addresses.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    /// Zeroed whole pages that no other rank maps.
    pub fn private(bytes: usize) -> io::Result<Segment> {
        Segment::mapped(bytes, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1, 0)
    }

    fn mapped(bytes: usize, flags: i32, file: i32, offset: usize) -> io::Result<Segment> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, file, offset as libc::off_t) };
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

    pub fn raw(&self, offset: usize, bytes: usize) -> RawBytes<'_> {
        // SAFETY: the range is inside the mapping, and `Shareable` values tolerate writes by others.
        unsafe { RawBytes::new(self.address(offset, bytes), bytes as u64) }
    }

    pub fn slice<T: Shareable>(&self, offset: usize, count: usize) -> &[T] {
        assert!(offset.is_multiple_of(align_of::<T>()));
        // SAFETY: the range is aligned and inside the mapping, which lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.address(offset, count * size_of::<T>()) as *const T, count) }
    }

    pub fn at<T: Shareable>(&self, offset: usize) -> &T {
        &self.slice(offset, 1)[0]
    }

    /// Like `at`, for one of its first `EARLY_WORDS` words. A constant index needs no check when the program runs.
    #[inline]
    pub fn early_word(&self, index: usize) -> &AtomicU64 {
        // SAFETY: a mapping is of whole pages, and no page is under 4 KiB.
        unsafe { &(*self.base.cast::<[AtomicU64; EARLY_WORDS]>())[index] }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrowed `self`.
        unsafe { libc::munmap(self.base.cast(), self.bytes) };
    }
}
