//! Orders of collectives, frees and messages on which a drain could hang or cut wrongly.

use crate::harness::*;
use std::time::Duration;

on_both_mpis! {
    nbc_order = four_cycles,
    comm_free_order = four_cycles,
    comm_self = four_cycles,
    comm_create_group = four_cycles,
    threads_create_groups = windows,
    issend_ibarrier = four_cycles,
    freed_communicator = four_cycles,
    short_lived_pair,
    failed_gid_broadcast,
    blocking_test_of_a_duplication,
    behind_waits_by_source,
    behind_waits_by_wildcard,
    behind_polls_with_iprobe,
    behind_polls_with_test,
    behind_is_needed_in_create_group,
    behind_is_needed_in_intercomm_create,
    skewed_for_ever = four_cycles,
    computing_rank = windows,
    waiting_in_finalize,
    communicator_churn,
    #[ignore] soak_a_million_communicators,
}

fn regression(mpi: Mpi, name: &str) -> Job {
    Job::new(mpi, format!("mpi_c/{name}.c")).ranks(4).stops(4)
}

fn four_cycles(mpi: Mpi, name: &str) {
    regression(mpi, name).through_windows();
}

fn with_libmpi(mpi: Mpi, library: impl Into<Program>, name: &str) -> Job {
    let library = library.into().flags(["-shared", "-fPIC"]).build(&mpi);
    let job = regression(mpi, name);
    let library = job.install(library);
    job.env("STILLPOINT_LIBMPI", library)
}

fn short_lived_pair(mpi: Mpi) {
    let job = with_libmpi(mpi, "mpi_c/faulty_libmpi.c", "short_lived_pair");
    job.write("delay-gid", "");
    job.through_windows();
    assert!(job.path("gid-was-delayed").exists());
}

fn failed_gid_broadcast(mpi: Mpi) {
    with_libmpi(mpi, "mpi_c/faulty_libmpi.c", "failed_gid_broadcast").through_windows();
}

/// Rank 0 also serves the store.
fn blocking_test_of_a_duplication(mpi: Mpi) {
    for blocking in ["-DBLOCKING_RANK=0", "-DBLOCKING_RANK=1"] {
        let library = Program::from("mpi_c/blocking_libmpi.c").flags([blocking]);
        let job = with_libmpi(mpi.clone(), library, "comm_idup").stops(1);
        job.through_windows();
        assert!(job.path("test-has-blocked").exists());
    }
}

fn behind_waits_for_parked(mpi: Mpi, how: &str, needed_in: &str) {
    regression(mpi, "behind_waits_for_parked").args([how, needed_in]).through_windows();
}

fn behind_waits_by_source(mpi: Mpi) {
    behind_waits_for_parked(mpi, "source", "allreduce");
}

fn behind_waits_by_wildcard(mpi: Mpi) {
    behind_waits_for_parked(mpi, "wildcard", "allreduce");
}

fn behind_polls_with_iprobe(mpi: Mpi) {
    behind_waits_for_parked(mpi, "iprobe", "allreduce");
}

fn behind_polls_with_test(mpi: Mpi) {
    behind_waits_for_parked(mpi, "test", "allreduce");
}

fn behind_is_needed_in_create_group(mpi: Mpi) {
    behind_waits_for_parked(mpi, "source", "create_group");
}

fn behind_is_needed_in_intercomm_create(mpi: Mpi) {
    behind_waits_for_parked(mpi, "source", "intercomm_create");
}

fn waiting_in_finalize(mpi: Mpi) {
    let job = Job::new(mpi, "mpi_c/waiting_in_finalize.c").ranks(3);
    let mut running = job.start();
    let window = running.await_window();
    running.checkpoint(&window, Then::Continue).expect_status(0);
    for _ in 0..2 {
        running.checkpoint(&window, Then::Stop).expect_status(0);
        running.wait().expect_status(STOPPED);
        running = job.start();
        running.await_stderr("resumed from checkpoint");
    }
    window.release();
    running.wait().expect_status(0);
    assert_eq!(window.closed_by().len(), 3);
    assert!(window.closed_by().is_disjoint(&window.opened_by()));
}

/// On 2 ranks, because with more ranks than cores a cycle takes a millisecond, natively too.
fn churn(mpi: Mpi, cycles: u32) {
    let job = Job::new(mpi, "mpi_c/communicator_churn.c").args([cycles.to_string()]);
    job.time_limit(Duration::from_secs(600)).run(&[]).expect_status(0);
}

fn communicator_churn(mpi: Mpi) {
    churn(mpi, 50_000);
}

fn soak_a_million_communicators(mpi: Mpi) {
    churn(mpi, 1_000_000);
}
