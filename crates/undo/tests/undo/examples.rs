//! What a resume does with the habits of programs, and where it keeps what it takes away.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;

use rustix::fs::{OFlags, RenameFlags};
use stillpoint_undo::record::{self, Harm, Held};

use crate::calls::Process::Living;
use crate::calls::{APPEND, REWRITE, text};
use crate::job::{Job, read};
use crate::kill;
use crate::tree::{BLOCK, Tree, walk};

#[test]
fn a_clean_stop_and_resume_touches_nothing() {
    let mut job = Job::new();
    job.start();
    let held = [("log", Harm::None), ("table", Harm::Seen)].map(|(name, harm)| Held { path: job.path(name), harm });
    held.iter().for_each(|file| Living.put(&file.path, REWRITE, "text").unwrap());
    job.checkpoint(1, &held, true);
    job.die();
    assert!(job.plan(1).unwrap().is_empty());
    assert!(!job.resume(1, &held).exists());
}

#[test]
fn the_attic_keeps_what_is_taken_away() {
    let mut job = Job::new();
    ["log", "table", "removed"].into_iter().for_each(|name| job.write(name, "old"));
    job.start();
    job.checkpoint(1, &[], true);
    assert!(!job.log().has_changes(1));
    Living.put(&job.path("log"), APPEND, " end").unwrap();
    Living.put(&job.path("table"), REWRITE, "other").unwrap();
    Living.unlink(&job.path("removed")).unwrap();
    Living.mkdir(&job.path("step")).unwrap();
    Living.put(&job.path("step/new"), REWRITE, "new").unwrap();
    assert!(job.log().has_changes(1));

    let lines = job.plan(1).unwrap().describe().join(", ").replace(&format!("{}/", job.launch.display()), "");
    assert_eq!(
        lines,
        "cut log to 3 bytes, make removed again, take away step, take away step/new, put back the old table"
    );
    let attic = job.resume(1, &[]);
    assert_eq!(["log", "table", "removed"].map(|name| job.read(name)), ["old"; 3]);
    assert_eq!(walk(&job.launch).len(), 3);
    job.checkpoint(2, &[], true);
    job.log().prune(&[2]).unwrap();
    let kept = ["cut-off/log", "overwritten/table", "removed/step/new"].map(|name| read(attic.join(name)));
    assert_eq!(kept, [" end", "other", "new"]);
}

#[test]
fn a_small_open_log_comes_back_if_it_is_removed_during_a_stop() {
    let mut job = Job::new();
    job.write("log", "1\n");
    job.start();
    job.checkpoint(1, &[Held { path: job.path("log"), harm: Harm::None }], true);
    job.die();
    fs::remove_file(job.path("log")).unwrap();
    job.resume(1, &[]);
    assert_eq!(job.read("log"), "1\n");
}

/// Says more when it is not root who runs it.
#[test]
fn what_the_job_has_made_read_only_is_undone() {
    let mut job = Job::new();
    fs::create_dir(job.path("old")).unwrap();
    ["old/log", "old/table"].into_iter().for_each(|name| job.write(name, "old"));
    let tree = Tree::of(&job.launch);
    job.start();
    Living.mkdir(&job.path("new")).unwrap();
    for (name, flags) in [("old/log", APPEND), ("old/table", REWRITE), ("old/result", REWRITE), ("new/result", REWRITE)]
    {
        Living.put(&job.path(name), flags, "new").and_then(|()| Living.chmod(&job.path(name), 0o400)).unwrap();
    }
    ["old", "new"].into_iter().for_each(|name| Living.chmod(&job.path(name), 0o500).unwrap());
    job.resume(0, &[]);
    Tree::of(&job.launch).assert_is(&tree);
}

#[test]
fn an_undo_can_be_killed_at_each_of_its_calls() {
    let is_killed = |&call: &usize| {
        let mut job = Job::new();
        fs::create_dir(job.path("folder")).unwrap();
        ["a", "b", "c", "folder/d"].into_iter().for_each(|name| job.write(name, name));
        let tree = Tree::of(&job.launch);
        job.start();
        Living.rename(&job.path("a"), &job.path("b"), RenameFlags::EXCHANGE).unwrap();
        Living.put(&job.path("a"), APPEND, "more").unwrap();
        job.checkpoint(1, &[], true);
        Living.put(&job.path("c"), REWRITE, "other").unwrap();
        Living.rename(&job.path("folder"), &job.path("moved"), RenameFlags::empty()).unwrap();
        Living.put(&job.path("folder"), REWRITE, "a file").unwrap();

        let (plan, attic) = (job.plan(0).unwrap(), job.new_attic());
        let is_killed = kill::at_call(call, || {
            plan.apply(&attic).unwrap();
            job.log().restart(0).unwrap();
        });
        let attics = [attic.root, job.resume(0, &[])];
        Tree::of(&job.launch).assert_is(&tree);
        for (name, bytes) in [("cut-off/a", "more"), ("overwritten/c", "other"), ("removed/folder", "a file")] {
            let has_it = attics.iter().any(|attic| fs::read(attic.join(name)).is_ok_and(|it| it == bytes.as_bytes()));
            assert!(has_it, "{name} is destroyed by a kill at call {call}");
        }
        is_killed
    };
    assert!((0..).take_while(is_killed).count() > 50);
}

#[test]
fn of_a_large_file_only_the_overwritten_blocks_are_kept() {
    let mut job = Job::new();
    job.write("large", vec![1; 3 * BLOCK + 5]);
    let tree = Tree::of(&job.launch);
    job.start();
    let file = Living.open(&job.path("large"), OFlags::RDWR).unwrap();
    for offset in [BLOCK + 7, BLOCK + 9, 3 * BLOCK + 3] {
        Living.write_at(&file, b"other", offset as u64).unwrap();
    }
    assert_eq!(
        [".data", "block-0", "block-1", "block-2", "block-3"].map(|end| job.records(end).len()),
        [0, 0, 1, 0, 1]
    );
    job.resume(0, &[]);
    Tree::of(&job.launch).assert_is(&tree);
}

#[test]
fn a_large_file_is_kept_whole_before_it_is_mapped() {
    let mut job = Job::new();
    job.write("large", vec![1; 2 * BLOCK]);
    let tree = Tree::of(&job.launch);
    job.start();
    let file = Living.open(&job.path("large"), OFlags::RDWR).unwrap();
    Living.write_at(&file, b"seen", 9).unwrap();
    record::with_unseen_writes(|| (file.as_raw_fd(), 0));
    file.write_all_at(b"unseen", BLOCK as u64).unwrap();
    job.resume(0, &[]);
    Tree::of(&job.launch).assert_is(&tree);
}

#[test]
fn an_unchanged_file_is_not_copied_again() {
    let mut job = Job::new();
    job.write("table", "text");
    job.start();
    let held = [Held { path: job.path("table"), harm: Harm::Unseen }];
    (1..4).for_each(|number| job.checkpoint(number, &held, true));
    assert_eq!(Vec::from_iter(job.records(".data").iter().map(|copy| copy.metadata().unwrap().nlink())), [3; 3]);
}

#[test]
fn a_copy_of_the_job_goes_on_in_the_copy() {
    let mut job = Job::new();
    ["log", "table", "old"].into_iter().for_each(|name| job.write(name, name));
    let at_start = Tree::of(&job.launch);
    job.start();
    Living.put(&job.path("log"), APPEND, " end").unwrap();
    Living.put(&job.path("table"), REWRITE, "other").unwrap();
    Living.rename(&job.path("old"), &job.path("new"), RenameFlags::empty()).unwrap();
    job.die();

    let (original, copy, at_crash) = (job.launch.clone(), job.root.join("copy"), Tree::of(&job.launch));
    assert!(Command::new("cp").arg("-a").args([&original, &copy]).status().unwrap().success());
    job.config.relocation = job.config.relocation.then(&[&original], &copy);
    (job.config.fence.launch, job.launch) = (copy.clone().into(), copy.clone());
    job.resume(0, &[]);
    Tree::of(&copy).assert_is(&at_start);
    Tree::of(&original).assert_is(&at_crash);

    let held_path = text(&original.join("log"));
    let redirected = record::redirect(|| Some((libc::AT_FDCWD, &held_path)), true);
    assert_eq!(redirected, Some(text(&copy.join("log"))));
}

#[test]
fn creations_whose_records_a_power_cut_has_taken_are_undone() {
    let mut job = Job::new();
    job.write("input", "old");
    let tree = Tree::of(&job.launch);
    job.start();
    (0..30).for_each(|index| Living.put(&job.path(&index.to_string()), REWRITE, "new").unwrap());
    Living.mkdir(&job.path("folder")).unwrap();
    Living.put(&job.path("folder/inner"), REWRITE, "new").unwrap();
    job.die();

    let unsynced = walk(&job.log().root()).into_iter().filter(|(path, _)| path.to_str().unwrap().contains("/created-"));
    let [(creations, _)] = &Vec::from_iter(unsynced)[..] else { panic!("one file holds them all") };
    File::create(creations).unwrap();
    // The listing is to be that of another boot.
    let [listing] = &job.records(".listing")[..] else { panic!("a new folder needs no listing") };
    let (mut bytes, boot) = (fs::read(listing).unwrap(), stillpoint_undo::boot_id());
    let place = bytes.windows(boot.len()).position(|it| it == boot.as_bytes()).unwrap();
    bytes[place] = b'x';
    let (body, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = xxhash_rust::xxh3::xxh3_64(body).to_le_bytes();
    fs::write(listing, bytes).unwrap();
    job.has_ended_in_sight = false;

    job.write("note", "a stranger's");
    job.resume(0, &[]);
    fs::remove_file(job.path("note")).unwrap();
    Tree::of(&job.launch).assert_is(&tree);
}
