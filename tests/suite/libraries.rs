//! A short part of the suite on each MPI library of `scripts/install-mpis`, and jobs that change their library.

use crate::harness::*;
use crate::obeying::shell;
use crate::steps::{self, expect_refusal};
use crate::tables;
use std::fs;

macro_rules! on_each {
    ($($name:ident: $version:literal,)*) => {$(
        #[test]
        fn $name() {
            Mpi::other(stringify!($name)).into_iter().for_each(|mpi| short_part(mpi, $version));
        }
    )*};
}

on_each! {
    mpich3: "MPICH Version: 3.4",
    mpich5: "MPICH Version: 5",
    standard: "MPICH Version: 5",
    mvapich: "MVAPICH Version: 4",
    intel: "Intel(R) MPI Library",
    openmpi5: "Open MPI v5",
}

fn short_part(mpi: Mpi, version: &str) {
    tables::constants_are_the_headers(mpi.clone());
    tables::signatures_are_the_headers(mpi.clone());
    for program in ["attributes", "matched_probes", "user_operation"] {
        Job::new(mpi.clone(), format!("mpi_c/{program}.c")).stops(1).through_windows();
    }
    let findings = steps::job(mpi.clone()).stillpoint(["check", "steps", "--json"]).expect_status(0);
    findings
        .expect_stdout(&format!("\"abi\": \"{}\"", mpi.abi_name()))
        .expect_stdout(version)
        .expect_stdout("\"tested\": true");
}

/// Its `MPI_Test` of a duplication blocks now and then. `drain::blocking_test_of_a_duplication` makes that certain.
#[test]
fn mvapich_finishes_duplications_in_a_drain() {
    let Some(mpi) = Mpi::other("mvapich") else { return };
    Job::new(mpi, "mpi_c/comm_idup.c").ranks(4).stops(8).through_windows();
}

/// Saves the job under the first library, and resumes it under each of the others, in a window each.
fn resume_in_turn(mut job: Job, libraries: &[Mpi]) {
    job = job.stops(libraries.len() as u32 - 2);
    for (resumes, mpi) in libraries.iter().enumerate() {
        job.mpi = mpi.clone();
        let mut launch = job.under_stillpoint(&[]);
        let mut running = job.start_with(launch.envs(mpi.library_folder().map(|folder| ("LD_LIBRARY_PATH", folder))));
        let Some(window) = running.next_window() else {
            assert_eq!(running.wait().expect_status(0).resumed_from(), [libraries.len() as u64 - 1]);
            return;
        };
        // The file of an idle library is kept in the checkpoint, so only the engine's has this path.
        let maps = fs::read_to_string(format!("/proc/{}/maps", running.rank_pids()[0].as_raw_nonzero())).unwrap();
        assert!(maps.contains(mpi.library().canonicalize().unwrap().to_str().unwrap()), "{maps}");
        running.save(&window, Then::Stop);
        assert_eq!(running.wait().expect_status(STOPPED).resumed_from().len(), resumes.min(1));
        window.release();
    }
    panic!("the job has not ended");
}

#[test]
fn a_job_goes_from_mpich_to_mvapich_to_intel_and_back() {
    let Some((mvapich, intel)) = Mpi::other("mvapich").zip(Mpi::other("intel")) else { return };
    let libraries = [Mpi::debian(Abi::Mpich), mvapich, intel, Mpi::debian(Abi::Mpich)];
    for program in ["datatypes", "send_modes"] {
        resume_in_turn(Job::new(libraries[0].clone(), format!("mpi_c/{program}.c")), &libraries);
    }
}

#[test]
fn a_job_goes_from_one_version_of_open_mpi_to_the_next() {
    let Some(next) = Mpi::other("openmpi5") else { return };
    let libraries = [Mpi::debian(Abi::OpenMpi), next.clone(), next];
    resume_in_turn(Job::new(libraries[0].clone(), "mpi_c/datatypes.c"), &libraries);
}

/// Cray MPICH is `libmpi_gnu_123.so.12` and the like. Here MPICH stands in for it.
#[test]
fn a_library_is_known_under_any_name() {
    let job = steps::job(Mpi::debian(Abi::Mpich));
    let library = job.install_as(job.mpi.library(), "libmpi_gnu_123.so.12");
    shell(
        &job,
        "cd ../bin; patchelf --set-soname libmpi_gnu_123.so.12 libmpi_gnu_123.so.12
        patchelf --replace-needed libmpich.so.12 libmpi_gnu_123.so.12 steps; patchelf --set-rpath \"$PWD\" steps",
    );
    job.stillpoint(["check", "steps"]).expect_status(0).expect_stdout(library.to_str().unwrap());
    steps::stop(&job);
    steps::finish_from(&job, 1, &[]);
}

#[test]
fn a_library_of_another_abi_is_refused() {
    let job = steps::job(Mpi::debian(Abi::Mpich));
    job.stillpoint(["run", "--mpi", "standard", "sh", "-c", "exec steps"])
        .expect_status(1)
        .expect_stderr("pass --mpi mpich");
    let mut launch = job.under_stillpoint(&[]);
    launch.env("STILLPOINT_LIBMPI", Mpi::debian(Abi::OpenMpi).library());
    expect_refusal(job.spawn(&mut launch).wait(), "does not have this job's ABI");

    job.write("old.c", "int PMPI_Init(void) { return 0; } int main(void) { return PMPI_Init(); }");
    shell(
        &job,
        "gcc -shared -fPIC old.c -o libmpi.so.12; echo 'int PMPI_Init(); int main() { PMPI_Init(); }' > main.c
        gcc main.c \"$PWD/libmpi.so.12\" -o old",
    );
    expect_refusal(job.stillpoint(["run", "./old"]), "whose ABI is not");
}

/// Intel MPI 2021.19 has `libmpi_abi.so.1` too, with the numbers of a draft.
#[test]
fn a_draft_of_the_standards_abi_is_refused() {
    let Some((standard, intel)) = Mpi::other("standard").zip(Mpi::other("intel")) else { return };
    let mut job = steps::job(standard);
    job.mpi = intel.clone();
    let job = job.env("STILLPOINT_LIBMPI", intel.library_folder().unwrap().join("libmpi_abi.so.1"));
    expect_refusal(job.run(&[]), "a draft of the standard's ABI");
}
