//! Puts files back as they were at a checkpoint: reads the [`History`], makes a [`Plan`], and only then applies it.
//!
//! A plan compares what is there with what the claims say, and never replays steps. So after a kill at any moment, the
//! next plan finds what is left to do.

mod apply;
mod attic;
mod history;
mod links;
mod plan;
mod source;
mod staging;

use std::ops::Range;
use std::path::Path;

pub use self::attic::Attic;
pub use self::history::History;
pub use self::plan::Plan;
use crate::{Fence, Time};

/// What tells the job's changes from those of others.
pub struct Rules<'a> {
    pub fence: &'a Fence,
    /// The job's own folder in the checkpoint directory.
    pub job: &'a Path,
    /// When the checkpoint began.
    pub since: Time,
    /// When the job was alive.
    pub lives: &'a [Range<Time>],
    /// Whether each host was seen to outlive the job, so that unsynced records are all there.
    pub has_ended_in_sight: bool,
    /// Whether the files are copies, whose inodes have changed since the job wrote them.
    pub is_copy: bool,
    /// Whether the changes of others are undone too, in place of a refusal.
    pub is_forced: bool,
    /// When the job with this folder was last alive.
    pub last_alive: &'a dyn Fn(&Path) -> Option<Time>,
}

#[derive(Debug)]
pub enum Error {
    /// One line for each path that is in the way.
    Refused(Vec<String>),
    Io(String, std::io::Error),
}

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const MOST_LINES: usize = 5;
        let lines = match self {
            Self::Io(action, cause) => return write!(formatter, "cannot {action}: {cause}"),
            Self::Refused(lines) => lines,
        };
        lines.iter().take(MOST_LINES).try_for_each(|line| write!(formatter, "{line}; "))?;
        if lines.len() > MOST_LINES {
            write!(formatter, "and {} more; ", lines.len() - MOST_LINES)?;
        }
        formatter.write_str(
            "pass --no-undo PATH to leave a file as it is, or --force-undo to undo what can be undone and keep what that \
             takes away",
        )
    }
}

impl std::error::Error for Error {}

fn failing(action: &str, path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    move |cause| Error::Io(format!("{action} {}", path.display()), cause)
}
