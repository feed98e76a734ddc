//! Messages of bytes on the duplicate communicator.

use super::access::InMpi;
use super::callbacks::Callbacks;
use crate::error::{Code, Error, Result};
use crate::os::bytes::HeapBytes;
use crate::os::library::c_text;
use std::ffi::c_void;

/// As a peer or a tag to receive from.
pub const ANY: i32 = -1;
/// The least that MPI allows a library to offer.
pub const MAX_TAG: i32 = 32767;
/// No message is longer. Counts then fit MPI's int, and packing overlaps the transfer.
pub const MAX_PACKET_BYTES: u64 = 4 << 20;

/// A send or receive that MPI has not been seen to finish.
pub struct MpiRequest {
    duplicate: u64,
    handle: u64,
}

impl Callbacks {
    pub(super) fn explain(&self, status: i32) -> String {
        let mut text = [0; 512];
        // SAFETY: the table's contract, and the last byte stays zero.
        let text = unsafe {
            (self.describe)(self.context as *mut c_void, status, text.as_mut_ptr(), text.len() - 1);
            c_text(text.as_ptr())
        };
        format!("{} (error {status})", crate::text::printable(text.replace('\n', " ").trim()))
    }

    /// Gives the status of a request that is over.
    fn test(&self, request: &mut MpiRequest) -> Option<i32> {
        let mut done = 0;
        // SAFETY: the table's contract.
        let status = unsafe { (self.test)(request.duplicate, &mut request.handle, &mut done) };
        (status != 0 || done != 0).then_some(status)
    }

    fn cancel(&self, request: &mut MpiRequest) {
        // SAFETY: the table's contract.
        unsafe { (self.cancel)(request.duplicate, &mut request.handle) };
    }

    /// Whether no message waits on the duplicate, and no request is left on it.
    pub(super) fn is_unused(&self, duplicate: u64) -> bool {
        const TESTS: usize = 8;
        let Some(room) = HeapBytes::new(MAX_PACKET_BYTES) else { return false };
        let (data, mut request) = (room.raw().address() as *mut c_void, MpiRequest { duplicate, handle: 0 });
        // SAFETY: the table's contract. The room is leaked unless the request ends well.
        if unsafe { (self.recv)(duplicate, data, MAX_PACKET_BYTES as i32, ANY, ANY, &mut request.handle) } != 0 {
            return false;
        }
        let arrival = (0..TESTS).find_map(|_| self.test(&mut request));
        let status = arrival.or_else(|| {
            self.cancel(&mut request);
            (0..TESTS).find_map(|_| self.test(&mut request))
        });
        if status != Some(0) {
            std::mem::forget(room);
        }
        arrival.is_none() && status == Some(0)
    }

    pub(super) fn release(&self, duplicate: u64) {
        // SAFETY: the table's contract.
        unsafe { (self.release)(duplicate) };
    }
}

impl InMpi<'_> {
    #[inline]
    fn checked(&self, status: i32) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(status)) }
    }

    /// The usual cause is a peer's death, so this rank is not blamed.
    #[cold]
    fn error(&self, status: i32) -> Error {
        Error::new(Code::Peer, self.callbacks.explain(status))
    }

    #[inline]
    fn duplicate(&self) -> Result<u64> {
        self.duplicate.ok_or_else(|| Error::new(Code::Internal, "the MPI communicator is gone"))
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
        self.checked(status).map(|()| MpiRequest { duplicate, handle: request })
    }

    /// # Safety
    /// The bytes must stay writable until `test` says that it is over.
    pub unsafe fn receive(&self, address: u64, bytes: i32, [peer, tag]: [i32; 2]) -> Result<MpiRequest> {
        let (duplicate, mut request) = (self.duplicate()?, 0);
        // SAFETY: the table's contract, and the caller's.
        let status =
            unsafe { (self.callbacks.recv)(duplicate, address as *mut c_void, bytes, peer, tag, &mut request) };
        self.checked(status).map(|()| MpiRequest { duplicate, handle: request })
    }

    /// Gives the outcome of a request that is over, which must then not be used again.
    pub fn test(&self, request: &mut MpiRequest) -> Option<Result<()>> {
        self.callbacks.test(request).map(|status| self.checked(status))
    }

    /// For a receive, which must still be tested. One that has met its message goes on.
    pub fn cancel(&self, request: &mut MpiRequest) {
        self.callbacks.cancel(request);
    }
}
