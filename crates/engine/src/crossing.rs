//! Calls from the program into the engine, and back.
//!
//! A thread runs engine code exactly while its DTV pointer lies in the arena. Both crossings change that with one
//! instruction, so a signal handler can always tell where it is.

use crate::control_block::{self, DTV, apart};
use crate::loan::{Loan, NO_LOAN};
use crate::{ARENA, running, thread_pointer, with_thread_pointer};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crossing {
    /// The thread takes its lender's thread pointer.
    Switched,
    /// The thread keeps its thread pointer, and takes its lender's DTV.
    Shared,
}

static SHARED: AtomicBool = AtomicBool::new(false);

/// The crossing that the last boot chose.
pub fn crossing() -> Crossing {
    if SHARED.load(Ordering::Relaxed) { Crossing::Shared } else { Crossing::Switched }
}

pub(crate) fn choose(crossing: Crossing) {
    SHARED.store(crossing == Crossing::Shared, Ordering::Relaxed);
}

/// One thread's right to enter the engine.
///
/// A thread has one context, which crosses only on that thread's thread pointer and is dropped when the thread ends.
pub struct ThreadContext {
    loan: AtomicPtr<Loan>,
}

impl ThreadContext {
    pub const fn new() -> Self {
        Self { loan: AtomicPtr::new((&raw const NO_LOAN).cast_mut()) }
    }

    /// Runs `f`, which does nothing but call into the engine.
    #[inline(always)]
    pub fn cross<R>(&self, f: impl FnOnce() -> R) -> R {
        let loan = self.loan();
        if loan.try_enter_shared() {
            let result = f();
            loan.leave_shared();
            result
        } else {
            let loan = self.enter();
            let result = f();
            loan.leave();
            result
        }
    }

    /// Forgets the lender of an engine that a restore left behind.
    pub fn reset(&self) {
        self.loan().forget_lender();
    }

    #[inline(always)]
    fn loan(&self) -> &'static Loan {
        // SAFETY: loans are never freed.
        unsafe { &*self.loan.load(Ordering::Relaxed) }
    }

    // Cold, so that the compiler lays out the shared crossing as the straight path.
    #[cold]
    #[inline(never)]
    fn enter(&self) -> &'static Loan {
        if !self.loan().has_lender() {
            self.borrow();
        }
        let loan = self.loan();
        loan.enter();
        loan
    }

    #[cold]
    #[inline(never)]
    fn borrow(&self) {
        self.loan().give_back();
        self.loan.store(std::ptr::from_ref(Loan::take()).cast_mut(), Ordering::Relaxed);
    }
}

impl Default for ThreadContext {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for ThreadContext {
    fn drop(&mut self) {
        self.loan().give_back();
    }
}

/// Runs program code from wherever this thread is.
///
/// A program thread goes back to its own thread-local storage. A thread that the engine made has none, and uses that
/// of `fallback_thread_pointer`, or stays as it is if that is 0.
pub fn call_back<R>(fallback_thread_pointer: usize, f: impl FnOnce() -> R) -> R {
    if !ARENA.contains(&control_block::dtv()) {
        return apart(f);
    }
    // SAFETY: this thread runs engine code, so it has a record, whose loan is null or never freed.
    match unsafe { (*running::record(thread_pointer())).loan.cast::<Loan>().as_ref() } {
        Some(loan) => {
            loan.leave();
            let result = apart(f);
            loan.enter();
            result
        }
        None if fallback_thread_pointer == 0 => apart(f),
        // SAFETY: the caller set that thread's storage aside for this.
        None => unsafe { with_thread_pointer(fallback_thread_pointer, f) },
    }
}

/// Whether the live thread with this thread pointer runs engine code. Safe in a signal handler.
///
/// This finds the threads that the engine's libc makes by itself, as for `aio_read`, which no footprint lists.
pub fn owns_thread(thread_pointer: usize) -> bool {
    // SAFETY: a live thread's control block is mapped.
    thread_pointer != 0 && ARENA.contains(&unsafe { ((thread_pointer + DTV) as *const usize).read_volatile() })
}
