//! Programs with untidy habits are killed at seeded moments, inside resumes too, and must leave a native run's folder.

use crate::harness::*;
use crate::obeying::{shell, status};
use std::time::{Duration, SystemTime};

on_both_mpis! { fortran, #[ignore] soak_fortran }

/// `tidy` is a script that takes the program's own timings out of its files.
fn survive_kills(new_job: impl Fn() -> Job, tidy: &str, kills: u32) {
    let seed = std::env::var("TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let native = new_job();
    let share = native.timed_native().1 / 6;
    shell(&native, tidy);
    let (mut done, mut undos) = (0, 0);
    while done < kills {
        let job = new_job().options(["--once"]);
        let mut history = job.run(&["--stop-after", "30ms"]).expect_status(STOPPED);
        while done < kills && status(&job)["state"] != "finished" {
            let (interval, write) = (format!("{}ms", random.u32(20..200)), random.choice(["foreground", "background"]));
            let mut running =
                job.spawn(&mut job.under_stillpoint(&["--interval", &interval, "--write", write.unwrap()]));
            running.poll("a rank", |running| running.rank_pids().pop());
            let longest = if done % 3 == 2 { Duration::from_millis(150) } else { share };
            if done % 3 != 2 {
                running.poll("the resume", |running| running.so_far().resumed_from().pop());
                let resumed = SystemTime::now();
                running.poll("a change", |_| has_changed(&job, resumed).then_some(()));
            }
            std::thread::sleep(longest.mul_f64(random.f64()));
            running.signal_all_processes(Signal::KILL);
            let outcome = running.wait_after_kill();
            (done, undos) = (done + u32::from(outcome.status != 0), undos + outcome.stderr.matches("put back").count());
            assert!(
                !["cannot", "failed:", "differ", "not undone"].iter().any(|it| complains(&outcome, it)),
                "seed {seed}: {outcome}"
            );
            history.append(&outcome);
        }
        if status(&job)["state"] != "finished" {
            history.append(&job.run(&[]).expect_status(0).expect_stderr("resumed from checkpoint"));
        }
        shell(&job, tidy);
        let mut diff = job.command("diff");
        diff.args(["-r", "--no-dereference", "--exclude=stillpoint.ckpt", "."]).arg(native.path(""));
        let diff = job.spawn(&mut diff).wait();
        assert!(diff.status == 0, "seed {seed}: {diff}\n{history}");
    }
    assert!(undos > 0, "no resume had anything to undo");
}

fn has_changed(job: &Job, since: SystemTime) -> bool {
    let entries = std::fs::read_dir(job.path("")).unwrap().flatten().filter(|it| it.path() != job.checkpoints());
    entries.filter_map(|entry| entry.metadata().ok()?.modified().ok()).any(|time| time > since)
}

/// One rank may live to see the other's death.
fn complains(outcome: &Outcome, word: &str) -> bool {
    outcome.stderr.lines().any(|line| line.starts_with("stillpoint:") && line.contains(word) && !line.contains("KVDB"))
}

fn fortran(mpi: Mpi) {
    kill_fortran(mpi, 6);
}

fn soak_fortran(mpi: Mpi) {
    kill_fortran(mpi, 100);
}

fn kill_fortran(mpi: Mpi, kills: u32) {
    if !mpi.has_bindings("mpif90", "probe.f90", "use mpi\nend\n") {
        return report_skip("this MPI has no such bindings for this compiler");
    }
    survive_kills(|| Job::new(mpi.clone(), "undo/habits.F90"), "", kills);
}

fn python_job() -> Job {
    let job = Job::installed(Mpi::debian(Abi::OpenMpi), "/usr/bin/python3").args(["habits.py"]);
    job.input("undo/habits.py").env("OMPI_MCA_pml", "ob1").env("OMPI_MCA_odls_base_sigkill_timeout", "0")
}

#[test]
fn python() {
    survive_kills(python_job, "", 8);
}

#[test]
#[ignore]
fn soak_python() {
    survive_kills(python_job, "", 100);
}

fn cp2k_job() -> Job {
    let job = Job::installed(Mpi::debian(Abi::OpenMpi), "cp2k.psmp").args(["-i", "argon.inp", "-o", "out"]);
    let job = job.input("apps/cp2k/argon.inp");
    job.write("argon.inp", job.read("argon.inp").replace("STEPS 60", "STEPS 250"));
    job.env("OMPI_MCA_pml", "ob1").env("OMPI_MCA_odls_base_sigkill_timeout", "0")
}

/// Of the report only the results and the number of lines count.
const CP2K_TIMINGS: &str = r"
    sed -i 's/ *[0-9.]*$//' ar-1.ener
    sed -i '/^ *#/d; /AVECPU/d' ar-1.restart*
    sed '/T I M I N G/,$d' out > body
    { wc -l < body; grep -E 'ENERGY|Step number|Conserved' body; } > out
    rm body";

#[test]
fn cp2k() {
    survive_kills(cp2k_job, CP2K_TIMINGS, 5);
}

#[test]
#[ignore]
fn soak_cp2k() {
    survive_kills(cp2k_job, CP2K_TIMINGS, 100);
}
