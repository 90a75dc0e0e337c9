//! An undo does no harm to the work of others, and reaches no further than its fence.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::fs::RenameFlags;
use stillpoint_undo::record::{self, Config, Harm, Held};
use stillpoint_undo::{Notice, now};

use crate::calls::Process::Living;
use crate::calls::{APPEND, REWRITE};
use crate::job::{Job, assert_says, read};
use crate::tree::Tree;

fn crashed_job() -> Job {
    let mut job = Job::new();
    ["log", "table", "removed"].into_iter().for_each(|name| job.write(name, "old"));
    job.start();
    Living.put(&job.path("log"), APPEND, " ours").unwrap();
    ["table", "new"].into_iter().for_each(|name| Living.put(&job.path(name), REWRITE, "ours").unwrap());
    Living.unlink(&job.path("removed")).unwrap();
    Living.mkdir(&job.path("folder")).unwrap();
    Living.mkdir(&job.path("folder/inner")).unwrap();
    Living.put(&job.path("folder/inner/ours"), REWRITE, "ours").unwrap();
    job.die();
    job
}

#[test]
fn a_change_after_the_crash_refuses_the_resume_unless_it_is_forced() {
    for (name, place, kept) in [
        ("log", "cut-off/log", " theirs"),
        ("table", "cut-off/table", " theirs"),
        ("removed", "cut-off/removed", " theirs"),
        ("new", "removed/new", "old theirs"),
    ] {
        let mut job = crashed_job();
        job.write(name, "old theirs");
        let (tree, refusal) = (Tree::of(&job.root), job.refusal(0));
        assert_says(&refusal, &job.path(name), "was changed while the job was not running; pass --no-undo PATH");
        Tree::of(&job.root).assert_is(&tree);

        job.is_forced = true;
        assert_says(&job.warnings(0), &job.path(name), "was changed");
        assert_eq!(read(job.resume(0, &[]).join(place)), kept);
        assert_eq!(["log", "table", "removed"].map(|name| job.read(name)), ["old"; 3]);
    }
}

#[test]
fn a_file_that_is_no_longer_the_same_is_never_cut() {
    let mut job = crashed_job();
    fs::remove_file(job.path("log")).unwrap();
    assert_says(&job.refusal(0), &job.path("log"), "no longer exists");
    for other in ["another run's log", "o"] {
        job.write("log", other);
        assert_says(&job.refusal(0), &job.path("log"), "no longer begins as it did");
    }
    job.is_forced = true;
    assert_eq!(job.plan(0).unwrap().left, [job.path("log")]);
    job.resume(0, &[]);
    assert_eq!(job.read("log"), "o");
}

#[test]
fn no_undo_leaves_a_file_as_it_is() {
    let mut job = crashed_job();
    job.write("log", "theirs");
    job.config.fence.excluded = vec![job.path("log").into(), job.path("folder").into()];
    assert_eq!(job.warnings(0), "");
    job.resume(0, &[]);
    assert_eq!(["log", "folder/inner/ours", "table"].map(|name| job.read(name)), ["theirs", "ours", "old"]);

    Living.put(&job.path("log"), REWRITE, "unrecorded").unwrap();
    assert!(!job.log().has_changes(0));
}

#[test]
fn no_undo_keeps_a_file_from_being_moved_back() {
    let mut job = Job::new();
    job.write("old", "text");
    job.start();
    Living.rename(&job.path("old"), &job.path("new"), RenameFlags::empty()).unwrap();
    job.config.fence.excluded.push(job.path("new").into());
    assert_says(&job.refusal(0), &job.path("old"), "no longer exists");
}

#[test]
fn a_folder_with_someone_elses_entry_stays() {
    let mut job = crashed_job();
    job.write("folder/inner/theirs", "theirs");
    let warnings = job.warnings(0);
    assert_says(&warnings, &job.path("folder/inner"), "stays, since it holds");
    assert_eq!(warnings.lines().count(), 1);
    job.resume(0, &[]);
    assert_eq!(job.read("folder/inner/theirs"), "theirs");
    assert!(!job.path("folder/inner/ours").exists());
}

#[test]
fn a_mode_that_the_user_has_set_stays() {
    let mut job = Job::new();
    job.write("script", "text");
    job.start();
    Living.chmod(&job.path("script"), 0o700).unwrap();
    job.die();
    fs::set_permissions(job.path("script"), Permissions::from_mode(0o750)).unwrap();
    job.resume(0, &[]);
    assert_eq!(job.path("script").metadata().unwrap().mode() & 0o777, 0o750);
}

#[test]
fn a_file_that_another_job_writes_refuses_the_resume() {
    // Before Linux 6.6, a file in memory can bear no mark.
    let mut job = Job::in_folder(env!("CARGO_TARGET_TMPDIR").as_ref());
    let (results, theirs) = (job.path("results.csv"), job.root.join("other/jobs/theirs"));
    let other = Config { job: theirs.clone().into(), ..job.config.clone() };
    fs::create_dir_all(theirs).and_then(|()| other.log().create()).unwrap();
    record::configure(other);
    Living.put(&results, APPEND, "theirs\n").unwrap();
    job.start();
    job.checkpoint(1, &[], true);
    Living.put(&results, APPEND, "ours\n").unwrap();

    let words = format!("is also written by the job in {}", job.root.join("other").display());
    assert_says(&job.refusal(0), &results, &words);
    assert_eq!(job.plan(1).unwrap().describe().len(), 1, "the other job had ended by then");
    job.others_last_alive = Some(now());
    assert_says(&job.refusal(1), &results, &words);
}

#[test]
fn beyond_the_fence_only_a_file_that_was_open_is_undone() {
    let mut job = Job::new();
    let [closed, open, added] = ["closed", "open", "added"].map(|name| job.root.join(name));
    job.config.fence.added.push(added.clone().into());
    job.start();
    fs::write(&open, "old").unwrap();
    job.checkpoint(1, &[Held { path: open.clone(), harm: Harm::None }], true);
    [&closed, &open, &added].into_iter().for_each(|path| Living.put(path, APPEND, "new").unwrap());

    let mut told = Default::default();
    assert_eq!(job.log().new_notices(1, &mut told), [Notice::Outside(closed.clone())]);
    assert_eq!(job.log().new_notices(1, &mut told), []);
    assert!(!job.log().has_loss(1));
    assert_says(&job.warnings(1), &closed, "and others in its folder are not undone");
    job.resume(1, &[]);
    assert_eq!([read(closed), read(open)], ["new", "old"]);
    assert!(!added.exists());
}

#[test]
fn a_file_that_has_left_the_fence_is_not_fetched_back() {
    let mut job = Job::new();
    job.write("result", "old");
    job.start();
    let archived = job.root.join("archived");
    Living.rename(&job.path("result"), &archived, RenameFlags::empty()).unwrap();
    Living.put(&archived, REWRITE, "new").unwrap();
    job.resume(0, &[]);
    assert_eq!([job.read("result"), read(archived)], ["old", "new"]);
}
