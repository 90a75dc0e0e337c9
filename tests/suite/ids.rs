//! Process and thread ids outlive a resume, and so does everything in which libc has recorded one.

use crate::harness::*;

on_both_mpis! {
    own_ids = twice_resumed,
    proc_records = twice_resumed,
    proc_paths = twice_resumed,
    held_locks = twice_resumed,
    awaited_locks = twice_resumed,
    busy_locks = twice_resumed,
    shared_locks = twice_resumed,
    libc_threads = twice_resumed,
    lookalikes = twice_resumed,
    children = twice_resumed,
    other_ranks = twice_resumed,
    own_executable,
    locks_of_libc,
}

fn job(mpi: Mpi, program: Program) -> Job {
    Job::new(mpi, program.flags(["-D_GNU_SOURCE", "-ldl", "-lrt", "-lanl", "-lutil"])).ranks(2)
}

fn twice_resumed(mpi: Mpi, name: &str) {
    job(mpi, format!("ids/{name}.c").into()).through_windows();
}

/// With a copy of `plugin.c` for each cycle, beside the program.
fn with_plugins(mpi: Mpi, name: &str) {
    let plugin = Program::from("ids/plugin.c").flags(["-shared", "-fPIC"]).build(&mpi);
    let job = job(mpi, Program::from(format!("ids/{name}.c")).flags(["-rdynamic"]));
    for cycle in 0..3 {
        job.install_as(&plugin, format!("plugin{cycle}.so"));
    }
    job.through_windows();
}

fn own_executable(mpi: Mpi) {
    with_plugins(mpi, "own_executable");
}

fn locks_of_libc(mpi: Mpi) {
    with_plugins(mpi, "locks_of_libc");
}
