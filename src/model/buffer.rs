//! Memory that a caller has handed over, and views of parts of it.

use super::layout::{Layout, Shape};

/// A layout within some memory. Only the methods of `Memory` make one.
pub struct View(Layout);

impl View {
    pub fn layout(self) -> Layout {
        self.0
    }
}

/// Whatever an operation reads or writes. Views are taken of contiguous memory.
pub trait Memory: Copy {
    fn layout(&self) -> &Layout;

    fn viewed(&self, view: View) -> Self;

    fn bytes(&self) -> u64 {
        self.layout().bytes()
    }

    /// `bytes` bytes, after the first `skip`.
    fn part(&self, skip: u64, bytes: u64) -> Self {
        assert!(self.layout().is_contiguous() && skip <= self.bytes() && bytes <= self.bytes() - skip);
        self.viewed(View(Layout::contiguous(self.layout().address + skip, bytes)))
    }

    /// The same `part` of each of so many equal blocks.
    fn part_of_each(&self, blocks: u64, skip: u64, bytes: u64) -> Self {
        let Some(stride) = self.bytes().checked_div(blocks) else { return self.part(0, 0) };
        let first = self.part(0, stride).part(skip, bytes);
        self.viewed(View(Layout::strided(first.layout().address, bytes, blocks, stride)))
    }

    /// As many of its first elements as the word in `count` says.
    fn counted(&self, element_bytes: u64, count: &Self) -> Self {
        let shape = Shape::Counted { count: count.part(0, 8).layout().address };
        let address = self.part(0, 0).layout().address;
        self.viewed(View(Layout::shaped(address, element_bytes, self.bytes() / element_bytes, shape)))
    }

    /// The elements whose distances from its start are the words in `offsets`.
    fn indexed(&self, element_bytes: u64, offsets: &Self) -> Self {
        assert!(self.layout().is_contiguous() && offsets.layout().is_contiguous());
        let shape = Shape::Indexed { offsets: offsets.layout().address, array_bytes: self.bytes() };
        self.viewed(View(Layout::shaped(self.layout().address, element_bytes, offsets.bytes() / 8, shape)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Permission {
    #[default]
    Read,
    Write,
    /// It is writable, and ours rather than the caller's.
    Own,
}

/// A layout whose memory may be accessed. Only `capi` makes one from a caller's address, so code that holds one is safe.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Buffer {
    layout: Layout,
    permission: Permission,
}

impl Buffer {
    /// # Safety
    /// Whenever an operation that holds this buffer is unfinished, every byte of `layout` must be allocated, readable
    /// and, if the permission says so, writable. It must be host memory unless the CUDA driver knows it as something
    /// else. A count that goes with it must have the same permission.
    #[allow(unsafe_code)]
    pub unsafe fn new(layout: Layout, permission: Permission) -> Buffer {
        Buffer { layout, permission }
    }

    pub fn is_writable(&self) -> bool {
        self.permission != Permission::Read || self.layout.is_empty()
    }

    pub fn is_own(&self) -> bool {
        self.permission == Permission::Own
    }
}

impl Memory for Buffer {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn viewed(&self, view: View) -> Buffer {
        Buffer { layout: view.0, ..*self }
    }
}

/// For planning that touches no memory.
impl Memory for Layout {
    fn layout(&self) -> &Layout {
        self
    }

    fn viewed(&self, view: View) -> Layout {
        view.0
    }
}
