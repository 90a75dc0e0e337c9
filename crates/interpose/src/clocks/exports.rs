//! libc's functions that read a clock, name one, or take a point in time. Those of locks are in `locks`.

use libc::{c_int, c_void, clock_t, clockid_t, itimerspec, pid_t, pthread_t, timer_t, timespec};

use super::readings::{self, unless_shifted};
use super::timers::{self, Calls};
use super::usage::CpuClock;
use super::{deadlines, steady, with_real_deadline, with_real_id};
use crate::ids;

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: as for libc's.
    unsafe {
        let read = move |clock| next!(clock_gettime: fn(clockid_t, *mut timespec) -> c_int)(clock, time);
        unless_shifted(|| read(clock)).unwrap_or_else(|| readings::time(clock, time, read))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_getres(clock: clockid_t, resolution: *mut timespec) -> c_int {
    // SAFETY: as for libc's.
    with_real_id(clock, |real| unsafe { next!(clock_getres: fn(clockid_t, *mut timespec) -> c_int)(real, resolution) })
}

#[unsafe(no_mangle)]
extern "C" fn clock() -> clock_t {
    // SAFETY: it takes nothing.
    unless_shifted(|| unsafe { next!(clock: fn() -> clock_t)() }).unwrap_or_else(|| {
        let clock = libc::CLOCK_PROCESS_CPUTIME_ID;
        steady(|| super::kernel::now(clock) + super::offset(clock)) / 1000
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn times(times: *mut libc::tms) -> clock_t {
    // SAFETY: as for libc's.
    unsafe {
        unless_shifted(|| next!(times: fn(*mut libc::tms) -> clock_t)(times)).unwrap_or_else(|| readings::times(times))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrusage(who: c_int, usage: *mut libc::rusage) -> c_int {
    // SAFETY: as for libc's.
    unsafe {
        let read = || next!(getrusage: fn(c_int, *mut libc::rusage) -> c_int)(who, usage);
        unless_shifted(read).unwrap_or_else(|| readings::usage(who, usage, read))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sysinfo(system: *mut libc::sysinfo) -> c_int {
    // SAFETY: as for libc's.
    unsafe { readings::uptime(system, || next!(sysinfo: fn(*mut libc::sysinfo) -> c_int)(system)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_getcpuclockid(process: pid_t, clock: *mut clockid_t) -> c_int {
    let real = || if process > 0 { ids::real(process).min(CpuClock::NOBODY) } else { process };
    // SAFETY: as for libc's.
    unsafe { name_clock(clock, || next!(clock_getcpuclockid: fn(pid_t, *mut clockid_t) -> c_int)(real(), clock)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_getcpuclockid(thread: pthread_t, clock: *mut clockid_t) -> c_int {
    // SAFETY: as for libc's.
    unsafe { name_clock(clock, || next!(pthread_getcpuclockid: fn(pthread_t, *mut clockid_t) -> c_int)(thread, clock)) }
}

/// The program may keep a clock's id, so it gets one that is made of the ids that it knows.
///
/// # Safety
/// `find` must fill in `clock` if it returns 0.
unsafe fn name_clock(clock: *mut clockid_t, find: impl Fn() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    steady(|| unsafe {
        let result = find();
        if result == 0
            && let Some(cpu) = CpuClock::of(*clock).filter(|cpu| cpu.owner != 0)
        {
            *clock = CpuClock { owner: ids::seen(cpu.owner), ..cpu }.id();
        }
        result
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    time: *const timespec,
    left: *mut timespec,
) -> c_int {
    // SAFETY: as for libc's.
    unsafe {
        let sleep = next!(clock_nanosleep: fn(clockid_t, c_int, *const timespec, *mut timespec) -> c_int);
        deadlines::sleep(clock, flags, time, |clock, time| sleep(clock, flags, time, left))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sem_clockwait(
    semaphore: *mut libc::sem_t,
    clock: clockid_t,
    until: *const timespec,
) -> c_int {
    // SAFETY: as for libc's.
    unsafe {
        let wait = next!(sem_clockwait: fn(*mut libc::sem_t, clockid_t, *const timespec) -> c_int);
        with_real_deadline(clock, until, |real| wait(semaphore, clock, real))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_clockjoin_np(
    thread: pthread_t,
    result: *mut *mut c_void,
    clock: clockid_t,
    until: *const timespec,
) -> c_int {
    // SAFETY: as for libc's.
    unsafe {
        let join = next!(pthread_clockjoin_np: fn(pthread_t, *mut *mut c_void, clockid_t, *const timespec) -> c_int);
        with_real_deadline(clock, until, |real| join(thread, result, clock, real))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn timer_settime(
    timer: timer_t,
    flags: c_int,
    new: *const itimerspec,
    old: *mut itimerspec,
) -> c_int {
    const CALLS: Calls = Calls {
        // SAFETY: whoever calls it vouches for the timer and the pointers.
        set: |timer, flags, new, old| unsafe {
            next!(timer_settime: fn(usize, c_int, *const itimerspec, *mut itimerspec) -> c_int)(timer, flags, new, old)
        },
        // SAFETY: as above.
        get: |timer, left| unsafe { next!(timer_gettime: fn(usize, *mut itimerspec) -> c_int)(timer, left) },
    };
    // SAFETY: as for libc's.
    unsafe { timers::set(CALLS, timer as usize, flags, new, old) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn timer_delete(timer: timer_t) -> c_int {
    timers::forget(timer as usize);
    // SAFETY: as for libc's.
    unsafe { next!(timer_delete: fn(timer_t) -> c_int)(timer) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn timerfd_settime(
    timer: c_int,
    flags: c_int,
    new: *const itimerspec,
    old: *mut itimerspec,
) -> c_int {
    // SAFETY: as for libc's.
    unsafe {
        let set = next!(timerfd_settime: fn(c_int, c_int, *const itimerspec, *mut itimerspec) -> c_int);
        timers::set_descriptor(timer, flags, new, |new| set(timer, flags, new, old)).unwrap_or_else(|error| {
            *libc::__errno_location() = error.raw_os_error();
            -1
        })
    }
}
