//! The program cannot tell that it was stopped. These concern the process, so most run on one MPI.

use crate::harness::*;

on_both_mpis! { signals = same_process, descriptors, libraries_and_children }

fn job(mpi: Mpi, name: &str) -> Job {
    Job::new(mpi, format!("fidelity/{name}.c"))
}

fn same_process(mpi: Mpi, name: &str) {
    job(mpi, name).through_windows();
}

#[test]
fn threads() {
    job(Mpi::mpich(), "threads").stops(4).through_windows();
}

#[test]
fn registers() {
    same_process(Mpi::mpich(), "registers");
}

#[test]
fn blocked_system_calls() {
    job(Mpi::mpich(), "blocked_system_calls").stops(1).through_windows();
}

#[test]
fn ignored_signals() {
    job(Mpi::mpich(), "ignored_signals").stops(8).through_windows();
}

#[test]
fn memory_with_and_without_pie() {
    for (mpi, flags) in [(Mpi::mpich(), ["-fPIE", "-pie"]), (Mpi::openmpi(), ["-fno-PIE", "-no-pie"])] {
        Job::new(mpi, Program::from("fidelity/memory.c").flags(flags)).through_windows();
    }
}

fn descriptors(mpi: Mpi) {
    job(mpi, "descriptors").stdin("0\n1\n2\n3\n4\n5\n").through_windows();
}

fn libraries_and_children(mpi: Mpi) {
    let plugin = std::fs::read(Program::from("fidelity/plugin.c").flags(["-shared", "-fPIC"]).build(&mpi)).unwrap();
    let job = job(mpi, "libraries_and_children");
    for copy in 0..4 {
        job.write(format!("plugin{copy}.so"), &plugin);
    }
    job.through_windows();
}

#[test]
fn binding_follows_the_new_launcher() {
    let cpus = rustix::thread::sched_getaffinity(None).unwrap();
    let first = (0..).find(|&cpu| cpus.is_set(cpu)).unwrap();
    if cpus.count() < 2 {
        return report_skip("it takes two CPUs");
    }
    for (before, after, expected) in [(false, true, 1), (true, false, cpus.count())] {
        let job = job(Mpi::mpich(), "binding");
        let launch = |is_bound: bool| {
            let mut command = job.mpirun();
            command.args(is_bound.then(|| ["taskset".into(), "-c".into(), first.to_string()]).into_iter().flatten());
            job.start_with(command.args(["stillpoint", "run", "binding"]))
        };
        let mut running = launch(before);
        let window = running.await_window();
        running.checkpoint(&window, Then::Stop).expect_status(0);
        running.wait().expect_status(STOPPED);
        window.release();
        let outcome = launch(after).wait().expect_status(0).expect_stderr("resumed from checkpoint 1");
        assert_eq!(outcome.stdout.matches(&format!(": {expected}\n")).count(), 4, "{outcome}");
    }
}

#[test]
fn what_cannot_be_saved_is_named_at_the_checkpoint() {
    for (kind, reason) in
        [("child", "it is stopped"), ("static", "(ldconfig) cannot be saved"), ("socket", "127.0.0.1")]
    {
        let job = job(Mpi::mpich(), "unsaveable").args([kind]);
        let mut running = job.start();
        let window = running.await_window();
        running.checkpoint(&window, Then::Stop).expect_failure().expect_stderr("rank 1").expect_stderr(reason);
        window.release();
        let window = running.await_window();
        running.checkpoint(&window, Then::Stop).expect_status(0);
        let saved = running.wait().expect_status(STOPPED).saved();
        window.release();
        assert_eq!(job.start().wait().expect_status(0).resumed_from(), saved);
    }
}
