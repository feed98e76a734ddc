//! Messages of bytes on the duplicate communicator.

use super::access::InMpi;
use super::callbacks::Callbacks;
use crate::error::{Code, Error, Result};
use crate::os::library::c_text;
use std::ffi::c_void;

/// As a peer or a tag to receive from.
pub const ANY: i32 = -1;
/// The least that MPI allows a library to offer.
pub const MAX_TAG: i32 = 32767;

/// A send or receive that MPI has not been seen to finish.
pub struct MpiRequest(u64);

impl Callbacks {
    pub(super) fn explain(&self, status: i32) -> String {
        let mut text = [0; 512];
        // SAFETY: the table's contract, and the last byte stays zero.
        let text = unsafe {
            (self.describe)(status, text.as_mut_ptr(), text.len() - 1);
            c_text(text.as_ptr())
        };
        format!("{} (error {status})", crate::text::printable(text.replace('\n', " ").trim()))
    }
}

impl InMpi<'_> {
    /// The usual cause is a peer's death, so this rank is not blamed.
    fn checked(&self, status: i32) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(Error::new(Code::Peer, self.callbacks.explain(status))) }
    }

    fn duplicate(&self) -> Result<u64> {
        self.state.duplicate.ok_or_else(|| Error::new(Code::Internal, "the MPI communicator is gone"))
    }

    /// With `is_synchronous` it finishes only once its receive has begun.
    ///
    /// # Safety
    /// The bytes must stay readable until `test` says that it is over.
    pub unsafe fn send(
        &self,
        address: u64,
        bytes: i32,
        [peer, tag]: [i32; 2],
        is_synchronous: bool,
    ) -> Result<MpiRequest> {
        let (duplicate, data, mut request) = (self.duplicate()?, address as *const c_void, 0);
        // SAFETY: the table's contract, and the caller's.
        let status =
            unsafe { (self.callbacks.send)(duplicate, data, bytes, peer, tag, is_synchronous.into(), &mut request) };
        self.checked(status).map(|()| MpiRequest(request))
    }

    /// # Safety
    /// The bytes must stay writable until `test` says that it is over.
    pub unsafe fn receive(&self, address: u64, bytes: i32, [peer, tag]: [i32; 2]) -> Result<MpiRequest> {
        let (duplicate, mut request) = (self.duplicate()?, 0);
        // SAFETY: the table's contract, and the caller's.
        let status =
            unsafe { (self.callbacks.recv)(duplicate, address as *mut c_void, bytes, peer, tag, &mut request) };
        self.checked(status).map(|()| MpiRequest(request))
    }

    /// Gives the outcome of a request that is over, which must then not be used again.
    pub fn test(&self, request: &mut MpiRequest) -> Option<Result<()>> {
        let mut done = 0;
        // SAFETY: the table's contract.
        let status = unsafe { (self.callbacks.test)(&mut request.0, &mut done) };
        (status != 0 || done != 0).then(|| self.checked(status))
    }

    /// For a receive, which must still be tested. One that has met its message goes on.
    pub fn cancel(&self, request: &mut MpiRequest) {
        // SAFETY: the table's contract.
        unsafe { (self.callbacks.cancel)(&mut request.0) };
    }

    /// Only if no message is left on the duplicate: a later communicator could get its context, and with it the message.
    pub fn release_duplicate(&mut self) {
        if let Some(duplicate) = self.state.duplicate.take() {
            // SAFETY: the table's contract.
            unsafe { (self.callbacks.release)(duplicate) };
        }
    }
}
