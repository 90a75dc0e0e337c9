//! The same as libc's functions of clocks and timers, for programs that come in through `syscall`.

use libc::{c_int, clockid_t};

use super::readings::{self, unless_shifted};
use super::timers::{self, Calls};
use super::{deadlines, with_real_deadline, with_real_id};
use crate::{ids, raw};

const SYS_FUTEX_WAIT: i64 = 455;
const FUTEX_LOCK_PI2: c_int = 13;

const CALLS: Calls = Calls {
    // SAFETY: whoever calls it vouches for the pointers.
    set: |timer, flags, new, old| unsafe {
        raw::call(libc::SYS_timer_settime, [timer, flags as usize, new as usize, old as usize]) as c_int
    },
    // SAFETY: as above.
    get: |timer, left| unsafe { raw::call(libc::SYS_timer_gettime, [timer, left as usize]) as c_int },
};

/// For the wrapper of `syscall`: makes the call if it concerns a clock, and returns its result or `-errno`.
///
/// # Safety
/// As for the system call.
#[inline]
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> Option<isize> {
    let [first, second, third, fourth, ..] = arguments;
    let (clock, timer) = (first as clockid_t, first as u32 as usize);
    // SAFETY: each arm makes the caller's call, with the same buffers or with copies.
    unsafe {
        let changed = |changes: &[(usize, usize)]| {
            let mut arguments = arguments;
            changes.iter().for_each(|&(position, value)| arguments[position] = value);
            arguments
        };
        let with = |changes: &[_]| raw::call(number, changed(changes)) as c_int;
        // A wait for a deadline can simply begin again after a checkpoint.
        let wait_with = |changes: &[_]| ids::call_in_launch(number, || changed(changes)) as c_int;
        let (as_given, on_clock) = (|| with(&[]), |real: clockid_t| with(&[(0, real as usize)]));
        let until =
            |clock, at: usize| with_real_deadline(clock, arguments[at] as _, |real| wait_with(&[(at, real as usize)]));
        let result = match number {
            libc::SYS_futex => match second as c_int & !libc::FUTEX_PRIVATE_FLAG {
                libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI | FUTEX_LOCK_PI2 if fourth != 0 => {
                    until(libc::CLOCK_MONOTONIC, 3)
                }
                _ => return None,
            },
            libc::SYS_futex_waitv => until(arguments[4] as clockid_t, 3),
            SYS_FUTEX_WAIT => until(arguments[5] as clockid_t, 4),
            libc::SYS_clock_gettime => {
                unless_shifted(as_given).unwrap_or_else(|| readings::time(clock, second as _, on_clock))
            }
            libc::SYS_clock_getres => with_real_id(clock, on_clock),
            libc::SYS_clock_nanosleep => deadlines::sleep(clock, second as c_int, third as _, |real, time| {
                let changes = [(0, real as usize), (2, time as usize)];
                if second as c_int & libc::TIMER_ABSTIME == 0 { with(&changes) } else { wait_with(&changes) }
            }),
            libc::SYS_getrusage => {
                unless_shifted(as_given).unwrap_or_else(|| readings::usage(first as c_int, second as _, as_given))
            }
            libc::SYS_times => {
                let real = unless_shifted(|| raw::call(number, arguments));
                return Some(real.unwrap_or_else(|| readings::times(first as _) as isize));
            }
            libc::SYS_sysinfo => readings::uptime(first as _, as_given),
            libc::SYS_timer_create => raw::undisturbed(|| {
                let mut event = (second as *const libc::sigevent).as_ref().copied();
                if let Some(event) = event.as_mut().filter(|event| event.sigev_notify == libc::SIGEV_THREAD_ID) {
                    event.sigev_notify_thread_id = ids::real(event.sigev_notify_thread_id);
                }
                let event = event.as_ref().map_or(0, |event| std::ptr::from_ref(event) as usize);
                let create = |real| with(&[(0, real as usize), (1, event)]);
                timers::create_with(clock, create, || *(third as *const u32) as usize)
            }),
            libc::SYS_timer_settime => timers::set(CALLS, timer, second as c_int, third as _, fourth as _),
            libc::SYS_timer_delete => {
                timers::forget(timer);
                as_given()
            }
            libc::SYS_timerfd_settime => {
                timers::set_descriptor(first as c_int, second as c_int, third as _, |new| with(&[(2, new as usize)]))
                    .unwrap_or_else(|error| -error.raw_os_error())
            }
            _ => return None,
        };
        Some(result as isize)
    }
}
