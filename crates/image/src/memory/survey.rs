//! Decides for each mapping how it will come back, and which of its pages the image must hold for that.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::{fs, iter};

use rustix::fs::Access;
use serde::{Deserialize, Serialize};

use super::flags::{Flags, Inspector};
use super::maps::{self, Mapping};
use super::omitted;
use super::pages::Selection;
use super::settings::Settings;
use super::shared::{self, View, is_private, is_system_file};
use crate::SharedMemory;
use crate::error::{Attempt, Error, Result};
use crate::format::{Backing, Region};
use crate::kept::Original;
use crate::layout::STAGING;
use crate::name_services::Cache;

#[derive(Clone)]
pub struct Area {
    pub region: Region,
    pub selection: Selection,
}

impl Area {
    pub fn anonymous(range: Range<usize>) -> Self {
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u32;
        let region = Region { range, protection, flags: Flags::default(), backing: Backing::Anonymous, offset: 0 };
        Self { region, selection: Selection::Modified }
    }

    /// Whether this thread can read its pages that are present. It may have no right to a protection key.
    pub fn is_readable(&self) -> bool {
        self.region.protection & libc::PROT_READ as u32 != 0 && self.region.flags.protection_key == 0
    }

    /// Whether a forked child sees it as it was at the fork.
    pub fn is_in_snapshots(&self) -> bool {
        !matches!(self.selection, Selection::All | Selection::Resident)
            && !self.region.is_shared()
            && self.region.flags.survives_fork()
    }
}

/// What a process cannot tell by itself.
#[derive(Serialize, Deserialize)]
pub struct Guide {
    pub views: Vec<View>,
    /// The inode and path of each file that its family has open.
    pub open_files: Vec<(u64, OsString)>,
    /// The largest file that is kept, unless it is code or the system's.
    pub copy_limit: u64,
}

#[derive(Default)]
pub struct Survey {
    pub areas: Vec<Area>,
    pub files: Vec<Original>,
    /// The most that the process's own pages come to.
    pub private_bytes: usize,
    /// The private anonymous mappings that are the program's alone, each with whether its writes are tracked.
    pub plain: Vec<(Range<usize>, bool)>,
    pub settings: Settings,
    /// Where the headers of nscd's caches are.
    pub nscd_caches: Vec<usize>,
    pub warnings: Vec<String>,
}

impl Survey {
    pub fn take(excluded: &[Range<usize>], shares: &[SharedMemory], guide: &Guide) -> Result<Self> {
        let mappings = maps::read("smaps").to("list the process's memory")?;
        let mut excluded = excluded.to_vec();
        excluded.sort_unstable_by_key(|range| range.start);
        let mut survey = Self { settings: Settings::capture()?, ..Self::default() };
        let mut inspector = Inspector::new()?;
        let mut listed_up_to = 0;
        for mapping in mappings.iter().filter(|it| !it.name_starts_with("[vsyscall]") && !it.is_kernel_page()) {
            inspector.check_place(mapping)?;
            // The list is read in pieces, between which a mapping can merge with its neighbour.
            let parts = subtract(mapping.range.start.max(listed_up_to)..mapping.range.end, &excluded);
            listed_up_to = listed_up_to.max(mapping.range.end);
            if parts.is_empty() || mapping.name_starts_with("[uprobes") {
                continue;
            }
            if let Some(share) = shares.iter().find(|share| share.mapping.contains(&mapping.range.start)) {
                parts.into_iter().for_each(|part| survey.add_share(mapping, part, &share.own));
                continue;
            }
            inspector.admit(mapping)?;
            let (backing, selection) =
                if is_private(mapping) { survey.private(mapping, guide) } else { shared::fate(mapping, &guide.views)? };
            survey.private_bytes += mapping.anonymous + mapping.swapped;
            let is_plain = is_private(mapping) && backing == Backing::Anonymous;
            let is_special = mapping.inode != 0 || ["gd", "ht", "dp", "sl"].iter().any(|flag| mapping.has(flag));
            if is_plain && !is_special && parts == std::slice::from_ref(&mapping.range) {
                survey.plain.push((mapping.range.clone(), mapping.has("uw")));
            }
            for (range, is_omitted) in parts.into_iter().flat_map(|part| omitted::divide(part, is_plain)) {
                let selection = if is_omitted { Selection::Nothing } else { selection };
                let skipped = (range.start - mapping.range.start) as u64;
                let region = Region {
                    flags: inspector.flags(mapping, &range)?,
                    range,
                    protection: mapping.protection,
                    offset: if backing == Backing::Anonymous { 0 } else { mapping.offset + skipped },
                    backing: backing.clone(),
                };
                survey.add(Area { region, selection });
            }
        }
        survey.warnings = inspector.warnings();
        let span: usize = survey.areas.iter().map(|area| area.region.range.len()).sum();
        let limit = STAGING.len() - (1 << 40);
        if span > limit {
            let (span, limit) = (span >> 30, limit >> 30);
            return Err(Error::Refused(format!(
                "the program has {span} GiB of address space; the limit is {limit} GiB"
            )));
        }
        Ok(survey)
    }

    /// The most that is written of memory that is not the process's own.
    pub fn other_bytes(&self) -> usize {
        let whole = self.areas.iter().filter(|it| matches!(it.selection, Selection::All | Selection::Resident));
        whole.map(|it| it.region.range.len()).sum()
    }

    /// The kernel does not merge a restored mapping with what grows next to it, so each resume would add regions.
    fn add(&mut self, area: Area) {
        if let Some(last) = self.areas.last_mut()
            && (last.region.range.end, last.selection) == (area.region.range.start, area.selection)
            && area.region.backing == Backing::Anonymous
            && area.region == (Region { range: area.region.range.clone(), ..last.region.clone() })
        {
            last.region.range.end = area.region.range.end;
        } else {
            self.areas.push(area);
        }
    }

    fn add_share(&mut self, mapping: &Mapping, part: Range<usize>, own: &Range<usize>) {
        let [from, to] = [own.start, own.end].map(|bound| bound.clamp(part.start, part.end));
        // Of huge pages, `mincore` knows only those that this process has touched.
        let kept = if mapping.swapped == 0 && !mapping.has("ht") { Selection::Resident } else { Selection::All };
        let pieces = [(part.start..from, Selection::Nothing), (from..to, kept), (to..part.end, Selection::Nothing)];
        for (range, selection) in pieces.into_iter().filter(|(range, _)| !range.is_empty()) {
            self.add(Area { selection, ..Area::anonymous(range) });
        }
    }

    fn private(&mut self, mapping: &Mapping, guide: &Guide) -> (Backing, Selection) {
        match Cache::at(&mapping.path).filter(|_| mapping.is_shared) {
            Some(Cache::Sssd) => return (Backing::Anonymous, Selection::Nothing),
            Some(Cache::Nscd) => {
                self.nscd_caches.extend((mapping.offset == 0).then_some(mapping.range.start));
                return (Backing::Anonymous, Selection::All);
            }
            None => {}
        }
        // What the kernel may drop at any time holds the state of `getrandom`, which must not be replayed.
        let is_blank = mapping.anonymous + mapping.swapped == 0 || mapping.has("dp");
        let modified = if is_blank { Selection::Nothing } else { Selection::Modified };
        if mapping.inode == 0 || mapping.name_starts_with("/dev/zero") || mapping.name_starts_with("/anon_hugepage") {
            return (Backing::Anonymous, modified);
        }
        // A kept copy of a file of hugetlbfs would have small pages.
        if mapping.has("ht") {
            return (Backing::Anonymous, Selection::All);
        }
        let is_it = |file: &Original| file.stamp.inode == mapping.inode && file.path == mapping.path;
        let known = self.files.iter().rposition(is_it);
        match known.or_else(|| self.add_file(mapping, guide)) {
            Some(index) => {
                self.files[index].is_kept |= mapping.protection & libc::PROT_EXEC as u32 != 0;
                (Backing::File(index), modified)
            }
            None if mapping.protection == 0 => (Backing::Anonymous, modified),
            None => (Backing::Anonymous, Selection::All),
        }
    }

    /// `None` if only the mapping can supply the contents.
    fn add_file(&mut self, mapping: &Mapping, guide: &Guide) -> Option<usize> {
        let status = named_file(mapping)?;
        rustix::fs::access(&mapping.path, Access::READ_OK).ok()?;
        let is_kept = status.len() <= guide.copy_limit || is_system_file(&mapping.path);
        // The program may change an open file before it is copied, and closing it would drop the program's locks.
        if is_kept && guide.open_files.iter().any(|(inode, path)| *inode == mapping.inode && *path == mapping.path) {
            return None;
        }
        self.files.push(Original { path: mapping.path.clone(), stamp: (&status).into(), is_kept });
        Some(self.files.len() - 1)
    }
}

/// The device is not compared: on overlayfs and btrfs the two numbers differ.
fn named_file(mapping: &Mapping) -> Option<fs::Metadata> {
    fs::metadata(&mapping.path).ok().filter(|status| status.is_file() && status.ino() == mapping.inode)
}

/// `holes` are sorted by their start.
pub fn subtract(mut range: Range<usize>, holes: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    for hole in holes.iter().chain(iter::once(&(usize::MAX..usize::MAX))) {
        parts.extend(Some(range.start..range.end.min(hole.start)).filter(|part| !part.is_empty()));
        range.start = range.start.max(hole.end);
    }
    parts
}
