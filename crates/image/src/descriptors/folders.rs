//! The working directory, the umask, and where a saved path leads at a resume.
//!
//! A path means the same at a resume, unless the job's folder was copied or moved. If the directory in which this rank
//! was launched is gone, the one in which it is resumed takes its place.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use stillpoint_undo::Relocation;

use super::{Context, Error, locked};

const SYSTEM_TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
const TEMPORARY_VARIABLES: [&str; 4] = ["TMPDIR", "TMP", "TEMP", "SLURM_TMPDIR"];

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Folders {
    launch: Option<OsString>,
    /// The program keeps the environment that names them for life.
    temporary: Vec<OsString>,
}

static RELOCATION: Mutex<Option<Relocation>> = Mutex::new(None);

/// Call in the restorer before it stages an image, and in the restored process.
pub fn relocate(relocation: Relocation) {
    *locked(&RELOCATION) = Some(relocation);
}

pub fn relocation() -> Relocation {
    locked(&RELOCATION).clone().unwrap_or_default()
}

/// Those that exist, through no link. The launch's environment names some.
pub fn temporary_folders() -> Vec<OsString> {
    let all =
        SYSTEM_TEMPORARY.map(OsString::from).into_iter().chain(TEMPORARY_VARIABLES.iter().filter_map(std::env::var_os));
    all.filter_map(|folder| std::fs::canonicalize(folder).ok()).map(Into::into).collect()
}

pub fn working_directory() -> io::Result<OsString> {
    Ok(OsString::from_vec(rustix::process::getcwd(Vec::new())?.into_bytes()))
}

/// umask(2) cannot be read without being set, and MPI's threads may be creating files.
pub fn umask() -> Result<u32, Error> {
    let status = crate::sys::read_text("/proc/thread-self/status").context(|| "read the umask".into())?;
    let umask = crate::sys::field(&status, "Umask:").and_then(|umask| u32::from_str_radix(umask, 8).ok());
    umask.ok_or_else(|| Error::Refused("this kernel does not show the umask in /proc".into()))
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

impl Folders {
    pub const NONE: Self = Self { launch: None, temporary: Vec::new() };

    pub fn at_launch() -> Self {
        Self { launch: working_directory().ok(), temporary: temporary_folders() }
    }

    pub fn is_temporary(&self, path: &Path) -> bool {
        self.temporary.iter().any(|folder| path.starts_with(folder))
    }

    /// Call in the restorer, before it creates a folder or changes directory.
    pub fn places(&self) -> Places {
        let relocation = relocation();
        let gone = self.launch.as_ref().map(|launch| relocation.now(launch.as_ref())).filter(|launch| !launch.is_dir());
        Places { folders: self.clone(), relocation, moved: gone.zip(working_directory().ok().map(PathBuf::from)) }
    }
}

pub struct Places {
    folders: Folders,
    relocation: Relocation,
    moved: Option<(PathBuf, PathBuf)>,
}

impl Places {
    pub fn now(&self, saved: impl AsRef<Path>) -> PathBuf {
        let path = self.relocation.now(saved.as_ref());
        let moved = self.moved.as_ref().and_then(|(from, to)| Some(to.join(path.strip_prefix(from).ok()?)));
        moved.unwrap_or(path)
    }

    /// A temporary folder that is gone is made again; any other has to exist.
    pub fn check_folder(&self, saved: &Path, role: &str, prospect: &super::Prospect) -> Result<(), Error> {
        let folder = self.now(saved);
        if folder.is_dir() || prospect.restored.contains(&folder) || self.folders.is_temporary(saved) {
            return Ok(());
        }
        Err(Error::Refused(format!("{}, {role}, no longer exists", folder.display())))
    }

    pub fn provide_folder(&self, saved: &Path) -> Result<PathBuf, Error> {
        let folder = self.now(saved);
        create_private(&folder).context(|| format!("make the temporary folder {} again", folder.display()))?;
        Ok(folder)
    }

    pub fn provide_temporary_folders(&self, warnings: &mut Vec<String>) {
        if let Some((from, to)) = &self.moved {
            warnings.push(format!("{} is gone, so the job goes on in {}", from.display(), to.display()));
        }
        for folder in &self.folders.temporary {
            warnings.extend(self.provide_folder(folder.as_ref()).err().map(|error| error.to_string()));
        }
    }
}
