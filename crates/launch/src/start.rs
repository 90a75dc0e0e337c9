//! The first steps of every rank: check the settings and the directory, then become the program or
//! the kept runtime.
//!
//! Each rank decides by itself, and all decide alike, because nothing that the decision rests on
//! changes before they have met.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use stillpoint_directory::{Directory, Job, runtime_name};

use crate::handoff::{self, Handoff};
use crate::place::roll_call::REACHED_MODE;
use crate::{Environment, Place, Settings, init_logging, password, quote, settings, signals};

/// Fixed by the x86-64 ABI.
pub const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// How long other ranks leave it to rank 0 to write the runtime, so that not all of them write it.
const RANK_0_HEAD_START: Duration = Duration::from_millis(200);

const FOREIGN_LIBRARIES: [&str; 2] = ["LD_PRELOAD", "LD_AUDIT"];

/// A rank whose settings and directory have passed their checks.
pub struct Start {
    pub settings: Settings,
    pub place: Place,
    pub directory: Directory,
    pub(crate) environment: Environment,
    command: Vec<OsString>,
    password: Option<PathBuf>,
}

impl Start {
    /// `environment` holds the settings, and `command` is the program with its arguments.
    pub fn new(mut environment: Environment, mut command: Vec<OsString>) -> Result<Self> {
        ensure!(!command.is_empty(), "no program to run");
        let password = password::extract(&mut environment, &mut command)?;
        let password = password.map(|password| handoff::share_bytes(password.as_bytes())).transpose()?;
        let settings = Settings::read(&environment)?;
        init_logging(&settings);
        let place = Place::read(&environment);
        let directory = Directory::create(&settings.dir)?;
        directory.require_idle(place.rank)?;
        // The program may change its working directory.
        environment.set(settings::DIR.variable, directory.path());
        Ok(Self { settings, place, directory, environment, command, password })
    }

    pub fn job_to_resume(&self) -> Result<Option<Job>> {
        let job = self.directory.unfinished_job();
        if self.settings.fresh {
            return Ok(job.ok().flatten().filter(|job| self.is_requeue_of(job)));
        }
        job.map_err(|error| {
            anyhow!(
                "{error}, so the job in this directory cannot be resumed; pass --fresh to discard it and start over"
            )
        })
    }

    /// A requeued script repeats its `--fresh`, and would otherwise start over for ever.
    fn is_requeue_of(&self, job: &Job) -> bool {
        self.environment.number("SLURM_RESTART_COUNT").is_some_and(|count| count > 0)
            && job.batch_job.is_some()
            && job.batch_job == batch_job(&self.environment)
    }

    /// Becomes the runtime that wrote the job's checkpoints. A copy among `libraries` repairs it if need be.
    pub fn resume(mut self, job: &Job, libraries: &[&[u8]]) -> Result<Infallible> {
        settings::require_known_to(self.directory.format()?, &self.environment)?;
        signals::block(&self.settings.stop_on);
        if let Err(error) = self.directory.verify_runtime(&job.runtime) {
            let library = libraries.iter().find(|library| runtime_name(library) == job.runtime).with_context(|| {
                format!(
                    "{error}; resume with the build of Stillpoint that started the job, or pass --fresh to start over"
                )
            })?;
            self.directory.keep_runtime(&job.runtime, library)?;
        }
        // A library's thread would outlive its memory, which the restore replaces.
        let has_libraries =
            FOREIGN_LIBRARIES.iter().any(|name| self.environment.get(name).is_some_and(|it| !it.is_empty()));
        FOREIGN_LIBRARIES.iter().for_each(|name| self.environment.remove(name));
        if !has_libraries {
            // The kept runtime may be too old to look for itself.
            Self::require_one_thread()?;
        }
        self.hand_off(job.runtime.clone(), None)?;
        let runtime = self.directory.runtime_path(&job.runtime);
        self.exec(LOADER.as_ref(), &[LOADER.into(), runtime.into()])
    }

    /// For a process in which only the system can have preloaded a library.
    pub fn require_one_thread() -> Result<()> {
        ensure!(
            fs::read_dir("/proc/self/task").context("Stillpoint needs /proc")?.count() == 1,
            "cannot resume: a library that this host loads into every process (see /etc/ld.so.preload) has started a \
             thread, which would crash when the saved memory replaces its own"
        );
        Ok(())
    }

    /// For a process beside the rank: says why, has `end_rank` kill the rank, and ends the launch.
    pub fn refuse_from_outside(message: &str, end_rank: impl FnOnce()) {
        crate::refusal::end_launch(message, libc::EXIT_FAILURE);
        end_rank();
    }

    /// Becomes `program`, with `library` preloaded. Just before that, `watch` gets a way to ask whether any program of
    /// this launch has started MPI under Stillpoint.
    pub fn run(mut self, program: &Path, library: &[u8], watch: impl FnOnce(&dyn Fn() -> bool)) -> Result<Infallible> {
        let name = self.keep_runtime(library)?;
        let path = self.directory.runtime_path(&name);
        let shared = if fits_in_preload(&path) { None } else { Some(handoff::share(&File::open(&path)?)?) };
        let mut preload = OsString::from(shared.as_ref().unwrap_or(&path));
        // The user's own come first: a profiler among them calls our PMPI functions.
        if let Some(others) = self.environment.get("LD_PRELOAD").filter(|others| !others.is_empty()) {
            preload = [others, &preload].join(OsStr::new(":"));
        }
        self.environment.set("LD_PRELOAD", preload);
        self.hand_off(name, shared)?;
        let record = File::open(self.environment.get(handoff::MARKER).unwrap_or_default())?;
        watch(&|| record.metadata().is_ok_and(|record| record.mode() & 0o777 == REACHED_MODE));
        self.exec(program, &self.command)
    }

    /// For a program that is loaded with `library` already. Returns the variables that it must go on with.
    pub(crate) fn proceed(mut self, program: &Path, library: &[u8]) -> Result<Environment> {
        let name = self.keep_runtime(library)?;
        self.hand_off(name, None)?;
        if self.password.is_some() {
            // Only a new address space is sure to hold no copy of it.
            match self.exec(program, &self.command)? {}
        }
        Ok(self.environment)
    }

    fn keep_runtime(&self, library: &[u8]) -> Result<String> {
        let name = runtime_name(library);
        let deadline = Instant::now() + RANK_0_HEAD_START;
        while self.place.rank != 0 && !self.directory.runtime_path(&name).exists() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(500));
        }
        self.directory.keep_runtime(&name, library)?;
        Ok(name)
    }

    fn hand_off(&mut self, runtime: String, preload: Option<PathBuf>) -> Result<()> {
        let handoff = Handoff::new(quote(&self.command), runtime, preload, self.password.clone());
        handoff.give(&mut self.environment)
    }

    fn exec(&self, program: &Path, arguments: &[OsString]) -> Result<Infallible> {
        let mut command = Command::new(program);
        command.arg0(&arguments[0]).args(&arguments[1..]).env_clear().envs(self.environment.iter());
        Err(command.exec()).with_context(|| format!("cannot run {}", program.display()))
    }
}

/// `LD_PRELOAD` has no way to quote its separators or the loader's variables.
pub fn fits_in_preload(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}

pub fn batch_job(environment: &Environment) -> Option<String> {
    environment.get("SLURM_JOB_ID").map(|id| id.to_string_lossy().into_owned())
}
