//! An ordered set of ranks. The usual ones (all, a row, a column) take no memory; others are shared.

use crate::abi::{self, Real};
use crate::error::Result;
use crate::job::JOB;
use crate::libmpi::real;
use crate::virtual_id::{Comm, Kind};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::rc::Rc;
use stillpoint_protocol::WorldRank;

#[derive(Clone, Serialize, Deserialize)]
pub struct Members {
    length: u32,
    first: u32,
    stride: u32,
    /// Replaces `first` and `stride` where the ranks follow no such rule.
    listed: Option<Rc<[WorldRank]>>,
}

impl Members {
    pub fn consecutive(first: WorldRank, length: u32) -> Self {
        Self { length, first: first.0, stride: 1, listed: None }
    }

    pub fn len(&self) -> usize {
        self.length as usize
    }

    #[inline(always)]
    pub fn get(&self, rank: i32) -> Option<WorldRank> {
        let rank = rank as u32;
        match &self.listed {
            None => (rank < self.length).then(|| WorldRank(self.first.wrapping_add(self.stride.wrapping_mul(rank)))),
            Some(listed) => listed.get(rank as usize).copied(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = WorldRank> {
        (0..self.length as i32).filter_map(|rank| self.get(rank))
    }

    pub fn set(&self) -> HashSet<WorldRank> {
        self.iter().collect()
    }

    /// This process's rank among the members.
    pub fn own_rank(&self) -> Option<i32> {
        self.iter().position(|member| member == JOB.rank.get()).map(|rank| rank as i32)
    }

    /// `MPI_IDENT`, `MPI_SIMILAR` or `MPI_UNEQUAL`.
    pub fn compare(&self, other: &Self) -> i32 {
        if self.iter().eq(other.iter()) {
            abi::IDENT
        } else if self.set() == other.set() {
            abi::SIMILAR
        } else {
            abi::UNEQUAL
        }
    }

    /// The members of an engine's communicator.
    pub fn local(comm: Real) -> Result<Self> {
        // MPICH 5.0 gives a grid that is smaller than its parent the whole group of the parent.
        let mut size = 0i32;
        real::Comm_size(comm, &mut size)?;
        EngineGroup::made_by(|group| real::Comm_group(comm, group))?.first_members(size)
    }

    pub fn remote(comm: Real) -> Result<Self> {
        let mut size = 0i32;
        real::Comm_remote_size(comm, &mut size)?;
        EngineGroup::made_by(|group| real::Comm_remote_group(comm, group))?.first_members(size)
    }

    pub fn to_engine(&self) -> Result<EngineGroup> {
        let (world, ranks) = (EngineGroup::world()?, self.iter().map(|rank| rank.0).collect::<Vec<_>>());
        EngineGroup::made_by(|group| real::Group_incl(world.0, ranks.len(), &ranks, group))
    }
}

impl FromIterator<WorldRank> for Members {
    fn from_iter<I: IntoIterator<Item = WorldRank>>(ranks: I) -> Self {
        let ranks: Vec<_> = ranks.into_iter().collect();
        let first = ranks.first().map_or(0, |rank| rank.0);
        let stride = ranks.get(1).map_or(1, |rank| rank.0.wrapping_sub(first));
        let regular = Self { length: ranks.len() as u32, first, stride, listed: None };
        if regular.iter().eq(ranks.iter().copied()) { regular } else { Self { listed: Some(ranks.into()), ..regular } }
    }
}

/// A group of the engine's, for the length of one call.
pub struct EngineGroup(pub Real);

impl EngineGroup {
    fn made_by(make: impl FnOnce(&mut Real) -> Result<()>) -> Result<Self> {
        let mut group = Real::default();
        make(&mut group).map(|()| Self(group))
    }

    fn world() -> Result<Self> {
        Self::made_by(|group| real::Comm_group(Comm::table().engine_predefined(abi::comm::COMM_WORLD), group))
    }

    fn first_members(&self, size: i32) -> Result<Members> {
        let (ranks, mut in_world) = ((0..size).collect::<Vec<_>>(), vec![0u32; size as usize]);
        real::Group_translate_ranks(self.0, size, &ranks, Self::world()?.0, &mut in_world[..])?;
        Ok(in_world.into_iter().map(WorldRank).collect())
    }
}

impl Drop for EngineGroup {
    fn drop(&mut self) {
        let _nothing_to_do = real::Group_free(&mut self.0);
    }
}
