//! Sending a signal with a value, and taking one without a handler.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{c_int, siginfo_t, signalfd_siginfo};

use super::calls::call;
use super::from_libc;
use crate::ids::senders::Head;
use crate::ids::table::Ids;
use crate::ids::{paths, show_sender};

/// Only then is `read` looked at.
static HAS_SIGNALFD: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
extern "C-unwind" fn sigqueue(process: usize, signal: c_int, value: usize) -> isize {
    #[repr(C)]
    struct Queued(Head, libc::uid_t, usize, [usize; 12]);
    // SAFETY: the kernel reads a `siginfo_t`, which has this layout.
    unsafe {
        let head = Head::new(signal, 0, libc::SI_QUEUE, call(libc::SYS_getpid, []) as i32);
        let info = Queued(head, libc::getuid(), value, [0; 12]);
        call(libc::SYS_rt_sigqueueinfo, [process, signal as usize, &raw const info as usize])
    }
}

/// # Safety
/// `info` must be what the call that gave `result` was passed.
unsafe fn taken(result: isize, info: *mut siginfo_t) -> isize {
    if result > 0 && !info.is_null() {
        // SAFETY: the kernel has just written it.
        show_sender(unsafe { &mut *info });
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sigwaitinfo(set: usize, info: *mut siginfo_t) -> isize {
    // SAFETY: as for libc's.
    unsafe { taken(next!(sigwaitinfo: fn(usize, *mut siginfo_t) -> c_int)(set, info) as isize, info) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sigtimedwait(set: usize, info: *mut siginfo_t, limit: usize) -> isize {
    // SAFETY: as for libc's.
    unsafe { taken(next!(sigtimedwait: fn(usize, *mut siginfo_t, usize) -> c_int)(set, info, limit) as isize, info) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn signalfd(descriptor: c_int, set: usize, flags: c_int) -> c_int {
    HAS_SIGNALFD.store(true, Relaxed);
    // SAFETY: as for libc's.
    unsafe { next!(signalfd: fn(c_int, usize, c_int) -> c_int)(descriptor, set, flags) }
}

/// # Safety
/// `call` must read from the descriptor into the buffer.
#[inline(always)]
unsafe fn reading(descriptor: c_int, buffer: usize, call: impl FnOnce() -> isize) -> isize {
    if !HAS_SIGNALFD.load(Relaxed) {
        return call();
    }
    let length = call();
    if length > 0 && Ids::current().is_resumed() {
        // SAFETY: the caller's promise.
        unsafe { show_senders(descriptor, buffer as *mut signalfd_siginfo, length as usize) };
    }
    length
}

/// # Safety
/// The bytes must just have been read from the descriptor.
#[inline(never)]
unsafe fn show_senders(descriptor: c_int, records: *mut signalfd_siginfo, length: usize) {
    const RECORD: usize = size_of::<signalfd_siginfo>();
    if !length.is_multiple_of(RECORD) || paths::link_of(descriptor, &mut [0; 32]) != Some(b"anon_inode:[signalfd]") {
        return;
    }
    for index in 0..length / RECORD {
        // SAFETY: the caller's promise.
        unsafe {
            let mut it = records.add(index).read_unaligned();
            let mut head = Head::new(it.ssi_signo as i32, it.ssi_errno, it.ssi_code, it.ssi_pid as i32);
            head.show();
            (it.ssi_errno, it.ssi_pid) = (head.errno, head.sender as u32);
            records.add(index).write_unaligned(it);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn read(from: c_int, buffer: usize, length: usize) -> isize {
    // SAFETY: as for libc's.
    unsafe { reading(from, buffer, || next!(read: fn(c_int, usize, usize) -> isize)(from, buffer, length)) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __read_chk(from: c_int, buffer: usize, length: usize, room: usize) -> isize {
    // SAFETY: as for libc's.
    unsafe {
        reading(from, buffer, || next!(__read_chk: fn(c_int, usize, usize, usize) -> isize)(from, buffer, length, room))
    }
}

#[inline]
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> Option<isize> {
    // SAFETY: as for the system call.
    unsafe {
        match number {
            libc::SYS_rt_sigtimedwait => Some(taken(from_libc(number, arguments), arguments[1] as *mut siginfo_t)),
            libc::SYS_read => Some(reading(arguments[0] as c_int, arguments[1], || from_libc(number, arguments))),
            libc::SYS_signalfd | libc::SYS_signalfd4 => {
                HAS_SIGNALFD.store(true, Relaxed);
                None
            }
            _ => None,
        }
    }
}
