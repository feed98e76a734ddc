//! Each thread's last error.
//!
//! It is kept under a pthread key, whose value outlives `exit`. Rust's thread-local storage is destroyed before the
//! exit handlers and static destructors run, and those may still call in.

use crate::Rank;
use crate::error::Error;
use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;

struct LastError {
    text: CString,
    culprit: Option<Rank>,
    is_printed: bool,
}

unsafe extern "C" fn free(error: *mut c_void) {
    // SAFETY: every value under the key came from `Box::into_raw`, and has been taken from under it.
    drop(unsafe { Box::from_raw(error.cast::<LastError>()) });
}

/// `None` if the process has run out of keys, and the status must then do.
static KEY: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
    let mut key = 0;
    // SAFETY: the pointer is alive for the call, and the library is never unloaded.
    (unsafe { libc::pthread_key_create(&mut key, Some(free)) } == 0).then_some(key)
});

pub fn set(&Error { ref text, culprit, is_printed, .. }: &Error) {
    let Some(key) = *KEY else { return };
    let error = LastError { text: CString::new(text.replace('\0', " ")).unwrap_or_default(), culprit, is_printed };
    // SAFETY: the value is null, or a box that only this thread uses.
    unsafe {
        match libc::pthread_getspecific(key).cast::<LastError>().as_mut() {
            Some(last) => *last = error,
            None => drop(libc::pthread_setspecific(key, Box::into_raw(Box::new(error)).cast())),
        }
    }
}

fn read<T>(part: impl FnOnce(&LastError) -> T) -> Option<T> {
    // SAFETY: as in `set`.
    KEY.and_then(|key| unsafe { libc::pthread_getspecific(key).cast::<LastError>().as_ref() }).map(part)
}

/// It stays valid until the thread's next error.
pub fn text() -> *const c_char {
    read(|last| last.text.as_ptr()).unwrap_or(c"".as_ptr())
}

pub fn culprit() -> Option<Rank> {
    read(|last| last.culprit)?
}

pub fn is_printed() -> bool {
    read(|last| last.is_printed).unwrap_or(false)
}
