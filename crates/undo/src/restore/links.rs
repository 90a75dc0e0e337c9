//! Files with several names. A change through one name shows in all, so their records are read together.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use super::history::{Record, Records};
use crate::Fence;
use crate::claim::Before;
use crate::disk::{self, Identity, Status};

/// The launch folder may be a home directory.
const MOST_SEARCHED: usize = 100_000;

pub type Named<'a> = (&'a Path, &'a Record);

/// The records that were made while a file had several names, oldest first.
pub struct Links<'a>(BTreeMap<Identity, Vec<Named<'a>>>);

impl<'a> Links<'a> {
    pub fn among(records: &'a Records) -> Self {
        let mut links = BTreeMap::<_, Vec<Named>>::new();
        for (path, record) in records.iter().flat_map(|(path, all)| all.iter().map(move |record| (path, record))) {
            if let Before::File(state) = record.before
                && state.links > 1
            {
                links.entry(state.identity).or_default().push((path, record));
            }
        }
        links.values_mut().for_each(|all| all.sort_by_key(|(_, record)| record.interval));
        Self(links)
    }

    /// The file's records in the first interval from `from` on that has any. `own` is the next under one of its names.
    pub fn next(&self, file: Identity, from: usize, own: Option<Named<'a>>) -> Vec<Named<'a>> {
        let others = self.0.get(&file).into_iter().flatten().filter(|(_, record)| record.interval >= from);
        let mut all = Vec::from_iter(others.copied().chain(own));
        let first = all.iter().map(|(_, record)| record.interval).min();
        all.retain(|(_, record)| Some(record.interval) == first);
        all.sort_by_key(|(path, _)| *path);
        all.dedup_by_key(|(path, _)| *path);
        all
    }
}

/// Finds names that the job has never used, so that no record has them.
#[derive(Default)]
pub struct Search(Option<BTreeMap<Identity, PathBuf>>);

impl Search {
    /// A name of the file in the launch folder or in one that `--undo` adds.
    pub fn name_of(&mut self, file: Identity, fence: &Fence) -> Option<&PathBuf> {
        self.0.get_or_insert_with(|| files_within(fence)).get(&file)
    }
}

fn files_within(fence: &Fence) -> BTreeMap<Identity, PathBuf> {
    let mut pending = VecDeque::from_iter(fence.added.iter().chain([&fence.launch]).map(PathBuf::from));
    let mut files = BTreeMap::new();
    for _ in 0..MOST_SEARCHED {
        let Some(path) = pending.pop_front() else { break };
        match Status::at(&path).ok().flatten().filter(|_| !fence.excludes(&path)) {
            Some(status) if status.kind.is_file() => drop(files.insert(status.identity, path)),
            Some(status) if status.kind.is_dir() && pending.len() < MOST_SEARCHED => {
                pending.extend(disk::names(&path).unwrap_or_default().iter().map(|name| path.join(name)));
            }
            _ => {}
        }
    }
    files
}
