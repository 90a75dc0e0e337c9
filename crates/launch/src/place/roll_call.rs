//! Finds out whether every rank of a launch runs under Stillpoint. One that does not would never answer the others.
//!
//! Each rank locks a byte before it initialises MPI, and afterwards looks for the next rank's. `MPI_Init` returns only
//! once all ranks are inside it, so however slow a rank was, its lock is there by then. Not every file system shows a
//! lock to other hosts, so a missing one only puts a limit on the time that the ranks' first exchange may take.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::handoff::MARKER;
use crate::{Environment, Place, Settings, refuse_with_status};

const PATIENCE_ON_ONE_HOST: Duration = Duration::from_secs(3);
const PATIENCE_ACROSS_HOSTS: Duration = Duration::from_secs(15);
const PATIENCE_WITHOUT_LOCKS: Duration = Duration::from_secs(60);
/// For an Open MPI that is told not to wait in `MPI_Init`: as long as a launcher may take over its ranks.
const PATIENCE_WITHOUT_BARRIER: Duration = Duration::from_secs(300);

/// Every directory has it. A lock on the lock file would mean that a job is running.
const LOCKED_FILE: &str = "format";

/// The mode that the launch's record has once a program has started MPI under Stillpoint.
pub(crate) const REACHED_MODE: u32 = 0o400;

pub struct RollCall {
    /// Holds this rank's lock. `None` if the file system has no locks.
    file: Option<File>,
    place: Place,
    patience: Duration,
}

impl Place {
    /// Says that this rank runs under Stillpoint. Call it before MPI is initialised.
    pub fn answer_roll_call() -> RollCall {
        let environment = Environment::of_this_process();
        if let Some(record) = environment.get(MARKER) {
            // `MPI_Init` reports a record that is gone.
            let _ = fs::set_permissions(record, fs::Permissions::from_mode(REACHED_MODE));
        }
        let place = Self::read(&environment);
        let file =
            Settings::read(&environment).ok().and_then(|settings| File::open(settings.dir.join(LOCKED_FILE)).ok());
        let file = file.filter(|file| lock(file, libc::F_OFD_SETLK, libc::F_RDLCK, place.rank).is_some());
        let is_on = |name| environment.get(name).is_some_and(|value| value != "0" && value != "false");
        let patience = match file {
            _ if is_on("OMPI_MCA_async_mpi_init") => PATIENCE_WITHOUT_BARRIER,
            None => PATIENCE_WITHOUT_LOCKS,
            Some(_) if place.size.is_some() && place.ranks_on_host == place.size => PATIENCE_ON_ONE_HOST,
            Some(_) => PATIENCE_ACROSS_HOSTS,
        };
        RollCall { file, place, patience }
    }
}

impl RollCall {
    /// Runs the first collective calls of `size` ranks, and ends the launch if they wait for a rank that is not ours.
    pub fn meet<R>(self, size: u32, exchange: impl FnOnce() -> R) -> R {
        let next = (self.place.rank + 1) % size;
        let is_present = || {
            let found = self.file.as_ref().and_then(|file| lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, next));
            size == 1 || found == Some(libc::F_RDLCK)
        };
        if is_present() {
            return exchange();
        }
        let (done, wait) = mpsc::channel::<()>();
        let (patience, is_present) = (self.patience, &is_present);
        let watch = move || {
            if wait.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) && !is_present() {
                refuse_with_status(NOT_ALL_RANKS, libc::EXIT_FAILURE);
            }
        };
        thread::scope(|scope| {
            let _unwatched_if_it_fails = thread::Builder::new().spawn_scoped(scope, watch);
            let result = exchange();
            drop(done);
            result
        })
    }
}

const NOT_ALL_RANKS: &str = "some ranks of this launch do not run under Stillpoint, so the job cannot be checkpointed; \
    put `stillpoint run`, with the same --dir, before the program in every part of an MPMD launch";

/// Returns the kind of lock that the kernel reports, or `None` if the command fails.
fn lock(file: &File, command: i32, kind: i32, rank: u32) -> Option<i32> {
    let mut byte =
        libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start: rank.into(), l_len: 1, l_pid: 0 };
    // SAFETY: both commands take a pointer to one `flock`.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut byte) } == 0).then_some(byte.l_type.into())
}
