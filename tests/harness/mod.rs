//! Runs real MPI jobs for the end-to-end tests. `docs/testing.md` has the long version.
//!
//! All of them are one executable: add `tests/suite/TOPIC.rs` and name it in `tests/suite/main.rs`.
//!
//! ```ignore
//! use crate::harness::*;
//!
//! on_both_mpis! {           // once a module; makes TOPIC::mpich::NAME and TOPIC::openmpi::NAME
//!     halo = windows,       // tests/mpi_c/halo.c, checkpointed in each of its windows (see window.h)
//!     by_hand,              // calls by_hand(mpi)
//!     #[ignore] soak_long,
//! }
//!
//! fn by_hand(mpi: Mpi) {
//!     let job = Job::new(mpi, "mpi_c/halo.c").ranks(4).options(["--keep", "1"]);
//!     let mut running = job.start();
//!     let window = running.await_window();
//!     running.checkpoint(&window, Then::Stop).expect_status(0);
//!     running.wait().expect_status(STOPPED);
//!     job.stillpoint(["list"]).expect_status(0).expect_stdout("1");
//! }
//! ```
//!
//! A job has a private folder and a time limit, runs without privilege, takes turns with the jobs of other tests,
//! and leaves no process behind.

mod cargo;
mod compile;
mod cycles;
mod job;
mod mpi;
mod outcome;
mod processes;
mod running;
mod turn;
mod window;

pub use cargo::CargoWithMpi;
pub use compile::{Program, window_library};
pub use job::Job;
pub use mpi::{Abi, Mpi};
pub use outcome::Outcome;
pub use running::Running;
pub use rustix::process::{Pid, Signal};
pub use window::{Then, Window};

use std::io::Write;
use std::path::{Path, PathBuf};

/// The exit status of a job that stopped at a checkpoint.
pub const STOPPED: i32 = 75;

/// The exit status of a test program that needs something which this MPI lacks.
pub const SKIPPED: i32 = 77;

/// Resolves a path relative to `tests/`.
pub fn source(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

/// Says that the calling test did not run: past the test runner's capture of output, and to `scripts/tally` in the file
/// that `TEST_SKIPS` names.
pub fn report_skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("{}: {}\n", thread.name().unwrap_or("a test"), reason.replace(char::is_control, " "));
    std::io::stderr().write_all(format!("SKIPPED {line}").as_bytes()).unwrap();
    if let Some(list) = std::env::var_os("TEST_SKIPS") {
        std::fs::File::options().append(true).open(list).unwrap().write_all(line.as_bytes()).unwrap();
    }
}

/// Runs `mpi_c/NAME.c` through its windows on 2 ranks.
pub fn windows(mpi: Mpi, name: &str) {
    Job::new(mpi, format!("mpi_c/{name}.c")).through_windows();
}

/// Runs `mpi_c/NAME.c` through its windows on 4 ranks.
pub fn windows_on_four_ranks(mpi: Mpi, name: &str) {
    Job::new(mpi, format!("mpi_c/{name}.c")).ranks(4).through_windows();
}

/// Declares tests for both MPIs. `name` calls `name(mpi)`, and `name = runner` calls `runner(mpi, "name")`.
#[macro_export]
macro_rules! on_both_mpis {
    (@call $mpi:ident $name:ident) => {
        super::$name($crate::harness::Mpi::$mpi())
    };
    (@call $mpi:ident $name:ident $runner:ident) => {
        super::$runner($crate::harness::Mpi::$mpi(), stringify!($name))
    };
    (@module $mpi:ident $($(#[$attribute:meta])* $name:ident $(= $runner:ident)?,)*) => {
        mod $mpi {
            $(
                #[test]
                $(#[$attribute])*
                fn $name() {
                    $crate::on_both_mpis!(@call $mpi $name $($runner)?);
                }
            )*
        }
    };
    ($($(#[$attribute:meta])* $name:ident $(= $runner:ident)?),* $(,)?) => {
        $crate::on_both_mpis!(@module mpich $($(#[$attribute])* $name $(= $runner)?,)*);
        $crate::on_both_mpis!(@module openmpi $($(#[$attribute])* $name $(= $runner)?,)*);
    };
}
pub use on_both_mpis;
