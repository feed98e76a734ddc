//! Each thread's last error.
//!
//! It is kept under a pthread key, whose value outlives `exit`. Rust's thread-local storage is destroyed before the
//! exit handlers and static destructors run, and those may still call in.

use crate::Rank;
use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;

struct LastError {
    text: CString,
    culprit: Option<Rank>,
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

pub fn set(text: &str, culprit: Option<Rank>) {
    let Some(key) = *KEY else { return };
    let error = LastError { text: CString::new(text.replace('\0', " ")).unwrap_or_default(), culprit };
    // SAFETY: the value is null, or a box that only this thread uses.
    unsafe {
        match libc::pthread_getspecific(key).cast::<LastError>().as_mut() {
            Some(last) => *last = error,
            None => drop(libc::pthread_setspecific(key, Box::into_raw(Box::new(error)).cast())),
        }
    }
}

/// The text stays valid until the thread's next error.
pub fn get() -> (*const c_char, Option<Rank>) {
    // SAFETY: as in `set`.
    let last = KEY.and_then(|key| unsafe { libc::pthread_getspecific(key).cast::<LastError>().as_ref() });
    last.map_or((c"".as_ptr(), None), |last| (last.text.as_ptr(), last.culprit))
}
