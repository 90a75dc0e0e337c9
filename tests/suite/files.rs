//! Files that are open through MPI-IO.

use crate::harness::*;

on_both_mpis! {
    file_views = windows,
    file_modes = windows,
    overlapping_file_collectives = windows,
    rolled_back_after_a_crash,
}

fn rolled_back_after_a_crash(mpi: Mpi) {
    let job = Job::new(mpi, "mpi_c/file_update.c");
    let mut running = job.start();
    let first = running.await_window();
    running.checkpoint(&first, Then::Continue).expect_status(0);
    first.release();
    let second = running.await_window();
    running.signal_ranks(Signal::KILL);
    running.finish_killed();
    assert_eq!(job.read("counts"), "\x02\0\0\0\x02\0\0\0");

    second.release();
    let mut running = job.start();
    running.await_window().release();
    running.wait().expect_status(0).expect_stderr("resumed from checkpoint 1");
    assert_eq!(job.read("counts"), "\x03\0\0\0\x03\0\0\0");
}
