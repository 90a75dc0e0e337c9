//! The names that mean the same thing on every rank.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A rank of `MPI_COMM_WORLD`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorldRank(pub u32);

/// Names a communicator, window, file or persistent collective. Unique in the job, and never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Gid(pub u64);

impl Gid {
    /// The gid that `leader` hands out when it has made `made_before` others.
    ///
    /// # Panics
    /// If 63 bits no longer hold it, as wrapping would reuse a gid. That takes 2^47 gids from one of 65,536 ranks.
    pub const fn new(made_before: u64, world_size: u32, leader: WorldRank) -> Self {
        let gid = made_before as u128 * world_size as u128 + leader.0 as u128;
        assert!(gid <= i64::MAX as u128, "this rank has run out of communicator ids");
        Self(gid as u64)
    }

    /// The member that handed it out.
    pub const fn leader(self, world_size: u32) -> WorldRank {
        WorldRank((self.0 % world_size as u64) as u32)
    }
}

impl fmt::Display for WorldRank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
