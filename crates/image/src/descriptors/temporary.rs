//! What the rank has made in temporary folders and does not have open. The next host may not have it.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::file::{Files, Status};
use super::folders::{self, Places};
use super::{Context, Descriptors, Error};

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Entries {
    /// With their modes, each before those inside it.
    folders: Vec<(OsString, u32)>,
    /// With their targets.
    links: Vec<(OsString, OsString)>,
    pub files: Files,
}

impl Descriptors {
    /// `paths` are in ascending order. Returns those at which there is nothing.
    pub fn add_temporary<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) -> Result<Vec<PathBuf>, Error> {
        let mut gone = Vec::new();
        for path in paths {
            let action = || format!("inspect {}", path.display());
            let status = match fs::symlink_metadata(path) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    gone.push(path.to_owned());
                    continue;
                }
                status => status.context(action)?,
            };
            let identity = (status.dev(), status.ino());
            if status.is_dir() {
                self.temporary.folders.push((path.into(), status.mode() & 0o7777));
            } else if status.is_symlink() {
                self.temporary.links.push((path.into(), fs::read_link(path).context(action)?.into()));
            } else if status.is_file() && !self.objects.files.has(identity) {
                let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).context(action)?;
                self.temporary.files.add_closed(path, Status::of(handle).context(action)?, identity);
            }
        }
        Ok(gone)
    }
}

impl Entries {
    pub fn make_folders_and_links(&self, places: &Places, warnings: &mut Vec<String>) {
        let folders = self.folders.iter().map(|(path, _)| (path, folders::create_private(&places.now(path))));
        let links = self.links.iter().map(|(path, target)| {
            let link = places.now(path);
            let made = link.parent().map_or(Ok(()), folders::create_private);
            (path, made.and_then(|()| std::os::unix::fs::symlink(target, link)))
        });
        let failures = folders.chain(links).filter_map(|(path, made)| Some((path, made.err()?)));
        // All are tried, and the first failure is the likely cause of the others.
        let failures = Vec::from_iter(failures.filter(|(_, error)| error.kind() != ErrorKind::AlreadyExists));
        let failure = failures.first();
        warnings.extend(failure.map(|(path, error)| format!("{} cannot be made again: {error}", path.display())));
    }

    pub fn set_modes(&self, places: &Places) {
        for (path, mode) in self.folders.iter().rev() {
            let _has_been_reported = fs::set_permissions(places.now(path), Permissions::from_mode(*mode));
        }
    }
}
