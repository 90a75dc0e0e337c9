//! A temporary file is written again from its copy. Any other is the undo log's to put back, and is only checked.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};

use rustix::fs::OFlags;
use stillpoint_undo::record::Harm;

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
fn a_temporary_file_is_rolled_back_and_what_it_held_is_kept() {
    for flags in [LOG, OFlags::WRONLY, OFlags::RDWR] {
        for later in ["abcdefgh", "abXdefgh", "aX", ""] {
            let job = Job::new();
            quiet(job.save(|| create(10, "table", flags, "abcdef")));
            job.write("table", later);
            quiet(job.resume(|| write(10, "!")));
            assert_eq!([job.read("table"), job.overwritten("table")], ["abcdef!", later]);
        }
    }
}

#[test]
fn a_changed_file_with_no_copy_is_refused_unless_the_undo_log_answers_for_it() {
    let mut job = Job::new().limit(5);
    warns(job.save(|| create(10, "table", OFlags::RDWR, "abcdef")), "has 6 bytes, above the roll-back limit of 5");
    for (later, problem) in [("ab", "has shrunk"), ("abcdefg", "has changed"), ("abXdef", "has changed")] {
        job.write("table", later);
        refused(job.resume(|| ()), problem);
    }
    job.prospect.left.insert(job.path("table"));
    quiet(job.resume(|| ()));
    job.prospect.restored = std::mem::take(&mut job.prospect.left);
    quiet(job.resume(|| ()));
    assert_eq!(job.read("table"), "abXdef");
}

#[test]
fn the_undo_log_learns_how_each_open_file_can_be_harmed() {
    let job = Job::new();
    job.write("input", "text");
    quiet(job.save(|| {
        open(10, "input", OFlags::RDONLY);
        let files = [(11, "log", LOG), (12, "table", OFlags::RDWR), (13, "stream", OFlags::RDWR), (14, "gone", LOG)];
        files.into_iter().for_each(|(number, name, flags)| create(number, name, flags, "text"));
        stillpoint_undo::record::note_stream(13, true);
        fs::remove_file("gone").unwrap();
        let held = Vec::from_iter(census(&[]).unwrap().held().into_iter().map(|it| (it.path, it.harm)));
        let wanted = [("log", Harm::None), ("table", Harm::Seen), ("stream", Harm::Unseen)];
        assert_eq!(held, wanted.map(|(name, harm)| (job.path(name), harm)));
    }));
}

#[test]
fn a_strangers_file_is_never_cut() {
    const OTHER: &str = "another run's log, and longer";
    for limit in WITH_AND_WITHOUT_COPY {
        for (flags, text) in [(LOG, "ours"), (OFlags::RDWR, "ours"), (LOG, "")] {
            let mut job = Job::new().limit(limit);
            job.prospect.lives.clear();
            job.save(|| create(10, "log", flags, text)).unwrap();
            job.write("log", OTHER);
            refused(job.resume(|| ()), "has changed since the checkpoint");
            fs::rename(job.path("log"), job.path("old")).unwrap();
            job.write("log", OTHER);
            refused(job.resume(|| ()), "has been replaced by another file");
            assert_eq!([job.read("old"), job.read("log")], [OTHER; 2]);
        }
    }
}

#[test]
fn one_refusal_leaves_every_file_alone() {
    let job = Job::new().limit(1);
    let files = [(10, "a", "1"), (11, "b", "too long")];
    job.save(|| files.into_iter().for_each(|(number, name, text)| create(number, name, LOG, text))).unwrap();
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
    quiet(job.resume(|| write(10, "two")));
    assert_eq!(job.read("part"), "one two");
}

#[test]
fn a_changed_input_is_refused_and_a_longer_one_is_not() {
    let mut job = Job::new();
    job.prospect.lives.clear();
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
    job.save(|| create(10, "log", LOG, "1\n")).unwrap();
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::copy(job.path("log"), elsewhere.path().join("log")).unwrap();
    fs::remove_dir_all(&job.working).unwrap();
    job.working = elsewhere.path().into();
    warns(job.resume(|| write(10, "2\n")), "is gone, so the job goes on in");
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
        assert!(job.overwritten("log") == then.clone() + &later && job.overwritten("table") == later);
        assert!(job.all_named(".").is_empty());
    }
}

#[test]
fn closed_entries_of_a_temporary_folder_are_made_again() {
    let job = Job::new();
    let [folder, file, link, gone] = ["own", "own/file", "own/link", "own/removed"].map(|name| job.path(name));
    let program = || {
        stillpoint_image::descriptors::note_inherited();
        fs::DirBuilder::new().mode(0o750).create(&folder).unwrap();
        fs::write(&file, "text").and_then(|()| std::os::unix::fs::symlink("file", &link)).unwrap();
        let mut saved = census(&[]).unwrap();
        assert_eq!(saved.add_temporary([&folder, &file, &link, &gone].into_iter().map(|it| &**it)).unwrap(), [&*gone]);
        job.store(saved)
    };
    quiet(job.fork(program).wait());
    let mode = folder.metadata().unwrap().mode();
    fs::remove_dir_all(&folder).unwrap();
    quiet(job.resume(|| ()));
    assert_eq!((job.read("own/link").as_str(), folder.metadata().unwrap().mode()), ("text", mode));
}
