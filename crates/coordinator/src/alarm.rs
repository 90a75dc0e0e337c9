//! A descriptor that wakes the checkpoint thread. Ringing it is async-signal-safe and needs no
//! thread-local storage.

use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// Rung for a request, a signal, or the end.
pub static WAKE: Alarm = Alarm::new();

const NOT_OPEN: RawFd = -1;

pub struct Alarm(AtomicI32);

impl Alarm {
    const fn new() -> Self {
        Self(AtomicI32::new(NOT_OPEN))
    }

    /// Once in each process: a restored one has no use for the saved number.
    pub fn open(&self) -> rustix::io::Result<()> {
        self.0.store(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into_raw_fd(), Ordering::SeqCst);
        Ok(())
    }

    pub fn descriptor(&self) -> BorrowedFd<'static> {
        // SAFETY: the descriptor is never closed, and `borrow_raw` panics if it was never opened.
        unsafe { BorrowedFd::borrow_raw(self.0.load(Ordering::SeqCst)) }
    }

    pub fn ring(&self) {
        if self.0.load(Ordering::SeqCst) != NOT_OPEN {
            // It fails only when it is ringing already.
            let _ = rustix::io::write(self.descriptor(), &1_u64.to_ne_bytes());
        }
    }

    pub fn silence(&self) {
        // It fails only when it is silent already.
        let _ = rustix::io::read(self.descriptor(), &mut [0; 8]);
    }

    /// Sleeps for at most `duration`.
    pub fn wait(&self, duration: Duration) {
        let mut ringing = [PollFd::from_borrowed_fd(self.descriptor(), PollFlags::IN)];
        // Callers look at what is due however the sleep ended.
        let _ = poll(&mut ringing, Timespec::try_from(duration).ok().as_ref());
    }
}
