//! The three binary interfaces of MPI libraries, and how a library shows which one it has.

use std::ffi::CStr;

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    OpenMpi,
    Standard,
}

impl Abi {
    pub const ALL: [Self; 3] = [Self::Mpich, Self::OpenMpi, Self::Standard];
    /// Follows the name of a library for which [`Abi::of_exports`] finds none.
    pub const UNKNOWN: &str = "whose ABI is not MPICH's, Open MPI's or that of MPI 5";

    pub fn name(self) -> &'static str {
        match self {
            Self::Mpich => "mpich",
            Self::OpenMpi => "openmpi",
            Self::Standard => "standard",
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|abi| abi.name() == text).context("expected mpich, openmpi or standard")
    }

    /// For a library that exports `PMPI_Init`. Each symbol is one that the ABI's `mpi.h` needs, from MPI 3 on.
    pub fn of_exports(exports: impl Fn(&CStr) -> bool) -> Option<Self> {
        let marks: [(Self, &[&CStr]); 3] = [
            (Self::OpenMpi, &[c"ompi_mpi_comm_world", c"ompi_message_null"]),
            (Self::Mpich, &[c"MPIR_Dup_fn", c"MPI_WEIGHTS_EMPTY"]),
            (Self::Standard, &[c"PMPI_Abi_get_version", c"PMPI_Comm_toint"]),
        ];
        marks.into_iter().find(|(_, symbols)| symbols.iter().all(|symbol| exports(symbol))).map(|(abi, _)| abi)
    }

    /// The usual names of its libraries, by which one is looked for. A job's own is tried first, whatever its name.
    pub fn file_names(self) -> &'static [&'static str] {
        match self {
            // Then MVAPICH 4's, and Cray MPICH's without a compiler's version.
            Self::Mpich => &[
                "libmpich.so.12",
                "libmpi.so.12",
                "libmpi.so.0",
                "libmpi_cray.so.12",
                "libmpi_gnu.so.12",
                "libmpi_intel.so.12",
            ],
            Self::OpenMpi => &["libmpi.so.40"],
            Self::Standard => &["libmpi_abi.so.1", "libmpi_abi.so.0"],
        }
    }
}
