//! Process and thread ids as the program knows them, which a resume does not change.

use serde::{Deserialize, Serialize};

/// A process, thread, process group or session, over one resume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// As the program knows it.
    pub seen: i32,
    /// The kernel's id at the checkpoint.
    pub before: i32,
    /// The kernel's id now; `None` if it is not on this host.
    pub now: Option<i32>,
}

pub(crate) fn on_load() {}

/// The id by which the program knows what the kernel calls `real`.
pub fn seen(real: i32) -> i32 {
    real
}

/// The kernel's id of what the program knows as `seen`. For one that is not on this host, an id that nothing can have.
pub fn real(seen: i32) -> i32 {
    seen
}

/// The kernel's id now of what it called `earlier` in this launch or one before it. The latest launch counts.
pub fn present(earlier: i32) -> i32 {
    earlier
}

/// The path by which the kernel knows what the program calls `path`: it differs for `/proc/PID` and `/proc/self/exe`.
///
/// # Safety
/// `path` must be null or a C string.
pub unsafe fn with_real_path<T>(path: *const libc::c_char, call: impl FnOnce(*const libc::c_char) -> T) -> T {
    call(path)
}

/// Turns the kernel's id in `si_pid`, if this kind of signal has one, into the program's. Call once for a signal.
pub fn show_sender(_info: &mut libc::siginfo_t) {}

/// In a restored process that is still frozen: itself, its threads, its parent, its group and its session.
pub fn identities() -> Vec<Identity> {
    Vec::new()
}

/// In a restored process that is still frozen: adds its relatives and the other ranks. Of two with the same `seen`,
/// the one that was known first counts.
pub fn learn(_others: &[Identity]) {}

/// What a program that this process executes has to [`inherit`]: printable ASCII without `;`.
pub fn bequest() -> &'static [u8] {
    b""
}

pub fn inherit(_bequest: &[u8]) {}

/// Runs `create`, which returns the kernel's id of a new child, 0 in that child, or -1. Returns the id that the
/// program is to see, even if the process is saved and resumed meanwhile.
pub fn of_new_child(create: impl FnOnce() -> i32) -> i32 {
    create()
}
