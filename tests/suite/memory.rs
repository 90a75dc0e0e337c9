//! Every kind of mapping comes back or is refused by name, wherever the kernel puts it. Huge pages and protection keys
//! are in `cluster.rs`.

use crate::harness::*;
use crate::steps;
use std::process::Command;

on_both_mpis! {
    flags_come_back_from_the_foreground,
    flags_come_back_from_a_snapshot,
    changes_are_tracked_in_the_foreground,
    changes_are_tracked_past_a_snapshot,
    seams_are_hidden_from_mremap,
    the_legacy_layout_set_by_a_wrapper,
    the_layout_changes_at_each_resume,
}

fn flags_come_back_from_the_foreground(mpi: Mpi) {
    flags_come_back(mpi, "foreground");
}

fn flags_come_back_from_a_snapshot(mpi: Mpi) {
    flags_come_back(mpi, "background");
}

fn flags_come_back(mpi: Mpi, mode: &str) {
    let outcome = Job::new(mpi, "memory/flags.c").options(["--write", mode]).through_windows();
    assert!(!outcome.stderr.contains("of the program's memory"), "{outcome}");
}

fn changes_are_tracked_in_the_foreground(mpi: Mpi) {
    changes_are_tracked(mpi, ["--write", "foreground"]);
}

fn seams_are_hidden_from_mremap(mpi: Mpi) {
    Job::new(mpi, "memory/seams.c").ranks(1).stops(1).through_windows();
}

fn changes_are_tracked_past_a_snapshot(mpi: Mpi) {
    changes_are_tracked(mpi, ["--write=background", "--stage=../stage"]);
}

/// Only a kill shows what a periodic checkpoint holds: a stop reads everything.
fn changes_are_tracked(mpi: Mpi, options: [&str; 2]) {
    Job::new(mpi, "memory/tracked.c").options(options).stops(1).killed(true).through_windows();
}

fn the_legacy_layout_set_by_a_wrapper(mpi: Mpi) {
    let program = Program::from("memory/layout.c").build(&mpi);
    let job = Job::installed(mpi, "setarch").args(["-L", "layout"]);
    job.install(program);
    job.through_windows();
}

/// A launch in which each rank's `stillpoint run` follows these words of a shell.
fn launch_after(job: &Job, words: &str) -> Command {
    let mut launch = job.mpirun();
    launch.args(["sh", "-c", &format!("{words} stillpoint run -- \"$@\""), "sh"]).args(job.program());
    launch
}

fn the_layout_changes_at_each_resume(mpi: Mpi) {
    const UNLIMITED: &str = "ulimit -s $(ulimit -Hs); exec";
    for launches in [["exec setarch -L", "exec setarch -R", UNLIMITED], [UNLIMITED, "exec setarch -LR", "exec"]] {
        let job = Job::new(mpi.clone(), "memory/layout.c").stops(1);
        for (earlier, words) in launches.into_iter().enumerate() {
            let mut running = job.start_with(&mut launch_after(&job, words));
            let window = running.next_window();
            window.iter().for_each(|window| running.save(window, Then::Stop));
            let outcome = running.wait().expect_status(if earlier < 2 { STOPPED } else { 0 });
            assert_eq!(outcome.resumed_from().pop().unwrap_or(0), earlier as u64, "{outcome}");
            window.iter().for_each(Window::release);
        }
    }
}

#[test]
fn a_lock_that_the_new_limit_denies_is_a_warning() {
    let job = Job::new(Mpi::mpich(), "memory/locked.c").stops(0);
    let mut running = job.start();
    let window = running.await_window();
    running.save(&window, Then::Stop);
    running.wait().expect_status(STOPPED);
    window.release();
    let resumed = job.start_with(&mut launch_after(&job, "ulimit -l 0; exec")).wait().expect_status(0);
    resumed.expect_stderr("16 KiB of the program's memory is no longer locked").expect_stdout("not locked");
}

/// The job runs on, and can be saved once the mapping is gone.
fn is_refused(kind: &str, reason: &str) {
    let job = Job::new(Mpi::mpich(), "memory/refused.c").args([kind]);
    let mut running = job.start();
    let Some(window) = running.next_window() else {
        return report_skip(running.wait().expect_status(SKIPPED).stdout.trim());
    };
    running.checkpoint(&window, Then::Stop).expect_status(1).expect_stderr(reason);
    window.release();
    let window = running.await_window();
    running.save(&window, Then::Continue);
    window.release();
    running.wait().expect_status(0);
}

#[test]
fn secret_memory_is_refused() {
    is_refused("secret", "secret memory");
}

#[test]
fn memory_under_a_userfaultfd_is_refused() {
    is_refused("userfaultfd", "userfaultfd");
}

#[test]
fn memory_at_our_own_addresses_is_refused() {
    is_refused("reserved", "0x180000000000 is at addresses that Stillpoint keeps");
}

#[test]
fn resumes_leave_no_mappings_behind() {
    let job = steps::job(Mpi::mpich()).ranks(1);
    let mappings_after = |stops| {
        (0..stops).for_each(|_| drop(steps::stop(&job)));
        let mut running = job.spawn(&mut job.under_stillpoint(&[]));
        running.await_stderr("resumed from checkpoint");
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", running.rank_pids()[0].as_raw_pid())).unwrap();
        running.kill();
        maps.lines().count()
    };
    let (early, late) = (mappings_after(2), mappings_after(12));
    // Neighbours can merge, wherever the kernel has put them this time.
    assert!(late < early + 12, "{early} mappings, and then {late}");
}
