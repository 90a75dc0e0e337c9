//! Which job a launch is, how the last one ended, and the commands that tell of it.

use crate::harness::*;
use crate::obeying::{await_witness, crash, job, release, shell, snapshot, status, stop_at};
use std::fs::File;

on_both_mpis! { other_input_is_another_job, once_runs_nothing_after_the_end }

fn other_input_is_another_job(mpi: Mpi) {
    // Hydra gives up, natively too, if the pipe fills before the rank has started.
    let rest = "x".repeat(if mpi.abi == Abi::Mpich { 60_000 } else { 3_000_000 });
    let job =
        job(mpi, &["line", "hold:a", "line", "hold:b", "hold:c", "count"]).stdin(format!("case a\nsecond\n{rest}"));
    let with_input = |name: &str, options: &[&str]| {
        let mut launch = job.under_stillpoint(options);
        launch.stdin(File::open(job.path(name)).unwrap());
        launch
    };
    stop_at(&job, "a").expect_stdout("read case a");
    job.write("b.in", "case b\nother\n");
    let untouched = snapshot(&job);
    job.spawn(&mut with_input("b.in", &[]))
        .wait()
        .expect_failure()
        .expect_stderr("other standard input")
        .expect_stderr("--any-input");
    assert_eq!(snapshot(&job), untouched);

    stop_at(&job, "b").expect_stdout("read second");
    let mut running = job.spawn(&mut with_input("b.in", &["--any-input"]));
    running.await_stdout("holds at c");
    job.stillpoint(["checkpoint", "--stop"]).expect_status(0);
    running.wait().expect_status(STOPPED);
    release(&job, "c");
    let outcome = job.spawn(&mut with_input("/dev/null", &[])).wait().expect_status(0);
    assert_eq!(outcome.expect_stdout(&format!("counted {}", rest.len())).resumed_from(), [3]);
}

#[test]
fn one_line_says_what_differs() {
    let job =
        job(Mpi::mpich(), &["read:a.in", "read:b.in", "read:link", "read:state", "write:state:2", "hold:a", "hold:b"])
            .env("DT", "1");
    shell(&job, "echo 1 | tee a.in b.in c.in state; ln -s c.in link; touch -d yesterday *");
    stop_at(&job, "a");
    assert!(!stop_at(&job, "b").stderr.contains("differ"));
    shell(&job, "echo 2 > a.in; touch b.in; ln -sfn a.in link; cd ../bin; cp obeys new; echo >> new; mv new obeys");
    let outcome = job.spawn(job.under_stillpoint(&[]).env("DT", "2")).wait().expect_status(0);
    outcome.expect_stderr("/bin/obeys, a.in, link, $DT differ from what the job had; the saved one goes on");
}

fn once_runs_nothing_after_the_end(mpi: Mpi) {
    for (exit, ending) in [("exit:1:0", "every rank exited with status 0"), ("exit:1:3", "rank 1 exited with status 3")]
    {
        let job = job(mpi.clone(), &["hold:a", "append:results:1", exit]).options(["--once"]);
        stop_at(&job, "a");
        let went_well = job.run(&[]).expect_stderr("resumed from").status == 0;
        assert_eq!(job.run(&[]).expect_stderr(ending).status == 0, went_well);
        assert_eq!((job.read("results"), went_well), ("1\n".into(), exit.ends_with('0')));
        job.stillpoint(["status"]).expect_stdout("finished").expect_stdout(ending);
        job.spawn(job.under_stillpoint(&[]).arg("say:more")).wait().expect_failure().expect_stderr("another command");
    }
}

#[test]
fn a_new_start_keeps_the_last_jobs_checkpoints() {
    let job = job(Mpi::mpich(), &["say:begun", "hold:a", "say:on", "exit:0:1"]);
    stop_at(&job, "a");
    job.run(&[]).expect_failure();
    job.run(&[])
        .expect_stdout("begun")
        .expect_stderr("rank 0 exited with status 1")
        .expect_stderr("stillpoint.ckpt/previous");
    job.stillpoint(["verify", "stillpoint.ckpt/previous"]).expect_status(0);
    let outcome = job.run(&["--dir", "stillpoint.ckpt/previous", "--from", "1"]).expect_stdout("says on");
    assert!(outcome.resumed_from() == [1] && !outcome.stdout.contains("begun"), "{outcome}");
}

#[test]
fn a_job_whose_directory_is_taken_says_so_and_leaves_it_alone() {
    let job = job(Mpi::mpich(), &["hold:a", "append:log:1"]).options(["--interval", "50ms"]);
    let mut running = job.spawn(&mut job.under_stillpoint(&[]));
    running.await_stderr("saved");
    shell(&job, "mv stillpoint.ckpt removed; until rm -rf removed; do :; done 2>/dev/null");
    running.await_stderr("runs unprotected");

    let mut second = job.spawn(job.command("stillpoint").args(["run", "--", "obeys", "hold:b"]));
    second.await_stdout("holds at b");
    job.stillpoint(["checkpoint", "--stop"]).expect_status(0);
    second.wait().expect_status(STOPPED);
    await_witness(&job);
    let failures = running.so_far().stderr.matches("failed").count();
    let untouched = shell(&job, "ls -lR --full-time stillpoint.ckpt");
    running.wait_until("more tries", |running| running.so_far().stderr.matches("failed").count() > failures + 1);
    release(&job, "a");
    assert!(!running.wait().expect_status(0).stderr.contains("would resume"));
    assert_eq!(shell(&job, "ls -lR --full-time stillpoint.ckpt"), untouched);
}

#[test]
fn a_disk_that_fails_for_a_while_damages_nothing() {
    let job = job(Mpi::mpich(), &["hold:a", "hold:b", "hold:c"]);
    crash(&job, &["a", "b", "c"]);
    // Reading the start of a process's memory gives EIO.
    shell(&job, "cd stillpoint.ckpt/checkpoints/2; mv manifest ../../../manifest; ln -s /proc/self/mem manifest");
    job.run(&[]).expect_failure().expect_stderr("Input/output error").expect_stderr("try again");
    shell(&job, "mv manifest stillpoint.ckpt/checkpoints/2/manifest");
    assert_eq!(job.run(&[]).expect_status(0).resumed_from(), [2]);
}

#[test]
fn status_tells_the_history_and_prune_frees_space() {
    let job = job(Mpi::mpich(), &["hold:a", "hold:b", "hold:c", "hold:d", "hold:e"]).options(["--keep", "5"]);
    crash(&job, &["a", "b", "c"]);
    stop_at(&job, "d");
    let mut running = job.spawn(&mut job.under_stillpoint(&[]));
    running.await_stdout("holds at e");
    shell(&job, "chmod u-w stillpoint.ckpt/checkpoints");
    job.stillpoint(["checkpoint"]).expect_failure();
    shell(&job, "chmod u+w stillpoint.ckpt/checkpoints");
    job.stillpoint(["prune"]).expect_failure().expect_stderr("still running");
    running.kill();
    release(&job, "e");

    let told = status(&job);
    let endings = Vec::from_iter(told["launches"].as_array().unwrap().iter().map(|launch| &launch["ending"]));
    assert_eq!(endings, ["killed or crashed", "stopped at a checkpoint", "killed or crashed"]);
    assert!(told["last_failure"]["reason"].as_str().unwrap().contains("Permission denied"), "{told}");
    assert!(
        told["run_seconds"].as_f64() > told["redone_seconds"].as_f64() && told["redone_seconds"].as_f64() > Some(0.0)
    );

    job.stillpoint(["prune", "--dry-run"]).expect_stdout("would remove checkpoint 2");
    assert_eq!(status(&job)["bytes"], told["bytes"]);
    shell(&job, "cd stillpoint.ckpt/checkpoints/3; mv rank-0.data aside");
    job.stillpoint(["prune"]).expect_failure().expect_stderr("nothing is removed");
    shell(&job, "cd stillpoint.ckpt/checkpoints/3; mv aside rank-0.data");
    job.stillpoint(["prune", "stillpoint.ckpt"])
        .expect_status(0)
        .expect_stdout("removed checkpoint 1\nremoved checkpoint 2\n");
    assert!(status(&job)["bytes"].as_u64() < told["bytes"].as_u64());
    assert_eq!(job.run(&[]).expect_status(0).resumed_from(), [3]);
}

#[test]
fn a_command_is_the_same_by_another_path_in_a_groups_directory() {
    let job = job(Mpi::mpich(), &["hold:a"]);
    shell(&job, "umask 002; mkdir stillpoint.ckpt");
    stop_at(&job, "a");
    assert_eq!(shell(&job, "find stillpoint.ckpt ! -type l -perm /022"), "");
    let outcome = job
        .spawn(job.mpirun().args(["stillpoint", "run", "--stop-after", "1-12:00:00", "../bin/obeys", "hold:a"]))
        .wait();
    assert_eq!(outcome.expect_status(0).resumed_from(), [1]);
}

#[test]
fn commands_hang_neither_on_a_fifo_nor_on_a_stopped_rank() {
    let job = job(Mpi::mpich(), &["hold:a"]);
    let mut running = job.spawn(&mut job.under_stillpoint(&[]));
    running.await_stdout("holds at a");
    job.stillpoint(["checkpoint"]).expect_status(0);
    running.signal_ranks(Signal::STOP);
    job.stillpoint(["checkpoint"]).expect_failure().expect_stderr("rank 0 is stopped");
    running.kill();
    let each =
        "for file in $(find stillpoint.ckpt -type f ! -path '*/files/*') $(ls -d stillpoint.ckpt/files/* | head -1); do
        mv $file aside; mkfifo $file
        for command in verify status checkpoint; do stillpoint $command > /dev/null 2>&1 || test $? = 1; done
        mv aside $file
    done";
    shell(&job, each);
    shell(&job, "cd stillpoint.ckpt/checkpoints/1; rm rank-1.data; mkfifo rank-1.data");
    job.stillpoint(["verify"]).expect_failure().expect_stdout("rank-1.data is damaged");
}

#[test]
fn each_language_leaves_a_buffer_out_and_learns_of_a_resume() {
    let built = |name: &str| {
        let include = format!("-I{}", source("../include").display());
        Job::new(Mpi::mpich(), Program::from(name).flags([include, "-ldl".into()]))
    };
    let python =
        Job::installed(Mpi::debian(Abi::OpenMpi), "/usr/bin/python3").args(["learns.py"]).input("undo/learns.py");
    python.write("stillpoint.py", python.stillpoint(["header", "--language", "python"]).stdout);
    for job in [built("undo/learns.c"), built("undo/learns.F90"), python] {
        job.native().expect_stdout("resumes 0 ends 1 middle 1");
        job.run(&[]).expect_status(STOPPED);
        assert!(status(&job)["checkpoints"][0]["memory_bytes"].as_u64() < Some(60 << 20), "{}", status(&job));
        job.run(&[]).expect_status(0).expect_stdout("resumes 1 ends 1 middle 0");
    }
}
