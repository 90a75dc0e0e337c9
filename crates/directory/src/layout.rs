//! Where things are, and the checks that a directory passes before anything in it is trusted.
//!
//! No file names the directory's own path, so it can be moved while no job runs in it.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, StatVfsMountFlags};

use crate::disk::{self, Draft};
use crate::error::{During, Error, if_present};

/// The format of a new job: the version of the layout and of the data files. All earlier ones can be opened.
pub const FORMAT: u32 = 2;
const FORMAT_LINE: &str = "stillpoint checkpoint directory, format ";

#[derive(Clone, Debug)]
pub struct Directory {
    root: PathBuf,
}

impl Directory {
    /// Opens `path` for a job, and makes it first if it is missing or empty. All ranks may call it at once.
    pub fn create(path: &Path) -> Result<Self, Error> {
        disk::make_directory(path)?;
        let directory = Self { root: fs::canonicalize(path).during("open", path)? };
        require_private(&directory.root)?;
        rustix::fs::access(path, Access::WRITE_OK).during("write to", path)?;
        if rustix::fs::statvfs(path).during("examine", path)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(Error::NoExec(directory.root));
        }
        directory.claim()?;
        directory.format()?;
        for part in [directory.runtimes(), directory.kept_files(), directory.checkpoints_path()] {
            disk::make_directory(&part)?;
            require_private(&part)?;
        }
        Ok(directory)
    }

    /// Opens an existing checkpoint directory and changes nothing.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let directory = Self { root: path.to_owned() };
        fs::metadata(path).during("open", path)?;
        directory.format()?;
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    /// The directory that keeps each mapped file once.
    pub fn kept_files(&self) -> PathBuf {
        self.root.join("files")
    }

    /// One rank's part of a checkpoint. [`Directory::prepare`] makes its parent.
    pub fn data_file(&self, number: u64, rank: u32) -> PathBuf {
        self.checkpoint_path(number).join(format!("rank-{rank}.data"))
    }

    /// Where the embedded KVDB listens. The path may be too long for a socket address.
    pub fn kvdb_socket(&self) -> PathBuf {
        self.root.join("kvdb.socket")
    }

    pub fn manifest_path(&self, number: u64) -> PathBuf {
        self.checkpoint_path(number).join("manifest")
    }

    pub(crate) fn checkpoint_path(&self, number: u64) -> PathBuf {
        self.checkpoints_path().join(number.to_string())
    }

    pub(crate) fn checkpoints_path(&self) -> PathBuf {
        self.root.join("checkpoints")
    }

    pub(crate) fn runtimes(&self) -> PathBuf {
        self.root.join("runtimes")
    }

    pub(crate) fn format_path(&self) -> PathBuf {
        self.root.join("format")
    }

    /// Marks an empty directory as ours. Others are refused, since pruning removes files.
    fn claim(&self) -> Result<(), Error> {
        // Listed before the mark is looked for: another rank makes the mark before anything else.
        let is_empty = disk::names(&self.root)?.iter().all(|name| disk::is_partial(name) || name == "lost+found");
        let path = self.format_path();
        let line = format_line();
        match if_present(fs::metadata(&path).during("examine", &path))? {
            // The mark is synced only with the first checkpoint, so a power cut can leave it empty.
            Some(mark) if mark.len() == 0 && self.runtimes().is_dir() => {
                Draft::write(&path, line.as_bytes())?.replace()
            }
            Some(_) => Ok(()),
            None if is_empty => Draft::write(&path, line.as_bytes())?.offer(),
            None => Err(Error::Occupied(self.root.clone())),
        }
    }

    /// Gives the directory the format of a new job, once nothing is left of the old one.
    pub(crate) fn renew_format(&self) -> Result<(), Error> {
        Draft::write(&self.format_path(), format_line().as_bytes())?.replace_durably()
    }

    /// The format of the job that the directory holds now. It stays the same until another job begins, because the
    /// job's kept runtime reads no other.
    pub fn format(&self) -> Result<u32, Error> {
        let path = self.format_path();
        let mut text = Vec::new();
        if let Some(file) = if_present(File::open(&path).during("open", &path))? {
            file.take(128).read_to_end(&mut text).during("read", &path)?;
        }
        match String::from_utf8_lossy(&text).strip_prefix(FORMAT_LINE).and_then(|rest| rest.trim().parse().ok()) {
            Some(known @ 1..=FORMAT) => Ok(known),
            Some(found) => Err(Error::OtherFormat { path: self.root.clone(), found }),
            None => Err(Error::NotOurs(self.root.clone())),
        }
    }
}

fn format_line() -> String {
    format!("{FORMAT_LINE}{FORMAT}\n")
}

fn require_private(path: &Path) -> Result<(), Error> {
    let metadata = fs::metadata(path).during("examine", path)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        Err(Error::OtherOwner(path.to_owned()))
    } else if metadata.mode() & 0o022 != 0 {
        Err(Error::Shared(path.to_owned()))
    } else {
        Ok(())
    }
}
