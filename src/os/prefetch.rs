//! Hints to the processor, for cache lines that this core has not used lately.

/// Starts fetching the line at `address`, so that a later load from it need not wait.
#[inline]
pub fn for_reading(address: u64) {
    // SAFETY: a prefetch never faults, and changes no value.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Starts taking over the line at `address`, so that a later store to it, and the fence after that, need not wait.
#[inline]
pub fn for_writing(address: u64) {
    // SAFETY: a prefetch never faults, and changes no value.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
