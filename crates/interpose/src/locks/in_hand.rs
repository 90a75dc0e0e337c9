//! The lock that this thread is waiting for, or will take again after a wait on a condition.

use std::arch::{asm, global_asm};

use super::lock::Lock;

// Rust's own thread-locals cost a call in a shared library, which may allocate.
global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".globl stillpoint_lock_in_hand",
    ".hidden stillpoint_lock_in_hand",
    ".balign 8",
    "stillpoint_lock_in_hand: .zero 8",
    ".popsection",
);

pub fn get() -> Option<Lock> {
    let word: usize;
    // SAFETY: it reads this thread's word, which only `set` writes.
    unsafe {
        asm!("mov {0}, [rip + stillpoint_lock_in_hand@GOTTPOFF]", "mov {0}, fs:[{0}]", out(reg) word, options(nostack));
        Lock::from_word(word)
    }
}

#[cfg(feature = "exports")]
#[inline(always)]
pub fn set(lock: Option<Lock>) {
    // SAFETY: it writes this thread's word.
    unsafe {
        asm!("mov {0}, [rip + stillpoint_lock_in_hand@GOTTPOFF]", "mov fs:[{0}], {1}", out(reg) _,
            in(reg) lock.map_or(0, Lock::word), options(nostack));
    }
}
