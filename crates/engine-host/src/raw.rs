//! System calls and the thread's control block, without libc: `errno` and every other thread-local stay untouched.

use core::arch::asm;
use core::ffi::{c_int, c_long};
use core::sync::atomic::{AtomicU32, Ordering};

/// Makes a system call. An error is its `errno`.
///
/// # Safety
/// As for that system call.
pub unsafe fn syscall<const N: usize>(number: c_long, arguments: [usize; N]) -> Result<usize, c_int> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: the caller's.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    if (-4095..0).contains(&result) { Err(-result as c_int) } else { Ok(result as usize) }
}

#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI puts the thread pointer in the first word that it points to.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, preserves_flags, readonly)) };
    pointer
}

pub fn thread_id() -> c_int {
    // SAFETY: takes no argument.
    unsafe { syscall(libc::SYS_gettid, []) }.unwrap_or(0) as c_int
}

/// Sleeps until `word` is not zero.
pub fn wait_for(word: &AtomicU32) {
    const WAIT: usize = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize;
    while word.load(Ordering::Acquire) == 0 {
        // SAFETY: the word is live.
        let _ = unsafe { syscall(libc::SYS_futex, [word.as_ptr() as usize, WAIT, 0, 0]) };
    }
}

/// Ends a [`wait_for`].
pub fn announce(word: &AtomicU32) {
    const WAKE: usize = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as usize;
    word.store(1, Ordering::Release);
    // SAFETY: waking reads no memory.
    let _ = unsafe { syscall(libc::SYS_futex, [word.as_ptr() as usize, WAKE, 1]) };
}

/// Runs `f` with every signal blocked, but for the two that glibc keeps for itself. New threads inherit that.
pub fn with_signals_blocked<R>(f: impl FnOnce() -> R) -> R {
    let change = |how: c_int, mask: u64| {
        let mut old = 0u64;
        let arguments = [how as usize, &raw const mask as usize, &raw mut old as usize, 8];
        // SAFETY: both masks are live, and of the kernel's size.
        let _ = unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) };
        old
    };
    let old = change(libc::SIG_BLOCK, !(1 << (SIGCANCEL - 1) | 1 << (SIGSETXID - 1)));
    let result = f();
    change(libc::SIG_SETMASK, old);
    result
}

pub const SIGCANCEL: c_int = 32;
pub const SIGSETXID: c_int = 33;

/// A signal's action as the kernel has it. Unlike `sigaction`, this reaches glibc's own two signals.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: usize,
    pub flags: u64,
    restorer: usize,
    mask: u64,
}

impl Action {
    pub fn of(signal: c_int) -> Self {
        let mut action = Self::default();
        // SAFETY: `action` has the kernel's layout.
        let _ = unsafe { syscall(libc::SYS_rt_sigaction, [signal as usize, 0, &raw mut action as usize, 8]) };
        action
    }

    /// # Safety
    /// The handler must be fit for the signal.
    pub unsafe fn install(&self, signal: c_int) {
        // SAFETY: `self` has the kernel's layout.
        let _ = unsafe { syscall(libc::SYS_rt_sigaction, [signal as usize, &raw const *self as usize, 0, 8]) };
    }
}
