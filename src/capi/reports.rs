//! What the application tells gpuwire for the sake of its reports.

use super::constants::gpuwire_status;
use super::guard::{communicator, group_of, guard};
use super::handles::{gpuwire_comm, gpuwire_group};
use crate::os::library::c_text;
use std::ffi::c_char;

/// Names the communicator in this rank's reports and trace. Any thread.
///
/// The first 256 bytes are copied. NULL or "" removes the name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_set_name(comm: *mut gpuwire_comm, name: *const c_char) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_set_name", || unsafe { communicator(comm)?.set_name(&c_text(name)) })
}

/// Names the group's later commits and posts, as `gpuwire_set_name` does a communicator. A clear keeps the name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_group_set_name(group: *mut gpuwire_group, name: *const c_char) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_group_set_name", || unsafe { group_of(group)?.set_name(&c_text(name)) })
}

/// Sets the application's own step number, which this rank's later calls on the communicator carry into reports and
/// the trace. Ranks need not agree on it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_set_step(comm: *mut gpuwire_comm, step: i64) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_set_step", || unsafe { communicator(comm) }?.set_step(step))
}

/// Announces that this rank is about to be slow, as for a checkpoint. Not collective. Any thread.
///
/// Ranks that wait for it, directly or through others, on any communicator of this process, allow it `seconds` from
/// now before their timeout starts to run. Their calls block for that much longer. Another call replaces this one,
/// and zero ends the delay. The rank's death is still reported at once. If it overruns, the report quotes the first
/// 256 bytes of `reason`, which may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_expect_delay(
    comm: *mut gpuwire_comm,
    seconds: f64,
    reason: *const c_char,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_expect_delay", || unsafe { communicator(comm)?.expect_delay(seconds, &c_text(reason)) })
}
