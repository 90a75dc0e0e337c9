//! The clocks that go on from the checkpoint.

use serde::{Deserialize, Serialize};

/// The monotonic, raw monotonic and boot-time clocks at one moment, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading([i64; 3]);

impl Reading {
    /// As the program sees them.
    pub fn seen() -> Self {
        Self::default()
    }

    /// As the kernel has them.
    pub fn real() -> Self {
        Self::default()
    }

    pub fn latest(self, other: Self) -> Self {
        Self(std::array::from_fn(|clock| self.0[clock].max(other.0[clock])))
    }
}

pub(crate) fn on_load() {}

/// In a restored process that is still frozen: the clocks showed the program `seen` when the kernel's showed `real`.
pub fn resume(_seen: Reading, _real: Reading) {}

/// What a program that this process executes has to [`inherit`]: printable ASCII without `;`.
pub fn bequest() -> &'static [u8] {
    b""
}

pub fn inherit(_bequest: &[u8]) {}

/// For the wrapper of `syscall`: makes the call if it concerns a clock, and returns its result or `-errno`.
///
/// # Safety
/// As for the system call.
pub unsafe fn system_call(_number: i64, _arguments: [usize; 6]) -> Option<isize> {
    None
}
