//! Who and where this process is.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length leaves room for the terminator.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// The same for two processes that can reach each other's abstract Unix sockets.
pub fn host_identity() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{} {} {}", boot.trim(), namespace("net"), host_name())
}

/// The same for the threads of a process, and different for any other process of the host.
pub fn process_identity() -> u64 {
    namespace("pid") << 32 | u64::from(std::process::id())
}

fn namespace(kind: &str) -> u64 {
    fs::metadata(format!("/proc/thread-self/ns/{kind}")).map_or(0, |file| file.ino())
}

/// Tells the live threads of a process apart, with no system call.
pub fn thread_identity() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

pub fn random_words<const N: usize>() -> io::Result<[u64; N]> {
    let mut bytes = [[0; 8]; N];
    File::open("/dev/urandom")?.read_exact(bytes.as_flattened_mut())?;
    Ok(bytes.map(u64::from_le_bytes))
}
