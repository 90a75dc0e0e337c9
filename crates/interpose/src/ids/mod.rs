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
