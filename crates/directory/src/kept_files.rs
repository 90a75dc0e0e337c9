//! Files that a launch adds to the directory for itself.

use std::fs::File;

use crate::disk::Draft;
use crate::error::During;
use crate::{Directory, Error};

impl Directory {
    /// It is gone when it is closed.
    pub fn unnamed_file(&self) -> Result<File, Error> {
        Draft::write(&self.format_path(), b"")?.file().try_clone().during("write to", self.path())
    }

    /// Adds a kept file, durably. It stays for as long as a manifest names it.
    pub fn keep_file(&self, name: &str, fill: impl FnOnce(&mut File) -> std::io::Result<()>) -> Result<(), Error> {
        self.require_own()?;
        let path = self.kept_files().join(name);
        let mut draft = Draft::write(&path, b"")?;
        fill(draft.file()).during("write", &path)?;
        draft.replace_durably()
    }
}
