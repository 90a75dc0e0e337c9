//! The records of all intervals since a checkpoint, by host and by the path that they have now.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::{Error, failing};
use crate::claim::{Before, Claim};
use crate::interval::Listing;
use crate::{Log, Notice, Relocation, Zone, traces};

#[derive(Clone)]
pub struct Record {
    /// 0 for the checkpoint's own interval.
    pub interval: usize,
    pub zone: Zone,
    pub before: Before,
    pub data: Option<PathBuf>,
    pub blocks: Vec<(u64, PathBuf)>,
    pub destinations: Vec<PathBuf>,
    /// Whether it is known to lack contents that were destroyed.
    pub is_lost: bool,
}

impl Record {
    pub fn absent(interval: usize, zone: Zone) -> Self {
        let (blocks, destinations) = Default::default();
        Self { interval, zone, before: Before::Absent, data: None, blocks, destinations, is_lost: false }
    }

    /// Whether an undo may have to fetch the file from another name.
    pub fn may_have_moved(&self) -> bool {
        !self.destinations.is_empty() || matches!(self.before, Before::File(state) if state.links > 1)
    }
}

/// Each path's records, oldest first.
pub type Records = BTreeMap<PathBuf, Vec<Record>>;

#[derive(Clone, Default)]
pub struct Realm {
    pub records: Records,
    /// The folder, its interval, and the listing's kernel and names.
    pub listings: Vec<(PathBuf, usize, String, BTreeSet<std::ffi::OsString>)>,
}

#[derive(Default)]
pub struct History {
    pub(super) realms: BTreeMap<Option<String>, Realm>,
    pub(super) notices: Vec<Notice>,
}

impl History {
    pub fn read(log: &Log, from: u64, relocation: &Relocation) -> Result<Self, Error> {
        let (mut history, mut claimed) = (Self::default(), BTreeSet::new());
        for (index, interval) in log.since(from).map_err(failing("list", &log.root()))?.iter().enumerate() {
            let (entries, ranks) = interval.read_entries().map_err(failing("read", &interval.0))?;
            // A path is recorded so only while it has no claim, so this came first.
            for rank in ranks {
                for touch in traces::creations(&rank).map_err(failing("read", &rank))? {
                    let records = &mut history.realms.entry(touch.location.host).or_default().records;
                    add(records, relocation.now(&touch.location.path), Record::absent(index, touch.zone));
                }
            }
            let notices = interval.read_notices(|_| true);
            for (key, entry) in entries {
                // A power cut can tear the claims of a checkpoint that was still being written, but they add nothing.
                history.notices.extend((entry.is_damaged && !claimed.contains(&key)).then_some(Notice::Gap));
                if let Some(Listing { folder, boot, names }) = entry.listing {
                    let listing = (relocation.now(&folder.path), index, boot, names.into_iter().collect());
                    history.realms.entry(folder.host).or_default().listings.push(listing);
                }
                let Some(Claim { location, zone, before }) = entry.claim else { continue };
                claimed.insert(key);
                let record = Record {
                    interval: index,
                    zone,
                    before,
                    data: entry.has_data.then(|| interval.data(key)),
                    blocks: entry.blocks.iter().map(|&index| (index, interval.block(key, index))).collect(),
                    destinations: entry.destinations.iter().map(|it| relocation.now(&it.path)).collect(),
                    is_lost: notices.iter().any(|(of, notice)| of.is_none_or(|of| of == key) && notice.is_loss()),
                };
                add(
                    &mut history.realms.entry(location.host).or_default().records,
                    relocation.now(&location.path),
                    record,
                );
            }
            history.notices.extend(notices.into_iter().map(|(_, notice)| notice.relocated(relocation)));
        }
        Ok(history)
    }

    /// All that the job has changed since the checkpoint.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.realms.values().flat_map(|realm| realm.records.keys())
    }

    /// The hosts with changes on file systems of their own.
    pub fn hosts(&self) -> Vec<String> {
        self.realms.keys().flatten().cloned().collect()
    }

    /// Whether this host's own files have changes that are not in a temporary folder.
    pub fn has_lasting_changes_on(&self, host: &str) -> bool {
        let mut records = self.realms.get(&Some(host.into())).into_iter().flat_map(|it| it.records.values().flatten());
        records.any(|record| record.zone != Zone::Temporary)
    }

    /// What the log does not cover. A file that did not exist at the checkpoint has nothing to lose.
    pub fn warnings(&self, fence: &crate::Fence) -> Vec<String> {
        let records = || self.realms.values().flat_map(|realm| realm.records.values().flatten());
        let destinations = BTreeSet::from_iter(records().flat_map(|record| &record.destinations));
        // An old file may have got a new name.
        let is_new = |path: &PathBuf| {
            let is_linked = |record: &Record| matches!(record.before, Before::File(state) if state.links > 1);
            let mut found = self.realms.values().filter_map(|realm| realm.records.get(path));
            found.any(|all| all[0].before == Before::Absent && !all.iter().any(is_linked))
                && !destinations.contains(path)
        };
        let matters = |notice: &&Notice| match notice {
            Notice::Outside(path) => !fence.excludes(path),
            Notice::Lost { path, .. } => !fence.excludes(path) && !is_new(path),
            Notice::Gap => true,
        };
        Vec::from_iter(self.notices.iter().filter(matters).map(Notice::at_resume).collect::<BTreeSet<_>>())
    }
}

fn add(records: &mut Records, path: PathBuf, record: Record) {
    let all = records.entry(path).or_default();
    if all.last().is_none_or(|last| last.interval < record.interval) {
        all.push(record);
    }
}
