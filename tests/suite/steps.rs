//! Drives `mpi_c/steps.c`, the program of the tests of the command line, of durability and of schedulers.

use crate::harness::*;
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};

pub const STOP_SOON: [&str; 2] = ["--stop-after", "30ms"];

pub fn job(mpi: Mpi) -> Job {
    Job::new(mpi, "mpi_c/steps.c")
}

/// Starts or resumes the job and stops it again.
#[track_caller]
pub fn stop(job: &Job) -> Outcome {
    let outcome = job.run(&STOP_SOON).expect_status(STOPPED);
    assert!(outcome.saved().len() == 1, "{outcome}");
    outcome
}

/// Starts the job and waits until it takes steps.
#[track_caller]
pub fn start<'job>(job: &'job Job, options: &[&str]) -> Running<'job> {
    let mut running = job.spawn(&mut job.under_stillpoint(options));
    running.await_stdout("started");
    running
}

/// Resumes the job from this checkpoint and runs it to its end.
#[track_caller]
pub fn finish_from(job: &Job, checkpoint: u64, options: &[&str]) -> Outcome {
    job.write("finish", "");
    let outcome = expect_finished(job, job.run(options));
    assert!(outcome.resumed_from() == [checkpoint] && !outcome.stdout.contains("started"), "{outcome}");
    outcome
}

/// Expects a job that ended well, with no line of its log doubled or lost.
#[track_caller]
pub fn expect_finished(job: &Job, outcome: Outcome) -> Outcome {
    let outcome = outcome.expect_status(0).expect_stdout("finished");
    let steps: Vec<usize> = job.read("steps.log").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(steps, Vec::from_iter(1..=steps.len().max(1)));
    fs::remove_file(job.path("finish")).unwrap();
    outcome
}

/// Expects status 1 before the program ran, and the reason once.
#[track_caller]
pub fn expect_refusal(outcome: Outcome, reason: &str) -> Outcome {
    let outcome = outcome.expect_status(1).expect_stderr(reason);
    assert!(outcome.stderr.matches("stillpoint: ").count() == 1 && !outcome.stdout.contains("started"), "{outcome}");
    outcome
}

/// Runs `stillpoint COMMAND --json`.
#[track_caller]
pub fn report(job: &Job, command: &str) -> Value {
    let outcome = job.stillpoint([command, "--json"]);
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|error| panic!("{error}: {outcome}"))
}

#[track_caller]
pub fn checkpoints(job: &Job) -> Vec<u64> {
    report(job, "list").as_array().unwrap().iter().map(|entry| entry["number"].as_u64().unwrap()).collect()
}

/// Everything in a tree, with its root, in order.
pub fn tree(root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(root).into_iter().flatten();
    let mut paths: Vec<_> = entries.flat_map(|entry| tree(&entry.unwrap().path())).chain([root.into()]).collect();
    paths.sort();
    paths
}
