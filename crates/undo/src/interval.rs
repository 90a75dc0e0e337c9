//! The folder of one interval.
//!
//! ```text
//! intact               removed when a record cannot be kept, which takes no space
//! KEY                  a claim
//! KEY.data             the file's contents, unless they are still in place
//! KEY.block-N          an overwritten block of a large file
//! KEY.guarded          some process may overwrite the file block by block
//! KEY.to-KEY           a path to which the file was about to be renamed
//! KEY.owner            keyed by an inode that has another name too, or now: the key of its claim
//! KEY.listing          the names in a folder before creations there went unsynced
//! notices/KEY          what is not covered
//! rank-R/              the traces of one rank
//! ```

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Notice;
use crate::claim::{Claim, Key, Location};
use crate::disk::{self, Draft, Identity};

#[derive(Clone, Debug)]
pub struct Interval(pub PathBuf);

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub folder: Location,
    /// Of the kernel whose page cache holds the unsynced records.
    pub boot: String,
    pub names: Vec<OsString>,
}

/// All that an interval holds under one key.
#[derive(Default)]
pub struct Entry {
    pub claim: Option<Claim>,
    pub is_damaged: bool,
    pub has_data: bool,
    pub blocks: Vec<u64>,
    pub destinations: Vec<Location>,
    pub listing: Option<Listing>,
    pub files: Vec<PathBuf>,
}

impl Interval {
    pub fn create(&self) -> io::Result<()> {
        disk::make_folder(&self.0)?;
        disk::make_folder(&self.notices())?;
        disk::append(&self.intact(), b"").map(drop)
    }

    pub fn claim_path(&self, key: Key) -> PathBuf {
        self.0.join(key.to_string())
    }

    pub fn part(&self, key: Key, part: impl std::fmt::Display) -> PathBuf {
        self.0.join(format!("{key}.{part}"))
    }

    pub fn data(&self, key: Key) -> PathBuf {
        self.part(key, "data")
    }

    pub fn block(&self, key: Key, index: u64) -> PathBuf {
        self.part(key, format_args!("block-{index}"))
    }

    pub fn guarded(&self, key: Key) -> PathBuf {
        self.part(key, "guarded")
    }

    /// For a file on the file system of `near`.
    pub fn owner(&self, near: &Location, file: Identity) -> PathBuf {
        self.part(near.key_of_file(file), "owner")
    }

    pub fn of_rank(&self, rank: u32) -> PathBuf {
        self.0.join(format!("rank-{rank}"))
    }

    pub fn notice_path(&self, key: Key) -> PathBuf {
        self.notices().join(key.to_string())
    }

    fn notices(&self) -> PathBuf {
        self.0.join("notices")
    }

    fn intact(&self) -> PathBuf {
        self.0.join("intact")
    }

    /// False if another process was first.
    pub fn publish(&self, target: &Path, value: &impl Serialize, is_synced: bool) -> io::Result<bool> {
        Draft::with(&self.0, &disk::seal(value))?.publish(target, is_synced)
    }

    pub fn add_notice(&self, key: Key, notice: &Notice) {
        let path = self.notice_path(key);
        let written = if path.exists() { Ok(false) } else { self.publish(&path, notice, true) };
        if written.and_then(|_| disk::sync(&self.notices())).is_err() && notice.is_loss() {
            self.mark_gap();
        }
    }

    pub fn mark_gap(&self) {
        // If even this fails, the directory is gone or read-only, and rank 0 says so.
        let _ = std::fs::remove_file(self.intact()).and_then(|()| disk::sync(&self.0));
    }

    /// Those for which `is_wanted` holds, and a gap under no key.
    pub fn read_notices(&self, is_wanted: impl Fn(Key) -> bool) -> Vec<(Option<Key>, Notice)> {
        let keys = disk::names(&self.notices()).unwrap_or_default();
        let keys = keys.iter().filter_map(|name| Key::parse(name.to_str()?)).filter(|&key| is_wanted(key));
        let read = |key| (Some(key), disk::read_sealed(&self.notice_path(key)).ok().flatten().unwrap_or(Notice::Gap));
        keys.map(read).chain((!self.intact().exists()).then_some((None, Notice::Gap))).collect()
    }

    /// Also returns the folders of the ranks.
    pub fn read_entries(&self) -> io::Result<(BTreeMap<Key, Entry>, Vec<PathBuf>)> {
        let (mut entries, mut ranks) = (BTreeMap::<Key, Entry>::new(), Vec::new());
        for name in disk::names(&self.0)? {
            let (path, name) = (self.0.join(&name), name.to_string_lossy());
            ranks.extend(name.starts_with("rank-").then(|| path.clone()));
            let (key, part) = name.split_once('.').unwrap_or((&name, ""));
            let Some(key) = Key::parse(key) else { continue };
            let entry = entries.entry(key).or_default();
            match entry.add(part, &path) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => entry.is_damaged = true,
                added => added?,
            }
            entry.files.push(path);
        }
        Ok((entries, ranks))
    }
}

impl Entry {
    fn add(&mut self, part: &str, path: &Path) -> io::Result<()> {
        match part.split_once('-').unwrap_or((part, "")) {
            ("", _) => self.claim = disk::read_sealed(path)?,
            ("data", _) => self.has_data = true,
            ("block", index) => self.blocks.extend(index.parse::<u64>()),
            ("to", _) => self.destinations.extend(disk::read_sealed(path)?),
            ("listing", _) => self.listing = disk::read_sealed(path)?,
            _ => {}
        }
        Ok(())
    }
}
