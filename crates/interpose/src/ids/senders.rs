//! The id of a signal's sender.
//!
//! A signal that waits over a resume cannot carry an id of the kernel's, so it carries the program's, and a mark.

use libc::siginfo_t;

use super::table::Ids;

/// In the field for an error number, which Linux does not use for these signals.
const IS_PINNED: i32 = 1 << 30;

/// How `siginfo_t` begins, for a signal that has a sender.
#[repr(C)]
pub struct Head {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    padding: i32,
    pub sender: i32,
}

impl Head {
    #[cfg(feature = "exports")]
    pub fn new(signal: i32, errno: i32, code: i32, sender: i32) -> Self {
        Self { signal, errno, code, padding: 0, sender }
    }

    pub fn of(info: &mut siginfo_t) -> &mut Self {
        // SAFETY: that is its layout.
        unsafe { &mut *std::ptr::from_mut(info).cast() }
    }

    fn has_sender(&self) -> bool {
        match self.code {
            libc::SI_TIMER | libc::SI_SIGIO => false,
            ..=0 => true,
            libc::CLD_EXITED..=libc::CLD_CONTINUED => self.signal == libc::SIGCHLD,
            _ => false,
        }
    }

    /// Says that the sender is named as the program knows it.
    pub fn mark(&mut self) {
        if self.has_sender() && self.errno >= 0 {
            self.errno |= IS_PINNED;
        }
    }

    pub fn show(&mut self) {
        if !self.has_sender() {
        } else if self.errno >= IS_PINNED {
            self.errno &= !IS_PINNED;
        } else {
            self.sender = Ids::current().seen(self.sender);
        }
    }
}

/// Turns the kernel's id in `si_pid`, if this kind of signal has one, into the program's. Call once for a signal.
#[inline]
pub fn show_sender(info: &mut siginfo_t) {
    if Ids::current().is_resumed() {
        Head::of(info).show();
    }
}

/// For a signal that is to be queued again in another launch: [`show_sender`] then gives what it would give now.
pub fn pin_sender(info: &mut siginfo_t) {
    let head = Head::of(info);
    head.show();
    head.mark();
}
