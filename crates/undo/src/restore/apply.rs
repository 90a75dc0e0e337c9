//! Carries a plan out: mends files where they are, sets the ones that move aside, clears, and builds up again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{Access, CWD, Mode};

use super::plan::{Make, Plan};
use super::source::{Base, Source};
use super::{Attic, Error, failing, staging};
use crate::blob;
use crate::claim::{Before, FileState};
use crate::disk::{self, Status};

struct Work<'a> {
    attic: &'a Attic,
    /// The modes that folders get at the end.
    modes: BTreeMap<PathBuf, u32>,
    unsynced: BTreeSet<PathBuf>,
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

impl Plan {
    /// Returns once all of it is durable.
    pub fn apply(&self, attic: &Attic) -> Result<(), Error> {
        let mut work = Work { attic, modes: BTreeMap::new(), unsynced: BTreeSet::new() };
        let mut staged = BTreeMap::new();
        for (path, step) in &self.steps {
            let Make::Mend { place, source, state, is_only_cut, keeps_place } = &step.make else { continue };
            work.mend(place, source, state, *is_only_cut).map_err(failing("roll back", place))?;
            if place != path && !keeps_place {
                staged.insert(path, work.stage(place, path).map_err(failing("move", place))?);
            }
        }
        for (path, _) in self.steps.iter().rev().filter(|(_, step)| step.clear.is_some()) {
            work.clear(path).map_err(failing("take away", path))?;
        }
        for (path, step) in &self.steps {
            work.make(path, &step.make, staged.get(path)).map_err(failing("put back", path))?;
        }
        for (path, step) in &self.steps {
            let Make::Name(file) = &step.make else { continue };
            work.link(file, path).map_err(failing("put back", path))?;
        }
        for folder in &work.unsynced {
            disk::if_present(disk::sync(folder)).map_err(failing("sync", folder))?;
        }
        work.modes.iter().rev().try_for_each(|(path, &mode)| set_mode(path, mode).map_err(failing("put back", path)))
    }
}

impl Work<'_> {
    /// Makes the folder of `path` ready for a change of its entries.
    fn open_folder_of(&mut self, path: &Path) -> io::Result<()> {
        let Some(folder) = path.parent().filter(|folder| !self.unsynced.contains(*folder)) else { return Ok(()) };
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if rustix::fs::access(folder, Access::WRITE_OK).is_err() {
            let mode = fs::metadata(folder)?.permissions().mode() & 0o7777;
            self.modes.entry(folder.into()).or_insert(mode);
            set_mode(folder, mode | 0o700)?;
        }
        self.unsynced.insert(folder.into());
        Ok(())
    }

    fn mend(&mut self, place: &Path, source: &Source, state: &FileState, is_only_cut: bool) -> io::Result<()> {
        let present = Status::at(place)?.ok_or(io::ErrorKind::NotFound)?;
        if is_only_cut && present.length == state.length && present.mode == state.mode {
            return Ok(());
        }
        if rustix::fs::access(place, Access::READ_OK | Access::WRITE_OK).is_err() {
            set_mode(place, present.mode | 0o600)?;
        }
        let file = File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(place)?;
        let is_base = matches!(source.base, Base::Live(..));
        if !is_only_cut && !is_base {
            self.attic.keep_parts(place, &[0..present.length; 1])?;
        } else if present.length > state.length {
            self.attic.keep_end(place, state.length..present.length)?;
        }
        if !is_only_cut {
            let (ranges, reader) = (source.ranges(is_base, state.length), source.open()?);
            if is_base {
                self.attic.keep_parts(place, &ranges)?;
            }
            for range in ranges {
                let write = |piece: &[u8], at| file.write_all_at(piece, range.start + at);
                blob::each_piece(|bytes, at| reader.read_at(bytes, at), range.clone(), write)?;
            }
        }
        finish(&file, state)
    }

    /// Files may have to change places, and the folder of `path` may not be there yet.
    fn stage(&mut self, place: &Path, path: &Path) -> io::Result<PathBuf> {
        let is_real_folder =
            |folder: &&Path| fs::canonicalize(folder).is_ok_and(|real| real == *folder && real.is_dir());
        let folder = path.ancestors().skip(1).find(is_real_folder).or(path.parent()).unwrap_or(path);
        let staged = folder.join(staging::name(path, fs::symlink_metadata(place)?.ino()));
        [place, &staged].into_iter().try_for_each(|it| self.open_folder_of(it))?;
        fs::rename(place, &staged).map(|()| staged)
    }

    fn clear(&mut self, path: &Path) -> io::Result<()> {
        self.open_folder_of(path)?;
        self.modes.remove(path);
        self.unsynced.remove(path);
        // It may have been mended under another name since the plan was made.
        let status = Status::at(path)?.ok_or(io::ErrorKind::NotFound)?;
        if status.kind.is_dir() { fs::remove_dir(path) } else { self.attic.take(path, &status, &mut self.unsynced) }
    }

    fn link(&mut self, file: &Path, path: &Path) -> io::Result<()> {
        self.open_folder_of(path).and_then(|()| fs::hard_link(file, path))
    }

    fn make(&mut self, path: &Path, make: &Make, staged: Option<&PathBuf>) -> io::Result<()> {
        if matches!(make, Make::Entry(_) | Make::Write(..)) || staged.is_some() {
            self.open_folder_of(path)?;
        }
        match make {
            Make::Nothing | Make::Name(_) | Make::Entry(Before::Absent | Before::File(_) | Before::Other) => {}
            Make::Mode(mode) => drop(self.modes.insert(path.into(), *mode)),
            Make::Entry(Before::Folder { mode }) => {
                disk::make_folder(path)?;
                self.modes.insert(path.into(), *mode);
            }
            Make::Entry(Before::Link { target }) => std::os::unix::fs::symlink(target, path)?,
            Make::Entry(Before::Fifo { mode }) => {
                rustix::fs::mkfifoat(CWD, path, Mode::RUSR)?;
                self.modes.insert(path.into(), *mode);
            }
            Make::Write(source, state) => {
                let (file, reader) =
                    (File::options().write(true).create_new(true).mode(0o600).open(path)?, source.open()?);
                let write = |piece: &[u8], at| blob::write_sparsely(&file, piece, at);
                blob::each_piece(|bytes, at| reader.read_at(bytes, at), 0..state.length, write)?;
                finish(&file, state)?;
            }
            Make::Mend { place, keeps_place: true, .. } => self.link(place, path)?,
            Make::Mend { .. } => staged.map_or(Ok(()), |staged| fs::rename(staged, path))?,
        }
        Ok(())
    }
}

fn finish(file: &File, state: &FileState) -> io::Result<()> {
    file.set_len(state.length)?;
    let modified = UNIX_EPOCH + Duration::from_nanos(state.modified.max(0) as u64);
    // Only its owner may, and a file that was open at the checkpoint can be someone else's.
    let _ = file.set_times(FileTimes::new().set_modified(modified));
    let _ = file.set_permissions(Permissions::from_mode(state.mode));
    file.sync_all()
}
