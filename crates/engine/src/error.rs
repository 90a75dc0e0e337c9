//! Why an engine did not boot. Making an error takes no lock; displaying one may.

use rustix::io::Errno;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start the MPI engine: cannot {action}: {cause}")]
    System { action: &'static str, cause: Errno },
    #[error("cannot start the MPI engine: {0} is not a position-independent x86-64 ELF program")]
    NotElf(&'static str),
    #[error("cannot load the MPI library: {0}")]
    Library(String),
    #[error("STILLPOINT_CROSSING is {0:?}, but must be \"switched\" or \"shared\"")]
    UnknownCrossing(String),
    #[error("STILLPOINT_CROSSING is \"shared\", but {0}; unset it")]
    CannotShare(&'static str),
}

/// For `map_err`.
pub(crate) fn cannot(action: &'static str) -> impl Fn(Errno) -> Error {
    move |cause| Error::System { action, cause }
}
