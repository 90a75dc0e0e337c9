//! Jobs of `undo/obeys.c`, whose arguments say what it does to files and where it waits for the test.

use crate::harness::*;
use std::process::Command;

pub fn job(mpi: Mpi, actions: &[&str]) -> Job {
    Job::new(mpi, "undo/obeys.c").args(actions)
}

pub fn release(job: &Job, hold: &str) {
    job.write(format!("../{hold}"), "");
}

/// Takes a checkpoint at each hold but the last, and kills the job there. All are open afterwards.
#[track_caller]
pub fn crash_with(job: &Job, launch: &mut Command, holds: &[&str]) -> Outcome {
    let mut running = job.spawn(launch);
    let (last, others) = holds.split_last().unwrap();
    for hold in others {
        running.await_stdout(&format!("holds at {hold}"));
        job.stillpoint(["checkpoint"]).expect_status(0);
        release(job, hold);
    }
    running.await_stdout(&format!("holds at {last}"));
    let outcome = running.kill();
    release(job, last);
    await_witness(job);
    outcome
}

#[track_caller]
pub fn crash(job: &Job, holds: &[&str]) -> Outcome {
    crash_with(job, &mut job.under_stillpoint(&[]), holds)
}

#[track_caller]
pub fn stop_at(job: &Job, hold: &str) -> Outcome {
    let mut running = job.spawn(&mut job.under_stillpoint(&[]));
    running.await_stdout(&format!("holds at {hold}"));
    job.stillpoint(["checkpoint", "--stop"]).expect_status(0);
    let outcome = running.wait().expect_status(STOPPED);
    release(job, hold);
    await_witness(job);
    outcome
}

/// Until the end of the last launch is on record, and a tick of the file system's clock later, a change passes for the job's.
pub fn await_witness(job: &Job) {
    let wait =
        "until ! grep -rqs '\"has_ended\":false' stillpoint.ckpt/jobs/*/launches; do sleep 0.01; done; sleep 0.02";
    shell(job, wait);
}

#[track_caller]
pub fn shell(job: &Job, script: &str) -> String {
    job.spawn(job.command("sh").args(["-ec", script])).wait().expect_status(0).stdout
}

/// Every name under the working directory, with each file's checksum and date.
pub fn snapshot(job: &Job) -> String {
    shell(job, "find . -name lock -o -name kvdb.socket -o -type f -printf '%T@ ' -exec cksum {} ';' -o -print | sort")
}

pub fn status(job: &Job) -> serde_json::Value {
    serde_json::from_str(&job.stillpoint(["status", "stillpoint.ckpt", "--json"]).expect_status(0).stdout).unwrap()
}
