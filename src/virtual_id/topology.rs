//! A communicator's topology, as the engine described it, in the form that makes it again.

use super::{Info, Kind};
use crate::abi::{self, Real, Word};
use crate::error::Result;
use crate::libmpi::{Value, real};

pub enum Topology {
    Cartesian { sizes: Vec<i32>, periodic: Vec<i32> },
    Graph { index: Vec<i32>, edges: Vec<i32> },
    Distributed { sources: Neighbors, destinations: Neighbors, weighted: bool },
}

pub struct Neighbors {
    pub ranks: Vec<i32>,
    pub weights: Vec<i32>,
}

impl Neighbors {
    fn new(degree: i32) -> Self {
        Self { ranks: zeros(degree), weights: zeros(degree) }
    }

    fn engine_weights(&self, weighted: bool) -> Word {
        match (weighted, self.ranks.len()) {
            (false, _) => Weights::Unweighted.in_engine(),
            (true, 0) => Weights::Empty.in_engine(),
            (true, _) => self.weights.value(),
        }
    }
}

fn zeros(length: i32) -> Vec<i32> {
    vec![0; length as usize]
}

impl Topology {
    pub fn of(comm: Real) -> Result<Option<Self>> {
        let (mut kind, mut first, mut second, mut weighted) = (0i32, 0i32, 0i32, 0i32);
        real::Topo_test(comm, &mut kind)?;
        Ok(Some(match kind {
            abi::CART => {
                real::Cartdim_get(comm, &mut first)?;
                let (mut sizes, mut periodic) = (zeros(first), zeros(first));
                real::Cart_get(comm, first, &mut sizes[..], &mut periodic[..], &mut zeros(first)[..])?;
                Self::Cartesian { sizes, periodic }
            }
            abi::GRAPH => {
                real::Graphdims_get(comm, &mut first, &mut second)?;
                let (mut index, mut edges) = (zeros(first), zeros(second));
                real::Graph_get(comm, first, second, &mut index[..], &mut edges[..])?;
                Self::Graph { index, edges }
            }
            abi::DIST_GRAPH => {
                real::Dist_graph_neighbors_count(comm, &mut first, &mut second, &mut weighted)?;
                let (mut from, mut to) = (Neighbors::new(first), Neighbors::new(second));
                let (sources, destinations) = (&mut from.ranks[..], &mut to.ranks[..]);
                let (source_weights, weights) = (&mut from.weights[..], &mut to.weights[..]);
                real::Dist_graph_neighbors(comm, first, sources, source_weights, second, destinations, weights)?;
                Self::Distributed { sources: from, destinations: to, weighted: weighted != 0 }
            }
            _ => return Ok(None),
        }))
    }

    /// A communicator with this topology and the ranks of `plain`, in the same order.
    pub fn apply(&self, plain: Real) -> Result<Real> {
        let mut new = Real::default();
        match self {
            Self::Cartesian { sizes, periodic } => real::Cart_create(plain, sizes.len(), sizes, periodic, 0, &mut new),
            Self::Graph { index, edges } => real::Graph_create(plain, index.len(), index, edges, 0, &mut new),
            Self::Distributed { sources, destinations, weighted } => real::Dist_graph_create_adjacent(
                plain,
                sources.ranks.len(),
                &sources.ranks,
                sources.engine_weights(*weighted),
                destinations.ranks.len(),
                &destinations.ranks,
                destinations.engine_weights(*weighted),
                Info::engine_null(),
                0,
                &mut new,
            ),
        }?;
        Ok(new)
    }

    /// How many neighbours this rank receives from, and how many it sends to.
    pub fn degrees(&self, rank: i32) -> (usize, usize) {
        let both = match self {
            Self::Cartesian { sizes, .. } => 2 * sizes.len(),
            Self::Graph { index, .. } => {
                let before = if rank == 0 { 0 } else { index[rank as usize - 1] };
                (index[rank as usize] - before) as usize
            }
            Self::Distributed { sources, destinations, .. } => return (sources.ranks.len(), destinations.ranks.len()),
        };
        (both, both)
    }
}

/// The two special values of an array of weights.
#[derive(Clone, Copy)]
pub enum Weights {
    Unweighted,
    Empty,
}

impl Weights {
    pub fn translate(weights: Word) -> Word {
        let special = [Self::Unweighted, Self::Empty].into_iter().find(|special| special.in_program() == weights);
        special.map_or(weights, Self::in_engine)
    }
}

/// MPICH keeps them in variables, of which each copy of the library has its own.
#[cfg(feature = "mpich")]
impl Weights {
    fn read(self, find: fn(&std::ffi::CStr) -> Option<Word>) -> Word {
        let variable = find([c"MPI_UNWEIGHTED", c"MPI_WEIGHTS_EMPTY"][self as usize]);
        // SAFETY: mpi.h declares both as `int *const`.
        variable.map_or(0, |address| unsafe { *(address as *const Word) })
    }

    fn in_program(self) -> Word {
        self.read(crate::libmpi::program_symbol)
    }

    fn in_engine(self) -> Word {
        self.read(crate::libmpi::symbol)
    }

    /// MPICH 4's `mpi_f08` reads them from variables that `MPI_Init` sets, and the idle library never runs that.
    pub fn tell_fortran() {
        for (name, weights) in
            [(c"MPIR_C_MPI_UNWEIGHTED", Self::Unweighted), (c"MPIR_C_MPI_WEIGHTS_EMPTY", Self::Empty)]
        {
            if let Some(variable) = crate::libmpi::program_symbol(name) {
                // SAFETY: MPICH defines it as `int *`, and no call has read it yet.
                unsafe { *(variable as *mut Word) = weights.in_program() };
            }
        }
    }
}

#[cfg(not(feature = "mpich"))]
impl Weights {
    fn in_program(self) -> Word {
        [abi::UNWEIGHTED, abi::WEIGHTS_EMPTY][self as usize] as Word
    }

    fn in_engine(self) -> Word {
        self.in_program()
    }
}
