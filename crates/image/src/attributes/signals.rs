//! Signal dispositions, libc's own included, and the signals that are pending for the whole process.

use std::io;
use std::ops::{Range, RangeInclusive};
use std::ptr;

use super::checked;

const SIGNALS: RangeInclusive<i32> = 1..=64;

/// The kernel's `struct sigaction`, which is not libc's.
#[derive(Debug, Default, Clone, Copy)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

#[derive(Debug)]
pub struct Signals {
    actions: Vec<(i32, Action)>,
    pending: u64,
}

fn exchange(signal: i32, new: Option<&Action>) -> io::Result<Action> {
    let mut old = Action::default();
    let new = new.map_or(ptr::null(), ptr::from_ref);
    // SAFETY: both pointers are null or valid. A new action is one that this memory image had installed before.
    checked(unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, size_of::<u64>()) })?;
    Ok(old)
}

impl Signals {
    pub fn capture(exclude_memory: &[Range<usize>]) -> io::Result<Self> {
        let mut actions = Vec::new();
        for signal in SIGNALS.filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
            let action = exchange(signal, None)?;
            let is_excluded = exclude_memory.iter().any(|range| range.contains(&action.handler));
            actions.push((signal, if is_excluded { Action::default() } else { action }));
        }
        let status = std::fs::read("/proc/thread-self/status")?;
        let pending = String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok())
            .ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { actions, pending })
    }

    pub fn restore(&self) -> io::Result<()> {
        for (signal, action) in &self.actions {
            exchange(*signal, Some(action))?;
        }
        for (signal, action) in self.actions.iter().filter(|(signal, _)| self.pending & (1 << (signal - 1)) != 0) {
            // A request to end that came during the checkpoint was meant for the old process, not for every resume.
            let ends_the_job =
                [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT, libc::SIGXCPU].contains(signal);
            if !ends_the_job && (action.handler != libc::SIG_IGN) {
                // SAFETY: the call takes no pointer.
                checked(unsafe { libc::syscall(libc::SYS_kill, std::process::id(), *signal) })?;
            }
        }
        Ok(())
    }
}
