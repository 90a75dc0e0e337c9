//! After a crash files are as they were at the checkpoint, and no byte is destroyed on the way.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::OFlags;
use stillpoint_image::descriptors::{unwatch_file, watch_file};

use crate::job::*;

const LOG: OFlags = OFlags::WRONLY.union(OFlags::APPEND);
const WITH_AND_WITHOUT_COPY: [u64; 2] = [1 << 20, 0];

#[test]
fn a_clean_stop_and_resume_touches_nothing() {
    for limit in WITH_AND_WITHOUT_COPY {
        let job = Job::new().limit(limit);
        let files = [(10, "log", LOG), (11, "out", OFlags::WRONLY), (12, "table", OFlags::RDWR)];
        job.save(|| files.into_iter().for_each(|(number, name, flags)| create(number, name, flags, "text"))).unwrap();
        let stamps = || {
            ["log", "out", "table", "."]
                .map(|name| fs::metadata(job.path(name)).map(|file| (file.ctime(), file.ctime_nsec())).unwrap())
        };
        let before = stamps();
        quiet(job.resume(|| ()));
        assert_eq!(stamps(), before);
    }
}

#[test]
fn a_log_is_cut_and_the_rest_is_kept() {
    for (limit, flags) in WITH_AND_WITHOUT_COPY.into_iter().flat_map(|limit| [(limit, LOG), (limit, OFlags::WRONLY)]) {
        let job = Job::new().limit(limit);
        job.save_and_go_on(|| create(10, "log", flags, "1\n"), || write(10, "2\n3\n")).unwrap();
        warns(job.resume(|| write(10, "2\n")), "what came later is kept in");
        assert_eq!((job.read("log"), job.all_named("log.cut-")), ("1\n2\n".into(), vec!["2\n3\n".into()]));
    }
}

#[test]
fn a_file_updated_in_place_is_rolled_back() {
    for later in ["abXdefgh", "aX", ""] {
        let job = Job::new();
        quiet(job.save(|| create(10, "table", OFlags::RDWR, "abcdef")));
        job.write("table", later);
        job.resume(|| write(10, "!")).unwrap();
        assert_eq!([job.read("table"), job.all_named("table.").concat()], ["abcdef!", later]);
    }
}

#[test]
fn above_the_limit_both_the_checkpoint_and_the_resume_warn() {
    let job = Job::new().limit(5);
    let saved =
        job.save_and_go_on(|| create(10, "table", OFlags::RDWR, "abcdef"), || at(10).write_all_at(b"X", 2).unwrap());
    warns(saved, "has 6 bytes, above the roll-back limit of 5");
    warns(job.resume(|| ()), "changes inside it are not undone");
    assert_eq!(job.read("table"), "abXdef");
}

#[test]
fn a_file_that_is_no_longer_the_same_is_never_cut() {
    const OTHER: &str = "another run's log, and longer";
    for limit in WITH_AND_WITHOUT_COPY {
        for (flags, text) in [(LOG, "ours"), (OFlags::RDWR, "ours"), (LOG, "")] {
            let job = Job::new().limit(limit);
            job.save(|| create(10, "log", flags, text)).unwrap();
            fs::rename(job.path("log"), job.path("old")).unwrap();
            job.write("log", OTHER);
            refused(job.resume(|| ()), "has been replaced by another file");
            assert_eq!(job.read("log"), OTHER);
        }
        let job = Job::new().limit(limit);
        job.save(|| create(10, "log", LOG, "ours")).unwrap();
        for other in [OTHER, "us"] {
            job.write("log", other);
            let verdict = job.resume(|| ());
            assert!(verdict.is_err() || job.all_named("log.") == [other], "{verdict:?}");
        }
    }
}

#[test]
fn one_refusal_leaves_every_file_alone() {
    let job = Job::new().limit(0);
    job.save(|| [(10, "a"), (11, "b")].into_iter().for_each(|(number, name)| create(number, name, LOG, "1"))).unwrap();
    job.append("a", "2");
    fs::remove_file(job.path("b")).unwrap();
    refused(job.resume(|| ()), "/b, which the program had open or mapped, no longer exists");
    assert_eq!(job.read("a"), "12");
}

#[test]
fn a_file_that_the_program_later_deleted_comes_back() {
    let job = Job::new();
    quiet(job.save_and_go_on(|| create(10, "part", OFlags::WRONLY, "one "), || fs::remove_file("part").unwrap()));
    quiet(job.resume(|| write(10, "lost")));
    // The second crash finds another inode than the checkpoint knows.
    warns(job.resume(|| write(10, "two")), "is back as it was");
    assert_eq!(job.read("part"), "one two");
}

#[test]
fn a_changed_input_is_refused_and_a_longer_one_is_not() {
    let job = Job::new();
    job.write("in", "one ");
    quiet(job.save(|| open(10, "in", OFlags::RDONLY)));
    job.append("in", "two");
    quiet(job.resume(|| assert_eq!(read(10, 99), "one two")));
    job.write("in", "One two");
    refused(job.resume(|| ()), "has changed since the checkpoint");
}

/// Another host sees another device number, and a copy has another inode as well.
#[test]
fn a_file_is_known_again_on_another_device() {
    let mut job = Job::new().limit(0);
    job.save_and_go_on(|| create(10, "log", LOG, "1\n"), || write(10, "2\n")).unwrap();
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::copy(job.path("log"), elsewhere.path().join("log")).unwrap();
    fs::remove_dir_all(&job.working).unwrap();
    job.working = elsewhere.path().into();
    warns(job.resume(|| write(10, "2\n")), "is back as it was");
    assert_eq!(job.read("log"), "1\n2\n");
}

#[test]
fn ranks_roll_shared_files_back_at_once() {
    let (then, later) = ("a".repeat(900_000), "b".repeat(2_000_000));
    for _ in 0..5 {
        let job = Job::new();
        let files = [(10, "log", LOG), (11, "table", OFlags::RDWR), (12, "gone", OFlags::RDWR)];
        quiet(job.save(|| files.into_iter().for_each(|(number, name, flags)| create(number, name, flags, &then))));
        job.append("log", &later);
        job.write("table", &later);
        fs::remove_file(job.path("gone")).unwrap();
        let is_the_named_one = || assert_eq!(at(12).metadata().unwrap().ino(), fs::metadata("gone").unwrap().ino());
        for rank in [(); 8].map(|()| job.start_resume(is_the_named_one)) {
            rank.wait().unwrap();
        }
        assert!(files.iter().all(|(_, name, _)| job.read(name) == then));
        assert!(job.all_named("log.") == [later.as_str()] && job.all_named("table.").contains(&later));
        assert!(job.all_named(".").is_empty());
    }
}

#[test]
fn a_watched_file_is_rolled_back_until_it_is_unwatched() {
    let job = Job::new();
    ["held", "released"].into_iter().for_each(|name| job.write(name, "then"));
    quiet(job.save(|| {
        ["held", "held", "released", "missing"].map(Path::new).into_iter().for_each(watch_file);
        ["held", "released"].map(Path::new).into_iter().for_each(unwatch_file);
    }));
    ["held", "released"].into_iter().for_each(|name| job.write(name, "later"));
    warns(job.resume(|| ()), "held is back as it was");
    assert_eq!([job.read("held"), job.read("released")], ["then", "later"]);
}
