//! Which rank this process is before MPI can say, going by its launcher's variables.

pub(crate) mod roll_call;

use std::path::Path;

use crate::{Abi, Environment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub rank: u32,
    /// Not every launcher tells.
    pub size: Option<u32>,
    pub ranks_on_host: Option<u32>,
    /// The ABI that this launcher usually goes with.
    pub abi: Option<Abi>,
}

impl Place {
    /// An `mpirun` is asked before Slurm, whose variables it passes on when it runs in an allocation.
    pub fn read(environment: &Environment) -> Self {
        let number = |name| environment.number(name);
        // A batch script has a SLURM_PROCID too, but only a step has this.
        let step_size = number("SLURM_STEP_NUM_TASKS");
        let (rank, size, ranks_on_host, abi) = if let Some(rank) = number("OMPI_COMM_WORLD_RANK") {
            (rank, number("OMPI_COMM_WORLD_SIZE"), number("OMPI_COMM_WORLD_LOCAL_SIZE"), Some(Abi::OpenMpi))
        } else if let Some(rank) = number("PMI_RANK").or(number("PMI_ID")) {
            (rank, number("PMI_SIZE"), number("MPI_LOCALNRANKS"), Some(Abi::Mpich))
        } else if let Some(rank) = number("PMIX_RANK") {
            (rank, step_size, None, None)
        } else if let Some(rank) = step_size.and(number("SLURM_PROCID")) {
            (rank, step_size, None, None)
        } else {
            (0, Some(1), Some(1), None)
        };
        Self { rank, size, ranks_on_host, abi }
    }
}

/// Whether `program` starts ranks, as opposed to being one.
pub fn is_launcher(program: &Path) -> bool {
    const LAUNCHERS: [&str; 9] =
        ["mpirun", "mpiexec", "hydra_pmi_proxy", "orterun", "orted", "prterun", "prte", "prted", "srun"];
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    name.split('.').next().is_some_and(|stem| LAUNCHERS.contains(&stem))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank_and_size(variables: &[(&str, &str)]) -> (u32, Option<u32>) {
        let mut environment = Environment::default();
        variables.iter().for_each(|(name, value)| environment.set(name, value));
        let place = Place::read(&environment);
        (place.rank, place.size)
    }

    #[test]
    fn the_innermost_launcher_counts() {
        let step = [("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")];
        assert_eq!(rank_and_size(&step), (1, Some(2)));
        assert_eq!(rank_and_size(&[step[0], step[1], ("PMI_RANK", "5"), ("PMI_SIZE", "8")]), (5, Some(8)));
        assert_eq!(rank_and_size(&[step[0], step[1], ("PMIX_RANK", "1")]), (1, Some(2)));
        let open_mpi = [step[0], step[1], ("OMPI_COMM_WORLD_RANK", "3"), ("OMPI_COMM_WORLD_SIZE", "4")];
        assert_eq!(rank_and_size(&open_mpi), (3, Some(4)));
    }

    #[test]
    fn a_batch_script_without_a_launcher_runs_a_singleton() {
        assert_eq!(rank_and_size(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "64")]), (0, Some(1)));
    }
}
