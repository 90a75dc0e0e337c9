//! What a rank knows about its launch once MPI is up, whether it was started or restored.

use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};
use stillpoint_directory::{Directory, Job, JobState, now_ms};
use stillpoint_image::Resumed;
use stillpoint_kvdb::Address;

use crate::handoff::{self, Handoff};
use crate::start::batch_job;
use crate::{Environment, Place, Settings, family, init_logging, leave_preload};

/// Its descriptors stay open until the process ends, so a restored copy of it can simply be dropped.
#[derive(Debug)]
pub struct Launch {
    pub settings: Settings,
    pub directory: Directory,
    pub kvdb: Address,
    /// On rank 0 the number for the next checkpoint, and no higher on the others. Numbers can have gaps.
    pub next_checkpoint: u64,
    pub resumption: Option<Resumption>,
    /// The name of the kept runtime.
    runtime: String,
    lock: RawFd,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Resumption {
    /// The checkpoint that was restored.
    pub number: u64,
    /// When this rank began to resume, as [`now_ms`] gives it.
    pub began_ms: u64,
}

/// What [`crate::resume`] tells the restored process, besides its variables and descriptors.
#[derive(Serialize, Deserialize)]
pub(crate) struct Note {
    pub resumption: Resumption,
    pub next_checkpoint: u64,
    pub runtime: String,
}

impl Launch {
    /// The descriptors that belong to this launch and are never saved.
    pub fn descriptors(&self) -> Vec<RawFd> {
        match self.kvdb {
            Address::Redis { password: Some(password), .. } => vec![self.lock, password],
            _ => vec![self.lock],
        }
    }

    /// Reads the kept runtime back, and writes it anew if the disk has damaged it.
    pub fn check_runtime(&self) {
        let Ok(checksum) = u64::from_str_radix(self.runtime.trim_end_matches(".so"), 16) else { return };
        let (path, kept_files) = (self.directory.runtime_path(&self.runtime), self.directory.kept_files());
        stillpoint_image::mend_runtime(&path, checksum, &kept_files).inspect(|warning| tracing::warn!("{warning}"));
    }

    /// For a rank that has stopped. A launcher may return when the first rank exits, and the job must not look running then.
    pub fn release_directory(&self) {
        // SAFETY: the launch's descriptors stay open until the process ends.
        stillpoint_directory::unlock(unsafe { BorrowedFd::borrow_raw(self.lock) });
    }
}

/// Begins a new job, once MPI is up and has told this process its rank and the job's size.
///
/// Also starts logging and takes us out of `LD_PRELOAD`. Rank 0 discards what an earlier job left, so no
/// rank may write a checkpoint before rank 0 has returned from here.
pub fn at_mpi_init(rank: u32, size: u32) -> Result<Launch> {
    leave_preload();
    let environment = Environment::of_this_process();
    let mut settings = Settings::read(&environment)?;
    init_logging(&settings);
    let (handoff, password) = Handoff::take(&environment)?;
    let place = Place::read(&environment);
    ensure!(
        place.rank == rank && place.size.is_none_or(|launched| launched == size),
        "MPI made this process rank {rank} of {size}, but by its launcher's variables it is rank {}{}, so the job \
         could not be resumed; use the mpirun that belongs to the program's MPI, or srun",
        place.rank,
        place.size.map(|size| format!(" of {size}")).unwrap_or_default(),
    );

    let standing = family::settle(&settings, &handoff, &place, handoff::is_for_this_process(&environment))?;
    let running_for = standing.and_then(|standing| standing.running_for);
    settings.stop_after = settings.stop_after.map(|time| time.saturating_sub(running_for.unwrap_or_default()));

    let directory = Directory::open(&settings.dir)?;
    let lock = directory.lock(rank)?.into_raw_fd();
    crate::preload::supply_children(&directory, &handoff.runtime)?;
    let (runtime, mut next_checkpoint) = (handoff.runtime.clone(), 1);
    if rank == 0 && running_for.is_some() {
        next_checkpoint = directory.next_number()?;
    } else if rank == 0 {
        report_discarded_job(&directory, &settings)?;
        directory.begin_job(&Job {
            id: random_id()?,
            state: JobState::Started,
            command: handoff.command,
            ranks: size,
            runtime: handoff.runtime,
            started_ms: now_ms(),
            batch_job: batch_job(&environment),
        })?;
    }
    let kvdb = kvdb_address(&settings, directory.kvdb_socket(), password.map(IntoRawFd::into_raw_fd));
    Ok(Launch { settings, directory, kvdb, next_checkpoint, resumption: None, runtime, lock })
}

fn report_discarded_job(directory: &Directory, settings: &Settings) -> Result<()> {
    if !matches!(directory.unfinished_job(), Ok(None)) {
        let path = directory.path().display();
        ensure!(settings.fresh, "another job was saved in {path} while this one was starting; use another --dir");
        tracing::warn!("--fresh: discarding the unfinished job in {path}");
    }
    Ok(())
}

/// Takes up the new launch's settings in a restored process, its log level too. Works while threads are frozen.
pub fn after_resume(resumed: &Resumed) -> Result<Launch> {
    let settings = Settings::from_environment(&resumed.environment)?;
    init_logging(&settings);
    let Note { resumption, next_checkpoint, runtime } = serde_json::from_slice(&resumed.note)?;
    let directory = Directory::open(&settings.dir)?;
    crate::preload::supply_children(&directory, &runtime)?;
    let lock = *resumed.kept_descriptors.first().context("the restore lost the directory's lock")?;
    let kvdb = kvdb_address(&settings, directory.kvdb_socket(), resumed.kept_descriptors.get(1).copied());
    Ok(Launch { settings, directory, kvdb, next_checkpoint, resumption: Some(resumption), runtime, lock })
}

pub(crate) fn kvdb_address(settings: &Settings, socket: PathBuf, password: Option<RawFd>) -> Address {
    settings.kvdb.clone().map_or(Address::Embedded { socket }, |url| Address::Redis { url, password })
}

pub(crate) fn random_id() -> Result<String> {
    let mut bytes = [0; 8];
    getrandom(&mut bytes, GetRandomFlags::empty()).context("cannot get random bytes")?;
    Ok(format!("{:016x}", u64::from_ne_bytes(bytes)))
}
