//! The `stillpoint` command.

use std::process::ExitCode;

/// What the build put into the executable.
pub struct Payload {
    pub runtimes: &'static [Runtime],
    /// Every MPI function that the runtimes export, and whether it is supported.
    pub functions: &'static [(&'static str, bool)],
}

/// The preloaded library for one MPI ABI.
pub struct Runtime {
    /// `mpich` or `openmpi`.
    pub abi: &'static str,
    pub library: &'static [u8],
    pub hash: &'static str,
}

pub fn main(_payload: &Payload) -> ExitCode {
    todo!()
}
