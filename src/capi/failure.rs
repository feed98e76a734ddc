//! Causing, and asking about, failures.

use super::constants::{GPUWIRE_ERR_ARGUMENT, GPUWIRE_OK, gpuwire_status};
use super::guard::{communicator, copy_out, guard, guard_value, remember};
use super::handles::gpuwire_comm;
use super::last_error;
use crate::error::Error;
use crate::monitor;
use crate::os::library::c_text;
use std::ffi::c_char;

/// Kills the communicator on every rank, and returns at once. Any thread. Idempotent.
///
/// Peers get `GPUWIRE_ERR_PEER` with the first 4 KiB of `reason`, which may be NULL. Under
/// `GPUWIRE_ON_FAILURE_EXIT` it ends the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_abort(comm: *mut gpuwire_comm, reason: *const c_char) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_abort", || unsafe { communicator(comm).and_then(|comm| comm.abort(&c_text(reason))) })
}

/// `GPUWIRE_OK`, or what killed the communicator. Any thread.
///
/// After the caller's own synchronisation, OK vouches for every post and replay that has completed.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_check(comm: *const gpuwire_comm) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_check", || unsafe { communicator(comm) }?.check())
}

/// The rank at the root of the failure, or -1: there is no failure, or no one rank to blame. Any thread.
///
/// Each end of a mismatch names the other. Other ranks name the odd one out, if there is one, and else the sender.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_culprit(comm: *const gpuwire_comm) -> i32 {
    // SAFETY: the header's contract.
    guard_value("gpuwire_culprit", -1, || Ok(unsafe { communicator(comm) }?.culprit()?.map_or(-1, |rank| rank as i32)))
}

/// The failure's report, or a live communicator's last exchanges. Writes and returns as snprintf does. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_report(comm: *const gpuwire_comm, text: *mut c_char, capacity: usize) -> usize {
    // SAFETY: the header's contract.
    unsafe { copy_out(&guard_value("gpuwire_report", String::new(), || communicator(comm)?.report()), text, capacity) }
}

/// `GPUWIRE_OK`, dead or alive, once nothing touches the caller's buffers; `GPUWIRE_ERR_BUSY` if `timeout_s` runs
/// out first. Zero polls. It does not vouch for the data. Any thread; but to get buffers back from MPI, one that may
/// call MPI. Of the replays of CUDA graphs, it covers only those that have begun.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_drain(comm: *mut gpuwire_comm, timeout_s: f64) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_drain", || unsafe { communicator(comm) }?.drain(timeout_s))
}

/// The text of this thread's last error. Never NULL, and valid until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn gpuwire_last_error() -> *const c_char {
    last_error::text()
}

/// The rank that this thread's last error blames, or -1. It also serves after a failed `gpuwire_create`.
#[unsafe(no_mangle)]
pub extern "C" fn gpuwire_last_culprit() -> i32 {
    last_error::culprit().map_or(-1, |rank| rank as i32)
}

/// For bindings: makes `reason` this thread's last error, and returns `GPUWIRE_ERR_ARGUMENT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_refuse(reason: *const c_char) -> gpuwire_status {
    // SAFETY: the header's contract.
    remember(Error::argument(unsafe { c_text(reason) }))
}

/// For a binding or a program that is about to exit because of this thread's last error.
///
/// If that is a failure whose report one of the ranks prints, it gives that rank up to half a second to do so, and
/// returns `GPUWIRE_OK`: there is no need to print it again. Otherwise it returns `GPUWIRE_ERR_ARGUMENT` at once.
/// Either way the last error stays as it is.
#[unsafe(no_mangle)]
pub extern "C" fn gpuwire_await_report() -> gpuwire_status {
    if !last_error::is_printed() || !log::log_enabled!(log::Level::Error) {
        return GPUWIRE_ERR_ARGUMENT;
    }
    monitor::await_report(false);
    GPUWIRE_OK
}
