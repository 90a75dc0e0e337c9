//! Getting the library into the MPI program and its children, and the launches in which that cannot be done.

use crate::harness::*;

on_both_mpis! {
    children_get_the_layer,
    children_get_the_layer_from_an_odd_path,
}

/// Builds `print_environment.c` without MPI, as `name` in the working directory.
fn build_tool(job: &Job, name: &str, flag: &str) {
    job.write("tool.c", std::fs::read(source("launching/print_environment.c")).unwrap());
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

fn children_get_the_layer_from_an_odd_path(mpi: Mpi) {
    let job = with_children(mpi);
    job.run(&["--dir", "a b:c$LIB"]).expect_status(0);
}
