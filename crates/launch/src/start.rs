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
use stillpoint_directory::{Directory, Job, JobFolder, Origin, runtime_name};
use stillpoint_undo::record::Config;

use crate::handoff::{self, Handoff};
use crate::input::Feed;
use crate::keeper::Keeper;
use crate::place::roll_call::REACHED_MODE;
use crate::preload::write_childrens_library;
use crate::resume::rehearsal::rehearse;
use crate::{
    Environment, Place, Settings, allocation, init_logging, origin, output, password, recording, settings, signals,
    witness,
};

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
    pub(crate) origin: Origin,
    pub(crate) password: Option<PathBuf>,
    /// Once a new job has begun.
    recording: Option<Config>,
    feed: Option<Feed>,
}

impl Start {
    /// `environment` holds the settings, and `command` is the program with its arguments. A dry run ends here.
    pub fn new(mut environment: Environment, mut command: Vec<OsString>) -> Result<Self> {
        ensure!(!command.is_empty(), "no program to run");
        let password = password::extract(&mut environment, &mut command)?;
        let password = password.map(|password| handoff::share_bytes(password.as_bytes())).transpose()?;
        let mut settings = Settings::read(&environment)?;
        init_logging(&settings);
        let place = Place::read(&environment);
        settings.output.iter().try_for_each(|pattern| output::paths(pattern, &place).map(drop))?;
        if place.rank == 0 && !settings.dry_run {
            allocation::find_end(&mut settings, &mut environment)?;
        }
        let directory = if settings.dry_run {
            directory_to_rehearse(&settings, &place)
        } else {
            Directory::create(&settings.dir).map_err(Into::into)
        }?;
        // The program may change its working directory.
        environment.set(settings::DIR.variable, directory.path());
        if let Some(stage) = settings.stage.take().filter(|_| !settings.dry_run) {
            match provide_stage(&stage).with_context(|| format!("cannot write to --stage {}", stage.display())) {
                Ok(stage) => environment.set(settings::STAGE.variable, &*settings.stage.insert(stage)),
                // One host with a bad disk must not end a chain of requeues.
                Err(error) if !settings.fresh && directory.unfinished_job().is_ok_and(|job| job.is_some()) => {
                    tracing::warn!("rank {}: {error:#}; it is passed over", place.rank);
                    environment.remove(settings::STAGE.variable);
                }
                Err(error) => return Err(error),
            }
        }
        let origin = origin::of_this_launch(&command, &environment, &settings, &directory);
        let mut start = Self { settings, place, directory, environment, origin, password, recording: None, feed: None };
        if start.settings.from.is_some() && start.is_requeue_of_last_launch() {
            start.settings.from = None;
            start.environment.remove(settings::FROM.variable);
        }
        if start.settings.dry_run {
            rehearse(Some(&start));
        }
        start.directory.require_idle(place.rank)?;
        Ok(start)
    }

    pub fn job_to_resume(&self) -> Result<Option<Job>> {
        if let Some(number) = self.settings.from {
            let job = self.directory.job()?.filter(|_| self.directory.next_number().is_ok_and(|next| next > 1));
            let path = self.directory.path().display();
            return job.map(Some).with_context(|| format!("--from: {path} has no checkpoint {number}, nor any other"));
        }
        let job = self.directory.unfinished_job();
        if self.settings.fresh {
            return Ok(job.ok().flatten().filter(|job| self.is_requeue_of(&job.batch_job)));
        }
        job.map_err(|error| {
            anyhow!(
                "{error}, so the job in this directory cannot be resumed; pass --fresh to discard it and start over"
            )
        })
    }

    /// A requeued script repeats its `--fresh` or `--from`, and would otherwise go back for ever.
    fn is_requeue_of(&self, former: &Option<String>) -> bool {
        self.environment.number("SLURM_RESTART_COUNT").is_some_and(|count| count > 0)
            && former.is_some()
            && *former == batch_job(&self.environment)
    }

    fn is_requeue_of_last_launch(&self) -> bool {
        let folder = self.directory.job().ok().flatten().map(|job| self.directory.job_folder(&job.id));
        let record = folder.and_then(|folder| folder.launch(folder.last_launch()).record());
        record.is_some_and(|record| self.is_requeue_of(&record.batch_job))
    }

    /// Becomes the runtime that wrote the job's checkpoints. A copy among `libraries` repairs it if need be.
    pub fn resume(mut self, job: &Job, libraries: &[&[u8]]) -> Result<Infallible> {
        settings::translate_for(self.directory.format()?, &mut self.environment)?;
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
        let mut handoff = Handoff::new(self.origin.clone(), job.runtime.clone(), self.password.clone());
        if origin::is_same_text(&job.command, &self.origin) {
            // A runtime of format 1 compares the text.
            handoff.command.clone_from(&job.command);
        }
        handoff.give(&mut self.environment)?;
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

    /// The first steps of a new job. They start helpers, which a script's supervisor must not adopt.
    pub fn begin(&mut self) -> Result<()> {
        self.settings.hold_to_cpu(&mut self.environment)?;
        let (folder, rank) = (self.directory.folder_for_start()?, self.place.rank);
        folder.launch(1).note_host().with_context(|| {
            format!("rank {rank} cannot join the launch; all hosts must share {}", self.directory.path().display())
        })?;
        witness::attend(&folder.launch(1), Some(Keeper::new(&self.directory, folder.id())));
        if rank == 0 && self.settings.kvdb.is_none() && crate::store::may_span_hosts(&self.environment) {
            crate::store::start_helper(&self.directory);
        }
        if rank == 0 {
            self.feed = Feed::of_launcher(&self.directory, self.settings.undo_limit, Some(folder.input_digest_path()))?;
        }
        self.clear_up(self.feed)?;
        let fence = recording::fence(&self.settings, self.origin.launch.clone(), &self.directory);
        self.recording = Some(recording::at_start(&self.settings, &folder, rank, fence));
        Ok(())
    }

    /// Becomes `program`, with `library` preloaded, which is kept under `name`. Just before that, `watch` gets a way to
    /// ask whether any program of this launch has started MPI under Stillpoint.
    pub fn run(
        mut self,
        program: &Path,
        name: String,
        library: &[u8],
        watch: impl FnOnce(&dyn Fn() -> bool),
    ) -> Result<Infallible> {
        self.keep_runtime(&name, library)?;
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
        self.exec(program, &self.origin.command)
    }

    /// For a program that is loaded with `library` already. Returns the variables that it must go on with.
    pub(crate) fn proceed(mut self, program: &Path, library: &[u8]) -> Result<Environment> {
        self.end_if_done()?;
        self.begin()?;
        let name = runtime_name(library);
        self.keep_runtime(&name, library)?;
        self.hand_off(name, None)?;
        if self.password.is_some() || self.settings.cpu.is_some() {
            // Only a new address space is sure to hold no copy of the password, and has yet to choose its code.
            match self.exec(program, &self.origin.command)? {}
        }
        Ok(self.environment)
    }

    fn keep_runtime(&self, name: &str, library: &[u8]) -> Result<()> {
        let (path, deadline) = (self.directory.runtime_path(name), Instant::now() + RANK_0_HEAD_START);
        let is_new = !path.exists();
        // It would only wait. If it fails, rank 0 tries again at `MPI_Init`, and warns.
        if let Some(recording) = self.recording.as_ref().filter(|_| self.place.rank == 1)
            && write_childrens_library(&self.directory, library).is_ok()
        {
            let _ = JobFolder(recording.job.clone().into()).launch(1).mark_childrens_library(name);
        }
        while is_new && self.place.rank != 0 && Instant::now() < deadline {
            // It gets its name once all of it is written.
            if path.exists() {
                return Ok(());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(self.directory.keep_runtime(name, library)?)
    }

    fn hand_off(&mut self, runtime: String, preload: Option<PathBuf>) -> Result<()> {
        let handoff = Handoff::new(self.origin.clone(), runtime, self.password.clone());
        // After the launcher's descriptors have been noted, so that the files count as the program's.
        let mut paths = self.settings.output.as_ref().map(|pattern| output::paths(pattern, &self.place)).transpose()?;
        let mut drafted = Vec::new();
        for path in paths.iter_mut().flatten().filter(|path| self.settings.fresh && path.is_file()) {
            drafted.push(std::path::absolute(&path)?.into());
            *path = output::draft(path);
        }
        let messages = paths.as_ref().map(output::redirect).transpose()?.flatten();
        Handoff { preload, recording: self.recording.take(), feed: self.feed, messages, drafted, ..handoff }
            .give(&mut self.environment)
    }

    fn exec(&self, program: &Path, arguments: &[OsString]) -> Result<Infallible> {
        let mut command = Command::new(program);
        command.arg0(&arguments[0]).args(&arguments[1..]).env_clear().envs(self.environment.iter());
        Err(command.exec()).with_context(|| format!("cannot run {}", program.display()))
    }
}

/// Makes nothing, and returns only on rank 0 and if there is a checkpoint directory.
fn directory_to_rehearse(settings: &Settings, place: &Place) -> Result<Directory> {
    if place.rank != 0 {
        // SAFETY: ends the process. Exit handlers are skipped, since the program has not begun.
        unsafe { libc::_exit(libc::EXIT_SUCCESS) };
    }
    match fs::read_dir(&settings.dir).map(|mut entries| entries.next()) {
        Ok(None) => rehearse(None),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => rehearse(None),
        _ => Ok(Directory::open(&fs::canonicalize(&settings.dir)?)?),
    }
}

/// `LD_PRELOAD` has no way to quote its separators or the loader's variables.
pub fn fits_in_preload(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}

pub fn batch_job(environment: &Environment) -> Option<String> {
    environment.get("SLURM_JOB_ID").map(|id| id.to_string_lossy().into_owned())
}

fn provide_stage(folder: &Path) -> std::io::Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
    folder.canonicalize()
}
