//! Snapshots of a folder, and what has to hold between them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The unit in which a large file is written back.
pub const BLOCK: usize = 1 << 20;

#[derive(PartialEq)]
enum Entry {
    Folder {
        mode: u32,
    },
    Link(PathBuf),
    /// `first_name` shows which names are one file.
    File {
        mode: u32,
        bytes: Vec<u8>,
        first_name: PathBuf,
    },
}

/// By relative path.
pub struct Tree(BTreeMap<PathBuf, Entry>);

/// All below `folder`, in order and through no link.
pub fn walk(folder: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    let paths = BTreeSet::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    let with_contents = |path: PathBuf| {
        let status = path.symlink_metadata().unwrap();
        let inner = if status.is_dir() { walk(&path) } else { Vec::new() };
        [(path, status)].into_iter().chain(inner)
    };
    paths.into_iter().flat_map(with_contents).collect()
}

fn describe(entry: Option<&Entry>) -> String {
    match entry {
        None => "nothing".into(),
        Some(Entry::Folder { mode }) => format!("a folder of mode {mode:o}"),
        Some(Entry::Link(target)) => format!("a link to {target:?}"),
        Some(Entry::File { mode, bytes, first_name }) => {
            let hash = xxhash_rust::xxh3::xxh3_64(bytes);
            format!("the file {first_name:?} of mode {mode:o}, {} bytes and hash {hash:x}", bytes.len())
        }
    }
}

impl Tree {
    pub fn of(root: &Path) -> Self {
        let mut names = BTreeMap::new();
        let entry = |(path, status): (PathBuf, fs::Metadata)| {
            let (name, mode) = (path.strip_prefix(root).unwrap().to_owned(), status.mode() & 0o7777);
            let entry = if status.is_dir() {
                Entry::Folder { mode }
            } else if status.is_symlink() {
                Entry::Link(fs::read_link(&path).unwrap())
            } else {
                let first_name = names.entry(status.ino()).or_insert(name.clone()).clone();
                Entry::File { mode, bytes: fs::read(&path).unwrap(), first_name }
            };
            (name, entry)
        };
        Self(walk(root).into_iter().map(entry).collect())
    }

    #[track_caller]
    pub fn assert_is(&self, wanted: &Self) {
        let paths = BTreeSet::from_iter(self.0.keys().chain(wanted.0.keys()));
        let pairs = paths.into_iter().map(|path| (path, self.0.get(path), wanted.0.get(path)));
        let lines = pairs
            .filter(|(_, found, wanted)| found != wanted)
            .map(|(path, found, wanted)| format!("{path:?} is {}, not {}\n", describe(found), describe(wanted)));
        let differences = String::from_iter(lines);
        assert!(differences.is_empty(), "{differences}");
    }

    fn files(&self) -> impl Iterator<Item = (&PathBuf, &[u8], &PathBuf)> {
        self.0.iter().filter_map(|(path, entry)| match entry {
            Entry::File { bytes, first_name, .. } => Some((path, &bytes[..], first_name)),
            _ => None,
        })
    }

    pub fn has_hard_links(&self) -> bool {
        self.files().any(|(path, _, first_name)| path != first_name)
    }

    /// Each file and link can be put together again from the tree after an undo and from its attic.
    #[track_caller]
    pub fn assert_survives_in(&self, after: &Self, attic: &Path) {
        let is_kept = |name: &Path, bytes: &[u8]| {
            let [removed, overwritten, end] = ["removed", "overwritten", "cut-off"]
                .map(|kind| fs::read(attic.join(kind).join(name)).unwrap_or_default());
            let Some(start) = bytes.strip_suffix(&end[..]) else { return false };
            let is_within = |rest: &[u8]| {
                start.chunks(BLOCK).enumerate().all(|(index, block)| {
                    [rest, &overwritten]
                        .iter()
                        .any(|it| it.get(index * BLOCK..).is_some_and(|it| it.starts_with(block)))
                })
            };
            removed == bytes || is_within(&[]) || after.files().any(|(_, rest, _)| is_within(rest))
        };
        for (path, bytes, file) in self.files() {
            let mut names = self.files().filter(|(_, _, other)| *other == file);
            assert!(names.any(|(name, ..)| is_kept(name, bytes)), "the contents of {path:?} are destroyed");
        }
        for (path, entry) in self.0.iter().filter(|(_, entry)| matches!(entry, Entry::Link(_))) {
            let kept = fs::read_link(attic.join("removed").join(path)).ok().map(Entry::Link);
            assert!([after.0.get(path), kept.as_ref()].contains(&Some(entry)), "the link {path:?} is destroyed");
        }
    }
}
