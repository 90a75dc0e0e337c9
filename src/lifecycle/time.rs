//! The job's own time, which begins with the program and stands still between a checkpoint and its resume.

use rustix::time::{ClockId, Timespec, clock_gettime};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

/// Added to the monotonic clock. It changes only while the program's threads are frozen.
static OFFSET: AtomicI64 = AtomicI64::new(0);
static SAVED_AT: AtomicI64 = AtomicI64::new(0);

fn monotonic() -> i64 {
    let Timespec { tv_sec, tv_nsec } = clock_gettime(ClockId::Monotonic);
    tv_sec * 1_000_000_000 + tv_nsec
}

pub fn nanoseconds() -> i64 {
    loop {
        let (offset, now) = (OFFSET.load(SeqCst), monotonic());
        if OFFSET.load(SeqCst) == offset {
            return now + offset;
        }
    }
}

pub(super) fn note_save() {
    SAVED_AT.store(nanoseconds(), SeqCst);
}

/// Goes on from the time of the save, or from zero in a new job.
pub fn continue_from_save() {
    OFFSET.store(SAVED_AT.load(SeqCst) - monotonic(), SeqCst);
}
