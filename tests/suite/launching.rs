//! Getting the library into the MPI program and its children, and the launches in which that cannot be done.

use crate::harness::*;
use crate::steps::{self, STOP_SOON, expect_finished, expect_refusal, finish_from, stop};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

on_both_mpis! {
    children_get_the_layer,
    children_get_the_layer_after_a_move_to_an_odd_path,
    a_child_is_an_mpi_job_of_its_own,
    a_script_may_change_ld_preload,
    a_script_may_clear_the_settings,
    a_static_wrapper_that_drops_the_library_is_refused,
    a_script_without_mpi_is_reported,
    a_part_without_stillpoint_is_refused,
    a_slow_part_is_waited_for,
    threads_open_sessions_at_once,
    sanitizers_are_refused_by_name,
    the_sanitizer_of_undefined_behaviour_runs,
    a_preloaded_thread_does_not_break_the_resume,
}

/// Builds `print_environment.c` without MPI, as `name` in the working directory.
fn build_tool(job: &Job, name: &str, flag: &str) {
    job.write("tool.c", fs::read(source("launching/print_environment.c")).unwrap());
    job.spawn(job.command("gcc").args(["-Wall", "-Werror", "tool.c", flag, "-o", name])).wait().expect_status(0);
}

fn with_children(mpi: Mpi) -> Job {
    let job = Job::new(mpi, "launching/children.c");
    build_tool(&job, "static_env", "-static");
    build_tool(&job, "sanitized_env", "-fsanitize=address");
    job
}

fn children_get_the_layer(mpi: Mpi) {
    with_children(mpi).through_windows();
}

fn children_get_the_layer_after_a_move_to_an_odd_path(mpi: Mpi) {
    let job = with_children(mpi);
    let mut running = job.start();
    let window = running.await_window();
    running.save(&window, Then::Stop);
    running.wait().expect_status(STOPPED);
    let odd = "a b:c$LIB";
    fs::rename(job.checkpoints(), job.path(odd)).unwrap();
    window.release();
    let mut running = job.start_with(&mut job.under_stillpoint(&["--dir", odd]));
    while let Some(window) = running.next_window() {
        window.release();
    }
    assert_eq!(running.wait().expect_status(0).resumed_from(), [1]);
}

/// `mpirun ... stillpoint run OPTIONS -- sh -c SCRIPT`
fn script(job: &Job, options: &[&str], script: &str) -> Command {
    let mut launch = job.mpirun();
    launch.args(["stillpoint", "run"]).args(options).args(["--", "sh", "-c", script]);
    launch
}

/// Stops the job, which must be `steps`, and resumes it to its end.
fn stop_and_finish(job: &Job, line: &str) {
    assert_eq!(job.spawn(&mut script(job, &STOP_SOON, line)).wait().expect_status(STOPPED).saved(), [1]);
    job.write("finish", "");
    assert_eq!(expect_finished(job, job.spawn(&mut script(job, &[], line)).wait()).resumed_from(), [1]);
}

fn a_child_is_an_mpi_job_of_its_own(mpi: Mpi) {
    let inner = Program::from("mpi_c/steps.c").build(&mpi);
    let job = Job::new(mpi, "launching/runs_command.c").ranks(1);
    job.install(inner);
    job.write("finish", "");
    let mpirun = job.mpirun();
    let options = Vec::from_iter(mpirun.get_args().map(|option| option.to_str().unwrap())).join(" ");
    let line = format!("env -i PATH=\"$PATH\" HOME=\"$HOME\" {} {options} steps", mpirun.get_program().display());
    let outcome = job.args([line]).run(&[]).expect_status(0).expect_stdout("finished");
    assert!(!outcome.stderr.contains("stillpoint"), "{outcome}");
}

fn a_script_may_change_ld_preload(mpi: Mpi) {
    for line in ["export LD_PRELOAD=libm.so.6; exec steps", "unset LD_PRELOAD; steps; exit $?"] {
        stop_and_finish(&steps::job(mpi.clone()), line);
    }
}

fn a_script_may_clear_the_settings(mpi: Mpi) {
    let line = "exec env $(env | sed -n 's/^\\(STILLPOINT_[A-Z_]*\\|LD_PRELOAD\\)=.*/-u \\1/p') steps";
    stop_and_finish(&steps::job(mpi), line);
}

fn a_static_wrapper_that_drops_the_library_is_refused(mpi: Mpi) {
    let job = steps::job(mpi);
    build_tool(&job, "dropping", "-static");
    let outcome = job.spawn(&mut script(&job, &[], "exec ./dropping steps")).wait();
    outcome.expect_failure().expect_stderr("steps uses MPI").expect_stderr("has dropped LD_PRELOAD");
    // One that only passes by does no harm.
    stop_and_finish(&job, "./dropping true; exec steps");
}

fn a_script_without_mpi_is_reported(mpi: Mpi) {
    let job = steps::job(mpi);
    job.spawn(&mut script(&job, &[], "true")).wait().expect_status(0).expect_stderr("without starting MPI");
}

#[test]
fn a_static_or_privileged_mpi_program_behind_a_script_is_refused() {
    let job = steps::job(Mpi::mpich());
    job.write(
        "built_in.c",
        "#include <unistd.h>\nint PMPI_Init(void) { return pause(); }\nint main(void) { return PMPI_Init(); }",
    );
    job.spawn(job.command("gcc").args(["built_in.c", "-static", "-o", "built_in"])).wait().expect_status(0);
    job.spawn(&mut script(&job, &[], "./built_in")).wait().expect_failure().expect_stderr("statically linked with MPI");

    if !rustix::process::geteuid().is_root() {
        return report_skip("only root can give a program to another group");
    }
    std::os::unix::fs::chown(&job.program()[0], None, Some(1)).unwrap();
    fs::set_permissions(&job.program()[0], Permissions::from_mode(0o2755)).unwrap();
    job.spawn(&mut script(&job, &[], "steps")).wait().expect_failure().expect_stderr("set-group-ID");
}

fn a_part_without_stillpoint_is_refused(mpi: Mpi) {
    let job = steps::job(mpi).ranks(1);
    for parts in ["stillpoint run steps : -np 2 steps", "steps : -np 2 stillpoint run steps"] {
        job.spawn(job.mpirun().args(parts.split(' '))).wait().expect_failure().expect_stderr("every part of an MPMD");
    }
}

fn a_slow_part_is_waited_for(mpi: Mpi) {
    let job = steps::job(mpi).ranks(1);
    let mut launch = job.under_stillpoint(&STOP_SOON);
    // Longer than the ranks wait for one that does not answer.
    launch.args([":", "-np", "1", "sh", "-c", "sleep 4; exec stillpoint run steps"]);
    assert_eq!(job.spawn(&mut launch).wait().expect_status(STOPPED).saved(), [1]);
}

fn threads_open_sessions_at_once(mpi: Mpi) {
    // The call that wins sets a rank's level, and MVAPICH hangs natively if the ranks' levels differ.
    let level_of_world = if mpi.is_mvapich() { "multiple" } else { "funneled" };
    for arguments in [&[][..], &[level_of_world]] {
        let job = Job::new(mpi.clone(), "launching/sessions_at_once.c").args(arguments).stops(1);
        let mut running = job.start();
        let Some(window) = running.next_window() else {
            return report_skip(running.wait().expect_status(77).stdout.trim());
        };
        running.save(&window, Then::Stop);
        running.wait().expect_status(STOPPED);
        window.release();
        let mut running = job.start();
        let window = running.await_window();
        running.save(&window, Then::Continue);
        assert_eq!(running.kill().resumed_from(), [1]);
        window.release();
        assert_eq!(job.start().wait().expect_status(0).resumed_from(), [2]);
    }
}

fn sanitizers_are_refused_by_name(mpi: Mpi) {
    let built_with = |flags: &str| Job::new(mpi.clone(), Program::from("mpi_c/steps.c").flags(flags.split(' ')));
    for (flags, name) in [
        ("-fsanitize=address", "AddressSanitizer"),
        ("-fsanitize=thread", "ThreadSanitizer"),
        ("-fsanitize=leak", "LeakSanitizer"),
        ("-fsanitize=address -static-libasan -s", "AddressSanitizer"),
        ("-fsanitize=thread -static-libtsan -s", "ThreadSanitizer"),
    ] {
        // Such a program crashes while it loads MVAPICH, with or without Stillpoint.
        if mpi.is_mvapich() && flags.contains("-static-libtsan") {
            continue;
        }
        let job = built_with(flags);
        expect_refusal(job.run(&[]), name);
        job.spawn(&mut script(&job, &[], "steps")).wait().expect_status(1).expect_stderr(name);
    }
}

fn the_sanitizer_of_undefined_behaviour_runs(mpi: Mpi) {
    let job = Job::new(mpi, Program::from("mpi_c/steps.c").flags(["-fsanitize=undefined"]));
    stop(&job);
    finish_from(&job, 1, &[]);
}

fn a_preloaded_thread_does_not_break_the_resume(mpi: Mpi) {
    let job = steps::job(mpi);
    job.write("ticking.c", fs::read(source("launching/ticking.c")).unwrap());
    job.spawn(job.command("gcc").args(["-shared", "-fPIC", "ticking.c", "-o", "ticking.so"])).wait().expect_status(0);
    let launch = |options: &[&str]| {
        let mut launch = job.mpirun();
        launch.args(["env", "LD_PRELOAD=./ticking.so", "stillpoint", "run"]).args(options).arg("steps");
        job.spawn(&mut launch).wait()
    };
    launch(&STOP_SOON).expect_status(STOPPED);
    assert_eq!(launch(&STOP_SOON).expect_status(STOPPED).resumed_from(), [1]);
    job.write("finish", "");
    assert_eq!(expect_finished(&job, launch(&[])).resumed_from(), [2]);
}

/// Only MPICH's interface has such destructors.
#[test]
fn a_destructor_waits_for_a_thread_of_the_program() {
    Job::new(Mpi::mpich(), "launching/destructor.c").through_windows();
}
