//! What a launch tells the runtime across `exec`.
//!
//! `STILLPOINT_LAUNCHED` holds the path of a memfd with this record as JSON. Paths are of the form
//! `/proc/PID/fd/N`, so they also work in a program that a wrapper started with other descriptors.
//! Later releases resume old checkpoints through their kept runtime, so fields are only ever added.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use serde::{Deserialize, Serialize};
use stillpoint_directory::Origin;
use stillpoint_image::descriptors::Stream;
use stillpoint_undo::record::Config;

use crate::input::Feed;
use crate::{Environment, quote};

/// Its presence also keeps the program's children from launching again.
pub const MARKER: &str = "STILLPOINT_LAUNCHED";

/// Above the numbers that shell scripts take without asking.
const LOWEST_DESCRIPTOR: i32 = 50;

#[derive(Debug, Serialize, Deserialize)]
pub struct Handoff {
    pub command: String,
    /// The name of the kept runtime.
    pub runtime: String,
    /// The runtime's entry in `LD_PRELOAD`, if it has a descriptor to itself.
    pub preload: Option<PathBuf>,
    pub password: Option<PathBuf>,
    /// The descriptors that the launcher handed down, as opposed to those that a script has opened since.
    #[serde(default)]
    pub launchers: Vec<Stream>,
    /// The name under which a saved script's supervisor listens, or 0.
    #[serde(default)]
    pub family: u64,
    /// Of this launch. Only rank 0's counts.
    #[serde(default)]
    pub origin: Origin,
    /// For a start.
    #[serde(default)]
    pub recording: Option<Config>,
    #[serde(default)]
    pub feed: Option<Feed>,
    /// Where `--output` has moved the launcher's standard error.
    #[serde(default)]
    pub messages: Option<RawFd>,
    /// The files of `--output` that have a draft.
    #[serde(default)]
    pub drafted: Vec<OsString>,
}

impl Handoff {
    pub fn new(origin: Origin, runtime: String, password: Option<PathBuf>) -> Self {
        Self {
            command: quote(&origin.command),
            runtime,
            preload: None,
            password,
            launchers: Stream::all(),
            family: stillpoint_interpose::spawn::family(),
            origin,
            recording: None,
            feed: None,
            messages: None,
            drafted: Vec::new(),
        }
    }

    pub fn give(&self, environment: &mut Environment) -> Result<()> {
        environment.set(MARKER, share_bytes(&serde_json::to_vec(self)?)?);
        Ok(())
    }

    pub fn read(environment: &Environment) -> Result<Self> {
        let marker = Path::new(environment.get(MARKER).context("this process was not started by `stillpoint run`")?);
        let record = fs::read(marker).with_context(|| {
            format!("cannot read {}; a wrapper must not exit before the program that it starts", marker.display())
        })?;
        serde_json::from_slice(&record).with_context(|| format!("{MARKER} is not ours"))
    }

    /// Reads the record, opens the password's file, and closes the descriptors that carried them here.
    pub fn take(environment: &Environment) -> Result<(Self, Option<OwnedFd>)> {
        let handoff = Self::read(environment)?;
        let password =
            handoff.password.as_ref().map(File::open).transpose().context("cannot open the KVDB password")?;
        [environment.get(MARKER).map(Path::new), handoff.preload.as_deref(), handoff.password.as_deref()]
            .into_iter()
            .flatten()
            .for_each(close_copy);
        Ok((handoff, password.map(OwnedFd::from)))
    }
}

/// Whether this is the process that was launched, rather than a child of it.
pub fn is_for_this_process(environment: &Environment) -> bool {
    let marker = environment.get(MARKER).map(Path::new);
    marker.zip(own_descriptors().ok()).is_some_and(|(marker, own)| marker.starts_with(own))
}

/// Puts `content` in a memfd and shares that.
pub fn share_bytes(content: &[u8]) -> Result<PathBuf> {
    let mut file = File::from(memfd_create("stillpoint", MemfdFlags::CLOEXEC).context("cannot create a memfd")?);
    file.write_all(content).context("cannot write to a memfd")?;
    share(&file)
}

/// Keeps `file` open across `exec`, and returns a path to it that this process and its children can use.
pub fn share(file: &impl AsFd) -> Result<PathBuf> {
    let copy = fcntl_dupfd_cloexec(file, LOWEST_DESCRIPTOR).context("cannot duplicate a descriptor")?;
    fcntl_setfd(&copy, FdFlags::empty())?;
    let path = own_descriptors()?.join(copy.as_raw_fd().to_string());
    let _open_until_taken = copy.into_raw_fd();
    Ok(path)
}

/// By the id that `/proc` knows, which is not `getpid`'s in a PID namespace that shares its host's `/proc`.
fn own_descriptors() -> Result<PathBuf> {
    let pid = fs::read_link("/proc/self").context("Stillpoint needs /proc")?;
    Ok(Path::new("/proc").join(pid).join("fd"))
}

/// Closes our descriptor with the number in `shared`, if it still is that file.
fn close_copy(shared: &Path) {
    let Some(number) = shared.file_name().and_then(|name| name.to_str()?.parse().ok()) else { return };
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    if identity(shared).is_some_and(|file| identity(format!("/proc/self/fd/{number}").as_ref()) == Some(file)) {
        // SAFETY: the descriptor is one that `share` left open, and nothing else knows of it.
        unsafe { rustix::io::close(number) };
    }
}
