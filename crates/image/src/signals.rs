//! The kernel's view of signals, which includes the two that glibc hides. All of it is async-signal-safe.

use rustix::io::Errno;
pub use stillpoint_sys::signals::{ALL, Action, Set, only};
use stillpoint_sys::signals::{SET_BYTES, change_mask};

use crate::sys;

pub fn members(set: Set) -> impl Iterator<Item = i32> {
    (1..=64).filter(move |&signal| set & only(signal) != 0)
}

/// `siginfo_t`, with the fields of a queued signal.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Info {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    pub padding: i32,
    pub sender: i32,
    pub user: u32,
    pub value: usize,
    pub rest: [u64; 12],
}

impl Info {
    /// With the sender named as the program knows it, which holds in any launch.
    pub fn pinned(mut self) -> Self {
        // SAFETY: the two have one layout.
        stillpoint_interpose::ids::pin_sender(unsafe { &mut *(&raw mut self).cast() });
        self
    }
}

/// # Safety
/// The action's addresses must be those of a handler and a restorer.
pub unsafe fn set_action(signal: i32, action: &Action) -> Result<(), Errno> {
    // SAFETY: the caller's promise.
    unsafe { action.install(signal) }.map(drop).map_err(Errno::from_raw_os_error)
}

/// Returns the former mask.
pub fn set_mask(mask: Set) -> Set {
    change_mask(libc::SIG_SETMASK, mask)
}

pub fn unblock(set: Set) {
    change_mask(libc::SIG_UNBLOCK, set);
}

/// Those on which the process does nothing.
pub fn ignored() -> Set {
    let is_ignored = |signal: &i32| match Action::of(*signal).handler {
        libc::SIG_DFL => [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH].contains(signal),
        handler => handler == libc::SIG_IGN,
    };
    members(ALL).filter(is_ignored).map(only).sum()
}

/// Blocked signals that wait for this thread or for the process.
pub fn pending() -> Set {
    let mut set = 0;
    // SAFETY: the kernel writes one set, which cannot fail.
    let _ = unsafe { sys::call(libc::SYS_rt_sigpending, [&raw mut set as usize, SET_BYTES]) };
    set
}

/// Takes one pending instance: this thread's own if it has any, else the process's.
pub fn take(signal: i32) -> Option<Info> {
    let (set, mut info, no_wait) = (only(signal), Info::default(), [0i64; 2]);
    let arguments = [&raw const set as usize, &raw mut info as usize, &raw const no_wait as usize, SET_BYTES];
    // SAFETY: the kernel reads a set and a timespec, and writes one siginfo.
    unsafe { sys::call(libc::SYS_rt_sigtimedwait, arguments) }.ok().map(|_| info)
}

pub fn send_to_thread(thread: i32, info: &Info) -> Result<(), Errno> {
    let arguments = [sys::process_id() as usize, thread as usize, info.signal as usize, &raw const *info as usize];
    // SAFETY: the kernel reads one siginfo.
    unsafe { sys::call(libc::SYS_rt_tgsigqueueinfo, arguments) }.map(drop)
}

pub fn send_to_process(info: &Info) -> Result<(), Errno> {
    // Only under its own thread id may a thread send any `code`. The signal still goes to the whole process.
    let arguments = [sys::thread_id() as usize, info.signal as usize, &raw const *info as usize];
    // SAFETY: the kernel reads one siginfo.
    unsafe { sys::call(libc::SYS_rt_sigqueueinfo, arguments) }.map(drop)
}

/// Blocks every signal while it lives. A write past `RLIMIT_FSIZE` then only fails, and does not kill.
pub struct Blocked(Set);

impl Blocked {
    pub fn new() -> Self {
        Self(set_mask(ALL))
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        take(libc::SIGXFSZ);
        set_mask(self.0);
    }
}
