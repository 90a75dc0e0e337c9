//! Every collective, in every form, under way at a checkpoint.

use crate::harness::*;

on_both_mpis! {
    blocking_collectives = windows_on_four_ranks,
    nonblocking_collectives = windows_on_four_ranks,
    persistent_collectives = windows_on_four_ranks,
    freed_persistent_collectives = windows_on_four_ranks,
    persistent_churn = windows_on_four_ranks,
    in_place_collectives = windows_on_four_ranks,
    user_operation = windows_on_four_ranks,
}

/// Open MPI has no large-count calls.
#[test]
fn large_count_collectives() {
    for form in ["blocking", "nonblocking", "persistent"] {
        let program = Program::from(format!("mpi_c/{form}_collectives.c")).flags(["-DLARGE_COUNTS"]);
        Job::new(Mpi::mpich(), program).ranks(4).through_windows();
    }
}
