//! Host memory that other processes or a GPU may touch too, and to which Rust therefore holds no reference.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// A range that stays mapped, readable and writable for `'a`.
#[derive(Clone, Copy)]
pub struct RawBytes<'a> {
    address: u64,
    bytes: u64,
    memory: PhantomData<&'a ()>,
}

impl<'a> RawBytes<'a> {
    /// # Safety
    /// The range must be as the type says, and Rust must hold no reference into it.
    pub unsafe fn new(address: u64, bytes: u64) -> RawBytes<'a> {
        RawBytes { address, bytes, memory: PhantomData }
    }

    pub fn of<T>(memory: &'a mut MaybeUninit<T>) -> RawBytes<'a> {
        // SAFETY: it is borrowed for `'a`, and may hold any bytes.
        unsafe { RawBytes::new(memory.as_mut_ptr().expose_provenance() as u64, size_of::<T>() as u64) }
    }

    pub fn address(self) -> u64 {
        self.address
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }

    pub fn slice(self, skip: u64, bytes: u64) -> RawBytes<'a> {
        assert!(skip <= self.bytes && bytes <= self.bytes - skip);
        RawBytes { address: self.address + skip, bytes, ..self }
    }

    /// The word that it starts with.
    pub fn read_word(self) -> u64 {
        // SAFETY: the slice has shown that the word fits.
        unsafe { (self.slice(0, 8).address as *const u64).read_unaligned() }
    }

    /// Stores them at its start.
    #[inline]
    pub fn write_words(self, words: &[u64]) {
        let to = self.slice(0, size_of_val(words) as u64);
        // SAFETY: the slice has shown that they fit, and Rust holds no reference into it.
        unsafe { (to.address as *mut u8).copy_from_nonoverlapping(words.as_ptr().cast(), size_of_val(words)) }
    }

    /// Fills it from another process's memory, and says whether the kernel allowed all of that.
    pub fn read_from_process(self, pid: u32, from: u64) -> bool {
        let [remote, local] = [from, self.address]
            .map(|address| libc::iovec { iov_base: address as *mut _, iov_len: self.bytes as usize });
        // SAFETY: the target is writable, and the kernel checks the source.
        unsafe { libc::process_vm_readv(pid as libc::pid_t, &local, 1, &remote, 1, 0) == self.bytes as isize }
    }
}

/// Heap memory that is used only as `RawBytes`. It is not cleared, so its pages cost nothing until they are written.
pub struct HeapBytes {
    address: u64,
    layout: Layout,
}

impl HeapBytes {
    /// `None` if memory has run out.
    pub fn new(bytes: u64) -> Option<HeapBytes> {
        // The kernel's copies on AMD CPUs are slow from some offsets just past the start of a page.
        let alignment = if bytes < 4096 { 64 } else { 4096 };
        let layout = Layout::from_size_align(bytes.max(1) as usize, alignment).ok()?;
        // SAFETY: the size is not zero.
        let address = unsafe { alloc::alloc(layout) }.expose_provenance() as u64;
        (address != 0).then(|| HeapBytes { address, layout })
    }

    pub fn raw(&self) -> RawBytes<'_> {
        // SAFETY: it is the whole allocation, to which Rust holds no reference.
        unsafe { RawBytes::new(self.address, self.layout.size() as u64) }
    }
}

impl Drop for HeapBytes {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.address as *mut u8, self.layout) };
    }
}

pub fn read_word_from_process(pid: u32, from: u64) -> Option<u64> {
    let mut word = MaybeUninit::new(0u64);
    // SAFETY: it was initialised above.
    RawBytes::of(&mut word).read_from_process(pid, from).then(|| unsafe { word.assume_init() })
}
