//! Where a resume keeps what it takes away, durably and before it goes.
//!
//! ```text
//! removed/PATH        a file that did not exist at the checkpoint, or was another
//! cut-off/PATH        the end of a file
//! overwritten/PATH    the parts of a file that were written back, at their offsets
//! ```

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::blob;
use crate::disk::{self, Draft, Status};

#[derive(Clone)]
pub struct Attic {
    /// It is made when something first goes there.
    pub root: PathBuf,
    /// Paths are kept relative to it. Others go under `elsewhere`, with the host's name.
    pub launch: PathBuf,
}

impl Attic {
    fn place(&self, kind: &str, path: &Path) -> io::Result<PathBuf> {
        let elsewhere = || Path::new("elsewhere").join(disk::host_name()).join(path.strip_prefix("/").unwrap_or(path));
        let place = self.root.join(kind).join(path.strip_prefix(&self.launch).map_or_else(|_| elsewhere(), Into::into));
        let folder = place.parent().unwrap_or(&self.root);
        let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        folder.ancestors().skip(1).take(missing).try_for_each(disk::sync)?;
        Ok(place)
    }

    /// Adds the folder that has to be synced to `unsynced`.
    pub(super) fn take(&self, path: &Path, status: &Status, unsynced: &mut BTreeSet<PathBuf>) -> io::Result<()> {
        let place = self.place("removed", path)?;
        // Through another name, a file that was only moved here could still change.
        if (status.links == 1 || !status.kind.is_file()) && fs::rename(path, &place).is_ok() {
            unsynced.extend(place.parent().map(Path::to_owned));
            return Ok(());
        }
        match status.kind {
            FileType::RegularFile => self.copy("removed", path, 0, &[0..status.length; 1])?,
            FileType::Symlink => std::os::unix::fs::symlink(fs::read_link(path)?, &place)?,
            _holds_no_data => {}
        }
        fs::remove_file(path)
    }

    pub fn keep_end(&self, path: &Path, end: Range<u64>) -> io::Result<()> {
        self.copy("cut-off", path, end.start, &[end])
    }

    pub fn keep_parts(&self, path: &Path, parts: &[Range<u64>]) -> io::Result<()> {
        self.copy("overwritten", path, 0, parts)
    }

    /// If ranks keep the same file at once, the first counts: none has changed it before then.
    fn copy(&self, kind: &str, path: &Path, origin: u64, parts: &[Range<u64>]) -> io::Result<()> {
        let (place, source): (_, File) = (self.place(kind, path)?, disk::open(path)?);
        let folder = place.parent().unwrap_or(&self.root);
        let draft = Draft::in_folder(folder)?;
        let copied = parts.iter().try_for_each(|part| {
            let write = |piece: &[u8], at| blob::write_sparsely(&draft.file, piece, part.start - origin + at);
            blob::each_piece(blob::reader(&source), part.clone(), write)
        });
        if !place.exists() {
            copied?;
            draft.file.set_len(parts.iter().map(|part| part.end - origin).max().unwrap_or(0))?;
            draft.publish(&place, true)?;
        }
        disk::sync(folder)
    }
}
