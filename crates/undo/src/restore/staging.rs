//! The name that a file has between leaving one place and reaching another, in the nearest folder that exists.
//!
//! It says where the file belongs, so that the next undo finds it after a kill. It ends in the inode's number, since an
//! undo to another checkpoint may want another file there.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::history::{Record, Records};
use crate::disk;

fn stem(path: &Path) -> String {
    format!(".stillpoint-{:016x}", xxhash_rust::xxh3::xxh3_64(path.as_os_str().as_bytes()))
}

pub fn name(path: &Path, inode: u64) -> String {
    format!("{}-{inode}", stem(path))
}

/// Gives a record to each file that a killed undo has set aside, so that it moves on or is taken away.
pub fn add_records(records: &mut Records) {
    let moved = Vec::from_iter(records.iter().filter(|(_, all)| all.iter().any(Record::may_have_moved)));
    let zones = BTreeMap::from_iter(moved.iter().map(|(path, all)| (stem(path), all[0].zone)));
    let mut staged = Vec::new();
    for folder in BTreeSet::from_iter(moved.iter().flat_map(|(path, _)| path.ancestors().skip(1))) {
        for name in disk::names(folder).unwrap_or_default() {
            let zone = name.to_str().and_then(|name| zones.get(name.rsplit_once('-')?.0));
            staged.extend(zone.map(|&zone| (folder.join(&name), vec![Record::absent(0, zone)])));
        }
    }
    records.extend(staged);
}

/// Of the files that were on their way to `path`.
pub fn places<'a>(records: &'a Records, path: &Path) -> Vec<&'a Path> {
    let within = |folder: &Path| {
        let start = folder.join(stem(path));
        let later = records.range(start.clone()..).map(|(place, _)| place.as_path());
        later.take_while(move |place| place.as_os_str().as_bytes().starts_with(start.as_os_str().as_bytes()))
    };
    path.ancestors().skip(1).flat_map(within).collect()
}
