//! The system calls that take or give an id, each made with the kernel's ids of the launch in which it runs.

#![expect(non_upper_case_globals, reason = "they are named as in C")]

use std::mem::offset_of;

use libc::*;

use crate::ids::guarded;
use crate::ids::senders::Head;
use crate::ids::table::Ids;
use crate::{clocks, raw};

const F_SETOWN_EX: c_int = 15;
const F_GETOWN_EX: c_int = 16;
const IOPRIO_WHO_PROCESS: c_int = 1;
const IOPRIO_WHO_PGRP: c_int = 2;
const PERF_FLAG_PID_CGROUP: usize = 4;
const FIOSETOWN: Ioctl = 0x8901;
const SIOCSPGRP: Ioctl = 0x8902;
const FIOGETOWN: Ioctl = 0x8903;
const SIOCGPGRP: Ioctl = 0x8904;

/// Where a call has an id. The numbers are positions of arguments.
#[derive(Clone, Copy)]
enum Id {
    Argument(usize),
    Result,
    /// At an offset in the structure that an argument points to, which has this length.
    Read {
        argument: usize,
        offset: usize,
        length: usize,
    },
    Written {
        argument: usize,
        offset: usize,
    },
    /// In a `siginfo_t` that the program has filled in.
    Sender(usize),
}

#[inline]
fn ids_of(number: i64, arguments: &[usize; 6]) -> &'static [Id] {
    use Id::*;
    const SI_PID: usize = offset_of!(Head, sender);
    let [first, second, third, ..] = arguments.map(|argument| argument as c_int);
    match number {
        SYS_getpid | SYS_gettid | SYS_getppid | SYS_getpgrp | SYS_setsid | SYS_set_tid_address => &[Result],
        SYS_getpgid | SYS_getsid | SYS_wait4 => &[Argument(0), Result],
        SYS_waitid if matches!(first as idtype_t, P_PID | P_PGID) => {
            &[Argument(1), Written { argument: 2, offset: SI_PID }]
        }
        SYS_waitid => &[Written { argument: 2, offset: SI_PID }],
        SYS_kill | SYS_tkill | SYS_prlimit64 | SYS_pidfd_open | SYS_get_robust_list => &[Argument(0)],
        SYS_process_vm_readv | SYS_process_vm_writev | SYS_migrate_pages | SYS_move_pages => &[Argument(0)],
        SYS_sched_setparam..=SYS_sched_getscheduler | SYS_sched_rr_get_interval => &[Argument(0)],
        SYS_sched_getaffinity | SYS_sched_setattr | SYS_sched_getattr => &[Argument(0)],
        SYS_tgkill | SYS_setpgid | SYS_kcmp => &[Argument(0), Argument(1)],
        SYS_rt_sigqueueinfo => &[Argument(0), Sender(2)],
        SYS_rt_tgsigqueueinfo => &[Argument(0), Argument(1), Sender(3)],
        SYS_pidfd_send_signal => &[Sender(2)],
        SYS_ptrace => &[Argument(1)],
        SYS_perf_event_open if arguments[4] & PERF_FLAG_PID_CGROUP == 0 => &[Argument(1)],
        SYS_getpriority | SYS_setpriority if first != PRIO_USER as c_int => &[Argument(1)],
        SYS_ioprio_get | SYS_ioprio_set if matches!(first, IOPRIO_WHO_PROCESS | IOPRIO_WHO_PGRP) => &[Argument(1)],
        SYS_prctl if first == PR_SET_PTRACER => &[Argument(1)],
        SYS_getsockopt if (second, third) == (SOL_SOCKET, SO_PEERCRED) => &[Written { argument: 3, offset: 0 }],
        SYS_fcntl => match second {
            F_SETOWN => &[Argument(2)],
            F_GETOWN => &[Result],
            F_SETOWN_EX => &[Read { argument: 2, offset: 4, length: 8 }],
            F_GETOWN_EX => &[Written { argument: 2, offset: 4 }],
            F_GETLK | F_OFD_GETLK => &[Written { argument: 2, offset: offset_of!(flock, l_pid) }],
            _ => &[],
        },
        SYS_ioctl => match second as Ioctl {
            TIOCSPGRP | FIOSETOWN | SIOCSPGRP => &[Read { argument: 2, offset: 0, length: 4 }],
            TIOCGPGRP | TIOCGSID | FIOGETOWN | SIOCGPGRP => &[Written { argument: 2, offset: 0 }],
            _ => &[],
        },
        _ => &[],
    }
}

#[inline]
pub fn concerns_ids(number: i64, arguments: &[usize; 6]) -> bool {
    !ids_of(number, arguments).is_empty()
}

/// Returns the result, or `-errno`. Before the first resume the kernel gets the arguments as they are.
///
/// # Safety
/// As for the system call.
#[inline]
pub unsafe fn make(number: i64, arguments: [usize; 6]) -> isize {
    loop {
        let ids = Ids::current();
        // SAFETY: the caller's promise.
        let result = unsafe {
            if ids.is_resumed() { translated(ids, number, arguments) } else { guarded::call(ids, number, &arguments) }
        };
        if let Some(result) = result {
            return result;
        }
    }
}

/// As libc's function of the same name would.
///
/// # Safety
/// As for the system call.
#[inline]
pub unsafe fn call<const N: usize>(number: i64, arguments: [usize; N]) -> isize {
    // SAFETY: the caller's promise.
    raw::finish(unsafe { make(number, raw::padded(arguments)) })
}

/// # Safety
/// As for the system call.
unsafe fn translated(ids: Ids, number: i64, given: [usize; 6]) -> Option<isize> {
    let (places, mut arguments) = (ids_of(number, &given), given);
    // SAFETY: the caller's promise covers each structure. The copy is as large as the largest, and may be all zeros.
    unsafe {
        let mut copy: siginfo_t = std::mem::zeroed();
        let copy = &raw mut copy;
        let copy_argument = move |argument: &mut usize, length| {
            copy.cast::<u8>().copy_from(std::mem::replace(argument, copy as usize) as *const u8, length);
        };
        for &place in places {
            match place {
                Id::Argument(at) => arguments[at] = ids.real(given[at] as i32) as usize,
                Id::Read { argument, offset, length } if given[argument] != 0 => {
                    copy_argument(&mut arguments[argument], length);
                    change(copy as usize + offset, |id| ids.real(id));
                }
                Id::Sender(at) if given[at] != 0 => {
                    copy_argument(&mut arguments[at], size_of::<siginfo_t>());
                    Head::of(&mut *copy).mark();
                }
                _ => {}
            }
        }
        let mut result = guarded::call(ids, number, &arguments)?;
        for &place in places {
            match place {
                _ if (-4095..0).contains(&result) => {}
                Id::Result => result = ids.seen(result as i32) as isize,
                Id::Written { argument, offset } if given[argument] != 0 && was_written(number, &given) => {
                    change(given[argument] + offset, |id| ids.seen(id));
                }
                _ => {}
            }
        }
        add_usage(number, &given, result);
        Some(result)
    }
}

/// # Safety
/// The call must have succeeded.
unsafe fn was_written(number: i64, arguments: &[usize; 6]) -> bool {
    // SAFETY: the kernel has just written these.
    unsafe {
        match number {
            SYS_getsockopt => *(arguments[4] as *const socklen_t) as usize >= size_of::<pid_t>(),
            SYS_fcntl if arguments[1] as c_int != F_GETOWN_EX => {
                c_int::from((*(arguments[2] as *const flock)).l_type) != F_UNLCK
            }
            _ => true,
        }
    }
}

/// A child that was restored has used more than the kernel knows of.
///
/// # Safety
/// The arguments must be those of the call that gave `result`.
unsafe fn add_usage(number: i64, arguments: &[usize; 6], result: isize) {
    // SAFETY: the kernel has just written these.
    unsafe {
        let (child, usage) = match (number, result) {
            (SYS_wait4, 1..) => (result as pid_t, arguments[3]),
            (SYS_waitid, 0) if arguments[2] != 0 => ((*(arguments[2] as *const Head)).sender, arguments[4]),
            _ => return,
        };
        if child > 0 {
            clocks::add_earlier_usage(child, usage as *mut rusage);
        }
    }
}

/// # Safety
/// An id must be at `address`.
unsafe fn change(address: usize, translate: impl Fn(i32) -> i32) {
    let id = address as *mut i32;
    // SAFETY: the caller's promise.
    unsafe { id.write_unaligned(translate(id.read_unaligned())) };
}
