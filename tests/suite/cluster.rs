//! What needs hosts with kernels and CPUs of their own: the emulated cluster of `tests/cluster`.

use crate::harness::*;
use std::process::Command;
use std::time::Duration;

/// Two models with the same features, so that each can take the other's ranks.
const TWINS: [&str; 4] = ["--cpu0", "Nehalem", "--cpu1", "Westmere,-aes,-pclmulqdq"];

/// Runs a script of `tests/cluster` there. It finds `program` as NAME.mpich and NAME.openmpi.
pub fn in_cluster(options: &[&str], program: &str, script: &[&str], time_limit: u64) -> Outcome {
    // The kernel may have to be fetched first.
    let job = Job::installed(Mpi::debian(Abi::Mpich), "true").time_limit(Duration::from_secs(time_limit + 300));
    for mpi in [Abi::Mpich, Abi::OpenMpi].map(Mpi::debian) {
        let built = Program::from(program).build(&mpi);
        job.install_as(&built, built.with_extension(mpi.name()).file_name().unwrap());
    }
    for name in ["jobs.sh", script[0]] {
        job.install(source("cluster").join(name));
    }
    if script[0] == "site.sh" {
        let parts = ["sites/host", "apps/lammps/in.paced", "../docs/schedulers.md", &format!("cluster/{}", script[1])];
        parts.into_iter().for_each(|part| _ = job.install(source(part)));
        let copied =
            Command::new("cp").arg("-a").arg(crate::sites::daemons()).arg(job.folder().join("daemons")).status();
        assert!(copied.unwrap().success());
    }
    let mut run = Command::new(source("cluster/run"));
    run.env("CLUSTER_CACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/cluster"));
    run.args(options).args(["--time-limit", &time_limit.to_string()]).arg(job.folder());
    job.spawn(run.arg(format!("bin/{}", script[0])).args(&script[1..])).wait().expect_status(0)
}

#[test]
#[ignore]
fn soak_huge_pages_from_a_small_pool_and_protection_keys() {
    in_cluster(&["--hosts", "1", "--cpu0", "Haswell-noTSX,-erms,+pku"], "memory/huge_pages.c", &["memory.sh"], 900)
        .expect_stdout("passed: huge pages with MPICH")
        .expect_stdout("passed: a host without a pool")
        .expect_stdout("passed: huge pages with Open MPI");
}

#[test]
fn ranks_swap_hosts_over_nfs() {
    in_cluster(&TWINS, "hosts/steady.c", &["swap.sh", "tcp"], 900).expect_stdout("passed: ranks swapped over tcp");
}

#[test]
fn the_doctor_passes_under_slurm_over_rdma() {
    in_cluster(&TWINS, "hosts/steady.c", &["site.sh", "doctor.sh"], 900).expect_stdout("passed: the doctor");
}

#[test]
#[ignore]
fn soak_lammps_outlasts_a_time_limit_and_a_power_cut() {
    in_cluster(&TWINS, "hosts/steady.c", &["site.sh", "lammps.sh"], 2400).expect_stdout("passed: LAMMPS");
}

#[test]
#[ignore]
fn soak_nfs_remembers_old_bytes_and_locks() {
    in_cluster(&TWINS, "sites/shared_files.c", &["nfs.sh", "contents", "lock"], 2400).expect_stdout("passed: a lock");
}

#[test]
#[ignore]
fn soak_jobs_move_between_rdma_and_tcp() {
    for [library, layer] in
        [["mpich", "ucx"], ["openmpi", "ucx"], ["openmpi", "ofi"], ["mpich5", "ofi"], ["openmpi5", "ucx"]]
    {
        in_cluster(&TWINS, "sites/reused_buffers.c", &["rdma.sh", library, layer, "1000"], 2400)
            .expect_stdout("passed");
    }
}

#[test]
#[ignore]
fn soak_ranks_swap_hosts_over_verbs() {
    in_cluster(&TWINS, "hosts/steady.c", &["swap.sh", "verbs", "4"], 2400).expect_stdout("passed: ranks swapped");
}

#[test]
#[ignore]
fn soak_files_on_nfs_are_put_back() {
    in_cluster(&TWINS, "undo/habits.F90", &["crash.sh", "nfs"], 2400).expect_stdout("passed: the folder");
}

#[test]
#[ignore]
fn soak_files_are_put_back_after_power_cuts() {
    in_cluster(&["--hosts", "1"], "undo/habits.F90", &["crash.sh", "power"], 2400).expect_stdout("passed: the folder");
}

#[test]
fn bad_arguments_are_refused_before_a_boot() {
    for (arguments, reason) in [
        (&["--hosts", "3", ".", "true"][..], "--hosts takes 1 or 2"),
        (&["--time-limit", "soon", ".", "true"], "a number of seconds"),
        (&["no such folder", "true"], "is not a folder"),
    ] {
        let output = Command::new(source("cluster/run")).args(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(125));
        assert!(String::from_utf8_lossy(&output.stderr).contains(reason), "{output:?}");
    }
}
