//! The launcher's descriptors are the new launcher's, unless the program has made them its own.

use std::fs;

use rustix::fs::OFlags;

use crate::job::*;

fn launched_by(launcher: fn()) -> Job {
    Job { launcher, ..Job::new() }
}

/// Each launch writes to a file of its own.
fn output_to_file() {
    let launch = (1..).find(|launch| !fs::exists(format!("out.{launch}")).unwrap()).unwrap();
    create(1, format!("out.{launch}"), OFlags::WRONLY, "");
}

#[test]
fn a_duplicate_of_stdout_follows_the_launcher_and_a_redirection_does_not() {
    let job = launched_by(output_to_file);
    quiet(job.save(|| {
        write(1, "first");
        duplicate(10, 1);
        duplicate(2, 1);
        create(1, "own", OFlags::WRONLY, "a");
        close(0);
    }));
    for (own, launchers) in [("b", "second"), ("c", "third")] {
        quiet(job.resume(|| {
            assert!(rustix::io::fcntl_getfd(&*at(0)).is_err());
            write(1, own);
            write(10, launchers);
            write(2, "!");
            quiet(job.checkpoint());
        }));
    }
    assert_eq!(["own", "out.1", "out.2", "out.3"].map(|name| job.read(name)), ["abc", "first", "second!", "third!"]);
}

#[test]
fn descriptors_in_the_way_move_and_their_variables_follow() {
    let job = Job::new();
    quiet(job.save(|| (10..13).for_each(|number| create(number, number.to_string(), OFlags::RDWR, "own"))));
    let resume = || {
        pipe(10, 11);
        let (mut keep, mut environment) = ([11], [c"PMI_FD=10".into(), c"PMI_RANK=10".into(), c"A=B_FD=10".into()]);
        let verdict = job.restore(&mut keep, &mut environment);
        let moved = environment[0].to_str().unwrap().strip_prefix("PMI_FD=").unwrap().parse().unwrap();
        write(keep[0], "hello");
        assert_eq!(read(moved, 9), "hello");
        assert_eq!(environment[1..], [c"PMI_RANK=10".to_owned(), c"A=B_FD=10".to_owned()]);
        assert!(link(10).ends_with("/10") && link(11).ends_with("/11"));
        verdict.and_then(|_| job.checkpoint())
    };
    quiet(job.fork(resume).wait());
}

/// Descriptor 20 stands for the launcher's end.
fn input_from_pipe() {
    pipe(0, 20);
    write(20, "one two three");
}

#[test]
fn input_that_was_never_read_is_the_new_launchers() {
    let job = launched_by(input_from_pipe);
    quiet(job.save(|| ()));
    quiet(job.resume(|| {
        write(20, " four");
        assert_eq!(read(0, 99), "one two three four");
    }));
}

#[test]
fn complete_input_goes_on_where_it_was() {
    let job = launched_by(input_from_pipe);
    quiet(job.save(|| {
        close(20);
        read(0, 4);
    }));
    quiet(job.resume(|| {
        assert_eq!(read(0, 4), "two ");
        quiet(job.checkpoint());
    }));
    quiet(job.resume(|| assert_eq!([read(0, 99), read(0, 99)], ["three", ""])));
}

#[test]
fn input_that_is_being_read_and_is_not_complete_is_refused() {
    let job = launched_by(input_from_pipe);
    refused(job.save(|| drop(read(0, 99))), "the program is reading standard input");
    quiet(job.save(|| ()));
    quiet(job.resume(|| {
        read(0, 1);
        refused(job.checkpoint(), "the program is reading standard input");
    }));
}

#[test]
fn input_from_a_file_goes_on_where_it_was() {
    let job = launched_by(|| open(0, "in", OFlags::RDONLY));
    job.write("in", "one two");
    quiet(job.save(|| drop(read(0, 4))));
    quiet(job.resume(|| assert_eq!(read(0, 99), "two")));
}

#[test]
fn input_through_dev_fd_goes_on_where_it_was() {
    let job = launched_by(|| {
        pipe(63, 20);
        write(20, "one two");
        close(20);
    });
    quiet(job.save(|| {
        open(10, "/dev/fd/63", OFlags::RDONLY);
        read(10, 4);
    }));
    quiet(job.resume(|| assert_eq!(read(10, 99), "two")));
}
