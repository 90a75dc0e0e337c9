//! The intervals of one job: how they begin, and when they go.
//!
//! Invariant: all of a job's processes record in one interval at a time. So the next is prepared under another name, and
//! one rename, which any rank may try, decides whether it begins.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::claim::{Before, Key};
use crate::interval::Interval;
use crate::{Notice, Reading, disk, traces};

#[derive(Clone, Debug)]
pub struct Log {
    job: PathBuf,
}

const NEXT: &str = "next";
const VOID: &str = "void";
const UNDONE: &str = "undone";

impl Log {
    /// `job` is the job's own folder in the checkpoint directory.
    pub fn of(job: &Path) -> Self {
        Self { job: job.to_owned() }
    }

    /// Makes interval 0, which lasts from the start to the first checkpoint.
    pub fn create(&self) -> io::Result<()> {
        [self.root(), self.job.join("rewritten")].iter().try_for_each(|folder| disk::make_folder(folder))?;
        self.interval(0).create()
    }

    pub fn root(&self) -> PathBuf {
        self.job.join("undo")
    }

    pub(crate) fn interval(&self, number: u64) -> Interval {
        Interval(self.root().join(number.to_string()))
    }

    pub(crate) fn next(&self, number: u64) -> Interval {
        self.variant(number, NEXT)
    }

    pub(crate) fn undone(&self, number: u64) -> Interval {
        self.variant(number, UNDONE)
    }

    fn variant(&self, number: u64, suffix: &str) -> Interval {
        Interval(self.root().join(format!("{number}.{suffix}")))
    }

    pub(crate) fn readings_path(&self, rank: u32) -> PathBuf {
        self.job.join(format!("read-by-{rank}"))
    }

    /// Exists if the job has opened this file, which is older than the job, for writing.
    pub(crate) fn rewritten_path(&self, key: Key) -> PathBuf {
        self.job.join("rewritten").join(key.to_string())
    }

    /// The files older than the job that one rank has read, each with whether the job may have changed it.
    pub fn readings(&self, rank: u32) -> Vec<(Reading, bool)> {
        let readings = traces::readings(&self.readings_path(rank));
        readings.into_iter().map(|it| (self.rewritten_path(it.key()).exists(), it)).map(|(is, it)| (it, is)).collect()
    }

    /// For rank 0, before it announces a checkpoint.
    pub fn prepare(&self, number: u64) -> io::Result<()> {
        disk::remove_tree(&self.next(number).0)?;
        self.next(number).create()
    }

    /// Begins or drops a prepared interval, unless another rank has decided. Returns whether it has begun.
    pub fn decide(&self, number: u64, begins: bool) -> bool {
        let target = if begins { self.interval(number) } else { self.variant(number, VOID) };
        let _another_rank_was_first = std::fs::rename(self.next(number).0, target.0);
        disk::refresh(&self.root());
        self.interval(number).0.is_dir()
    }

    /// Of the intervals that have begun, in order.
    pub fn numbers(&self) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::from_iter(disk::names(&self.root())?.iter().filter_map(|it| it.to_str()?.parse().ok()));
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Those that an undo to checkpoint `from` goes through. One that was undone and not begun again has no changes.
    pub(crate) fn since(&self, from: u64) -> io::Result<Vec<Interval>> {
        let later = self.numbers()?.into_iter().filter(|&number| number > from);
        let is_empty = !self.interval(from).0.exists() && self.undone(from).0.exists();
        Ok((!is_empty).then_some(from).into_iter().chain(later).map(|number| self.interval(number)).collect())
    }

    /// Whether the log lacks something that an undo to this checkpoint needs.
    pub fn has_loss(&self, from: u64) -> bool {
        let has_loss = |it: &Interval| it.read_notices(|_| true).iter().any(|(_, notice)| notice.is_loss());
        self.since(from).map_or(true, |intervals| intervals.iter().any(has_loss))
    }

    /// Whether the job has changed any file since this checkpoint.
    pub fn has_changes(&self, from: u64) -> bool {
        let has_claims = |it: &Interval| it.read_entries().is_ok_and(|(entries, _)| !entries.is_empty());
        self.since(from).is_ok_and(|intervals| intervals.iter().any(has_claims))
    }

    /// The notices of an interval that are not among `told`, which takes them in.
    pub fn new_notices(&self, number: u64, told: &mut BTreeSet<String>) -> Vec<Notice> {
        let name = |key: Option<Key>| key.map(|key| key.to_string()).unwrap_or_default();
        let notices = self.interval(number).read_notices(|key| !told.contains(&name(Some(key))));
        notices.into_iter().filter(|(key, _)| told.insert(name(*key))).map(|(_, notice)| notice).collect()
    }

    /// Whether the log has a link to this inode, of a file that the program has removed.
    pub fn holds(&self, inode: u64) -> bool {
        let has_it = |number: u64| {
            let entries = disk::open(&self.interval(number).0).and_then(|folder| Ok(rustix::fs::Dir::new(folder)?));
            entries.is_ok_and(|entries| entries.map_while(Result::ok).any(|entry| entry.ino() == inode))
        };
        self.numbers().unwrap_or_default().into_iter().any(has_it)
    }

    pub fn mark_gap(&self, number: u64) {
        self.interval(number).mark_gap();
    }

    /// After an undo to checkpoint `from` is durable: its interval begins again, and later ones go.
    pub fn restart(&self, from: u64) -> io::Result<()> {
        // Newest first, so that what a kill leaves is a shorter log of the same history.
        self.numbers()?.into_iter().rev().filter(|&number| number > from).try_for_each(|it| self.discard(it))?;
        let (interval, undone) = (self.interval(from), self.undone(from));
        self.prepare(from)?;
        if interval.0.exists() {
            disk::remove_tree(&undone.0)?;
            std::fs::rename(&interval.0, &undone.0)?;
        }
        std::fs::rename(self.next(from).0, &interval.0)?;
        disk::sync(&interval.0).and_then(|()| disk::sync(&self.root()))
    }

    fn discard(&self, number: u64) -> io::Result<()> {
        let void = self.variant(number, VOID).0;
        disk::remove_tree(&void)?;
        std::fs::rename(self.interval(number).0, &void)?;
        disk::sync(&self.root())?;
        disk::remove_tree(&void)
    }

    /// Removes what no undo to one of the `kept` checkpoints needs. For rank 0, between checkpoints.
    pub fn prune(&self, kept: &[u64]) -> io::Result<()> {
        let numbers = self.numbers()?;
        let kept = if kept.is_empty() { &[0] } else { kept };
        let oldest = kept.iter().copied().min().unwrap_or(0);
        for name in disk::names(&self.root())? {
            let text = name.to_string_lossy();
            let is_needed = match text.split_once('.') {
                Some((number, UNDONE)) => number.parse().is_ok_and(|it| kept.contains(&it) && !numbers.contains(&it)),
                _ => text.parse().is_ok_and(|number: u64| number >= oldest),
            };
            if !is_needed {
                disk::remove_tree(&self.root().join(&name))?;
            }
        }
        self.thin(&Vec::from_iter(numbers.into_iter().filter(|&number| number >= oldest)), kept)
    }

    /// No undo stops at an interval without a checkpoint, so it needs only what those before it lack.
    fn thin(&self, numbers: &[u64], kept: &[u64]) -> io::Result<()> {
        let closed = numbers.split_last().map_or(numbers, |(_, closed)| closed);
        for run in closed.chunk_by(|_, later| !kept.contains(later)).filter(|run| run.len() > 1) {
            // For each key that is claimed earlier: whether its contents may still be needed from later.
            let mut needs_contents = BTreeMap::<Key, bool>::new();
            let mut destinations = BTreeSet::new();
            for (position, &number) in run.iter().enumerate() {
                let interval = self.interval(number);
                let (entries, ranks) = interval.read_entries()?;
                let mut is_needed = position == 0 || !interval.read_notices(|_| true).iter().all(|it| !it.1.is_loss());
                is_needed |= ranks.iter().any(|rank| traces::has_creations(rank));
                for (key, entry) in entries.iter().filter(|(_, entry)| entry.claim.is_some()) {
                    let has_contents = entry.has_data || !entry.blocks.is_empty() || !entry.destinations.is_empty();
                    let is_shadowed = needs_contents.get(key).is_some_and(|&needs| !(needs && has_contents));
                    let before = entry.claim.as_ref().map(|claim| &claim.before);
                    let serves_others = destinations.contains(key)
                        || entry.listing.is_some()
                        || matches!(before, Some(Before::File(state)) if state.links > 1);
                    if is_shadowed && !serves_others {
                        // The claim goes first, so that none is left without its contents.
                        std::fs::remove_file(interval.claim_path(*key))?;
                        entry.files.iter().try_for_each(|file| disk::remove_tree(file))?;
                        continue;
                    }
                    is_needed = true;
                    let is_file = matches!(before, Some(Before::File(_)));
                    *needs_contents.entry(*key).or_insert(is_file) &= !entry.has_data;
                    destinations.extend(entry.destinations.iter().map(|destination| destination.key()));
                }
                if !is_needed {
                    self.discard(number)?;
                }
            }
        }
        Ok(())
    }
}
