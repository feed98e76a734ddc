//! The callbacks through which gpuwire uses the caller's MPI.

use super::guard::growing_struct;
use crate::error::{Error, Result};
use crate::mpi::{Callbacks, ThreadLevel};
use std::ffi::{c_char, c_void};

/// Only the thread that calls `gpuwire_create` may call MPI. For MPI_THREAD_SINGLE too.
pub const GPUWIRE_THREAD_FUNNELED: i32 = 1;
pub const GPUWIRE_THREAD_SERIALIZED: i32 = 2;
pub const GPUWIRE_THREAD_MULTIPLE: i32 = 3;

/// Called when MPI begins to finalize, while it still works, on a thread that every table's `thread_level` allows.
pub type gpuwire_mpi_finalizing_fn = Option<unsafe extern "C" fn(token: *mut c_void)>;
/// Arranges for the call of `finalizing(token)`, and gives a handle for `progress`. Until that call, tables with the
/// same `attach` and `context` share the handle, and are not attached again.
pub type gpuwire_mpi_attach_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        finalizing: gpuwire_mpi_finalizing_fn,
        token: *mut c_void,
        attachment: *mut u64,
    ) -> i32,
>;
/// Lets every pending message move, the application's too.
pub type gpuwire_mpi_progress_fn = Option<unsafe extern "C" fn(attachment: u64) -> i32>;
/// Makes a private communicator of the same ranks, whose errors are returned. Collective, in `gpuwire_create`, and
/// only if data is to go through MPI. It should give up after `timeout_s`.
pub type gpuwire_mpi_duplicate_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, timeout_s: f64, duplicate: *mut u64) -> i32>;
/// Frees it, without waiting for other ranks: in a later `gpuwire_create` or in `finalizing`, and never after a failure.
pub type gpuwire_mpi_release_fn = Option<unsafe extern "C" fn(duplicate: u64) -> i32>;
/// As MPI_Isend, or MPI_Issend if `synchronous` is not 0. Tags are from 0 to 32767.
pub type gpuwire_mpi_send_fn = Option<
    unsafe extern "C" fn(
        duplicate: u64,
        data: *const c_void,
        bytes: i32,
        peer: i32,
        tag: i32,
        synchronous: i32,
        request: *mut u64,
    ) -> i32,
>;
/// As MPI_Irecv: the message may be shorter. A `peer` or `tag` of -1 means any.
pub type gpuwire_mpi_recv_fn = Option<
    unsafe extern "C" fn(duplicate: u64, data: *mut c_void, bytes: i32, peer: i32, tag: i32, request: *mut u64) -> i32,
>;
/// As MPI_Test. A request that is done, or has given an error, is not passed again. After an error it must not touch
/// its data any more, unless it is a receive from any peer.
pub type gpuwire_mpi_test_fn = Option<unsafe extern "C" fn(duplicate: u64, request: *mut u64, done: *mut i32) -> i32>;
/// As MPI_Cancel, and only for a receive.
pub type gpuwire_mpi_cancel_fn = Option<unsafe extern "C" fn(duplicate: u64, request: *mut u64) -> i32>;
/// Writes up to `capacity` bytes on what another callback's result means. `text` is all zero before.
pub type gpuwire_mpi_describe_fn =
    Option<unsafe extern "C" fn(context: *mut c_void, error: i32, text: *mut c_char, capacity: usize) -> i32>;

/// The caller's MPI, or anything that matches messages as it does. `gpuwire_create_mpi` supplies one, so only another
/// launcher need fill it in. Every callback is needed, returns 0 unless it fails, and must not wait for another rank
/// unless it says so. They are called only as `thread_level` allows, and must last until `finalizing` returns.
#[repr(C)]
pub struct gpuwire_mpi_table {
    /// `sizeof(gpuwire_mpi_table)`.
    pub struct_size: usize,
    /// For `duplicate`, and so needed only in `gpuwire_create`.
    pub user: *mut c_void,
    /// For `attach` and `describe`. It may be null.
    pub context: *mut c_void,
    /// A `GPUWIRE_THREAD_` number.
    pub thread_level: i64,
    pub attach: gpuwire_mpi_attach_fn,
    pub progress: gpuwire_mpi_progress_fn,
    pub duplicate: gpuwire_mpi_duplicate_fn,
    pub release: gpuwire_mpi_release_fn,
    pub send: gpuwire_mpi_send_fn,
    pub recv: gpuwire_mpi_recv_fn,
    pub test: gpuwire_mpi_test_fn,
    pub cancel: gpuwire_mpi_cancel_fn,
    pub describe: gpuwire_mpi_describe_fn,
}

/// Its size in each release that changed it.
const TABLE_SIZES: [usize; 1] = [104];

pub unsafe fn read_table(table: *const gpuwire_mpi_table) -> Result<Callbacks> {
    // SAFETY: it starts with its size, and its fields are numbers and pointers that may be null.
    let table = unsafe { growing_struct(table, ["config.mpi->", "gpuwire_mpi_table"], &TABLE_SIZES) }?;
    let thread_level = match i32::try_from(table.thread_level) {
        Ok(GPUWIRE_THREAD_FUNNELED) => ThreadLevel::Funneled,
        Ok(GPUWIRE_THREAD_SERIALIZED) => ThreadLevel::Serialized,
        Ok(GPUWIRE_THREAD_MULTIPLE) => ThreadLevel::Multiple,
        _ => {
            return Err(Error::argument(format!(
                "config.mpi->thread_level is {}; it must be GPUWIRE_THREAD_FUNNELED, _SERIALIZED or _MULTIPLE",
                table.thread_level
            )));
        }
    };
    macro_rules! with_callbacks {
        ($($name:ident),*) => {
            Callbacks {
                thread_level,
                user: table.user.expose_provenance(),
                context: table.context.expose_provenance(),
                $($name: table.$name.ok_or_else(|| Error::argument(concat!("config.mpi->", stringify!($name), " is null")))?),*
            }
        };
    }
    Ok(with_callbacks!(attach, progress, duplicate, release, send, recv, test, cancel, describe))
}
