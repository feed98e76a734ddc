//! Turns results and panics into statuses and this thread's last error, and C's pointers into references.

use super::constants::{GPUWIRE_OK, gpuwire_status};
use super::handles::{gpuwire_comm, gpuwire_group};
use super::last_error;
use crate::comm::{Communicator, Group};
use crate::error::{Code, Error, Result, catching};
use crate::os::floating_point::DefaultEnvironment;
use crate::timing::PRINT_PATIENCE;
use crate::{logging, text};
use std::ffi::c_char;
use std::mem::MaybeUninit;

/// Runs an export whose errors say for themselves where they come from.
pub fn guard_bare(call: impl FnOnce() -> Result<()>) -> gpuwire_status {
    let _environment = DefaultEnvironment::enter();
    catching(call).map_or_else(remember, |()| GPUWIRE_OK)
}

/// Runs an export. Errors about the call itself are prefixed with its name; a failure's report stands alone.
pub fn guard(function: &str, call: impl FnOnce() -> Result<()>) -> gpuwire_status {
    let explain = |error: Error| match error.code {
        // Only here is it certain that the delay has not been made a failure.
        Code::Busy => {
            Error { text: format!("{}; that is no failure, so call again", error.text), ..error }.within(function)
        }
        code if code.leaves_usable() => error.within(function),
        _ => error,
    };
    guard_bare(|| call().map_err(explain))
}

#[cold]
pub fn remember(error: Error) -> gpuwire_status {
    log::debug!("{}", error.text);
    logging::flush_unless_blocked(PRINT_PATIENCE);
    last_error::set(&error);
    error.code as gpuwire_status
}

/// Runs an export that returns a value, which is `fallback` after an error.
pub fn guard_value<T>(function: &str, fallback: T, call: impl FnOnce() -> Result<T>) -> T {
    let mut value = fallback;
    guard(function, || call().map(|result| value = result));
    value
}

pub fn null(name: &str) -> Error {
    Error::argument(format!("`{name}` is null"))
}

pub unsafe fn communicator<'a>(comm: *const gpuwire_comm) -> Result<&'a Communicator> {
    // SAFETY: it is null or a live handle.
    unsafe { comm.as_ref() }.map(|comm| &comm.0).ok_or_else(|| null("comm"))
}

pub unsafe fn group_of<'a>(group: *const gpuwire_group) -> Result<&'a Group> {
    // SAFETY: it is null or a live handle.
    unsafe { group.as_ref() }.map(|group| &group.0).ok_or_else(|| null("group"))
}

/// Sets the caller's variable to `initial`, for the call to overwrite if it succeeds.
pub unsafe fn output<'a, T>(pointer: *mut T, name: &str, initial: T) -> Result<&'a mut T> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: it points to a writable `T`, which may be uninitialised until now.
    unsafe {
        pointer.write(initial);
        Ok(&mut *pointer)
    }
}

pub unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(name)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(Error::argument(format!("the length of `{name}` overflows")))
        }
        // SAFETY: it points to `count` values.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

/// Reads a struct that starts with its size and grows from release to release. Fields that it lacks are zero.
/// `sizes` are those that it has had, and `prefix` leads to its fields in an error.
///
/// # Safety
/// It is as long as it says, and any bytes are a `T`.
pub unsafe fn growing_struct<T>(pointer: *const T, [prefix, name]: [&str; 2], sizes: &[usize]) -> Result<T> {
    /// None will ever be longer, so a larger size is an uninitialised one.
    const MAX_BYTES: usize = 4096;
    // SAFETY: every version starts with its size.
    let (size, known) = (unsafe { pointer.cast::<usize>().read() }, size_of::<T>());
    assert_eq!(sizes.last(), Some(&known), "a struct that grows adds its size to the list");
    if !sizes.contains(&size) && !(known..=MAX_BYTES).contains(&size) {
        return Err(Error::argument(format!(
            "{prefix}struct_size is {size}; set it to sizeof({name}), which is {known}"
        )));
    }
    // SAFETY: it is `size` bytes long.
    let (head, tail) = unsafe { array(pointer.cast::<u8>(), size, name) }?.split_at(size.min(known));
    if tail.iter().any(|&byte| byte != 0) {
        return Err(Error::argument(format!(
            "{prefix}struct_size is {size}, and it sets fields that this library, whose {name} has {known} bytes, does not know"
        )));
    }
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: the head is no longer than a `T`, and any bytes will do.
    unsafe {
        value.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(head.as_ptr(), head.len());
        Ok(value.assume_init())
    }
}

/// Takes the handle out of the caller's variable, and leaves it null.
pub unsafe fn take<T>(handle: *mut *mut T) -> Option<Box<T>> {
    // SAFETY: it is null, or points to null or to a live handle, which came from `Box::into_raw`.
    unsafe {
        let taken = std::mem::take(handle.as_mut()?);
        (!taken.is_null()).then(|| Box::from_raw(taken))
    }
}

/// As snprintf does.
pub unsafe fn copy_out(text: &str, buffer: *mut c_char, capacity: usize) -> usize {
    if !buffer.is_null() && capacity > 0 {
        let fitting = text::clipped(text, capacity - 1);
        // SAFETY: the buffer holds `capacity` bytes.
        unsafe {
            buffer.copy_from_nonoverlapping(fitting.as_ptr().cast(), fitting.len());
            buffer.add(fitting.len()).write(0);
        }
    }
    text.len()
}
