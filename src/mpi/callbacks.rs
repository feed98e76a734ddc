//! A `gpuwire_mpi_table` that has been checked. Its comments say what each callback must do.

use serde::{Deserialize, Serialize};
use std::ffi::{c_char, c_void};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ThreadLevel {
    /// Or single.
    Funneled,
    Serialized,
    Multiple,
}

#[derive(Clone, Copy)]
pub struct Callbacks {
    pub thread_level: ThreadLevel,
    /// Valid only in create.
    pub user: usize,
    pub context: usize,
    pub attach:
        unsafe extern "C" fn(*mut c_void, Option<unsafe extern "C" fn(*mut c_void)>, *mut c_void, *mut u64) -> i32,
    pub progress: unsafe extern "C" fn(u64) -> i32,
    pub duplicate: unsafe extern "C" fn(*mut c_void, f64, *mut u64) -> i32,
    pub release: unsafe extern "C" fn(u64) -> i32,
    pub send: unsafe extern "C" fn(u64, *const c_void, i32, i32, i32, i32, *mut u64) -> i32,
    pub recv: unsafe extern "C" fn(u64, *mut c_void, i32, i32, i32, *mut u64) -> i32,
    pub test: unsafe extern "C" fn(u64, *mut u64, *mut i32) -> i32,
    pub cancel: unsafe extern "C" fn(u64, *mut u64) -> i32,
    pub describe: unsafe extern "C" fn(*mut c_void, i32, *mut c_char, usize) -> i32,
}
