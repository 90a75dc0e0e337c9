//! Why a checkpoint was abandoned. A cause is put into words only after the thaw, since the text of
//! an `errno` comes from libc.

use std::error::Error;

/// The reason that is no cause for a warning.
pub const JOB_ENDS: &str = "the job reached MPI_Finalize first";
/// Ends a reason whose cause may be gone in a moment. Reasons travel between the ranks as text.
pub const MAY_PASS: &str = " (for now)";

#[derive(Debug)]
pub enum Failure {
    /// Something went wrong on this rank.
    Here(Box<dyn Error + Send + Sync>),
    /// A reason that needs no rank's name in front, or has one.
    Job(String),
}

impl Failure {
    pub fn here(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Here(cause.into())
    }

    pub fn describe(&self, rank: u32) -> String {
        match self {
            Self::Here(cause) if cause.downcast_ref().is_some_and(stillpoint_image::Error::may_pass) => {
                format!("rank {rank}: {cause}{MAY_PASS}")
            }
            Self::Here(cause) => format!("rank {rank}: {cause}"),
            Self::Job(reason) => reason.clone(),
        }
    }
}

impl<E: Error + Send + Sync + 'static> From<E> for Failure {
    fn from(cause: E) -> Self {
        Self::here(cause)
    }
}
