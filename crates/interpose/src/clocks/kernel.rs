//! The kernel's own view. These calls pass by libc, and so by every wrapper and `errno`.

use std::arch::asm;

use libc::clockid_t;

/// Returns the result, or `-errno`.
///
/// # Safety
/// As for the call itself.
pub unsafe fn call<const N: usize>(number: i64, given: [usize; N]) -> isize {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    let result;
    // SAFETY: the kernel's calling convention; the effects are the caller's business.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result, in("rdi") arguments[0], in("rsi") arguments[1],
            in("rdx") arguments[2], in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// In nanoseconds, or 0 if there is no such clock.
pub fn now(clock: clockid_t) -> i64 {
    let mut time = super::timespec(0);
    // SAFETY: the kernel writes one timespec.
    unsafe { call(libc::SYS_clock_gettime, [clock as usize, &raw mut time as usize]) };
    super::nanoseconds(time)
}

/// The result of `times`.
pub fn ticks() -> i64 {
    // SAFETY: without a buffer it writes nothing.
    unsafe { call(libc::SYS_times, [0]) as i64 }
}

pub fn usage(who: i32) -> libc::rusage {
    // SAFETY: it is plain numbers, which the kernel fills in.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        call(libc::SYS_getrusage, [who as usize, &raw mut usage as usize]);
        usage
    }
}

/// Runs `work` with every signal blocked, the freezing one too. It must not wait for anything.
pub fn unfrozen<T>(work: impl FnOnce() -> T) -> T {
    let swap_mask = |mask: u64| {
        let mut former = 0u64;
        let (new, old) = (&raw const mask as usize, &raw mut former as usize);
        // SAFETY: the kernel reads one mask of this size, and writes another.
        unsafe { call(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, new, old, size_of::<u64>()]) };
        former
    };
    let mask = swap_mask(u64::MAX);
    let result = work();
    swap_mask(mask);
    result
}
