//! Keeps the directory bounded: whatever no kept manifest names is removed, manifests first.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use crate::{Checkpoint, Directory, Error, Manifest, disk};

impl Directory {
    /// Removes all but the newest `keep` checkpoints, and what failed or killed ones left behind.
    ///
    /// For rank 0, while no rank writes: files that no manifest names yet are taken for litter.
    pub fn prune(&self, keep: u32) -> Result<(), Error> {
        let mut kept = Vec::new();
        for Checkpoint { number, manifest } in self.checkpoints()?.into_iter().rev() {
            match manifest {
                Ok(manifest) if kept.len() < keep.max(1) as usize => kept.push(manifest),
                Ok(_) | Err(Error::Damaged { .. }) => self.withdraw(number)?,
                // It may be readable later, and what it needs is unknown.
                Err(error) => return Err(error),
            }
        }

        let needed = self.needed_paths(&kept);
        for number in self.numbers()? {
            let path = self.checkpoint_path(number);
            match needed.get(&number) {
                Some(needed) => disk::remove_entries(&path, |name| !needed.contains(&path.join(name)))?,
                None => disk::remove(&path)?,
            }
        }
        disk::remove_entries(&self.kept_files(), |name| {
            !name.to_str().is_some_and(|name| kept.iter().any(|manifest| manifest.needs_files.contains(name)))
        })?;
        disk::remove_entries(self.path(), disk::is_partial)
    }

    fn needed_paths(&self, kept: &[Manifest]) -> BTreeMap<u64, HashSet<PathBuf>> {
        let mut needed: BTreeMap<u64, HashSet<PathBuf>> = BTreeMap::new();
        for manifest in kept {
            needed.entry(manifest.number).or_default().insert(self.manifest_path(manifest.number));
            for (rank, data) in (0..).zip(&manifest.ranks) {
                for &number in data.needs_checkpoints.iter().chain([&manifest.number]) {
                    needed.entry(number).or_default().insert(self.data_file(number, rank));
                }
            }
        }
        needed
    }
}
