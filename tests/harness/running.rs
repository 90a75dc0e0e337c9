//! A command in progress. Every wait on it ends at the job's time limit, and dropping it ends its processes.

use super::{Job, Outcome, processes};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

const POLL_INTERVAL: Duration = Duration::from_millis(3);

/// How MPICH's launcher begins its report of a killed rank, which it writes to standard output.
const HYDRA_BANNER: &str =
    "\n===================================================================================\n=   BAD TERMINATION";

pub struct Running<'job> {
    pub(super) job: &'job Job,
    child: Child,
    launches_ranks: bool,
    deadline: Instant,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl<'job> Running<'job> {
    pub(super) fn spawn(job: &'job Job, command: &mut Command) -> Self {
        let capture = |name| NamedTempFile::with_prefix_in(name, job.folder()).unwrap();
        let (stdout, stderr) = (capture("stdout"), capture("stderr"));
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let launches_ranks = command.get_envs().any(|(name, _)| name == processes::MARKER);
        Self { job, child, launches_ranks, deadline: Instant::now() + job.time_limit, stdout, stderr }
    }

    /// The output so far. The status is -1 while the command runs.
    pub fn so_far(&mut self) -> Outcome {
        let status = self.child.try_wait().unwrap();
        let text = |file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned();
        Outcome {
            status: status.map_or(-1, |status| status.code().unwrap_or_else(|| 128 + status.signal().unwrap())),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Polls until `probe` gives a value, or gives none once the command has ended.
    #[track_caller]
    pub fn poll<T>(&mut self, what: &str, mut probe: impl FnMut(&mut Self) -> Option<T>) -> Option<T> {
        loop {
            let has_ended = self.has_ended();
            let value = probe(self);
            if value.is_some() || has_ended {
                return value;
            }
            assert!(Instant::now() < self.deadline, "timed out waiting for {what}: {}", self.so_far());
            sleep(POLL_INTERVAL);
        }
    }

    /// Waits for a condition that has to come true before the command ends.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        let came_true = self.poll(what, |running| condition(running).then_some(())).is_some();
        assert!(came_true, "ended before {what}: {}", self.so_far());
    }

    #[track_caller]
    pub fn await_stdout(&mut self, text: &str) {
        self.wait_until(&format!("{text:?} on stdout"), |running| running.so_far().stdout.contains(text));
    }

    #[track_caller]
    pub fn await_stderr(&mut self, text: &str) {
        self.wait_until(&format!("{text:?} on stderr"), |running| running.so_far().stderr.contains(text));
    }

    /// Waits for the command to end, and for every process that it launched to be gone.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        self.finish()
    }

    /// Kills the ranks and all that they started, none of which sees another die, and waits for the launch to end.
    /// The launcher is left to clear up its own files.
    #[track_caller]
    pub fn kill(&mut self) -> Outcome {
        assert!(!self.has_ended(), "ended before it was killed: {}", self.so_far());
        self.signal_all_processes(Signal::STOP);
        while self.signal_all_processes(Signal::KILL) > 0 {
            assert!(Instant::now() < self.deadline, "a process outlived SIGKILL: {}", self.so_far());
            sleep(POLL_INTERVAL);
        }
        let mut outcome = self.finish_killed();
        outcome.stdout.truncate(outcome.stdout.find(HYDRA_BANNER).unwrap_or(outcome.stdout.len()));
        outcome
    }

    /// Once a rank was killed at any moment. Open MPI's launcher can hang if that was while it connected.
    #[track_caller]
    pub fn wait_after_kill(mut self) -> Outcome {
        let mut last_seen = Instant::now();
        self.poll("the end", |running| {
            if !running.rank_pids().is_empty() {
                last_seen = Instant::now();
            }
            (last_seen.elapsed() > Duration::from_secs(5)).then(|| running.child.kill())
        });
        self.finish()
    }

    #[track_caller]
    pub fn finish_killed(&mut self) -> Outcome {
        let outcome = self.finish();
        if outcome.status != 0 || self.job.mpi.reports_every_kill() { outcome.expect_failure() } else { outcome }
    }

    #[track_caller]
    pub(super) fn finish(&mut self) -> Outcome {
        self.poll("the end", |_| None::<()>);
        while self.launches_ranks && !processes::of_job(self.job.folder()).is_empty() {
            assert!(Instant::now() < self.deadline, "a process outlived its launcher: {}", self.so_far());
            sleep(POLL_INTERVAL);
        }
        self.so_far()
    }

    /// The process that was spawned: `mpirun`, for a launch.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The ranks that exist now, in order.
    pub fn rank_pids(&self) -> Vec<Pid> {
        processes::ranks(self.job.folder())
    }

    /// Signals the ranks and all that they started, as a scheduler does. Returns how many were still there.
    pub fn signal_all_processes(&self, signal: Signal) -> usize {
        processes::of_ranks(self.job.folder()).into_iter().filter(|&pid| kill_process(pid, signal).is_ok()).count()
    }

    pub fn signal_ranks(&self, signal: Signal) {
        for pid in self.rank_pids() {
            // The launcher may have ended this rank on seeing an earlier one die.
            let _ = kill_process(pid, signal);
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if self.has_ended() && !std::thread::panicking() {
            return;
        }
        let _ = self.child.kill();
        self.child.wait().unwrap();
        let survivors = || Some(processes::of_job(self.job.folder())).filter(|all| !all.is_empty());
        while let Some(survivors) = self.launches_ranks.then(survivors).flatten() {
            for process in survivors {
                let _ = kill_process(process.pid, Signal::KILL);
            }
            sleep(POLL_INTERVAL);
        }
    }
}
