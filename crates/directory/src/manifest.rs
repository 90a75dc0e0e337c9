//! What a complete checkpoint consists of. A manifest names everything that a resume reads.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::record::Record;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub number: u64,
    /// When it was committed, as [`crate::now_ms`] gives it.
    pub time_ms: u64,
    /// From the request until every rank's data was synced.
    pub duration_us: u64,
    /// The part of that for which the program stood still.
    pub pause_us: u64,
    /// All the time that it cost the rank that it cost most: the drain, the pause, and pages copied on write.
    pub lost_us: u64,
    /// In the order of ranks.
    pub ranks: Vec<RankData>,
    /// The kept files that any rank needs.
    pub needs_files: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankData {
    /// The size of the rank's data file.
    pub bytes: u64,
    /// The memory that it stands for.
    pub memory_bytes: u64,
    pub checksum: u64,
    /// Earlier checkpoints whose data files of the same rank it refers to.
    pub needs_checkpoints: Vec<u64>,
}

impl Manifest {
    /// What this checkpoint added to the directory, kept files aside.
    pub fn bytes(&self) -> u64 {
        self.ranks.iter().fold(0, |sum, rank| sum.saturating_add(rank.bytes))
    }

    pub fn memory_bytes(&self) -> u64 {
        self.ranks.iter().fold(0, |sum, rank| sum.saturating_add(rank.memory_bytes))
    }
}

impl Record for Manifest {
    const KIND: &'static str = "manifest";

    fn is_consistent(&self) -> bool {
        !self.ranks.is_empty()
            && self.ranks.iter().flat_map(|rank| &rank.needs_checkpoints).all(|&needed| needed <= self.number)
    }
}
