//! The clocks as the kernel has them.

use libc::clockid_t;

use crate::raw::call;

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
