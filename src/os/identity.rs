//! Who and where this process is.

use super::fork::PerProcess;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// The same for two processes that can reach each other's abstract Unix sockets.
pub fn host_identity() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{} {} {}", boot.trim(), namespace("net"), host_name())
}

/// The same for the threads of a process. It is random, since processes in different containers can share a pid.
pub fn process_identity() -> io::Result<u64> {
    static IDENTITY: PerProcess<Option<u64>> = PerProcess::new();
    let [random] = random_words()?;
    Ok(*IDENTITY.lock().get_or_insert(random))
}

/// 0 if there is no /proc to tell.
pub fn namespace(kind: &str) -> u32 {
    fs::metadata(format!("/proc/thread-self/ns/{kind}")).map_or(0, |file| file.ino() as u32)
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
