//! The chunks of earlier checkpoints that a new one may refer to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::SaveRequest;
use crate::format::{Index, Place};

/// A resume opens at most this many earlier files.
const MOST_SOURCES: usize = 16;

/// Where to find the newest checkpoint and those that it needs.
pub struct Base {
    number: u64,
    checksum: u64,
    pub memory_bytes: usize,
    paths: BTreeMap<u64, PathBuf>,
}

#[derive(Default)]
pub struct Reusable {
    pub places: BTreeMap<u128, Place>,
    /// As in the index.
    pub sources: BTreeMap<u64, u64>,
}

impl Base {
    pub fn of(request: &SaveRequest) -> Option<Self> {
        let report = request.base?;
        let numbers = report.needs_checkpoints.iter().chain([&report.number]);
        let paths = numbers.map(|&number| (number, (request.data_file)(number))).collect();
        Some(Self {
            number: report.number,
            checksum: report.checksum,
            memory_bytes: report.memory_bytes as usize,
            paths,
        })
    }

    /// Leaves out files of which less than half is still in use, so a checkpoint pins at most twice the size of the one
    /// before. What cannot be read is simply written again.
    pub fn load(&self) -> Reusable {
        let Ok((Index { contents, .. }, _)) = Index::read(&self.paths[&self.number], self.number, self.checksum) else {
            return Reusable::default();
        };
        let chunks: BTreeMap<_, _> = contents.chunks().map(|chunk| (chunk.hash, chunk)).collect();
        let mut in_use = BTreeMap::<u64, u64>::new();
        for chunk in chunks.values() {
            *in_use.entry(chunk.place.checkpoint).or_default() += chunk.stored_length() as u64;
        }
        let is_worth_keeping = |&(number, used): &(u64, u64)| {
            let status = self.paths.get(&number).and_then(|path| path.metadata().ok());
            let end = contents.sources[&number];
            2 * used >= end && status.is_some_and(|status| status.len() > end)
        };
        let mut best: Vec<_> = in_use.into_iter().filter(is_worth_keeping).collect();
        best.sort_unstable_by_key(|&(_, used)| std::cmp::Reverse(used));
        let sources: BTreeMap<_, _> =
            best.iter().take(MOST_SOURCES).map(|&(number, _)| (number, contents.sources[&number])).collect();
        let places = chunks.iter().map(|(&hash, chunk)| (hash, chunk.place));
        Reusable { places: places.filter(|(_, place)| sources.contains_key(&place.checkpoint)).collect(), sources }
    }
}
