//! A launch folder with its log, and the steps of a checkpoint and of a resume.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use stillpoint_undo::record::{self, Config, Held, Pause, Unsynced};
use stillpoint_undo::restore::{Attic, Error, History, Plan, Rules};
use stillpoint_undo::{Fence, Log, Time, now};

use crate::tree::walk;

/// A process has one recorder.
static TURN: Mutex<()> = Mutex::new(());

pub const LARGEST_COPY: u64 = 4096;

pub struct Job {
    pub root: PathBuf,
    pub launch: PathBuf,
    pub config: Config,
    pub is_forced: bool,
    pub has_ended_in_sight: bool,
    /// When any other job was last alive.
    pub others_last_alive: Option<Time>,
    /// When each checkpoint began.
    times: BTreeMap<u64, Time>,
    lives: Vec<Range<Time>>,
    unsynced: Unsynced,
    attics: u32,
    _folder: tempfile::TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Job {
    /// In memory, where syncing costs nothing.
    pub fn new() -> Self {
        Self::in_folder("/dev/shm".as_ref())
    }

    pub fn in_folder(parent: &Path) -> Self {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let _folder = tempfile::tempdir_in(parent).unwrap();
        let root = _folder.path().canonicalize().unwrap();
        let (launch, job) = (root.join("launch"), root.join("checkpoints/jobs/ours"));
        [&launch, &job].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        let fence =
            Fence { launch: launch.clone().into(), directory: root.join("checkpoints").into(), ..Fence::default() };
        let config =
            Config { job: job.into(), fence, largest_copy: LARGEST_COPY, allowance: 1 << 30, ..Config::default() };
        let (times, lives, unsynced) = Default::default();
        Self {
            root,
            launch,
            config,
            is_forced: false,
            has_ended_in_sight: true,
            others_last_alive: None,
            times,
            lives,
            unsynced,
            attics: 0,
            _folder,
            _turn,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.launch.join(name)
    }

    pub fn read(&self, name: &str) -> String {
        read(self.path(name))
    }

    /// Unseen by the recorder.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn log(&self) -> Log {
        self.config.log()
    }

    /// The clock that dates files, which lags behind the exact one.
    fn file_time(&self) -> Time {
        let status = tempfile::tempfile_in(&self.root).unwrap().metadata().unwrap();
        status.mtime() * 1_000_000_000 + status.mtime_nsec()
    }

    /// The start counts as checkpoint 0.
    pub fn start(&mut self) {
        self.config.began = self.file_time();
        self.times.insert(0, self.config.began);
        self.lives.push(self.config.began..Time::MAX);
        self.log().create().unwrap();
        record::configure(self.config.clone());
    }

    /// From here on, calls are those of a process that knows nothing of the earlier ones.
    pub fn become_rank(&self, rank: u32) {
        record::configure(Config { rank, ..self.config.clone() });
    }

    /// What changes after this is a stranger's work.
    pub fn die(&mut self) {
        let end = now() + 1;
        self.lives.last_mut().unwrap().end = end;
        while self.file_time() <= end {
            std::thread::yield_now();
        }
    }

    /// Unless it `begins`, the checkpoint fails at the last moment before its interval would.
    pub fn checkpoint(&mut self, number: u64, held: &[Held], begins: bool) {
        let log = self.log();
        log.prepare(number).unwrap();
        let pause = Pause::begin();
        self.times.insert(number, now());
        record::temporary_paths(&self.config, &mut self.unsynced).unwrap();
        let next = Config { interval: number, ..record::config().unwrap() };
        let next = record::carry_over(next, held, false, &mut self.unsynced).unwrap();
        assert_eq!(log.decide(number, begins), begins);
        if begins {
            self.config = next;
            record::configure(self.config.clone());
            drop(pause);
            self.unsynced.sync().unwrap();
        }
    }

    pub fn history(&self, from: u64) -> History {
        History::read(&self.log(), from, &self.config.relocation).unwrap()
    }

    pub fn warnings(&self, from: u64) -> String {
        [self.plan(from).unwrap().warnings, self.history(from).warnings(&self.config.fence)].concat().join("\n")
    }

    /// The files of the log whose names end so.
    pub fn records(&self, end: &str) -> Vec<PathBuf> {
        let paths = walk(&self.log().root()).into_iter().map(|(path, _)| path);
        paths.filter(|path| path.to_str().unwrap().ends_with(end)).collect()
    }

    pub fn plan(&self, from: u64) -> Result<Plan, Error> {
        let rules = Rules {
            fence: &self.config.fence,
            job: self.config.job.as_ref(),
            since: self.times[&from],
            lives: &self.lives,
            has_ended_in_sight: self.has_ended_in_sight,
            is_copy: !self.config.relocation.is_empty(),
            is_forced: self.is_forced,
            last_alive: &|_| self.others_last_alive,
        };
        Plan::make(&self.history(from), None, &rules)
    }

    /// Each launch has its own.
    pub fn new_attic(&mut self) -> Attic {
        self.attics += 1;
        Attic { root: self.root.join(format!("checkpoints/attic-{}", self.attics)), launch: self.launch.clone() }
    }

    /// Returns the attic's folder.
    pub fn resume(&mut self, from: u64, held: &[Held]) -> PathBuf {
        let (plan, attic) = (self.plan(from).unwrap(), self.new_attic());
        self.lives.push(self.file_time()..Time::MAX);
        plan.apply(&attic).unwrap();
        self.log().restart(from).unwrap();
        let config = Config { interval: from, ..self.config.clone() };
        self.config = record::carry_over(config, held, true, &mut self.unsynced).unwrap();
        record::configure(self.config.clone());
        self.unsynced.sync().unwrap();
        attic.root
    }

    #[track_caller]
    pub fn refusal(&self, from: u64) -> String {
        match self.plan(from) {
            Err(refusal @ Error::Refused(_)) => refusal.to_string(),
            other => panic!("expected a refusal: {:?}", other.map(|plan| plan.describe())),
        }
    }
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

#[track_caller]
pub fn assert_says(text: &str, path: &Path, words: &str) {
    let wanted = format!("{} {words}", path.display());
    assert!(text.contains(&wanted), "expected {wanted:?} in {text:?}");
}
