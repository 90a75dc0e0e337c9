//! Programs in Fortran and C++. `applications` has Python.

use crate::harness::*;

on_both_mpis! {
    mpif_h = fortran,
    use_mpi = fortran,
    use_mpi_f08 = fortran,
    cxx_bindings,
}

fn fortran(mpi: Mpi, name: &str) {
    let head = name.strip_prefix("use_").map_or("include 'mpif.h'".into(), |module| format!("use {module}"));
    if !mpi.has_bindings("mpif90", "probe.f90", &format!("{head}\nend\n")) {
        return report_skip("this MPI has no such bindings for this compiler");
    }
    // `mpif.h` declares more than any program uses.
    let is_faulty = mpi.abi == Abi::Mpich && name == "use_mpi_f08";
    let flags = ["-Wno-unused-parameter", "-ffree-line-length-none", &format!("-DCOUNTS_FROM_ZERO=.{is_faulty}.")];
    Job::new(mpi, Program::from(format!("languages/{name}.F90")).flags(flags)).through_windows();
}

fn cxx_bindings(mpi: Mpi) {
    if !mpi.has_bindings("mpicxx", "probe.cc", "#include <mpi.h>\nMPI::Status status;\n") {
        return report_skip("this MPI has no such bindings for this compiler");
    }
    Job::new(mpi, "languages/cxx_bindings.cc").through_windows();
}
