//! The two signals that glibc reserves and a checkpoint borrows. `exec` drops their handlers, and either would then
//! kill the new program.

use std::arch::asm;

/// Summons a process to a checkpoint.
const SUMMONS: usize = 32;
/// Freezes a thread. One that is sent to a thread inside `exec` is still pending afterwards.
const FREEZE: u64 = 1 << (33 - 1);
const SET_BYTES: usize = size_of::<u64>();

/// The kernel's `sigaction`, whose first word is the handler.
type Action = [usize; 4];

/// Keeps this thread from being frozen, and a resume from falling between two steps. A child inherits it.
pub struct Unfreezable(u64);

impl Unfreezable {
    pub fn new() -> Self {
        Self(change_mask(libc::SIG_BLOCK, FREEZE))
    }
}

impl Drop for Unfreezable {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, self.0);
    }
}

/// Makes both harmless. Dropping it, after an `exec` that failed, puts them back.
pub struct AroundExec {
    action: Action,
    _unfreezable: Unfreezable,
}

impl AroundExec {
    pub fn new() -> Self {
        Self { _unfreezable: Unfreezable::new(), action: exchange_action(&[libc::SIG_IGN, 0, 0, 0]) }
    }
}

impl Drop for AroundExec {
    fn drop(&mut self) {
        // If it was ignored, that may be the doing of another thread, which has put the handler back by now.
        if self.action[0] != libc::SIG_IGN {
            exchange_action(&self.action);
        }
    }
}

/// In the new program: discards a freeze that was meant for the old one.
pub fn after_exec() {
    let (set, no_wait) = (FREEZE, [0i64; 2]);
    // SAFETY: the kernel reads a set and a timespec.
    while unsafe { call(libc::SYS_rt_sigtimedwait, [&raw const set as usize, 0, &raw const no_wait as usize]) } > 0 {}
    change_mask(libc::SIG_UNBLOCK, FREEZE);
}

fn exchange_action(action: &Action) -> Action {
    let mut former = Action::default();
    // SAFETY: the action ignores the signal, or is the one that it had.
    unsafe { call(libc::SYS_rt_sigaction, [SUMMONS, action.as_ptr() as usize, &raw mut former as usize]) };
    former
}

fn change_mask(how: i32, set: u64) -> u64 {
    let mut former = 0;
    // SAFETY: the kernel reads one set and writes one.
    unsafe { call(libc::SYS_rt_sigprocmask, [how as usize, &raw const set as usize, &raw mut former as usize]) };
    former
}

/// A system call whose last argument is the size of a set. libc refuses these signals, and would change `errno`.
unsafe fn call(number: i64, [first, second, third]: [usize; 3]) -> isize {
    let result;
    // SAFETY: the caller's.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result, in("rdi") first, in("rsi") second, in("rdx") third,
            in("r10") SET_BYTES, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}
