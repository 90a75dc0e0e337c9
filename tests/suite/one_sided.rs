//! Windows of each kind, checkpointed inside open epochs. `hosts` moves them between hosts.

use crate::harness::*;

on_both_mpis! {
    create = epochs,
    allocate = epochs,
    shared = epochs,
    dynamic = epochs,
    contended_counter,
    window_objects = windows,
    shared_window = windows_on_four_ranks,
}

fn epochs(mpi: Mpi, kind: &str) {
    Job::new(mpi, "mpi_c/window_epochs.c").args([kind]).ranks(3).stops(1).through_windows();
}

fn contended_counter(mpi: Mpi) {
    for kind in ["create", "allocate"] {
        Job::new(mpi.clone(), "mpi_c/window_counter.c").args([kind]).through_windows();
    }
}
