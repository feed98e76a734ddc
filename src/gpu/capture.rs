//! A capture that the caller has under way.

use super::context::Context;
use super::driver::call;
use crate::error::Result;
use cudarc::driver::sys::{CUgraph, CUuserObject_flags, CUuserObjectRetain_flags};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

#[derive(Clone, Copy, Debug)]
pub struct Capture {
    /// It is never reused.
    pub id: u64,
    pub(super) graph: usize,
}

type Farewell = Box<dyn FnOnce() + Send>;

extern "C" fn call_once(farewell: *mut c_void) {
    // SAFETY: it is the box that `when_destroyed` has leaked, and the driver calls this once.
    let farewell = unsafe { Box::from_raw(farewell.cast::<Farewell>()) };
    if catch_unwind(AssertUnwindSafe(farewell)).is_err() {
        log::error!("a bug in gpuwire: letting go of a graph's memory panicked");
    }
}

impl Capture {
    /// Has the driver call `farewell` once the graph, its copies and their launches are all gone. That is on a thread of
    /// the driver's, where no CUDA call may be made. The capture must still be under way, and the context current.
    pub fn when_destroyed(self, context: &Context, farewell: impl FnOnce() + Send + 'static) -> Result<()> {
        let (driver, mut object) = (context.driver, ptr::null_mut());
        let farewell = Box::into_raw(Box::new(Box::new(farewell) as Farewell)).cast();
        let unsynchronised = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        let moved = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        // SAFETY: the pointer is alive for the call, and the graph lives as long as its capture.
        unsafe {
            call!(driver, cuUserObjectCreate(&mut object, farewell, call_once, 1, unsynchronised))?;
            call!(driver, cuGraphRetainUserObject(self.graph as CUgraph, object, 1, moved))
        }
    }
}
