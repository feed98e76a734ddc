//! The floating-point environment. A simulation may have set flush-to-zero (`-Ofast`), a rounding mode or traps
//! (`-ffpe-trap`). Rust assumes none of those, and a reduction must give the same bits whichever thread does it.

/// Selects the default environment on this thread. Dropping it brings back the one before, with its flags.
pub struct DefaultEnvironment(registers::Saved);

impl DefaultEnvironment {
    #[inline]
    pub fn enter() -> DefaultEnvironment {
        DefaultEnvironment(registers::select_default())
    }
}

impl Drop for DefaultEnvironment {
    #[inline]
    fn drop(&mut self) {
        registers::restore(&self.0);
    }
}

/// Every call into the library pays for this, and reading the one register is far quicker than fegetenv.
#[cfg(target_arch = "x86_64")]
mod registers {
    use std::arch::asm;

    pub type Saved = u32;
    const DEFAULT: u32 = 0x1f80;
    const FLAGS: u32 = 0x3f;

    fn read() -> u32 {
        let mut value = 0u32;
        // SAFETY: it stores four bytes in the variable.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut value, options(nostack, preserves_flags)) };
        value
    }

    fn write(value: u32) {
        // SAFETY: the value is the default, or one that the register has held.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &value, options(nostack)) };
    }

    pub fn select_default() -> Saved {
        let saved = read();
        if saved & !FLAGS != DEFAULT {
            write(DEFAULT);
        }
        saved
    }

    pub fn restore(saved: &Saved) {
        if read() != *saved {
            write(*saved);
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod registers {
    use std::ffi::{c_int, c_void};

    /// Larger than any processor's `fenv_t`.
    pub type Saved = [u64; 8];
    const FE_DFL_ENV: *const c_void = usize::MAX as _;

    #[link(name = "m")]
    unsafe extern "C" {
        fn fegetenv(environment: *mut c_void) -> c_int;
        fn fesetenv(environment: *const c_void) -> c_int;
    }

    pub fn select_default() -> Saved {
        let mut saved = Saved::default();
        // SAFETY: the array has room for the environment.
        unsafe {
            fegetenv(saved.as_mut_ptr().cast());
            fesetenv(FE_DFL_ENV);
        }
        saved
    }

    pub fn restore(saved: &Saved) {
        // SAFETY: fegetenv filled it.
        unsafe { fesetenv(saved.as_ptr().cast()) };
    }
}
