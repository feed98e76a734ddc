//! Reads another process's memory, where the kernel allows it.

/// Says whether all of it was read. `to` must be memory that the caller may write.
pub fn read(pid: u32, from: u64, to: u64, bytes: u64) -> bool {
    let [remote, local] =
        [from, to].map(|address| libc::iovec { iov_base: address as *mut _, iov_len: bytes as usize });
    // SAFETY: the kernel checks both ranges, and the caller answers for the target.
    unsafe { libc::process_vm_readv(pid as libc::pid_t, &local, 1, &remote, 1, 0) == bytes as isize }
}
