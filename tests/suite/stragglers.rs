//! Checkpoints while a rank stays out of MPI, and the others wait for it in a collective.

use crate::harness::*;
use std::time::Duration;

on_both_mpis! {
    blocking_collectives,
    blocking_collectives_are_resumed,
    nonblocking_collectives,
    between_two_groups,
    constructors,
    far_behind,
    far_behind_with_threads,
    untidy_habits,
    #[ignore] soak_every_blocking_variant,
    #[ignore] soak_every_blocking_variant_between_groups,
    #[ignore] soak_every_nonblocking_variant,
}

/// The stragglers move only once the checkpoint is over, so one that waited for them would fail.
fn with_stand_ins(mpi: &Mpi, program: &str, arguments: &[&str], is_resumed: bool) {
    let job = Job::new(mpi.clone(), format!("mpi_c/{program}.c")).args(arguments).ranks(4).stops(is_resumed.into());
    // MPICH's ch3 fails natively if the first large messages of two ranks are many and cross.
    let job = job.env("MPIR_CVAR_NEMESIS_SHM_EAGER_MAX_SZ", "1073741824");
    let outcome = job.options(["--drain-timeout", "20s"]).time_limit(Duration::from_secs(900)).through_windows();
    assert!(outcome.stderr.contains("stood in for") || outcome.saved().is_empty(), "{outcome}");
}

fn blocking_collectives(mpi: Mpi) {
    with_stand_ins(&mpi, "stragglers", &["blocking", "intra", "23"], false);
}

fn blocking_collectives_are_resumed(mpi: Mpi) {
    with_stand_ins(&mpi, "stragglers", &["blocking", "intra", "127"], true);
}

fn nonblocking_collectives(mpi: Mpi) {
    with_stand_ins(&mpi, "stragglers", &["nonblocking", "intra", "7"], true);
}

fn between_two_groups(mpi: Mpi) {
    with_stand_ins(&mpi, "stragglers", &["nonblocking", "inter", "7"], true);
    // The second is `MPI_Scatterv` from a straggler.
    with_stand_ins(&mpi, "stragglers", &["blocking", "inter", "121"], false);
}

fn constructors(mpi: Mpi) {
    with_stand_ins(&mpi, "stragglers_in_constructors", &[if mpi.abi == Abi::Mpich { "0" } else { "1" }], true);
}

fn far_behind(mpi: Mpi) {
    with_stand_ins(&mpi, "stragglers_far_behind", &[], true);
}

fn far_behind_with_threads(mpi: Mpi) {
    with_stand_ins(&mpi, "stragglers_far_behind", &["multiple"], false);
}

fn untidy_habits(mpi: Mpi) {
    with_stand_ins(&mpi, "stragglers_untidy", &[], true);
}

fn soak_every_blocking_variant(mpi: Mpi) {
    with_stand_ins(&mpi, "stragglers", &["blocking", "intra", "1"], false);
}

fn soak_every_blocking_variant_between_groups(mpi: Mpi) {
    with_stand_ins(&mpi, "stragglers", &["blocking", "inter", "1"], false);
}

fn soak_every_nonblocking_variant(mpi: Mpi) {
    for groups in ["intra", "inter"] {
        with_stand_ins(&mpi, "stragglers", &["nonblocking", groups, "1"], true);
    }
}
