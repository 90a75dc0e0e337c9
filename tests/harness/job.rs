//! A job: a program, its launch options and a private folder that outlives each launch.

use super::turn::Turn;
use super::{Abi, Mpi, Outcome, Program, Running, processes, source};
use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// The user and group that jobs run as when the tests run as root.
const NOBODY: u32 = 65534;

/// Skip the search for network hardware, and the seconds that `mpirun` lingers after a status other than 0.
const QUICK_OPEN_MPI: [(&str, &str); 3] =
    [("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_odls_base_sigkill_timeout", "0"), ("PRTE_MCA_odls_base_sigkill_timeout", "0")];

pub struct Job {
    pub mpi: Mpi,
    pub(super) ranks: u32,
    pub(super) stops: u32,
    pub(super) is_killed: bool,
    pub(super) time_limit: Duration,
    /// How many windows the runner has waited for, over all launches.
    pub(super) windows_seen: Cell<u32>,
    command: Vec<OsString>,
    options: Vec<OsString>,
    launcher_options: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    stdin: Option<PathBuf>,
    folder: TempDir,
    is_test_program: bool,
    turn: Rc<Turn>,
}

impl Job {
    /// A job of 2 ranks that runs a source file, given relative to `tests/` or as a [`Program`] with flags.
    pub fn new(mpi: Mpi, program: impl Into<Program>) -> Self {
        let program = program.into();
        let executable = program.build(&mpi);
        Self::built(mpi, &executable).killed(!program.is_in("mpi_c"))
    }

    /// The same for an executable that the test built itself.
    pub fn built(mpi: Mpi, executable: &Path) -> Self {
        let mut job = Self::installed(mpi, executable);
        job.is_test_program = true;
        job.command = vec![job.install(executable).into()];
        QUICK_OPEN_MPI.into_iter().fold(job, |job, (name, value)| job.env(name, value))
    }

    /// A job of 2 ranks that runs a program of the system, with the MPI's own defaults.
    pub fn installed(mpi: Mpi, program: impl AsRef<OsStr>) -> Self {
        let job = Self {
            is_test_program: false,
            turn: Turn::of_this_test(),
            mpi,
            ranks: 2,
            stops: 2,
            is_killed: true,
            time_limit: Duration::from_secs(60),
            windows_seen: Cell::new(0),
            command: vec![program.as_ref().into()],
            options: Vec::new(),
            launcher_options: Vec::new(),
            environment: Vec::new(),
            stdin: None,
            folder: tempfile::Builder::new().prefix("stillpoint-test-").tempdir().unwrap(),
        };
        hand_over(job.folder());
        for name in ["bin", "tmp", "windows", "work"] {
            fs::create_dir(job.folder().join(name)).unwrap();
            hand_over(&job.folder().join(name));
        }
        job.install(env!("CARGO_BIN_EXE_stillpoint"));
        job
    }

    pub fn ranks(mut self, ranks: u32) -> Self {
        self.ranks = ranks;
        self
    }

    /// How many times `stop_and_resume` stops the job, and in how many cycles `through_windows` ends it. Default 2.
    pub fn stops(mut self, stops: u32) -> Self {
        self.stops = stops;
        self
    }

    /// Whether `through_windows` also kills the job. It does by default, unless the program is one of `mpi_c`.
    pub fn killed(mut self, is_killed: bool) -> Self {
        self.is_killed = is_killed;
        self
    }

    /// The limit for each launch and command. It is there to end a hang. Default 60 s.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// Adds arguments of the program.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Runs these words, such as a script, in place of the program, which stays on the job's `PATH`.
    pub fn wrapped_in(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.clear();
        self.args(words)
    }

    /// Adds options of `stillpoint run`.
    pub fn options(mut self, options: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.options.extend(options.into_iter().map(|option| option.as_ref().into()));
        self
    }

    /// Adds options of `mpirun`.
    pub fn launcher_options(mut self, options: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.launcher_options.extend(options.into_iter().map(|option| option.as_ref().into()));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Gives each launch this standard input, in place of `/dev/null`.
    pub fn stdin(mut self, contents: impl AsRef<[u8]>) -> Self {
        self.stdin = Some(self.write("../stdin", contents));
        self
    }

    /// Copies a file, given relative to `tests/`, into the working directory.
    pub fn input(self, path: impl AsRef<Path>) -> Self {
        self.write(path.as_ref().file_name().unwrap(), fs::read(source(&path)).unwrap());
        self
    }

    /// The job's private folder. It goes with the job, unless the test failed and `TEST_KEEP` is set.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Resolves a path relative to the job's working directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder().join("work").join(name)
    }

    /// The checkpoint directory, unless the test gives `--dir`.
    pub fn checkpoints(&self) -> PathBuf {
        self.path("stillpoint.ckpt")
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.path(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Writes a file that the job's user owns.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, contents).unwrap();
        hand_over(&path);
        path
    }

    /// Copies an executable or a library to where the job's user can read it, on the job's `PATH`.
    pub fn install(&self, file: impl AsRef<Path>) -> PathBuf {
        self.install_as(&file, file.as_ref().file_name().unwrap())
    }

    pub fn install_as(&self, file: impl AsRef<Path>, name: impl AsRef<Path>) -> PathBuf {
        let copy = self.folder().join("bin").join(name);
        // Were the copy open in this process, another test's fork could hold it open, and `exec` would fail.
        assert!(Command::new("install").arg(file.as_ref()).arg(&copy).status().unwrap().success());
        hand_over(&copy);
        copy
    }

    /// The program and its arguments.
    pub fn program(&self) -> &[OsString] {
        &self.command
    }

    /// Any command, as the job's user, in its working directory and environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut path = self.folder().join("bin").into_os_string();
        // Intel's launcher looks there for its parts.
        self.mpi.root().into_iter().for_each(|(_, root)| path.extend([":".into(), root, "/bin".into()]));
        path.push(":/usr/local/bin:/usr/bin:/bin");
        let mut command = Command::new(program);
        command.current_dir(self.path("")).stdin(Stdio::null()).env_remove("LD_LIBRARY_PATH").env("PATH", path);
        command.env("HOME", self.folder()).env("TMPDIR", self.folder().join("tmp")).env("OMP_NUM_THREADS", "1");
        command.env("WINDOW_CYCLES", (self.stops + 1).to_string()).envs(self.environment.iter().cloned());
        // A launcher does not show this ABI, and so a script needs the option.
        command.envs(self.mpi.root()).envs(self.mpi.has_standard_abi.then_some(("STILLPOINT_MPI", "standard")));
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// `mpirun -np N`, to be followed by what each rank runs and given to `spawn`.
    pub fn mpirun(&self) -> Command {
        let mut command = self.command(self.mpi.tool("mpirun"));
        if self.mpi.abi == Abi::OpenMpi {
            command.arg("--oversubscribe");
        }
        if let Some(stdin) = &self.stdin {
            command.stdin(File::open(stdin).unwrap());
        }
        command.env(processes::MARKER, self.folder());
        command.args(&self.launcher_options).arg("-np").arg(self.ranks.to_string());
        command
    }

    /// `mpirun -np N stillpoint run OPTIONS -- PROGRAM`, with further options for this launch only.
    pub fn under_stillpoint(&self, options: &[&str]) -> Command {
        let mut command = self.mpirun();
        command.arg(self.folder().join("bin/stillpoint")).arg("run").args(&self.options).args(options);
        command.arg("--").args(&self.command);
        command
    }

    /// Starts a command under the job's time limit, and captures its output.
    pub fn spawn(&self, command: &mut Command) -> Running<'_> {
        if !self.is_test_program || self.ranks > 2 {
            self.turn.take_machine();
        }
        Running::spawn(self, command)
    }

    /// Runs the program without Stillpoint, its windows opening and closing at once. It has to succeed.
    #[track_caller]
    pub fn native(&self) -> Outcome {
        self.timed_native().0
    }

    /// The time leaves out the wait for other tests' jobs.
    #[track_caller]
    pub fn timed_native(&self) -> (Outcome, Duration) {
        let running = self.spawn(self.mpirun().args(&self.command));
        let started = Instant::now();
        (running.wait().expect_status(0), started.elapsed())
    }

    /// Runs one launch under Stillpoint to its end, whatever that is. Windows open and close at once.
    #[track_caller]
    pub fn run(&self, options: &[&str]) -> Outcome {
        self.spawn(&mut self.under_stillpoint(options)).wait()
    }

    /// Starts or resumes the job under Stillpoint, with windows that wait for the runner.
    pub fn start(&self) -> Running<'_> {
        self.start_with(&mut self.under_stillpoint(&[]))
    }

    /// The same with a launch command of the test's own making.
    pub fn start_with(&self, launch: &mut Command) -> Running<'_> {
        // Ranks report the beginning of a drain at this level.
        self.spawn(launch.env("WINDOW_DIR", self.folder().join("windows")).env("STILLPOINT_LOG", "debug"))
    }

    /// Runs `stillpoint ARGUMENTS` in the working directory.
    #[track_caller]
    pub fn stillpoint(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
        self.spawn(self.command(self.folder().join("bin/stillpoint")).args(arguments)).wait()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("TEST_KEEP").is_some() {
            self.folder.disable_cleanup(true);
            eprintln!("kept {}", self.folder().display());
        }
    }
}

fn hand_over(path: &Path) {
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}
