//! The wrapper of `syscall`, which is a way in to everything that the other wrappers guard.

use crate::{binding, clocks, files, ids, ipc, mappings, raw, spawn};

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn syscall(number: i64, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> isize {
    let arguments = [a, b, c, d, e, f];
    // SAFETY: as for the system call.
    unsafe {
        let result = (ids::system_call(number, arguments))
            .or_else(|| files::system_call(number, arguments))
            .or_else(|| clocks::system_call(number, arguments))
            .or_else(|| binding::system_call(number, arguments))
            .or_else(|| spawn::system_call(number, arguments))
            .or_else(|| ipc::system_call(number, arguments))
            .or_else(|| mappings::system_call(number, arguments));
        result.map_or_else(|| through_libc(number, arguments), raw::finish)
    }
}

/// # Safety
/// As for the system call.
pub unsafe fn through_libc(number: i64, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    // SAFETY: the caller's promise.
    unsafe { next!(syscall: fn(i64, usize, usize, usize, usize, usize, usize) -> isize)(number, a, b, c, d, e, f) }
}
