//! `--save-script`: the script is saved with the MPI program that it runs. This is the MPI program's side.
//!
//! The process that the launcher started stays behind as the [`supervisor`]. It is not saved, so it is always of the
//! present launch, and an MPI program asks it what the script's saved variables can no longer tell.

pub mod supervisor;

use std::ffi::CString;
use std::sync::OnceLock;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stillpoint_directory::Directory;
use stillpoint_image::family::{self, Channel, Script};
use stillpoint_interpose::spawn;

use crate::Environment;

/// The variables that describe one launch begin so.
const OF_A_LAUNCH: [&str; 8] =
    ["PMI", "OMPI_", "PRTE_", "HYDRA_", "MPI_LOCAL", "MPIR_CVAR_CH3_INTERFACE", "SLURM_", "STILLPOINT_"];

#[derive(Serialize, Deserialize)]
enum Request {
    /// An MPI program begins. Answered with a [`Welcome`].
    Begin,
    /// It can act on a `--stop-on` signal now.
    Listen,
    /// It has ended, after `MPI_Finalize`.
    End,
}

#[derive(Serialize, Deserialize)]
struct Welcome {
    standing: Standing,
    /// Those of the present launch, if the script was begun in an earlier one.
    variables: Option<Vec<CString>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Standing {
    pub script: Script,
    pub rank: u32,
    pub size: Option<u32>,
    /// If an earlier program of the script has begun the job: how long ago MPI was first up in this launch.
    pub running_for: Option<Duration>,
}

static STANDING: OnceLock<Standing> = OnceLock::new();

/// `None` if there is no supervisor.
fn ask<T: DeserializeOwned>(request: &Request) -> Option<T> {
    let supervisor = Channel::connect(Some(spawn::family()).filter(|&family| family != 0)?).ok()?;
    supervisor.send(request, &[]).and_then(|()| supervisor.receive()).ok().map(|(answer, _)| answer)
}

/// Before the engine first boots: this process is to take the rank's checkpoints.
pub fn lead_family() {
    family::lead();
    let Some(Welcome { standing, variables }) = ask(&Request::Begin) else { return };
    STANDING.get_or_init(|| standing);
    let Some(launch) = variables.as_deref().map(Environment::from_entries) else { return };
    let begins_so = |name: &std::ffi::OsStr, starts: &[&str]| {
        starts.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
    };
    // SAFETY: called from the first MPI function, in which MPI libraries change variables too.
    unsafe {
        let stale = Environment::of_this_process();
        stale
            .iter()
            .filter(|(name, _)| begins_so(name, &["PMI", "STILLPOINT_"]))
            .for_each(|(name, _)| std::env::remove_var(name));
        launch
            .iter()
            .filter(|(name, _)| begins_so(name, &OF_A_LAUNCH))
            .for_each(|(name, value)| std::env::set_var(name, value));
    }
}

pub(crate) fn standing() -> Option<Standing> {
    STANDING.get().copied()
}

/// Whether a `--stop-on` signal came before `MPI_Init`. Ask once the real handlers are in place: a supervisor then
/// passes on one that it has held back.
pub fn stop_was_signalled() -> bool {
    standing().and_then(|_| ask::<()>(&Request::Listen));
    crate::signals::stop_was_signalled()
}

/// For rank 0, at its exit after `MPI_Finalize`. The job of a saved script is over only once the script is.
pub fn finish_job(directory: &Directory) {
    if standing().and_then(|_| ask::<()>(&Request::End)).is_none() {
        record_end(directory);
    }
}

fn record_end(directory: &Directory) {
    match directory.finish_job() {
        Ok(()) | Err(stillpoint_directory::Error::Gone(_)) => {}
        Err(error) => tracing::warn!("the job has ended, but the same command would resume it: {error}"),
    }
}
