//! The test's side: a folder of checkpoints, and the processes that save into it and resume from it.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use stillpoint_image::{Error, Report};

use crate::subject;

pub struct Job {
    root: tempfile::TempDir,
    pub folder: PathBuf,
    /// The launcher's part: it runs in each new process.
    pub prepare: fn(),
}

impl Job {
    pub fn new() -> Self {
        Self::in_folder(env!("CARGO_TARGET_TMPDIR").as_ref())
    }

    pub fn in_folder(parent: &Path) -> Self {
        let root = tempfile::tempdir_in(parent).unwrap();
        let folder = root.path().join("checkpoints");
        fs::create_dir_all(folder.join("kept")).unwrap();
        Self { root, folder, prepare: || () }
    }

    /// In the processes' working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn launch(&self, variable: &str, value: impl ToString) -> Output {
        let mut command = Command::new(env::current_exe().unwrap());
        command.current_dir(&self.root).env(subject::FOLDER, &self.folder).env(variable, value.to_string());
        let prepare = self.prepare;
        let prepare = move || {
            // A process that hangs ends by this limit, or with the test.
            let limit = rustix::process::Rlimit { current: Some(120), maximum: None };
            rustix::process::setrlimit(rustix::process::Resource::Cpu, limit)?;
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
            prepare();
            Ok(())
        };
        // SAFETY: these only make system calls.
        unsafe { command.pre_exec(prepare) }.output().unwrap()
    }

    /// Runs `program` to its first stop, and says whether there was one.
    pub fn start(&self, program: fn()) -> bool {
        has_stopped(&self.launch(subject::PROGRAM, (program as usize).wrapping_sub(subject::origin())))
    }

    pub fn try_resume(&self, number: u64) -> Output {
        self.launch(subject::RESTORE, number)
    }

    /// Resumes until the program ends, and returns how many times that took.
    pub fn finish(&self) -> usize {
        (1..).find(|_| !has_stopped(&self.try_resume(self.newest().number))).unwrap()
    }

    /// Returns the number of resumes.
    pub fn run(&self, program: fn()) -> usize {
        if self.start(program) { self.finish() } else { 0 }
    }

    pub fn report(&self, number: u64) -> Report {
        subject::report(&self.folder, number).unwrap()
    }

    pub fn newest(&self) -> Report {
        let names = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().file_name());
        self.report(names.filter_map(|name| name.to_str()?.strip_suffix(".report")?.parse().ok()).max().unwrap())
    }

    pub fn verify(&self, number: u64) -> Result<(), Error> {
        subject::with_source(&self.folder, number, stillpoint_image::verify)
    }

    /// Why the newest checkpoint cannot be resumed. It begins with `damage` or `refusal`.
    pub fn objection(&self) -> String {
        let output = self.try_resume(self.newest().number);
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

fn has_stopped(output: &Output) -> bool {
    let has_stopped = output.status.signal() == Some(libc::SIGKILL);
    assert!(has_stopped || output.status.success(), "{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    has_stopped
}

/// Runs `program`, which must stop this many times.
pub fn run(stops: usize, program: fn()) {
    assert_eq!(Job::new().run(program), stops);
}
