//! Process-wide kernel state other than memory, threads and descriptors.
//!
//! What the program set is put back. What it merely inherited, such as most resource limits, is the new launcher's.
//! All of it goes through raw system calls, because the program's threads are frozen and libc's calls may be wrapped.

mod limits;
mod signals;
mod timers;

use std::io;
use std::ops::Range;

pub use limits::note_inherited;

/// Lives in the saved memory; never serialised.
#[derive(Debug)]
pub struct Attributes {
    signals: signals::Signals,
    timers: timers::Timers,
    limits: limits::Limits,
    huge_pages_disabled: bool,
    is_dumpable: bool,
    is_subreaper: bool,
}

/// Handlers in `exclude_memory` (the engine's) are not saved.
pub fn capture(exclude_memory: &[Range<usize>]) -> io::Result<Attributes> {
    Ok(Attributes {
        timers: timers::Timers::capture()?,
        signals: signals::Signals::capture(exclude_memory),
        limits: limits::Limits::capture(),
        huge_pages_disabled: rustix::thread::transparent_huge_pages_are_disabled()?,
        is_dumpable: rustix::process::dumpable_behavior()? != rustix::process::DumpableBehavior::NotDumpable,
        is_subreaper: rustix::process::child_subreaper()?.is_some(),
    })
}

impl Attributes {
    /// In the restored process, once its threads exist and before the thaw. `new_thread_id` maps a saved thread id.
    /// Returns warnings.
    pub fn restore(&self, new_thread_id: &dyn Fn(i32) -> Option<i32>) -> io::Result<Vec<String>> {
        self.limits.restore()?;
        if self.huge_pages_disabled {
            rustix::thread::disable_transparent_huge_pages(true)?;
        }
        if !self.is_dumpable {
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
        }
        if self.is_subreaper {
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        }
        self.signals.restore()?;
        self.timers.restore(new_thread_id)?;
        Ok(Vec::new())
    }
}

fn checked(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
