//! Holds back a `--stop-on` signal that comes before the checkpoint thread is there to act on it.

use std::sync::atomic::{AtomicBool, Ordering};

static SIGNALLED: AtomicBool = AtomicBool::new(false);

/// Whether a `--stop-on` signal came before `MPI_Init`. Ask once the real handlers are in place; it clears the fact.
pub fn stop_was_signalled() -> bool {
    SIGNALLED.swap(false, Ordering::SeqCst)
}

/// For a start: a blocked signal would stay blocked in the program's threads and children.
pub fn remember(signals: &[i32]) {
    extern "C" fn note(_signal: i32) {
        SIGNALLED.store(true, Ordering::SeqCst);
    }
    for &signal in signals {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as extern "C" fn(i32) as libc::sighandler_t) };
    }
}

/// For a resume: the signals stay pending across `exec` and the restore, until the saved masks are back.
pub fn block(signals: &[i32]) {
    // SAFETY: the set is initialised before it is used, and only this thread's mask changes.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        for &signal in signals {
            libc::sigaddset(&raw mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
    }
}
