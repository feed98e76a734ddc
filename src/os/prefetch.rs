//! Hints to the processor, for cache lines that this core has not used lately.

use std::sync::LazyLock;

pub const LINE_BYTES: u64 = 64;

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

/// Takes over lines that another core has read, before a copy overwrites them. On Xeons that copy would wait for them
/// nearly one by one, and take up to a third longer. An EPYC copies faster unaided.
#[inline]
pub fn for_overwriting(address: u64, bytes: u64) {
    static IS_WORTH_IT: LazyLock<bool> = LazyLock::new(is_intel);
    if *IS_WORTH_IT {
        (address..address + bytes).step_by(LINE_BYTES as usize).for_each(for_writing);
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "older compilers take the instruction for unsafe")]
fn is_intel() -> bool {
    // SAFETY: every x86-64 processor has it.
    unsafe { std::arch::x86_64::__cpuid(0) }.ebx.to_le_bytes() == *b"Genu"
}

#[cfg(not(target_arch = "x86_64"))]
fn is_intel() -> bool {
    false
}
