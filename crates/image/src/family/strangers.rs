//! Looks for processes outside the job that hold something of the program's. Only this user's can be seen.

use std::path::Path;

use super::procfs::{self, Status};
use crate::memory::maps::{self, Mapping};
use crate::sys;

/// A child of the job's that is not in it is writing a snapshot.
fn all(job: &[i32]) -> impl Iterator<Item = i32> {
    let is_stranger = |process: &i32| Status::of(*process).is_some_and(|status| !job.contains(&status.parent));
    procfs::all().into_iter().filter(|process| !job.contains(process)).filter(is_stranger)
}

/// Names one that has the file at `path` open.
pub fn with_open(path: &Path, job: &[i32]) -> Option<String> {
    let has_it = |process: &i32| {
        let is_it = |number| rustix::fs::readlink(format!("/proc/{process}/fd/{number}"), Vec::new());
        let numbers = sys::numbered_entries(&format!("/proc/{process}/fd")).unwrap_or_default();
        numbers.into_iter().flat_map(is_it).any(|link| link.as_bytes() == path.as_os_str().as_encoded_bytes())
    };
    all(job).find(has_it).map(procfs::describe)
}

/// Names one that has a shared mapping which `is_ours`, and that mapping.
pub fn with_mapped(is_ours: impl Fn(&Mapping) -> bool, job: &[i32]) -> Option<(String, Mapping)> {
    all(job).find_map(|process| {
        let mappings = maps::parse(&procfs::bytes(process, "maps")?[..]).ok()?;
        let mapping = mappings.into_iter().find(|mapping| mapping.is_shared && is_ours(mapping))?;
        Some((procfs::describe(process), mapping))
    })
}
