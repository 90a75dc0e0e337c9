//! Bare system calls, which pass by every wrapper and leave `errno` alone.

use std::arch::asm;

/// Returns the result, or `-errno`.
///
/// # Safety
/// As for the call itself.
#[inline]
pub unsafe fn call<const N: usize>(number: i64, given: [usize; N]) -> isize {
    let [a, b, c, d, e, f] = padded(given);
    let result;
    // SAFETY: the kernel's calling convention.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

#[inline]
pub fn padded<const N: usize>(given: [usize; N]) -> [usize; 6] {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    arguments
}

/// Turns the kernel's result into libc's.
#[inline]
pub fn finish(result: isize) -> isize {
    if !(-4095..0).contains(&result) {
        return result;
    }
    // SAFETY: it is the calling thread's.
    unsafe { *libc::__errno_location() = -result as i32 };
    -1
}

/// Runs `work` where neither a handler nor a checkpoint can interrupt it.
pub fn undisturbed<T>(work: impl FnOnce() -> T) -> T {
    let set_mask = |mask: u64| {
        let mut former = 0u64;
        let arguments = [libc::SIG_SETMASK as usize, &raw const mask as usize, &raw mut former as usize, 8];
        // SAFETY: the kernel reads one set and writes one.
        unsafe { call(libc::SYS_rt_sigprocmask, arguments) };
        former
    };
    let former = set_mask(!0);
    let result = work();
    set_mask(former);
    result
}
