//! Memory and semaphores that processes share are saved once, and are shared again.

use crate::harness::*;
use crate::steps::{expect_refusal, report};
use std::fs;

on_both_mpis! { posix, system_v, a_mapped_input_must_be_the_same, a_placement_that_splits_the_sharers_is_refused }

fn posix(mpi: Mpi) {
    Job::new(mpi, "sharing/posix.c").ranks(3).through_windows();
}

fn system_v(mpi: Mpi) {
    Job::new(mpi, "sharing/system_v.c").through_windows();
}

#[track_caller]
fn stop_in_window(job: &Job) {
    let mut running = job.start();
    let window = running.await_window();
    running.save(&window, Then::Stop);
    running.wait().expect_status(STOPPED);
    window.release();
}

fn with_table(mpi: Mpi, arguments: &[&str]) -> Job {
    let job = Job::new(mpi, "sharing/one_table.c").args(arguments);
    job.write("table", "old!");
    job
}

fn a_mapped_input_must_be_the_same(mpi: Mpi) {
    let job = with_table(mpi, &["table"]);
    stop_in_window(&job);
    fs::rename(job.path("table"), job.path("saved")).unwrap();
    for other in ["new!", ""] {
        job.write("table", other);
        expect_refusal(job.run(&[]), "has been replaced");
    }
    fs::rename(job.path("saved"), job.path("table")).unwrap();
    assert_eq!(job.start().wait().expect_status(0).expect_stderr("resumed from").stdout, "old!\nold!\n");
}

#[test]
fn shared_memory_is_saved_once() {
    let job = with_table(Mpi::mpich(), &["table", "write"]).ranks(4);
    stop_in_window(&job);
    let size = |rank| fs::metadata(job.checkpoints().join(format!("checkpoints/1/rank-{rank}.data"))).unwrap().len();
    assert!(size(0) > size(1) + (7 << 20) && (1..4).all(|rank| size(rank) < 8 << 20), "{}", report(&job, "list"));
    assert_eq!(job.start().wait().expect_status(0).expect_stderr("resumed from").stdout, "old!\n".repeat(4));
}

/// A namespace of its own keeps a rank from the others' objects, as another host would.
fn a_placement_that_splits_the_sharers_is_refused(mpi: Mpi) {
    let job = Job::new(mpi, "sharing/system_v.c").stops(0);
    let apart = ["unshare", "--user", "--map-current-user", "--ipc"];
    if !job.command(apart[0]).args(&apart[1..]).arg("true").status().unwrap().success() {
        return report_skip("it takes user namespaces");
    }
    stop_in_window(&job);
    let mut launch = job.mpirun();
    launch.args(apart).args(["stillpoint", "run"]).args(job.program());
    let before = fs::read_dir(job.checkpoints().join("checkpoints")).unwrap().count();
    expect_refusal(job.spawn(&mut launch).wait(), "with rank 0, which is now on another host");
    assert_eq!(fs::read_dir(job.checkpoints().join("checkpoints")).unwrap().count(), before);
    job.start().wait().expect_status(0).expect_stderr("resumed from checkpoint 1");
}

#[test]
fn memory_that_a_stranger_maps_too_is_named() {
    let job = with_table(Mpi::mpich(), &["table", "write"]);
    let hold = "import mmap, time; file = open('table', 'r+b'); table = mmap.mmap(file.fileno(), 4); print(1, flush=True); time.sleep(60)";
    let mut stranger = job.spawn(job.command("/usr/bin/python3").args(["-c", hold]));
    stranger.await_stdout("1");
    let mut running = job.start();
    let window = running.await_window();
    running.checkpoint(&window, Then::Stop).expect_failure().expect_stderr("(python3), which is not part of the job");
    drop(stranger);
    running.save(&window, Then::Stop);
    running.wait().expect_status(STOPPED);
    window.release();
    job.start().wait().expect_status(0).expect_stdout("old!");
}
