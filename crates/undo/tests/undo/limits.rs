//! The log is bounded. What it cannot keep does not stop the program, and is told.

use std::fs;

use rustix::fs::{OFlags, RenameFlags};

use crate::calls::Process::Living;
use crate::calls::{APPEND, REWRITE};
use crate::job::{Job, assert_says};
use crate::tree::{BLOCK, walk};

/// Its file `huge` is above the limit.
fn limited_job() -> Job {
    let mut job = Job::new();
    job.config.allowance = BLOCK as u64 / 2;
    job.write("huge", vec![1; BLOCK]);
    job.write("small", "old");
    job.start();
    job
}

#[test]
fn a_loss_marks_the_checkpoints_before_it_and_spares_other_files() {
    let mut job = limited_job();
    job.checkpoint(1, &[], true);
    ["huge", "small"].into_iter().for_each(|name| Living.put(&job.path(name), REWRITE, "new").unwrap());
    job.checkpoint(2, &[], true);
    assert_eq!([0, 1, 2].map(|from| job.log().has_loss(from)), [true, true, false]);
    job.checkpoint(3, &[], true);
    job.log().prune(&[0, 3]).unwrap();

    assert_says(&job.warnings(0), &job.path("huge"), "are not undone: 1048576 more bytes would be above --undo-limit");
    assert_eq!(job.plan(0).unwrap().left, [job.path("huge")]);
    job.resume(0, &[]);
    assert_eq!([job.read("huge"), job.read("small")], ["new", "old"]);
}

#[test]
fn a_block_above_the_limit_is_a_loss() {
    let job = limited_job();
    let file = Living.open(&job.path("huge"), OFlags::RDWR).unwrap();
    assert!(!job.log().has_loss(0));
    Living.write_at(&file, b"new", BLOCK as u64 / 2).unwrap();
    assert_says(&job.warnings(0), &job.path("huge"), "are not undone");
}

#[test]
fn removing_a_huge_file_frees_its_space() {
    let job = limited_job();
    Living.unlink(&job.path("huge")).unwrap();
    assert!(walk(&job.root).iter().map(|(_, status)| status.len()).sum::<u64>() < job.config.allowance);
    assert_says(&job.warnings(0), &job.path("huge"), "are not undone");
}

#[test]
fn a_loss_matters_only_for_a_file_of_the_checkpoint_whatever_its_name() {
    let mut job = limited_job();
    Living.put(&job.path("scratch"), REWRITE, vec![2; BLOCK]).unwrap();
    Living.rename(&job.path("huge"), &job.path("renamed"), RenameFlags::empty()).unwrap();
    job.checkpoint(1, &[], true);
    Living.unlink(&job.path("scratch")).unwrap();
    assert_says(&job.warnings(1), &job.path("scratch"), "are not undone");
    assert_eq!(job.warnings(0), "");
    Living.unlink(&job.path("renamed")).unwrap();
    assert_says(&job.warnings(0), &job.path("renamed"), "are not undone");
}

#[test]
fn the_program_runs_on_without_its_log() {
    let job = limited_job();
    fs::remove_dir_all(&job.config.fence.directory).unwrap();
    Living.put(&job.path("small"), REWRITE, "new").unwrap();
    assert_eq!(job.read("small"), "new");
    assert!(!fs::exists(&job.config.fence.directory).unwrap() && job.log().has_loss(0));
    assert!(job.warnings(0).contains("the undo log of this checkpoint is incomplete"));
}

#[test]
fn a_damaged_copy_refuses_the_resume_and_a_damaged_claim_warns() {
    let job = limited_job();
    Living.put(&job.path("small"), REWRITE, "new").unwrap();
    let [copy] = &job.records(".data")[..] else { panic!("one file was copied") };
    let mut bytes = fs::read(copy).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(copy, bytes).unwrap();
    assert_says(&job.refusal(0), copy, "is damaged");
    fs::write(copy.with_extension(""), "torn").unwrap();
    assert!(job.warnings(0).contains("is incomplete"));
}

#[test]
fn the_log_does_not_grow_with_checkpoints_that_are_not_kept() {
    let mut job = limited_job();
    for number in 1..20 {
        Living.put(&job.path("small"), REWRITE, number.to_string()).unwrap();
        Living.put(&job.path("log"), APPEND, "line").unwrap();
        job.checkpoint(number, &[], true);
        job.log().prune(&[1, number]).unwrap();
    }
    assert_eq!(job.log().numbers().unwrap(), [1, 19]);
    job.resume(1, &[]);
    assert_eq!([job.read("small"), job.read("log")], ["1", "line"]);
}
