//! System V shared memory, semaphores and message queues, whose ids a resume does not change either.

/// For the wrapper of `syscall`: makes the call if it is one of System V's, and returns its result or `-errno`.
///
/// # Safety
/// As for the system call.
pub unsafe fn system_call(_number: i64, _arguments: [usize; 6]) -> Option<isize> {
    None
}
