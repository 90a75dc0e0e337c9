//! Kills at a moment that a seed can name again.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work` in a child, and kills it at its system call with this number. False if it has ended before.
pub fn at_call(number: usize, work: impl FnOnce()) -> bool {
    // SAFETY: glibc's allocator works after a fork, the child never returns, and only `waitpid` gets a pointer.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            let is_traced =
                libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) == 0 && libc::raise(libc::SIGSTOP) == 0;
            libc::_exit(i32::from(!is_traced || catch_unwind(AssertUnwindSafe(work)).is_err()));
        }
        let wait = || {
            let mut status = 0;
            assert_eq!(libc::waitpid(child, &raw mut status, 0), child);
            status
        };
        // It stops once at its start, and twice for each call.
        for stop in 0..=2 * number {
            if stop > 0 {
                assert_eq!(libc::ptrace(libc::PTRACE_SYSCALL, child, 0usize, 0usize), 0);
            }
            let status = wait();
            if !libc::WIFSTOPPED(status) {
                assert_eq!(status, 0, "the child has failed");
                return false;
            }
        }
        libc::kill(child, libc::SIGKILL);
        libc::WIFSIGNALED(wait())
    }
}
