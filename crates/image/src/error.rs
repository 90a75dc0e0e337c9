//! Why a save or a restore failed. Making an error calls nothing of libc; displaying one does.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::descriptors;

/// Display it only after the thaw: the text of an `errno` comes from libc.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error("{file} is damaged: {problem}")]
    Damaged { file: String, problem: String },
    #[error("{0}")]
    Refused(String),
    #[error("cannot {action}: {}", io::Error::from_raw_os_error(*errno))]
    System { action: String, errno: i32 },
    /// A refusal whose cause may be gone in a moment.
    #[error("{0}")]
    Passing(String),
}

impl From<descriptors::Error> for Error {
    fn from(error: descriptors::Error) -> Self {
        match error {
            descriptors::Error::Refused(why) => Self::Refused(why),
            descriptors::Error::Passing(why) => Self::Passing(why),
            descriptors::Error::Io { action, cause } => Self::system(action, cause),
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Damaged data, so that an older checkpoint may do, as opposed to a refusal.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. })
    }

    /// Whether a disk or a file server has failed, as opposed to giving wrong bytes.
    pub fn is_unreadable(&self) -> bool {
        matches!(self, Self::System { errno: libc::EIO | libc::EBADMSG | libc::EUCLEAN | libc::ESTALE, .. })
    }

    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Passing(_))
    }

    /// Says that it concerns another process of the family.
    pub(crate) fn in_process(self, process: &str) -> Self {
        match self {
            Self::Refused(why) => Self::Refused(format!("its process {process}: {why}")),
            Self::Passing(why) => Self::Passing(format!("its process {process}: {why}")),
            Self::System { action, errno } => Self::System { action: format!("{action} in process {process}"), errno },
            damage => damage,
        }
    }

    pub(crate) fn damaged(file: &Path, problem: impl Into<String>) -> Self {
        Self::Damaged { file: file.display().to_string(), problem: problem.into() }
    }

    /// Sorts a failure to read a file of the checkpoint into damage and the rest. A disk that fails may work again.
    pub(crate) fn reading(file: &Path, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::damaged(file, "it is missing"),
            io::ErrorKind::UnexpectedEof => Self::damaged(file, "it is truncated"),
            io::ErrorKind::IsADirectory | io::ErrorKind::NotSeekable => Self::damaged(file, "it is not a regular file"),
            _ => Self::system(format!("read {}", file.display()), error),
        }
    }

    fn system(action: String, error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => Self::System { action, errno },
            None => Self::Refused(format!("cannot {action}: {error}")),
        }
    }
}

/// Names the action that a system call's error interrupted.
pub(crate) trait Attempt<T> {
    fn to(self, action: &str) -> Result<T>;
    fn to_file(self, verb: &str, file: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Attempt<T> for Result<T, E> {
    fn to(self, action: &str) -> Result<T> {
        self.map_err(|error| Error::system(action.to_owned(), error.into()))
    }

    fn to_file(self, verb: &str, file: &Path) -> Result<T> {
        self.map_err(|error| Error::system(format!("{verb} {}", file.display()), error.into()))
    }
}
