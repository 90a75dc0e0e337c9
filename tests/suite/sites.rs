//! What hosts at real sites have: name services, mixed CPUs, other kernels and their settings.

use crate::harness::*;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

fn is_root() -> bool {
    if !geteuid().is_root() {
        report_skip("another host or group needs root");
    }
    geteuid().is_root()
}

fn can_make_hosts() -> bool {
    let has_namespaces = || Command::new("unshare").args(["--mount", "true"]).status().unwrap().success();
    is_root()
        && (has_namespaces() || {
            report_skip("mount namespaces are not allowed");
            false
        })
}

/// A launch on a `sites/host` with these options.
fn on_host(job: &Job, options: &[&str]) -> Command {
    let (launch, mut host) = (job.under_stillpoint(&[]), Command::new(source("sites/host")));
    host.args(options).arg("--").arg(launch.get_program()).args(launch.get_args());
    host.envs(launch.get_envs().filter_map(|(name, value)| Some((name, value?)))).env_remove("LD_LIBRARY_PATH");
    host.current_dir(job.path(""));
    host
}

/// A folder that is laid out like `/usr`.
pub fn daemons() -> String {
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/sites");
    let fetched = Command::new(source("sites/fetch-daemons")).arg(cache).output().unwrap();
    assert!(fetched.status.success(), "{fetched:?}");
    str::from_utf8(&fetched.stdout).unwrap().trim_end().into()
}

fn with_daemon(job: &Job, option: &str, name: &str) -> Command {
    on_host(job, &["--daemons", &daemons(), option, name])
}

/// Stops each launch but the last in its first window. Returns what the program printed.
#[track_caller]
fn through_launches(job: &Job, launches: &mut [Command]) -> String {
    let (mut history, last) = (Outcome::default(), launches.len() - 1);
    for (index, launch) in launches.iter_mut().enumerate() {
        let mut running = job.start_with(launch);
        let window = (index < last).then(|| running.await_window());
        window.iter().for_each(|window| running.save(window, Then::Stop));
        let outcome = running.wait().expect_status(if index < last { STOPPED } else { 0 });
        assert!(outcome.resumed_from() == Vec::from_iter(history.saved().pop()), "{outcome}");
        history.append(&outcome);
        window.iter().for_each(Window::release);
    }
    history.stdout
}

/// Each host gives another answer, so an old cache would show.
fn each_host_is_asked(daemon: &str, caches: &str) {
    if can_make_hosts() {
        let job = Job::new(Mpi::mpich(), "sites/look_up.c").ranks(1).args([caches]);
        let mut launches = ["first", "second", "third", "fourth"].map(|name| with_daemon(&job, daemon, name));
        let expected = ["first\n", "second\n", "fourth\n"].map(|answer| answer.repeat(3)).concat();
        assert_eq!(through_launches(&job, &mut launches), expected);
    }
}

#[test]
fn each_hosts_nscd_is_asked() {
    each_host_is_asked("--nscd", "/var/cache/nscd/");
}

#[test]
fn each_hosts_sssd_is_asked() {
    each_host_is_asked("--sssd", "/var/lib/sss/mc/");
}

#[test]
fn a_request_that_sssd_had_not_answered_goes_to_the_next_host() {
    if can_make_hosts() {
        let job = Job::new(Mpi::mpich(), "sites/slow_look_up.c").ranks(1).stops(0);
        let mut launches = [with_daemon(&job, "--stalled-sssd", "first"), with_daemon(&job, "--sssd", "second")];
        assert_eq!(through_launches(&job, &mut launches), "second\n");
    }
}

/// The group is the one entry that can differ between two launches on one machine.
#[test]
fn the_auxiliary_vector_is_the_new_launchs() {
    if is_root() {
        let job = Job::new(Mpi::mpich(), "sites/auxiliary_vector.c").ranks(1).stops(0);
        let mut launches = [job.under_stillpoint(&[]), job.under_stillpoint(&[])];
        launches[1].gid(5000);
        assert_eq!(through_launches(&job, &mut launches), "group 5000\n");
    }
}

#[test]
fn a_job_is_held_to_a_level_of_cpu() {
    let job = Job::new(Mpi::mpich(), "sites/chosen_code.c").ranks(1).stops(0);
    let mut launches = [job.under_stillpoint(&["--cpu", "x86-64-v2"]), job.under_stillpoint(&[])];
    assert_eq!(through_launches(&job, &mut launches), "glibc uses SSE\n");
    job.run(&["--cpu", "nehalem"]).expect_failure().expect_stderr("expected x86-64-v2, x86-64-v3 or x86-64-v4");
}

#[test]
fn numpy_is_held_too() {
    let script = "from mpi4py import MPI; import numpy; print(numpy.core._multiarray_umath.__cpu_features__['AVX2'])";
    let job = Job::installed(Mpi::debian(Abi::OpenMpi), "/usr/bin/python3").ranks(1).args(["-c", script]);
    assert_eq!(job.run(&[]).expect_status(0).stdout == "True\n", is_x86_feature_detected!("avx2"));
    job.run(&["--cpu", "x86-64-v2"]).expect_status(0).expect_stdout("False");
}

#[test]
fn a_sites_memory_hooks_for_ucx_do_no_harm() {
    let job = Job::new(Mpi::mpich(), "hosts/steady.c").stops(1).killed(false);
    job.env("UCX_MEM_EVENTS", "yes").env("UCX_MEM_MMAP_HOOK_MODE", "bistro").through_windows();
}

fn writer(mode: &str) -> Job {
    Job::new(Mpi::mpich(), "sites/writer.c").ranks(1).stops(0).args([mode]).options(["--write", "background"])
}

/// What `writer.c` says of one checkpoint, on a host that shows this.
#[track_caller]
fn expect_writer(mode: &str, shown: &str, expected: &str) {
    expect_of(writer(mode), &["--show", shown], expected);
}

#[track_caller]
fn expect_of(job: Job, host: &[&str], expected: &str) {
    let mut running = job.start_with(&mut on_host(&job, host));
    let Some(window) = running.next_window() else {
        return report_skip(running.wait().expect_status(SKIPPED).stdout.trim());
    };
    running.save(&window, Then::Continue);
    window.release();
    running.wait().expect_status(0).expect_stdout(expected);
}

#[test]
fn no_writer_is_forked_where_memory_is_not_overcommitted() {
    if can_make_hosts() {
        expect_writer("", "/proc/sys/vm/overcommit_memory=0", "forked");
        expect_writer("", "/proc/sys/vm/overcommit_memory=2", "waited");
    }
}

#[test]
fn no_writer_is_forked_past_the_memory_that_slurm_has_granted() {
    if can_make_hosts() {
        let no_groups = "/sys/fs/cgroup";
        for (mebibytes, expected) in [("1000000", "forked"), ("40", "waited")] {
            expect_of(writer("").env("SLURM_MEM_PER_NODE", mebibytes), &["--hide", no_groups], expected);
        }
    }
}

#[test]
fn no_writer_is_forked_from_pinned_pages_before_linux_5_12() {
    if can_make_hosts() {
        expect_writer("pinned", "/proc/sys/kernel/osrelease=5.11.22", "waited");
        expect_writer("pinned", "/proc/sys/kernel/osrelease=5.12.0", "forked");
        expect_writer("", "/proc/sys/kernel/osrelease=5.11.22", "forked");
    }
}

fn child_of(rank: Pid) -> Option<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", rank.as_raw_pid())).ok()?;
    let mut lists = threads.flatten().filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.find_map(|list| Pid::from_raw(list.trim().parse().ok()?))
}

#[test]
fn a_killed_writer_has_no_successor() {
    let job = writer("large").stops(1);
    let mut running = job.start();
    let window = running.await_window();
    let (rank, is_over) = (running.rank_pids()[0], std::sync::Arc::new(AtomicBool::new(false)));
    let killer = std::thread::spawn({
        let is_over = is_over.clone();
        move || {
            while !is_over.load(Ordering::Relaxed) {
                match child_of(rank) {
                    Some(writer) => return kill_process(writer, Signal::KILL).unwrap(),
                    None => std::thread::sleep(Duration::from_millis(1)),
                }
            }
        }
    });
    let request = running.checkpoint(&window, Then::Continue);
    is_over.store(true, Ordering::Relaxed);
    killer.join().unwrap();
    request.expect_failure().expect_stderr("was killed");
    window.release();

    let window = running.await_window();
    running.save(&window, Then::Continue);
    window.release();
    let outcome = running.wait().expect_status(0);
    assert!(outcome.stdout.ends_with("waited\n"), "{outcome}");
}

/// Runs a script of `tests/cluster` on a Haswell and this CPU, with a program of `tests/sites`.
fn in_cluster(second_cpu: &str, program: &str, script: &[&str]) -> Outcome {
    crate::cluster::in_cluster(&["--cpu1", second_cpu], &format!("sites/{program}.c"), script, 1200)
}

#[test]
#[ignore]
fn soak_a_job_moves_between_a_nehalem_and_a_haswell() {
    in_cluster("Nehalem", "chosen_code", &["cpus.sh"]).expect_stdout("passed: a level above");
}

/// The loader then saves registers with `xsave`, in room that is too small for a Haswell's, as a Haswell's is for AVX-512.
#[test]
#[ignore]
fn soak_the_loader_gets_room_for_wider_registers() {
    in_cluster("Nehalem,+xsave", "chosen_code", &["cpus.sh", "newer"]).expect_stdout("passed: to a newer CPU");
}

#[test]
#[ignore]
fn soak_verbs_opened_after_mpi_init_are_the_engines() {
    in_cluster("Nehalem", "late_window", &["late-verbs.sh"]).expect_stdout("passed: event descriptors");
}
