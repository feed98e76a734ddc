//! Memory that a caller has handed over.

use super::layout::Layout;

/// Whatever an operation reads or writes.
pub trait Memory: Copy {
    fn layout(&self) -> &Layout;

    fn bytes(&self) -> u64 {
        self.layout().bytes()
    }
}

/// A layout whose memory may be accessed. Only `capi` makes one from an address, so code that holds one is safe.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Buffer {
    layout: Layout,
    is_writable: bool,
}

impl Buffer {
    /// # Safety
    /// Whenever an operation that holds this buffer is unfinished, every byte of `layout` must be allocated, readable
    /// and, with `is_writable`, writable. It must be host memory unless the CUDA driver knows it as something else.
    #[allow(unsafe_code)]
    pub unsafe fn new(layout: Layout, is_writable: bool) -> Buffer {
        Buffer { layout, is_writable }
    }

    /// `bytes` bytes of a contiguous buffer, after its first `skip`.
    pub fn part(&self, skip: u64, bytes: u64) -> Buffer {
        assert!(self.layout.is_contiguous() && skip <= self.bytes() && bytes <= self.bytes() - skip);
        Buffer { layout: Layout::contiguous(self.layout.address + skip, bytes), ..*self }
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable || self.bytes() == 0
    }
}

impl Memory for Buffer {
    fn layout(&self) -> &Layout {
        &self.layout
    }
}

/// For planning that touches no memory.
impl Memory for Layout {
    fn layout(&self) -> &Layout {
        self
    }
}
