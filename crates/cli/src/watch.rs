//! Watches a script until its MPI program starts under Stillpoint, so that no job goes without checkpoints in silence.
//!
//! A static program can keep the library from the MPI program, and then none of our code runs in the rank. So the
//! watcher is a process of its own. It is nobody's child in the rank, and ends at `MPI_Init` or with the script.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};
use stillpoint_launch::Start;

use crate::elf::{self, Program};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A privileged helper that lives longer than this before `MPI_Init` may be the MPI program.
const TIME_FOR_HELPERS: Duration = Duration::from_secs(10);
/// How the line of the engine's first page begins in a process's `maps`.
const ENGINE: &str = "200000000000-";

struct Watcher<F> {
    script: Pid,
    is_rank_0: bool,
    has_reached_mpi: F,
    /// The devices and inodes of the executables that have no MPI built in.
    cleared: BTreeSet<(u64, u64)>,
}

/// For the process that is about to become the script.
pub fn start(is_rank_0: bool, has_reached_mpi: impl Fn() -> bool) {
    let script = getpid();
    // In a PID namespace with its host's `/proc`, an id from there would name another process.
    if fs::read_link("/proc/self").ok() != Some(script.as_raw_pid().to_string().into()) {
        return;
    }
    // SAFETY: the children run only this module's code, and no thread but a preloaded library's holds a lock.
    unsafe {
        match libc::fork() {
            0 if libc::fork() == 0 => {
                // A signal that asks the job to stop may go to its whole process group.
                let mut all = std::mem::zeroed();
                libc::sigfillset(&raw mut all);
                libc::sigprocmask(libc::SIG_BLOCK, &raw const all, std::ptr::null_mut());
                Watcher { script, is_rank_0, has_reached_mpi, cleared: BTreeSet::new() }.run();
                libc::_exit(0)
            }
            0 => libc::_exit(0),
            child => _ = Pid::from_raw(child.max(0)).map(|child| waitpid(Some(child), WaitOptions::empty())),
        }
    }
}

impl<F: Fn() -> bool> Watcher<F> {
    fn run(mut self) {
        let (mut pause, mut warn_from) = (FIRST_PAUSE, Some(Instant::now() + TIME_FOR_HELPERS));
        loop {
            std::thread::sleep(pause);
            pause = (pause + pause / 4).min(LONGEST_PAUSE);
            let has_ended = !is_alive(self.script);
            if (self.has_reached_mpi)() {
                return;
            }
            if has_ended {
                break;
            }
            let tree = tree_of(self.script);
            if let Some(reason) = tree.iter().find_map(|&process| self.objection_to(process)) {
                let end_rank = || tree.iter().for_each(|&process| _ = kill_process(process, Signal::KILL));
                return Start::refuse_from_outside(&format!("{reason}, so the job cannot be checkpointed"), end_rank);
            }
            if self.is_rank_0
                && warn_from.is_some_and(|from| Instant::now() > from)
                && let Some(name) = tree.into_iter().find_map(name_if_privileged)
            {
                warn_from = None;
                tracing::warn!("{name} is privileged; if it is the MPI program, the job runs without checkpoints");
            }
        }
        if self.is_rank_0 {
            tracing::warn!("the command has ended without starting MPI under Stillpoint, so it had no checkpoints");
        }
    }

    fn objection_to(&mut self, process: Pid) -> Option<String> {
        let executable = about(process, "exe");
        let name = fs::read_link(&executable).ok()?;
        let name = name.display();
        // The first reading may have been cut short by an `exec` or an exit.
        if let Some(cause) = why_library_is_missing(process).and_then(|_| why_library_is_missing(process)) {
            return Some(format!("{name} uses MPI, but {cause}"));
        }
        let file = fs::metadata(&executable).ok()?;
        let is_new = self.cleared.insert((file.dev(), file.ino()));
        (is_new && Program::open(&executable).ok()??.has_mpi_built_in())
            .then(|| format!("{name} is statically linked with MPI, in place of a shared MPI library"))
    }
}

/// `None` unless the process has an MPI library and not ours. The loader maps ours first.
fn why_library_is_missing(process: Pid) -> Option<String> {
    let maps = fs::read(about(process, "maps")).ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let is_ours =
        |line: &str| line.starts_with(ENGINE) || line.contains("/runtimes/") || line.contains("/libstillpoint");
    // Tools such as `ldconfig` map libraries only to read them.
    let mut names =
        maps.lines().filter(|line| line.contains(" r-xp ")).filter_map(|line| Some(line.rsplit_once('/')?.1));
    if maps.lines().any(is_ours) || !names.clone().any(elf::may_be_mpi) {
        return None;
    }
    Some(match names.find_map(|name| stillpoint_interpose::spawn::sanitizer_of_library(name.as_bytes())) {
        Some(sanitizer) => format!("is built with {sanitizer}"),
        None => "something that Stillpoint cannot enter, such as a static wrapper, has dropped LD_PRELOAD".into(),
    })
}

fn name_if_privileged(process: Pid) -> Option<String> {
    fs::read_link(about(process, "exe")).err().filter(|error| error.kind() == ErrorKind::PermissionDenied)?;
    Some(fs::read_to_string(about(process, "comm")).ok().filter(|_| is_alive(process))?.trim_end().into())
}

fn about(process: Pid, entry: &str) -> PathBuf {
    Path::new("/proc").join(process.as_raw_pid().to_string()).join(entry)
}

/// A launcher may not wait for its rank until the watcher has closed their pipes.
fn is_alive(process: Pid) -> bool {
    let stat = fs::read(about(process, "stat")).unwrap_or_default();
    let state = stat.rsplit(|&byte| byte == b')').next().and_then(|rest| rest.get(1));
    // A main thread that has ended by itself looks the same.
    state.is_some_and(|&state| state != b'Z') || threads(process).count() > 1
}

fn threads(process: Pid) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(about(process, "task")).into_iter().flatten().flatten().map(|thread| thread.path())
}

/// Parents come before their children.
fn tree_of(root: Pid) -> Vec<Pid> {
    let lists: Vec<_> = threads(root).filter_map(|thread| fs::read_to_string(thread.join("children")).ok()).collect();
    let children =
        lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|id| Pid::from_raw(id.parse().ok()?));
    [root].into_iter().chain(children.flat_map(tree_of)).collect()
}
