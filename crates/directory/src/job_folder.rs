//! What belongs to one job besides its checkpoints. The folder's name is the job's random id, so nothing that a job
//! writes there can reach another job that has taken the directory's name.
//!
//! ```text
//! jobs/ID/origin        how and where the job was launched
//! jobs/ID/input         the digest of the first launch's standard input
//! jobs/ID/launches/N/   one launch
//! jobs/ID/undo/         the undo log
//! jobs/after-ID         names the job that is starting in place of this one
//! ```

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stillpoint_undo::{Log, Relocation};

use crate::Directory;
use crate::disk::{self, Draft};
use crate::error::{During, Error, if_present};
use crate::record::{self, Record};

#[derive(Clone, Debug)]
pub struct JobFolder(pub PathBuf);

/// Of rank 0.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    /// The launch folder, and the checkpoint directory, as of the last launch.
    pub launch: OsString,
    pub directory: OsString,
    /// The launch folder as `PWD` named it.
    pub alias: Option<OsString>,
    pub relocation: Relocation,
    /// The words of the first launch.
    pub command: Vec<OsString>,
    /// Hashes only, since a value may be a secret.
    pub variables: BTreeMap<String, u64>,
    pub output: Option<OsString>,
}

impl Record for Origin {
    const KIND: &'static str = "origin";
}

pub(crate) fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Directory {
    pub fn job_folder(&self, id: &str) -> JobFolder {
        JobFolder(self.jobs().join(id))
    }

    pub(crate) fn jobs(&self) -> PathBuf {
        self.path().join("jobs")
    }

    /// The folder of the job that this launch starts. All ranks get the same one, although they have not met.
    pub fn folder_for_start(&self) -> Result<JobFolder, Error> {
        disk::make_directory(&self.jobs())?;
        let mut former = self.job().ok().flatten().map_or_else(|| "0".into(), |job| job.id);
        loop {
            let path = self.jobs().join(format!("after-{former}"));
            if !path.exists() {
                let folder = self.new_job_folder()?;
                Draft::write(&path, folder.id().as_bytes())?.offer()?;
                if disk::read_text(&path)? != folder.id() {
                    disk::remove(&folder.0)?;
                }
            }
            let id = disk::read_text(&path)?;
            match self.job_folder(&id) {
                folder if is_id(&id) && folder.is_starting() => return Ok(folder),
                // That launch ended before `MPI_Init`, or a power cut has emptied the file.
                _ => former = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(format!("{former} {id}").as_bytes())),
            }
        }
    }

    pub fn new_job_folder(&self) -> Result<JobFolder, Error> {
        let folder = self.job_folder(&disk::random_name(&self.jobs())?);
        disk::make_directory(&folder.launch(1).0)?;
        folder.log().create().during("create", &folder.log().root())?;
        folder.launch(1).note_host()?;
        Ok(folder)
    }
}

impl JobFolder {
    pub fn id(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn log(&self) -> Log {
        Log::of(&self.0)
    }

    pub fn input_digest_path(&self) -> PathBuf {
        self.0.join("input")
    }

    /// `None` for a job in format 1.
    pub fn origin(&self) -> Result<Option<Origin>, Error> {
        if_present(record::read(&self.origin_path()))
    }

    /// To be synced with the first checkpoint.
    pub fn begin_origin(&self, origin: &Origin) -> Result<(), Error> {
        Draft::write(&self.origin_path(), &record::encode(origin))?.replace()
    }

    pub fn update_origin(&self, origin: &Origin) -> Result<(), Error> {
        record::write(&self.origin_path(), origin)
    }

    pub(crate) fn origin_path(&self) -> PathBuf {
        self.0.join("origin")
    }
}
