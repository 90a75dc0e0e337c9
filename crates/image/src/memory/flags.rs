//! What becomes of each of a mapping's `VmFlags`, and which mappings cannot be saved at all.
//!
//! Every letter is saved, refused or warned of: none is dropped in silence.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;

use serde::{Deserialize, Serialize};

use super::guards::Guards;
use super::maps::Mapping;
use super::tracking;
use crate::error::{Attempt, Error, Result};
use crate::layout::{STAGING, USER_END};
use crate::sys::PAGE;

/// What a mapping has besides its place, its protection and its contents.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Flags {
    pub grows_down: bool,
    /// Arguments for `madvise`.
    pub advice: Vec<i32>,
    /// The page size, if the pages come from a pool of hugetlb.
    pub huge_page: Option<usize>,
    pub is_droppable: bool,
    /// `MAP_SYNC`.
    pub is_synchronous: bool,
    /// The flags for `mlock2`, if it is locked.
    pub lock: Option<u32>,
    pub is_sealed: bool,
    pub protection_key: u8,
    /// In ascending order.
    pub guards: Vec<Range<usize>>,
    /// From `PR_SET_VMA_ANON_NAME`.
    pub name: Option<Vec<u8>>,
    /// It has a letter that is newer than this code.
    pub is_strange: bool,
}

impl Flags {
    /// Whether a forked child is sure to keep the contents. The kernel takes huge pages from it when the pool is empty.
    pub fn survives_fork(&self) -> bool {
        let is_withheld = |advice: &i32| [libc::MADV_DONTFORK, libc::MADV_WIPEONFORK].contains(advice);
        self.huge_page.is_none() && !self.is_strange && !self.advice.iter().any(is_withheld)
    }

    pub fn is_guard(&self, address: usize) -> bool {
        let next = self.guards.partition_point(|guard| guard.end <= address);
        self.guards.get(next).is_some_and(|guard| guard.contains(&address))
    }

    /// Whether a mapping of `range` can have them.
    pub fn suits(&self, range: &Range<usize>) -> bool {
        let fits =
            |size: usize| size > PAGE && size.is_power_of_two() && (range.start | range.end).is_multiple_of(size);
        self.huge_page.is_none_or(fits)
    }
}

enum Fate {
    /// It follows from the protection, the sharing and the file, or is the kernel's own bookkeeping.
    Implied,
    /// A field of [`Flags`] holds it.
    Recorded,
    Advice(i32),
    /// With what the memory is.
    Refused(&'static str),
    Unknown,
}

/// The letters of Linux 4.18 to 7.3 on x86-64.
fn fate(letter: &str) -> Fate {
    match letter {
        "rd" | "wr" | "ex" | "sh" | "mr" | "mw" | "me" | "ms" | "dw" | "de" | "mm" | "ac" | "nr" | "sd" => {
            Fate::Implied
        }
        "gd" | "ht" | "dp" | "sf" | "lo" | "lf" | "sl" | "gu" => Fate::Recorded,
        "sr" => Fate::Advice(libc::MADV_SEQUENTIAL),
        "rr" => Fate::Advice(libc::MADV_RANDOM),
        "hg" => Fate::Advice(libc::MADV_HUGEPAGE),
        "nh" => Fate::Advice(libc::MADV_NOHUGEPAGE),
        "dd" => Fate::Advice(libc::MADV_DONTDUMP),
        "dc" => Fate::Advice(libc::MADV_DONTFORK),
        "wf" => Fate::Advice(libc::MADV_WIPEONFORK),
        "mg" => Fate::Advice(libc::MADV_MERGEABLE),
        "io" | "pf" | "ar" => Fate::Refused("a device's"),
        "um" | "uw" | "ui" | "ur" => Fate::Refused("registered with a userfaultfd"),
        "ss" => Fate::Refused("a shadow stack"),
        "mp" => Fate::Refused("a bounds table of MPX"),
        _ => Fate::Unknown,
    }
}

/// What the kernel shows for a flag that it has no letters for.
const UNNAMED: &str = "??";

/// Older kernels, such as 5.10, have this one flag without its letters.
fn is_locked_on_fault(mapping: &Mapping) -> bool {
    mapping.has("lf") || mapping.has("lo") && mapping.has(UNNAMED)
}

/// Looks at the mappings of one survey.
pub struct Inspector {
    guards: Guards,
    unknown: BTreeSet<String>,
}

impl Inspector {
    pub fn new() -> Result<Self> {
        Ok(Self { guards: Guards::new().to("open the process's memory in /proc")?, unknown: BTreeSet::new() })
    }

    /// Refuses a mapping at addresses that an image leaves out.
    pub fn check_place(&self, mapping: &Mapping) -> Result<()> {
        if mapping.range.end > USER_END {
            return Err(refusal(mapping, "above the first 128 TiB"));
        }
        if mapping.range.start < STAGING.end && STAGING.start < mapping.range.end {
            return Err(refusal(mapping, "at addresses that Stillpoint keeps for itself"));
        }
        Ok(())
    }

    /// Refuses a mapping whose contents or behaviour a resume could not bring back.
    pub fn admit(&mut self, mapping: &Mapping) -> Result<()> {
        let is_device = mapping.name_starts_with("/dev/")
            && !mapping.name_starts_with("/dev/zero")
            && fs::metadata(&mapping.path)
                .is_ok_and(|it| it.file_type().is_char_device() || it.file_type().is_block_device());
        if is_device || ["anon_inode:", "socket:", "/[aio]"].iter().any(|name| mapping.name_starts_with(name)) {
            let name = mapping.path.display();
            return Err(Error::Refused(format!("the program has mapped the memory of {name}, which cannot be saved")));
        }
        if mapping.path.as_os_str() == "/secretmem (deleted)" {
            return Err(refusal(mapping, "secret memory, from memfd_secret"));
        }
        for letter in mapping.flags() {
            match fate(letter) {
                Fate::Refused(_) if letter == "uw" && tracking::is_own(&mapping.range) => {}
                Fate::Unknown if letter == UNNAMED && is_locked_on_fault(mapping) => {}
                Fate::Refused(what) => return Err(refusal(mapping, what)),
                Fate::Unknown => drop(self.unknown.insert(letter.to_owned())),
                Fate::Implied | Fate::Recorded | Fate::Advice(_) => {}
            }
        }
        Ok(())
    }

    /// Those of `part` of the mapping.
    pub fn flags(&self, mapping: &Mapping, part: &Range<usize>) -> Result<Flags> {
        let advice = |letter| if let Fate::Advice(advice) = fate(letter) { Some(advice) } else { None };
        let path = mapping.path.as_os_str().as_bytes();
        let name = path.strip_prefix(b"[anon:").or_else(|| path.strip_prefix(b"[anon_shmem:"));
        Ok(Flags {
            grows_down: mapping.has("gd"),
            advice: mapping.flags().filter_map(advice).collect(),
            huge_page: mapping.has("ht").then_some(mapping.page_size),
            is_droppable: mapping.has("dp"),
            is_synchronous: mapping.has("sf"),
            lock: mapping.has("lo").then(|| if is_locked_on_fault(mapping) { libc::MLOCK_ONFAULT } else { 0 }),
            is_sealed: mapping.has("sl"),
            protection_key: mapping.protection_key,
            guards: self.guards.within(mapping, part).to("look for guard pages")?,
            name: name.and_then(|name| name.strip_suffix(b"]")).map(<[u8]>::to_vec),
            is_strange: mapping.flags().any(|letter| matches!(fate(letter), Fate::Unknown)),
        })
    }

    pub fn warnings(self) -> Vec<String> {
        let warn = |letter| {
            format!(
                "some of the program's memory has the flag `{letter}` in /proc/self/smaps, which this version does not \
                 know: its contents are saved, but a resume does not set the flag again"
            )
        };
        self.unknown.into_iter().map(warn).collect()
    }
}

fn refusal(mapping: &Mapping, what: &str) -> Error {
    Error::Refused(format!("{} is {what}, and cannot be saved", mapping.describe()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::maps;

    fn mapping(range: &str, letters: &str) -> Mapping {
        let text = format!("{range} rw-p 00000000 00:00 0\nKernelPageSize: 2048 kB\nVmFlags: rd wr {letters} \n");
        maps::parse(text.as_bytes()).unwrap().remove(0)
    }

    #[test]
    fn an_unknown_letter_is_named_and_its_memory_stays_out_of_snapshots() {
        let (mut inspector, mapping) = (Inspector::new().unwrap(), mapping("200000-400000", "zz"));
        inspector.admit(&mapping).unwrap();
        assert!(!inspector.flags(&mapping, &mapping.range).unwrap().survives_fork());
        assert!(inspector.warnings()[0].contains("`zz`"));
    }

    #[test]
    fn huge_pages_keep_their_size_and_stay_out_of_snapshots() {
        let mapping = mapping("200000-400000", "ht");
        let flags = Inspector::new().unwrap().flags(&mapping, &mapping.range).unwrap();
        assert_eq!((flags.huge_page, flags.survives_fork()), (Some(2 << 20), false));
    }

    #[test]
    fn what_cannot_come_back_is_refused_by_name() {
        let mut inspector = Inspector::new().unwrap();
        for (letter, name) in [("ss", "shadow stack"), ("ui", "userfaultfd"), ("pf", "device")] {
            assert!(inspector.admit(&mapping("200000-400000", letter)).unwrap_err().to_string().contains(name));
        }
        let high = mapping("1000000000000-1000000001000", "");
        assert!(inspector.check_place(&high).unwrap_err().to_string().contains("128 TiB"));
    }
}
