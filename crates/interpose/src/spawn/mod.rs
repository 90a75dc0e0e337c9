//! Starting other programs, which get this layer too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static FAMILY: AtomicU64 = AtomicU64::new(0);

pub(crate) fn on_load() {}

/// The name of the tree of processes that this one belongs to, or 0. Programs that it executes inherit it.
pub fn family() -> u64 {
    FAMILY.load(Relaxed)
}

pub fn set_family(family: u64) {
    FAMILY.store(family, Relaxed);
}

/// Whether this process or an ancestor with this layer has ever made a process.
pub fn has_spawned() -> bool {
    true
}

/// The paths that programs executed from here get in `LD_PRELOAD`, in a form that only [`relocate`] reads.
pub fn whereabouts() -> Vec<u8> {
    Vec::new()
}

/// In a restored process that is still frozen: takes the [`whereabouts`] of the rank's MPI process, since the
/// checkpoint directory may have moved.
pub fn relocate(_whereabouts: &[u8]) {}

/// For the wrapper of `syscall`: makes the call if it executes a program, and returns `-errno`.
///
/// # Safety
/// As for the system call.
pub unsafe fn system_call(_number: i64, _arguments: [usize; 6]) -> Option<isize> {
    None
}
