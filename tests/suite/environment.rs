//! MPI's environment: threads, time, what is refused, and that no call can miss the wrappers.

use crate::harness::*;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

on_both_mpis! {
    environment = windows,
    thread_multiple = windows,
    openmp_regions,
    wtime_leaves_out_the_stop,
    spawn_is_refused,
    spawn_ends_a_job_whose_errors_are_fatal,
    every_function_is_exported,
    thirty_resumes_do_not_grow_the_image,
}

fn openmp_regions(mpi: Mpi) {
    Job::new(mpi, Program::from("mpi_c/openmp_regions.c").flags(["-fopenmp"])).through_windows();
}

fn wtime_leaves_out_the_stop(mpi: Mpi) {
    let stopped_for = Duration::from_millis(500);
    let job = Job::new(mpi, "mpi_c/wtime.c");
    let mut running = job.start();
    let window = running.await_window();
    running.checkpoint(&window, Then::Stop).expect_status(0);
    running.wait().expect_status(STOPPED);
    std::thread::sleep(stopped_for);
    window.release();
    let outcome = job.start().wait().expect_status(0).expect_stderr("resumed from checkpoint");
    let left_out: Vec<f64> = outcome.stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert!(left_out.len() == 2 && left_out.iter().all(|&time| time >= stopped_for.as_secs_f64()), "{outcome}");
}

fn spawn_is_refused(mpi: Mpi) {
    let outcome = Job::new(mpi, "mpi_c/spawn_is_refused.c").through_windows();
    outcome.expect_stderr("MPI_Comm_spawn").expect_stderr("MPI_Comm_connect").expect_stderr("MPI_Comm_accept");
}

fn spawn_ends_a_job_whose_errors_are_fatal(mpi: Mpi) {
    Job::new(mpi, "mpi_c/spawn_is_refused.c").args(["fatal"]).run(&[]).expect_failure().expect_stderr("MPI_Comm_spawn");
}

fn mpi_functions(library: &Path) -> BTreeSet<String> {
    let symbols = Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library).output().unwrap();
    assert!(symbols.status.success(), "nm {}: {}", library.display(), String::from_utf8_lossy(&symbols.stderr));
    let function = |line: &str| match line.split([' ', '@']).collect::<Vec<_>>()[..] {
        [_, "T" | "W", name, ..] if name.starts_with("MPI_") || name.starts_with("PMPI_") => Some(name.to_owned()),
        _ => None,
    };
    String::from_utf8(symbols.stdout).unwrap().lines().filter_map(function).collect()
}

fn every_function_is_exported(mpi: Mpi) {
    let theirs = mpi_functions(&mpi.library());
    assert!(theirs.contains("MPI_Send") && theirs.contains("PMPI_Send"));
    let job = Job::installed(mpi, "true");
    let preload = job.stillpoint(["preload", "--mpi", job.mpi.abi_name()]).expect_status(0);
    let ours = mpi_functions(preload.stdout.trim_end().as_ref());
    let missing: Vec<_> = theirs.difference(&ours).collect();
    assert!(missing.is_empty(), "these would reach the idle libmpi: {missing:?}");
}

fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| bytes_under(&entry.unwrap().path())).sum(),
        Err(_) => fs::symlink_metadata(path).unwrap().len(),
    }
}

/// A checkpoint stores only what changed, so the directory holds all that the image ever grew by.
fn thirty_resumes_do_not_grow_the_image(mpi: Mpi) {
    let job = Job::new(mpi, "mpi_c/duplicated_communicator.c").stops(29).options(["--keep", "1"]);
    let mut sizes = Vec::new();
    for resumes in 0..30 {
        let mut running = job.start();
        let window = running.await_window();
        running.checkpoint(&window, Then::Stop).expect_status(0);
        let outcome = running.wait().expect_status(STOPPED);
        assert_eq!(outcome.resumed_from().len(), usize::from(resumes > 0), "{outcome}");
        window.release();
        sizes.push(bytes_under(&job.checkpoints()) / 2);
    }
    job.start().wait().expect_status(0).expect_stderr("resumed from checkpoint");
    assert!(sizes.windows(2).all(|pair| pair[1] < pair[0] + (1 << 20)), "bytes a rank after each stop: {sizes:?}");
}

#[test]
fn the_manual_lists_exactly_what_is_unsupported() {
    let read = |path| fs::read_to_string(source(path)).unwrap();
    let (table, manual) = (read("../api/unsupported.txt"), read("../docs/mpi.md"));
    let in_table: Vec<_> = table.lines().filter_map(|line| line.strip_prefix("MPI")?.split('(').next()).collect();
    let section = manual.split("\n## ").find(|section| section.starts_with("Unsupported")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|')).flat_map(|row| row.split('`'));
    assert_eq!(Vec::from_iter(rows.filter_map(|word| word.strip_prefix("MPI"))), in_table);
}
