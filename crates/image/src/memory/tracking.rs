//! Learns from the kernel which pages are as they were at the last checkpoint, so that they need not be read.
//!
//! Pages are write-protected under a `userfaultfd` whose faults the kernel resolves by itself (Linux 6.7). Any write lifts
//! the protection, whoever makes it, and so does moving or replacing the page. Only a device can write past it, to a page
//! that was pinned before. So nothing is protected while there could be one.

use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::pages::Pages;
use crate::format::{Contents, EXTENT};
use crate::sys;

/// A smaller process is read faster than its pages fault.
const SMALLEST_PROCESS: usize = 64 << 20;
const SMALLEST_MAPPING: usize = 4 << 20;
const HUGE_PAGE: usize = 2 << 20;

const API: usize = 0xc018_aa3f;
const REGISTER: usize = 0xc020_aa00;
const UNREGISTER: usize = 0x8010_aa01;
const WRITEPROTECT: usize = 0xc018_aa06;
const USER_MODE_ONLY: usize = 1;
const FEATURES_UNPOPULATED_AND_ASYNC: usize = 1 << 13 | 1 << 15;
const MODE_WP: usize = 2;

/// The process that last opened a watch. A fork of it may find the tracker locked for good.
static WATCHER: AtomicI32 = AtomicI32::new(0);

struct Tracker {
    watch: Option<Watch>,
    /// The last checkpoint at which pages were protected.
    protected_at: u64,
    /// What the last checkpoint found unchanged. Protecting the rest would cost the program a fault for each page.
    stable: Option<Vec<Range<usize>>>,
}

/// The program may close the descriptor, and a fork has a copy that still means the parent.
#[derive(Clone, Copy)]
struct Watch {
    descriptor: RawFd,
    inode: u64,
    process: i32,
}

fn tracker() -> MutexGuard<'static, Tracker> {
    static TRACKER: Mutex<Tracker> = Mutex::new(Tracker::NEW);
    TRACKER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracker {
    const NEW: Self = Self { watch: None, protected_at: 0, stable: None };

    fn watch(&mut self) -> Option<Watch> {
        let is_intact = |it: &Watch| it.process == sys::process_id() && inode(it.descriptor) == Some(it.inode);
        self.watch = self.watch.filter(is_intact);
        self.watch
    }
}

impl Watch {
    fn open() -> Option<Self> {
        // SAFETY: it takes no pointer.
        let made = unsafe { sys::call(libc::SYS_userfaultfd, [libc::O_CLOEXEC as usize | USER_MODE_ONLY]) }.ok()?;
        let watch = Self { descriptor: made as RawFd, inode: inode(made as RawFd)?, process: sys::process_id() };
        let is_offered = watch.ask(API, [0xaa, FEATURES_UNPOPULATED_AND_ASYNC, 0, 0]);
        if !is_offered {
            watch.close();
        }
        is_offered.then_some(watch)
    }

    fn close(self) {
        // SAFETY: nothing else knows the descriptor.
        let _ = unsafe { sys::call(libc::SYS_close, [self.descriptor as usize]) };
    }

    /// A whole one: a part would become a mapping of its own, and `mremap` takes only one.
    fn cover(self, mapping: &Range<usize>) -> bool {
        self.ask(REGISTER, [mapping.start, mapping.len(), MODE_WP, 0])
    }

    /// A mapping that has left a watch, as by `mremap` of it or of its neighbour, can keep marks that no write clears.
    fn cover_afresh(self, mapping: &Range<usize>) -> bool {
        let range = [mapping.start, mapping.len(), 0, 0];
        let is_clear = self.cover(mapping) && self.ask(WRITEPROTECT, range);
        if !is_clear {
            self.ask(UNREGISTER, range);
        }
        is_clear
    }

    fn ask(self, command: usize, mut argument: [usize; 4]) -> bool {
        // SAFETY: no command's argument is larger, and none changes what memory holds.
        unsafe { sys::call(libc::SYS_ioctl, [self.descriptor as usize, command, argument.as_mut_ptr() as usize]) }
            .is_ok()
    }
}

fn inode(descriptor: RawFd) -> Option<u64> {
    let path = format!("/proc/thread-self/fd/{descriptor}");
    let is_watch = rustix::fs::readlink(&path, Vec::new()).is_ok_and(|it| it.as_bytes() == b"anon_inode:[userfaultfd]");
    rustix::fs::stat(path).ok().filter(|_| is_watch).map(|status| status.st_ino)
}

/// The one that a checkpoint has to leave out.
pub fn descriptor() -> Option<RawFd> {
    tracker().watch().map(|watch| watch.descriptor)
}

/// For a mapping that is under a `userfaultfd`. The kernel refuses one that is another's.
pub fn is_own(mapping: &Range<usize>) -> bool {
    tracker().watch().is_some_and(|watch| watch.cover(mapping))
}

/// Returns the pages that have not changed since checkpoint `base` was captured, and protects pages for the next. The
/// program is frozen. `mappings` are private and anonymous, each with whether it is under our watch.
pub fn turn_over(mappings: &[(Range<usize>, bool)], bytes: usize, base: Option<u64>, number: u64) -> Vec<Range<usize>> {
    let mut tracker = tracker();
    if tracker.watch().is_none() && bytes >= SMALLEST_PROCESS {
        tracker.watch = Watch::open();
        WATCHER.store(sys::process_id(), Relaxed);
        stillpoint_interpose::mappings::note_own_watch(end);
    }
    let (Some(watch), Ok(pages)) = (tracker.watch, Pages::open()) else { return Vec::new() };
    let is_covered = |(it, is_watched): &&(Range<usize>, bool)| {
        *is_watched || it.len() >= SMALLEST_MAPPING && watch.cover_afresh(it)
    };
    let covered = Vec::from_iter(mappings.iter().filter(is_covered).map(|(mapping, _)| mapping));
    // What a checkpoint that failed has protected may have changed before it.
    let is_since_base = base.is_some_and(|base| base >= tracker.protected_at);
    let unwritten = covered.iter().filter(|_| is_since_base).flat_map(|&it| pages.unwritten(it).unwrap_or_default());
    let unwritten = joined(unwritten);
    if sys::read_text("/proc/self/status").is_ok_and(|status| sys::field(&status, "VmPin:") == Some("0")) {
        tracker.protected_at = number;
        match &tracker.stable {
            Some(stable) => stable.iter().for_each(|range| pages.protect(range, true)),
            // A write would split a huge page for good.
            None => covered.iter().for_each(|range| pages.protect(range, false)),
        }
    }
    unwritten
}

/// With what checkpoint `number` holds of this process.
pub fn note_saved(contents: &Contents, number: u64) {
    let reused = contents.memory.iter().flatten().filter(|chunk| chunk.is_reused_by(number));
    let whole_huge_pages =
        |range: Range<usize>| range.start.next_multiple_of(HUGE_PAGE)..range.end / HUGE_PAGE * HUGE_PAGE;
    let stable = joined(reused.map(|chunk| chunk.extent..chunk.extent + EXTENT)).into_iter().map(whole_huge_pages);
    tracker().stable = Some(stable.filter(|range| !range.is_empty()).collect());
}

/// Until the next checkpoint, which then reads everything.
fn end() {
    if WATCHER.load(Relaxed) == sys::process_id() {
        let mut tracker = tracker();
        tracker.watch().into_iter().for_each(Watch::close);
        tracker.watch = None;
    }
}

/// In a restored process.
pub fn forget() {
    *tracker() = Tracker::NEW;
}

/// They come in ascending order.
pub fn joined(ranges: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    ranges.fold(Vec::<Range<usize>>::new(), |mut all, range| {
        match all.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => all.push(range),
        }
        all
    })
}

/// `all` are in ascending order.
pub fn covers(all: &[Range<usize>], range: &Range<usize>) -> bool {
    all.get(all.partition_point(|it| it.end <= range.start))
        .is_some_and(|it| it.start <= range.start && range.end <= it.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::PAGE;

    #[test]
    fn what_a_failed_checkpoint_protected_is_read_again() {
        let range = 0x4300_0000_0000..0x4300_0000_0000 + SMALLEST_MAPPING;
        sys::map_fresh(range.clone()).unwrap();
        // SAFETY: it was just mapped.
        let write = |page: usize| unsafe { (page as *mut u8).write_volatile(1) };
        range.clone().step_by(PAGE).for_each(write);
        let checkpoint = |base, number| turn_over(&[(range.clone(), number > 1)], SMALLEST_PROCESS, base, number);
        assert_eq!(checkpoint(None, 1), []);
        write(range.start);
        tracker().stable = Some(vec![range.clone()]);
        let unwritten = Vec::from_iter(descriptor().map(|_| range.start + PAGE..range.end));
        assert_eq!(checkpoint(Some(1), 2), unwritten);
        assert_eq!(checkpoint(Some(1), 3), []);
    }
}
