//! The MPI installations under test: Debian's, unless `TEST_MPICH_PREFIX` or `TEST_OPENMPI_PREFIX` names another.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Abi {
    Mpich,
    OpenMpi,
}

#[derive(Clone, Debug, Hash)]
pub struct Mpi {
    pub abi: Abi,
    /// The folder that holds `bin/mpicc`; none for Debian's packages.
    pub prefix: Option<PathBuf>,
}

impl Mpi {
    pub fn mpich() -> Self {
        Self { abi: Abi::Mpich, prefix: std::env::var_os("TEST_MPICH_PREFIX").map(PathBuf::from) }
    }

    pub fn openmpi() -> Self {
        Self { abi: Abi::OpenMpi, prefix: std::env::var_os("TEST_OPENMPI_PREFIX").map(PathBuf::from) }
    }

    /// The installation that Debian's programs are linked with.
    pub fn debian(abi: Abi) -> Self {
        Self { abi, prefix: None }
    }

    /// The value of `--mpi`, and Debian's suffix for the tools.
    pub fn name(&self) -> &'static str {
        match self.abi {
            Abi::Mpich => "mpich",
            Abi::OpenMpi => "openmpi",
        }
    }

    /// The path of `mpicc`, `mpirun` and the like.
    pub fn tool(&self, tool: &str) -> PathBuf {
        match &self.prefix {
            Some(prefix) => prefix.join("bin").join(tool),
            None => Path::new("/usr/bin").join(format!("{tool}.{}", self.name())),
        }
    }

    /// The variables that make `mpicc` and the like use the system's compilers, not those that built this MPI.
    pub fn compiler_choice(&self) -> [(String, &'static str); 3] {
        let vendor = if self.abi == Abi::Mpich { "MPICH" } else { "OMPI" };
        [("CC", "gcc"), ("CXX", "g++"), ("FC", "gfortran")]
            .map(|(language, tool)| (format!("{vendor}_{language}"), tool))
    }

    /// Where its libraries are, unless the loader finds them by itself.
    pub fn library_folder(&self) -> Option<PathBuf> {
        self.prefix.as_ref().map(|prefix| prefix.join("lib"))
    }

    /// The path of the C library.
    pub fn library(&self) -> PathBuf {
        let folder = self.library_folder().unwrap_or("/usr/lib/x86_64-linux-gnu".into());
        folder.join(match (self.abi, &self.prefix) {
            (Abi::Mpich, None) => "libmpich.so.12",
            (Abi::Mpich, Some(_)) => "libmpi.so.12",
            (Abi::OpenMpi, _) => "libmpi.so.40",
        })
    }
}
