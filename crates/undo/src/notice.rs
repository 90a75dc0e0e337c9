//! What the log does not cover. Only rank 0 tells of it, since a child's standard error may be the job's result.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Relocation, disk};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// The first change in a folder beyond the fence.
    Outside(#[serde(with = "disk::any_path")] PathBuf),
    Lost {
        #[serde(with = "disk::any_path")]
        path: PathBuf,
        why: String,
    },
    /// Not even a notice could be written.
    Gap,
}

impl Notice {
    /// Whether it marks the checkpoints before it.
    pub fn is_loss(&self) -> bool {
        !matches!(self, Self::Outside(_))
    }

    pub(crate) fn relocated(mut self, relocation: &Relocation) -> Self {
        if let Self::Outside(path) | Self::Lost { path, .. } = &mut self {
            *path = relocation.now(path);
        }
        self
    }

    pub fn while_running(&self) -> String {
        match self {
            Self::Outside(path) => format!(
                "the program changes {}, which is outside the launch folder: a resume after a crash does not undo \
                 that; pass --undo or --no-undo with its folder",
                path.display()
            ),
            Self::Lost { path, why } => {
                format!("a resume after a crash cannot undo changes to {}: {why}", path.display())
            }
            Self::Gap => "the undo log could not be written: a resume after a crash may not undo every change".into(),
        }
    }

    pub fn at_resume(&self) -> String {
        match self {
            Self::Outside(path) => format!(
                "changes to {} and others in its folder are not undone: it is outside the launch folder",
                path.display()
            ),
            Self::Lost { path, why } => format!("changes to {} are not undone: {why}", path.display()),
            Self::Gap => {
                "the undo log of this checkpoint is incomplete: some changes to files may not be undone".into()
            }
        }
    }
}
