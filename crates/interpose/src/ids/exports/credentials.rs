//! The sender's id in a message on a local socket (`SCM_CREDENTIALS`).

use libc::{c_int, msghdr};

use crate::ids::table::Ids;
use crate::ids::{again_if_resumed, seen};

/// # Safety
/// The message's control data must be readable.
unsafe fn sender_in(message: *const msghdr) -> Option<*mut libc::pid_t> {
    // SAFETY: the caller's promise. These functions stay within the data.
    unsafe {
        let first = libc::CMSG_FIRSTHDR(message).as_ref();
        let mut headers = std::iter::successors(first, |&header| libc::CMSG_NXTHDR(message, header).as_ref());
        let header = headers.find(|it| (it.cmsg_level, it.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_CREDENTIALS))?;
        let sender = libc::CMSG_DATA(header).cast::<libc::pid_t>();
        (sender.add(1).addr() <= (*message).msg_control.addr() + (*message).msg_controllen).then_some(sender)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sendmsg(socket: c_int, message: *const msghdr, flags: c_int) -> isize {
    // SAFETY: as for libc's.
    unsafe {
        let next = next!(sendmsg: fn(c_int, *const msghdr, c_int) -> isize);
        let send = || match Ids::current() {
            ids if ids.is_resumed() && !message.is_null() && sender_in(message).is_some() => {
                with_real_sender(ids, *message, |message| next(socket, message, flags))
            }
            _ => next(socket, message, flags),
        };
        again_if_resumed(send, |&result| result < 0 && matches!(*libc::__errno_location(), libc::EPERM | libc::ESRCH))
    }
}

/// # Safety
/// As for [`sender_in`].
#[inline(never)]
unsafe fn with_real_sender(ids: Ids, mut message: msghdr, send: impl FnOnce(*const msghdr) -> isize) -> isize {
    // Room for credentials and as many descriptors as one message can pass.
    let mut control = [0u64; 160];
    if message.msg_controllen <= size_of_val(&control) {
        // SAFETY: the caller's promise, and it fits.
        unsafe {
            let given = std::mem::replace(&mut message.msg_control, control.as_mut_ptr().cast());
            message.msg_control.copy_from(given, message.msg_controllen);
            sender_in(&raw const message).inspect(|&sender| *sender = ids.real(*sender));
        }
    }
    send(&raw const message)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn recvmsg(socket: c_int, message: *mut msghdr, flags: c_int) -> isize {
    // SAFETY: as for libc's. The kernel has written the control data.
    unsafe {
        let length = next!(recvmsg: fn(c_int, *mut msghdr, c_int) -> isize)(socket, message, flags);
        if length >= 0 && Ids::current().is_resumed() {
            sender_in(message).inspect(|&sender| *sender = seen(*sender));
        }
        length
    }
}
