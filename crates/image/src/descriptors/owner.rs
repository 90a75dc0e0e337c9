//! Who is signalled when a descriptor is ready (`F_SETOWN`), and with which signal (`F_SETSIG`).

use std::os::fd::RawFd;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use stillpoint_interpose::ids;

use crate::sys;

const F_SETSIG: usize = 10;
const F_GETSIG: usize = 11;
const F_SETOWN_EX: usize = 15;
const F_GETOWN_EX: usize = 16;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Owner {
    /// A thread, a process or a group.
    kind: i32,
    /// As the program knows it.
    id: i32,
    signal: usize,
}

impl Owner {
    /// `None` if the program has set neither.
    pub fn of(number: RawFd) -> Option<Self> {
        let mut owner = [0i32; 2];
        // SAFETY: the kernel writes one `f_owner_ex`.
        let signal = unsafe {
            sys::call(libc::SYS_fcntl, [number as usize, F_GETOWN_EX, owner.as_mut_ptr() as usize]).ok()?;
            sys::call(libc::SYS_fcntl, [number as usize, F_GETSIG]).ok()?
        };
        (owner[1] != 0 || signal != 0).then(|| Self { kind: owner[0], id: ids::seen(owner[1]), signal })
    }

    /// Once this process knows the new ids.
    pub fn set(&self, number: RawFd) {
        let owner = [self.kind, ids::real(self.id)];
        // SAFETY: the kernel reads one `f_owner_ex`. It fails only for an owner that is gone, and so gets no signals.
        unsafe {
            let _ = sys::call(libc::SYS_fcntl, [number as usize, F_SETOWN_EX, owner.as_ptr() as usize]);
            let _ = sys::call(libc::SYS_fcntl, [number as usize, F_SETSIG, self.signal]);
        }
        // The signal names the number under which the flag was last turned on.
        let fd = super::table::borrow(number);
        if let Ok(flags) = rustix::fs::fcntl_getfl(fd) {
            let _ = [flags.difference(OFlags::ASYNC), flags].map(|flags| rustix::fs::fcntl_setfl(fd, flags));
        }
    }
}
