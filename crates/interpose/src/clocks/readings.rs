//! What the program gets when it reads a clock. Each function takes the call that reads the kernel's, which returns 0
//! unless it fails.

use std::sync::atomic::Ordering::SeqCst;

use libc::{c_int, clockid_t};

use super::usage::{Account, Kind, Usage};
use super::{BOOT, COARSE_FLOOR, MONOTONIC, Reading, SECOND, TICK, TICKS_LEAD};
use super::{is_shifted, kernel, offset, real_id, steady};

/// The kernel's answer stands only if there has still been no resume once it is there.
#[inline(always)]
pub fn unless_shifted<T>(real: impl FnOnce() -> T) -> Option<T> {
    (!is_shifted()).then(real).filter(|_| !is_shifted())
}

/// # Safety
/// `read` must fill in `time` if it succeeds.
#[inline(never)]
pub unsafe fn time(clock: clockid_t, time: *mut libc::timespec, read: impl Fn(clockid_t) -> c_int) -> c_int {
    steady(|| {
        let result = read(real_id(clock));
        let offset = offset(clock);
        if result == 0 && offset != 0 {
            let floor = if clock == libc::CLOCK_MONOTONIC_COARSE { COARSE_FLOOR.load(SeqCst) } else { 0 };
            // SAFETY: the caller's promise.
            unsafe { *time = super::timespec((super::nanoseconds(*time) + offset).max(floor)) };
        }
        result
    })
}

/// # Safety
/// `read` must fill in `usage` if it succeeds.
pub unsafe fn usage(who: c_int, usage: *mut libc::rusage, read: impl Fn() -> c_int) -> c_int {
    let kind = match who {
        libc::RUSAGE_THREAD => Kind::Thread,
        libc::RUSAGE_CHILDREN => Kind::Children,
        _ => Kind::Process,
    };
    steady(|| {
        let result = read();
        if result == 0 {
            // SAFETY: the caller's promise.
            unsafe { *usage = Usage::from_rusage(*usage).plus(Account::own(kind).earlier()).to_rusage() };
        }
        result
    })
}

/// # Safety
/// `times` must be null or writable.
pub unsafe fn times(times: *mut libc::tms) -> libc::clock_t {
    let in_ticks = |kind, who| {
        let [user, system, ..] = Usage::from_rusage(kernel::usage(who)).plus(Account::own(kind).earlier()).counters;
        [user, system].map(|microseconds| microseconds / (TICK / 1000))
    };
    steady(|| {
        if !times.is_null() {
            let [tms_utime, tms_stime] = in_ticks(Kind::Process, libc::RUSAGE_SELF);
            let [tms_cutime, tms_cstime] = in_ticks(Kind::Children, libc::RUSAGE_CHILDREN);
            // SAFETY: the caller's promise.
            unsafe { *times = libc::tms { tms_utime, tms_stime, tms_cutime, tms_cstime } };
        }
        (kernel::now(libc::CLOCK_MONOTONIC) + Reading::offsets().0[MONOTONIC] + TICKS_LEAD.load(SeqCst)) / TICK
    })
}

/// # Safety
/// `read` must fill in `system` if it succeeds.
pub unsafe fn uptime(system: *mut libc::sysinfo, read: impl Fn() -> c_int) -> c_int {
    let result = read();
    if result == 0 && is_shifted() {
        // SAFETY: the caller's promise. The kernel rounds up too.
        unsafe { (*system).uptime = (Reading::seen().0[BOOT] + SECOND - 1) / SECOND };
    }
    result
}
