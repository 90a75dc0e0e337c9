//! The runner's side of `window.h`. The two sides talk through names in one folder:
//!
//! | Name | Made by | Means |
//! |---|---|---|
//! | `W.open.PID` | each rank | it is in the state under test; the link's target is the cycle |
//! | `W.began` | the runner | every rank has logged the beginning of a drain |
//! | `W.done` | the runner | the checkpoint is over, and if it stopped the job, the old processes are gone |
//! | `W.closed.PID` | each rank | it has seen `W.done` |

use super::outcome::numbers_between;
use super::{Job, Outcome, Running};
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

/// What a job does after a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    Continue,
    Stop,
}

/// A window that every rank has opened.
pub struct Window {
    pub cycle: u32,
    folder: PathBuf,
    number: u32,
}

impl Window {
    /// Lets the ranks leave the window. After a stop, call it before the next launch.
    pub fn release(&self) {
        self.announce("began");
        self.announce("done");
    }

    /// The process ids under which the ranks opened the window.
    pub fn opened_by(&self) -> BTreeSet<u32> {
        self.pids("open")
    }

    pub fn closed_by(&self) -> BTreeSet<u32> {
        self.pids("closed")
    }

    fn announce(&self, event: &str) {
        fs::write(self.folder.join(format!("{}.{event}", self.number)), "").unwrap();
    }

    fn pids(&self, event: &str) -> BTreeSet<u32> {
        let prefix = format!("{}.{event}.", self.number);
        let pid = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok();
        fs::read_dir(&self.folder).unwrap().flatten().filter_map(pid).collect()
    }

    fn next_of(job: &Job) -> Option<Self> {
        let mut window = Self { cycle: 0, folder: job.folder().join("windows"), number: job.windows_seen.get() };
        let pids = window.opened_by();
        if pids.len() < job.ranks as usize {
            return None;
        }
        let link = window.folder.join(format!("{}.open.{}", window.number, pids.first()?));
        window.cycle = fs::read_link(link).unwrap().to_str().unwrap().parse().unwrap();
        job.windows_seen.set(window.number + 1);
        Some(window)
    }
}

impl Running<'_> {
    /// Waits until every rank has opened the job's next window, or the launch has ended.
    #[track_caller]
    pub fn next_window(&mut self) -> Option<Window> {
        self.poll("a window", |running| Window::next_of(running.job))
    }

    #[track_caller]
    pub fn await_window(&mut self) -> Window {
        let window = self.next_window();
        assert!(window.is_some(), "ended before a window: {}", self.so_far());
        window.unwrap()
    }

    /// Runs `stillpoint checkpoint`, tells the ranks once all of them drain, and returns that command's outcome.
    /// It is a failure of the test if no drain begins. The window stays open until it is released.
    #[track_caller]
    pub fn checkpoint(&mut self, window: &Window, then: Then) -> Outcome {
        let job = self.job;
        let drains_begun = |running: &mut Self| {
            let log = running.so_far().stderr;
            (0..job.ranks).map(|rank| numbers_between(&log, &format!("rank {rank}: checkpoint "), " began").len()).min()
        };
        let earlier = drains_begun(self);
        let mut command = job.command(job.folder().join("bin/stillpoint"));
        let mut request = job.spawn(command.arg("checkpoint").args((then == Then::Stop).then_some("--stop")));
        self.wait_until("a drain that begins inside the window", |running| {
            let (answer, log) = (request.so_far(), running.so_far());
            let was_refused = answer.status > 0 && !answer.stderr.contains("failed");
            assert!(!was_refused, "the request was refused: {answer}\nthe job: {log}");
            drains_begun(running) > earlier
        });
        window.announce("began");
        // Waiting on the job, not on the request, makes a hang show the job's log.
        self.poll("the end of the checkpoint", |_| request.has_ended().then_some(()));
        request.wait()
    }

    /// A [`checkpoint`](Self::checkpoint) that has to succeed, and to be in the job's log.
    #[track_caller]
    pub fn save(&mut self, window: &Window, then: Then) {
        let earlier = self.so_far().saved().len();
        let request = self.checkpoint(window, then);
        assert!(request.status == 0, "the checkpoint failed: {request}\nthe job: {}", self.so_far());
        self.wait_until("the checkpoint's line in the log", |running| running.so_far().saved().len() > earlier);
    }
}
