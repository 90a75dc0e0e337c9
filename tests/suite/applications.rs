//! Debian's own binaries, which have to give the native result through stops and resumes.

use crate::harness::*;
use std::time::Duration;

const STOPS: u32 = 5;

/// The system's BLAS may be OpenBLAS, whose sums depend on where an array lies, and so differ between native runs.
const REFERENCE_BLAS: &str = "/usr/lib/x86_64-linux-gnu/blas:/usr/lib/x86_64-linux-gnu/lapack";

on_both_mpis! { scalapack }

fn application(abi: Abi, program: &str, input: &str) -> Job {
    let job = Job::installed(Mpi::debian(abi), program).env("LD_LIBRARY_PATH", REFERENCE_BLAS);
    job.input(input).stops(STOPS).time_limit(Duration::from_secs(300))
}

/// Runs the job natively and then, in a fresh folder, through stops, and compares what `result` makes of each.
fn same_through_stops(job: impl Fn() -> Job, result: impl Fn(&Job, Outcome) -> Vec<String>) {
    let native = job();
    let (outcome, length) = native.timed_native();
    let expected = result(&native, outcome);
    // Long enough to reach into the computation, short enough for all stops to fit if the native run was disturbed.
    let stop_after = (length / (4 * STOPS)).min(Duration::from_millis(500));
    let stopped = job();
    let outcome = stopped.stop_and_resume(&format!("{}ms", stop_after.as_millis()));
    assert_same(&result(&stopped, outcome), &expected);
}

#[track_caller]
fn assert_same(found: &[String], expected: &[String]) {
    assert_eq!(found.iter().zip(expected).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
}

fn lammps_job() -> Job {
    application(Abi::OpenMpi, "lmp", "apps/lammps/in.lj").args(["-in", "in.lj"])
}

/// The final state, the thermodynamic rows of the log, and the number of its lines.
fn lammps_result(job: &Job, _: Outcome) -> Vec<String> {
    let log = job.read("log.lammps");
    let rows = log.lines().skip_while(|line| !line.contains("Step")).take_while(|line| !line.starts_with("Loop time"));
    let mut result: Vec<String> = rows.map(String::from).collect();
    assert_eq!(result.len(), 27, "{log}");
    result.push(format!("{} lines", log.lines().count()));
    result.extend(job.read("final.dump").split_inclusive('\n').map(String::from));
    result
}

#[test]
fn lammps() {
    same_through_stops(lammps_job, lammps_result);
}

#[test]
fn lammps_killed_after_checkpoints() {
    let job = || {
        // On a slow disk, the program could end while a checkpoint is written in the background.
        let job = lammps_job().options(["--write", "foreground"]);
        // Otherwise the log stays in its buffer, and a resume has nothing to roll back.
        job.write("in.lj", job.read("in.lj").replace("thermo_modify", "thermo_modify flush yes"));
        job
    };
    let native = job();
    let expected = lammps_result(&native, native.native());
    let killed = job();
    let log_length = || killed.path("log.lammps").metadata().map_or(0, |metadata| metadata.len());
    for kills in 0..STOPS {
        let mut running = killed.start();
        if kills == 0 {
            running.await_stdout("Step");
        } else {
            running.await_stderr("resumed from checkpoint");
        }
        killed.stillpoint(["checkpoint"]).expect_status(0);
        let at_checkpoint = log_length();
        running.wait_until("a line that the checkpoint does not have", |_| log_length() > at_checkpoint);
        running.signal_ranks(Signal::KILL);
        running.wait().expect_failure();
    }
    let outcome = killed.run(&[]).expect_status(0).expect_stderr("resumed from checkpoint");
    assert_same(&lammps_result(&killed, outcome), &expected);
}

#[test]
fn hpcc() {
    let job = || application(Abi::OpenMpi, "hpcc", "apps/hpcc/hpccinf.txt");
    same_through_stops(job, |job, _| {
        let report = job.read("hpccoutf.txt");
        assert!(report.contains("\nSuccess=1\n"), "{report}");
        let is_result = |name: &str| {
            name == "PTRANS_residual" || name.ends_with("_Errors") || name.starts_with("HPL_") && name.contains("norm")
        };
        let results = report.lines().filter(|line| line.split_once('=').is_some_and(|(name, _)| is_result(name)));
        let results: Vec<String> = results.map(String::from).collect();
        assert!(results.len() >= 9, "{report}");
        results
    });
}

fn scalapack(mpi: Mpi) {
    let program = format!("/usr/lib/x86_64-linux-gnu/scalapack/{}-tests/xdlu", mpi.name());
    let job = || application(mpi.abi, &program, "apps/scalapack/LU.dat");
    same_through_stops(job, |_, outcome| {
        let residuals: Vec<String> =
            outcome.stdout.lines().filter(|line| line.contains("||")).map(String::from).collect();
        assert!(residuals.len() >= 480, "{outcome}");
        residuals
    });
}

/// Its work is dealt out by a counter, so sums come in any order, and energies agree to all but the last digits.
#[test]
fn nwchem() {
    let job = || {
        // With `MPI_Win_allocate`, MPICH 4.0 itself gives it wrong results: see the package's README.Debian.
        application(Abi::Mpich, "nwchem.mpich", "apps/nwchem/water.nw")
            .args(["water.nw"])
            .env("ARMCI_USE_WIN_ALLOCATE", "0")
    };
    same_through_stops(job, |_, outcome| {
        let is_total =
            |line: &&str| ["DFT", "SCF", "MP2"].iter().any(|it| line.contains(&format!("Total {it} energy")));
        let energy = |line: &str| line.split_whitespace().last().unwrap().parse::<f64>().unwrap();
        let energies: Vec<_> = outcome.stdout.lines().filter(is_total).map(|it| format!("{:.7}", energy(it))).collect();
        assert!(energies.len() >= 3, "{outcome}");
        energies
    });
}

/// CP2K ends early, with status 0, once its clock says that `WALLTIME` has passed.
#[test]
fn cp2k_does_not_count_a_stop_against_its_wall_time() {
    let job = || application(Abi::OpenMpi, "cp2k.psmp", "apps/cp2k/argon.inp").args(["-i", "argon.inp", "-o", "out"]);
    let result = |job: &Job| {
        // The last column is the time that the step took.
        let energies = job.read("ar-1.ener");
        let energies = energies.lines().map(|line| line.trim_end().rsplit_once(' ').unwrap().0.trim_end().to_owned());
        Vec::from_iter(energies.chain(job.read("ar-pos-1.xyz").lines().map(String::from)))
    };
    let frames =
        |job: &Job| std::fs::read_to_string(job.path("ar-pos-1.xyz")).unwrap_or_default().matches("i =").count();
    let native = job();
    let (_, length) = native.timed_native();
    assert_eq!(frames(&native), 61);
    // Room for a run that is slower than the native one, and for the checkpoint.
    let limit = 3 * length.as_secs() + 6;

    let stopped = job();
    stopped.write("argon.inp", stopped.read("argon.inp").replace("WALLTIME 3600", &format!("WALLTIME {limit}")));
    let mut running = stopped.start();
    running.wait_until("the first frame", |_| frames(&stopped) > 0);
    stopped.stillpoint(["checkpoint", "--stop"]).expect_status(0);
    running.wait().expect_status(STOPPED);
    assert!(frames(&stopped) < 58, "the stop came too late to show anything");
    std::thread::sleep(Duration::from_secs(limit + 1));
    assert_eq!(stopped.run(&[]).expect_status(0).resumed_from(), [1]);
    assert_same(&result(&stopped), &result(&native));
}

#[test]
fn mpi4py_with_threads() {
    let job = || application(Abi::OpenMpi, "/usr/bin/python3", "languages/threaded.py").args(["threaded.py"]);
    same_through_stops(job, |_, outcome| {
        assert_eq!(outcome.stdout.matches("digest").count(), 6, "{outcome}");
        outcome.stdout.lines().map(String::from).collect()
    });
}
