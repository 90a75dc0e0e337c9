//! Keeps a finished job's checkpoints when the next job starts, as a checkpoint directory inside this one.

use std::fs;
use std::path::{Path, PathBuf};

use crate::disk::{self, Draft};
use crate::error::{During, Error, if_present};
use crate::{Directory, Job, record};

impl Directory {
    pub fn previous_path(&self) -> PathBuf {
        self.path().join("previous")
    }

    /// Where resumes keep what they take away. Nothing removes it.
    pub fn attic_path(&self) -> PathBuf {
        self.path().join("undone")
    }

    /// The checkpoints go last, so after a kill the next start does the rest.
    pub(crate) fn move_to_previous(&self, job: &Job) -> Result<(), Error> {
        let previous = Self::at(self.previous_path());
        if !previous.job().is_ok_and(|kept| kept.is_some_and(|kept| kept.id == job.id)) {
            self.remove_previous()?;
            [previous.runtimes(), previous.jobs()].iter().try_for_each(|folder| disk::make_directory(folder))?;
            Draft::write(&previous.format_path(), disk::read_text(&self.format_path())?.as_bytes())?
                .replace_durably()?;
            record::write(&previous.job_path(), job)?;
        }
        // The new job may run under the same runtime.
        let (runtime, kept) = (self.runtime_path(&job.runtime), previous.runtime_path(&job.runtime));
        if !kept.exists() && fs::hard_link(&runtime, &kept).is_err() {
            if_present(fs::copy(&runtime, &kept).during("copy", &runtime))?;
        }
        let parts = |it: &Self| [it.job_folder(&job.id).0, it.kept_files(), it.checkpoints_path()];
        for (from, to) in parts(self).iter().zip(parts(&previous)).filter(|(_, to)| is_empty(to)) {
            if_present(fs::rename(from, &to).during("move", from))?;
        }
        [self.kept_files(), self.checkpoints_path()].iter().try_for_each(|folder| disk::make_directory(folder))?;
        disk::sync(previous.path()).and_then(|()| disk::sync(self.path()))
    }

    pub fn remove_previous(&self) -> Result<(), Error> {
        let previous = Self::at(self.previous_path());
        for name in disk::names(&previous.attic_path())? {
            disk::make_directory(&self.attic_path())?;
            let from = previous.attic_path().join(&name);
            fs::rename(&from, self.attic_path().join(name)).during("move", &from)?;
        }
        if previous.previous_path().exists() {
            previous.remove_previous()?;
            return self.remove_previous();
        }
        // Without these, what a kill leaves is no checkpoint directory.
        [previous.format_path(), previous.job_path(), previous.path().into()].iter().try_for_each(|it| disk::remove(it))
    }
}

fn is_empty(path: &Path) -> bool {
    disk::names(path).is_ok_and(|names| names.is_empty())
}
