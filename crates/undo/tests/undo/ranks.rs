//! Several processes change one file.

use std::fs;

use rustix::fs::{OFlags, RenameFlags};
use stillpoint_undo::record::{self, Change, Section};

use crate::calls::Process::Living;
use crate::calls::{APPEND, REWRITE, text};
use crate::job::Job;
use crate::tree::{BLOCK, Tree};

#[test]
fn the_first_claim_stands_and_one_copy_is_made() {
    let mut job = Job::new();
    job.write("a", "old");
    let tree = Tree::of(&job.launch);
    job.start();
    Living.put(&job.path("a"), APPEND, " more").unwrap();
    job.become_rank(1);
    Living.rename(&job.path("a"), &job.path("b"), RenameFlags::empty()).unwrap();
    for rank in 2..5 {
        job.become_rank(rank);
        Living.put(&job.path("b"), REWRITE, "new").unwrap();
    }
    assert_eq!(job.records(".data").len(), 1);
    job.resume(0, &[]);
    Tree::of(&job.launch).assert_is(&tree);
}

#[test]
fn a_rank_whose_removal_comes_second_leaves_the_file_in_the_log() {
    let mut job = Job::new();
    job.write("a", "old");
    job.start();
    let section = Section::enter().unwrap();
    section.before((libc::AT_FDCWD, &text(&job.path("a"))), Change::REMOVAL);
    job.become_rank(1);
    Living.unlink(&job.path("a")).unwrap();
    fs::remove_file(job.path("a")).unwrap_err();
    section.after_failure();
    drop(section);
    job.resume(0, &[]);
    assert_eq!(job.read("a"), "old");
}

#[test]
fn a_rank_goes_on_writing_a_large_file_that_another_has_removed() {
    let mut job = Job::new();
    job.write("large", vec![1; 2 * BLOCK]);
    let tree = Tree::of(&job.launch);
    job.start();
    let file = Living.open(&job.path("large"), OFlags::RDWR).unwrap();
    let writer = record::config().unwrap();
    job.become_rank(1);
    Living.unlink(&job.path("large")).unwrap();
    record::configure(writer);
    Living.write_at(&file, b"new", BLOCK as u64).unwrap();
    job.resume(0, &[]);
    Tree::of(&job.launch).assert_is(&tree);
}
