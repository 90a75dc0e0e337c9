//! A file with several names is one file.

use std::fs;

use crate::calls::Process::{Doomed, Living};
use crate::calls::{APPEND, REWRITE};
use crate::job::{Job, assert_says, read};
use crate::tree::Tree;

fn job_with_names_a_and(other: &str) -> Job {
    let mut job = Job::new();
    job.write("a", "old");
    fs::hard_link(job.path("a"), job.path(other)).unwrap();
    job.start();
    job
}

#[test]
fn a_change_through_one_name_does_not_hide_that_through_another() {
    for has_checkpoint_between in [false, true] {
        let mut job = job_with_names_a_and("b");
        let tree = Tree::of(&job.launch);
        Living.put(&job.path("b"), APPEND, " more").unwrap();
        job.checkpoint(1, &[], has_checkpoint_between);
        Living.put(&job.path("a"), REWRITE, "new").unwrap();
        job.resume(0, &[]);
        Tree::of(&job.launch).assert_is(&tree);
    }
}

#[test]
fn a_name_that_the_job_never_used_is_found_within_the_fence() {
    let mut job = job_with_names_a_and("b");
    let tree = Tree::of(&job.launch);
    Living.put(&job.path("a"), REWRITE, "new").and_then(|()| Living.unlink(&job.path("a"))).unwrap();
    job.resume(0, &[]);
    Tree::of(&job.launch).assert_is(&tree);
}

#[test]
fn names_that_an_undo_has_made_anew_stay_one_file_if_it_is_run_again() {
    let mut job = job_with_names_a_and("b");
    let tree = Tree::of(&job.launch);
    Living.unlink(&job.path("a")).unwrap();
    job.checkpoint(1, &[], true);
    Living.unlink(&job.path("b")).unwrap();
    job.plan(0).unwrap().apply(&job.new_attic()).unwrap();
    // As after a kill while the log is cleared.
    fs::remove_dir_all(job.log().root().join("1")).unwrap();
    job.resume(0, &[]);
    Tree::of(&job.launch).assert_is(&tree);
}

#[test]
fn a_name_beyond_the_fence_is_warned_of() {
    let mut job = job_with_names_a_and("../b");
    Living.put(&job.path("a"), REWRITE, "new").and_then(|()| Living.unlink(&job.path("a"))).unwrap();
    assert_says(&job.warnings(0), &job.path("a"), "is put back, but not the hard links to it");
    job.resume(0, &[]);
    assert_eq!([job.read("a"), read(job.root.join("b"))], ["old", "new"]);
}

#[test]
fn a_removal_that_never_happened_leaves_no_link_to_write_through() {
    for has_checkpoint_between in [false, true] {
        let mut job = Job::new();
        job.write("a", "old");
        job.start();
        Doomed.unlink(&job.path("a")).unwrap_err();
        job.checkpoint(1, &[], has_checkpoint_between);
        Living.put(&job.path("a"), REWRITE, "new").unwrap();
        job.resume(0, &[]);
        assert_eq!(job.read("a"), "old");
    }
}

#[test]
fn a_removed_file_can_be_cut_through_a_descriptor() {
    let mut job = Job::new();
    job.write("a", "old");
    job.start();
    let file = Living.open(&job.path("a"), APPEND).unwrap();
    Living.unlink(&job.path("a")).and_then(|()| Living.set_length(&file, 0)).unwrap();
    job.resume(0, &[]);
    assert_eq!(job.read("a"), "old");
}
