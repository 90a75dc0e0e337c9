//! The wrappers that keep ids, and their share of `syscall`.

mod calls;
mod children;
mod credentials;
pub mod files;
mod listing;
mod processes;
mod rereading;
mod signals;
mod threads;

use crate::syscall::through_libc;

/// Makes the call if it may concern an id, and returns its result or `-errno`.
///
/// # Safety
/// As for the system call.
#[inline]
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> Option<isize> {
    // SAFETY: the caller's promise.
    unsafe {
        if calls::concerns_ids(number, &arguments) {
            return Some(calls::make(number, arguments));
        }
        (children::system_call(number, arguments))
            .or_else(|| signals::system_call(number, arguments))
            .or_else(|| files::system_call(number, arguments))
            .or_else(|| listing::system_call(number, arguments))
    }
}

/// A system call from libc's code, where a wait that a checkpoint interrupts is recognised. Returns `-errno`.
///
/// # Safety
/// As for the system call.
unsafe fn from_libc(number: i64, arguments: [usize; 6]) -> isize {
    // SAFETY: the caller's promise, and `errno` is this thread's.
    unsafe {
        match through_libc(number, arguments) {
            -1 => -*libc::__errno_location() as isize,
            result => result,
        }
    }
}
