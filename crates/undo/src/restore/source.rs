//! Where the contents that a file had at the checkpoint are now.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::history::{Record, Records};
use super::links::{Links, Named};
use super::staging;
use crate::Time;
use crate::blob::{self, BLOCK};
use crate::claim::{Before, FileState, Fingerprint};
use crate::disk::{self, Identity, Status};

#[derive(Clone)]
pub enum Base {
    Empty,
    /// A file of the user's that still begins with them.
    Live(PathBuf, Status),
    Kept {
        path: PathBuf,
        length: u64,
    },
}

#[derive(Clone)]
pub struct Patch {
    pub offset: u64,
    pub length: u64,
    pub path: PathBuf,
}

#[derive(Clone)]
pub struct Source {
    pub base: Base,
    /// Blocks that were overwritten in the base. Each lies over those before it.
    pub patches: Vec<Patch>,
    identity: Identity,
    modified: Time,
}

/// The user's files, as far as the records say which folders may have been replaced.
pub struct Tree<'a> {
    pub records: &'a Records,
    pub links: Links<'a>,
}

/// What is next known of a file.
enum Sighting<'a> {
    /// All are of one interval, and agree on its state.
    Recorded(Vec<Named<'a>>),
    Live(Source),
}

impl<'a> Tree<'a> {
    pub fn of(records: &'a Records) -> Self {
        Self { records, links: Links::among(records) }
    }

    /// A path does not lead through a link that has taken a folder's place.
    pub fn look(&self, path: &Path) -> io::Result<Option<Status>> {
        let folders = Vec::from_iter(path.ancestors().skip(1).filter(|folder| self.records.contains_key(*folder)));
        for folder in folders.into_iter().rev() {
            if !Status::at(folder)?.is_some_and(|status| status.kind.is_dir()) {
                return Ok(None);
            }
        }
        Status::at(path)
    }

    fn live(&self, path: &Path) -> io::Result<Option<Source>> {
        Ok(self.look(path)?.filter(|status| status.kind.is_file()).map(|status| Source {
            base: Base::Live(path.into(), status),
            patches: Vec::new(),
            identity: status.identity,
            modified: status.modified,
        }))
    }

    /// Of the file that was at `path` when this interval began.
    fn sighting(&self, path: &Path, interval: usize) -> io::Result<Option<Sighting<'a>>> {
        let next = |(path, all): (&'a PathBuf, &'a Vec<Record>)| {
            Some((path.as_path(), all.iter().find(|record| record.interval >= interval)?))
        };
        let Some(own) = self.records.get_key_value(path).and_then(next) else {
            return Ok(self.live(path)?.map(|live| match self.links.next(live.identity, interval, None) {
                records if records.is_empty() => Sighting::Live(live),
                records => Sighting::Recorded(records),
            }));
        };
        let Before::File(state) = own.1.before else { return Ok(None) };
        Ok(Some(Sighting::Recorded(self.links.next(state.identity, interval, Some(own)))))
    }

    /// Every way to the contents that these records of one file claim. A kill can leave it open whether a rename happened.
    fn ways(&self, records: &[Named], is_lost: &mut bool) -> io::Result<Vec<Source>> {
        let Record { before: Before::File(state), interval, .. } = records[0].1 else { return Ok(Vec::new()) };
        let FileState { identity, length, modified, .. } = *state;
        let whole = |base| vec![Source { base, patches: Vec::new(), identity, modified }];
        let mut ways = match records.iter().find_map(|(_, record)| record.data.clone()) {
            _ if length == 0 => whole(Base::Empty),
            Some(path) => whole(Base::Kept { path, length }),
            None => {
                *is_lost |= records.iter().any(|(_, record)| record.is_lost);
                self.later_ways(records, interval + 1, is_lost)?
            }
        };
        let patch = |(index, path): &(u64, PathBuf)| {
            let offset = index.saturating_mul(BLOCK);
            Patch { offset, length: length.saturating_sub(offset).min(BLOCK), path: path.clone() }
        };
        let blocks = || records.iter().flat_map(|(_, record)| &record.blocks);
        ways.iter_mut().for_each(|way| way.patches.extend(blocks().map(patch)));
        Ok(ways)
    }

    fn later_ways(&self, records: &[Named], interval: usize, is_lost: &mut bool) -> io::Result<Vec<Source>> {
        let destinations = records.iter().flat_map(|(_, record)| &record.destinations).map(PathBuf::as_path);
        let (mut ways, mut followed) = (Vec::new(), BTreeSet::new());
        for place in destinations.chain(records.iter().map(|(path, _)| *path)) {
            match self.sighting(place, interval)? {
                Some(Sighting::Live(live)) => ways.push(live),
                Some(Sighting::Recorded(later)) if followed.insert((later[0].0, later[0].1.interval)) => {
                    ways.extend(self.ways(&later, is_lost)?);
                }
                _ => {}
            }
            // An undo that was killed, perhaps one to a later checkpoint, has mended the file before it moved it.
            if self.records.get(place).is_some_and(|all| all.iter().any(Record::may_have_moved)) {
                for place in staging::places(self.records, place).into_iter().chain([place]) {
                    ways.extend(self.live(place)?);
                }
            }
        }
        Ok(ways)
    }

    /// The source of the file that `records` claim, among those that are `is_free`; and whether a record was lost.
    pub fn source(
        &self,
        records: &[Named],
        state: &FileState,
        is_free: impl Fn(&Path) -> bool,
    ) -> io::Result<(Option<Source>, bool)> {
        let mut is_lost = false;
        let mut ways = self.ways(records, &mut is_lost)?;
        ways.retain(|way| !matches!(&way.base, Base::Live(place, _) if !is_free(place)));
        ways.sort_by_key(|way| (way.identity != state.identity, way.modified != state.modified));
        Ok((ways.into_iter().find(|way| way.fits(state)), is_lost))
    }
}

pub struct Reader<'a> {
    base: Option<File>,
    patches: &'a [Patch],
}

impl Reader<'_> {
    pub fn read_at(&self, bytes: &mut [u8], position: u64) -> io::Result<()> {
        self.base.as_ref().map_or(Ok(()), |base| base.read_exact_at(bytes, position))?;
        let end = position + bytes.len() as u64;
        for Patch { offset, length, path } in self.patches {
            let (from, to) = (position.max(*offset), end.min(offset + length));
            if from < to {
                let part = &mut bytes[(from - position) as usize..(to - position) as usize];
                disk::open(path)?.read_exact_at(part, from - offset)?;
            }
        }
        Ok(())
    }
}

impl Source {
    pub fn open(&self) -> io::Result<Reader<'_>> {
        let base = match &self.base {
            Base::Empty => None,
            Base::Live(path, _) | Base::Kept { path, .. } => Some(disk::open(path)?),
        };
        Ok(Reader { base, patches: &self.patches })
    }

    fn fits(&self, state: &FileState) -> bool {
        let available = match &self.base {
            Base::Empty => 0,
            Base::Live(_, status) => status.length,
            Base::Kept { length, .. } => *length,
        };
        let fingerprint =
            || self.open().and_then(|it| Fingerprint::of(state.length, |bytes, at| it.read_at(bytes, at)));
        available >= state.length
            && match state.fingerprint {
                Some(wanted) => fingerprint().is_ok_and(|found| found == wanted),
                None => self.identity == state.identity,
            }
    }

    /// The first of the log's files that is damaged.
    pub fn damage(&self) -> io::Result<Option<&Path>> {
        let kept = if let Base::Kept { path, length } = &self.base { Some((path, *length)) } else { None };
        for (path, length) in kept.into_iter().chain(self.patches.iter().map(|patch| (&patch.path, patch.length))) {
            if !blob::is_intact(&disk::open(path)?, length)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Whether the first `length` bytes of the file at `path` are already as they should be.
    pub fn is_start_of(&self, path: &Path, status: &Status, length: u64) -> io::Result<bool> {
        let is_base = matches!(&self.base, Base::Live(base, _) if base == path);
        if status.length < length || length == 0 || (is_base && self.patches.is_empty()) {
            return Ok(status.length >= length);
        }
        let file = disk::open(path)?;
        if let (Base::Kept { path: kept, length: kept_length }, []) = (&self.base, &self.patches[..])
            && let Some(trailer) = blob::trailer(&disk::open(kept)?, *kept_length).filter(|_| *kept_length == length)
            && blob::matches(&file, length, trailer)?
        {
            return Ok(true);
        }
        let (reader, mut present, mut is_same) = (self.open()?, [0; blob::PIECE], true);
        for range in self.ranges(is_base, length) {
            blob::each_piece(
                |bytes, at| reader.read_at(bytes, at),
                range.clone(),
                |piece, at| {
                    let present = &mut present[..piece.len()];
                    file.read_exact_at(present, range.start + at).map(|()| is_same &= present == piece)
                },
            )?;
        }
        Ok(is_same)
    }

    /// Those that can differ in a file, which may be the base itself.
    pub fn ranges(&self, is_base: bool, length: u64) -> Vec<std::ops::Range<u64>> {
        let patched =
            self.patches.iter().map(|patch| patch.offset.min(length)..(patch.offset + patch.length).min(length));
        if is_base { patched.collect() } else { std::iter::once(0..length).collect() }
    }
}
