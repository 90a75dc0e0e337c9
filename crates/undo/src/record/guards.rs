//! Large files, of which only the overwritten blocks are kept. Until a process has one, a write costs one test.

use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::apart::apart;
use super::recorder::Recorder;
use super::{Change, Section, resolve, state};
use crate::blob::{self, BLOCK};
use crate::claim::Key;
use crate::disk::{self, Draft, Status};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub(super) device: u64,
    pub(super) inode: u64,
    pub(super) key: Key,
    /// What lies beyond is new.
    pub(super) length: u64,
}

/// The device, inode and length of each guard, for a look without the recorder.
static WATCHED: [[AtomicU64; 3]; 64] = [const { [const { AtomicU64::new(0) }; 3] }; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// A bit for each descriptor that one of libc's streams writes to. Those beyond count as streams.
static STREAMS: [AtomicU64; 64] = [const { AtomicU64::new(0) }; _];

pub(super) fn watch_only(guards: &[Guard]) {
    for (slot, guard) in WATCHED.iter().zip(guards) {
        slot.iter().zip([guard.device, guard.inode, guard.length]).for_each(|(word, value)| word.store(value, Relaxed));
    }
    COUNT.store(guards.len().min(WATCHED.len()), Release);
}

fn guarded_length(device: u64, inode: u64) -> Option<u64> {
    let mut slots = WATCHED[..COUNT.load(Acquire)].iter().map(|slot| slot.each_ref().map(|word| word.load(Relaxed)));
    slots.find(|slot| slot[..2] == [device, inode]).map(|[.., length]| length)
}

pub(super) fn watches(device: u64, inode: u64) -> bool {
    guarded_length(device, inode).is_some()
}

pub fn note_stream(descriptor: RawFd, is_stream: bool) {
    if let Some(word) = usize::try_from(descriptor).ok().and_then(|number| STREAMS.get(number / 64)) {
        let bit = 1 << (descriptor % 64);
        if is_stream {
            word.fetch_or(bit, Relaxed)
        } else {
            word.fetch_and(!bit, Relaxed)
        };
    }
}

pub fn is_stream(descriptor: RawFd) -> bool {
    let word = STREAMS.get(descriptor as usize / 64);
    descriptor <= libc::STDERR_FILENO || word.is_none_or(|word| word.load(Relaxed) >> (descriptor % 64) & 1 == 1)
}

/// The guarded bytes among `count` from `offset`, or from the descriptor's own.
fn endangered(descriptor: RawFd, offset: Option<u64>, count: u64) -> Option<(u64, u64, Range<u64>)> {
    // SAFETY: only the kernel gets the descriptor, and checks it.
    let file = (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) })?;
    let status = rustix::fs::fstat(file).ok()?;
    let length = guarded_length(status.st_dev, status.st_ino)?;
    let start = offset.or_else(|| rustix::fs::tell(file).ok()).filter(|&start| start < length)?;
    let flags = rustix::fs::fcntl_getfl(file).ok()?;
    let overwrites = flags.intersects(OFlags::WRONLY | OFlags::RDWR) && !flags.contains(OFlags::APPEND);
    overwrites.then(|| (status.st_dev, status.st_ino, start..length.min(start.saturating_add(count))))
}

/// Needs no section: a thread that is frozen before its write makes the same write after a resume.
#[inline(always)]
pub fn before_writing(descriptor: RawFd, offset: Option<u64>, count: impl FnOnce() -> u64) {
    #[inline(never)]
    fn keep_blocks(descriptor: RawFd, offset: Option<u64>, count: u64) -> Option<()> {
        let (device, inode, range) = state::is_recording().then(|| endangered(descriptor, offset, count))??;
        let _section = Section::enter()?;
        state::with_recorder(|recorder| recorder.keep_blocks(descriptor, (device, inode), range))?
    }
    if COUNT.load(Relaxed) != 0 {
        keep_blocks(descriptor, offset, count());
    }
}

/// For a descriptor that may from now on be written unseen from this position, as after `fseek`.
#[inline(always)]
pub fn with_unseen_writes(place: impl FnOnce() -> (RawFd, u64)) {
    #[inline(never)]
    fn keep_all((descriptor, position): (RawFd, u64)) -> Option<()> {
        endangered(descriptor, Some(position), 1)?;
        Section::enter().map(|section| section.before((descriptor, c""), Change::CUT))
    }
    if COUNT.load(Relaxed) != 0 && state::is_recording() {
        // SAFETY: it is this thread's, and the call that went before has set it.
        let errno = unsafe { *libc::__errno_location() };
        keep_all(place());
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = errno };
    }
}

impl Recorder {
    /// False if there are too many.
    pub fn watch(&mut self, guard: Guard) -> bool {
        let announce = || disk::append(&self.interval.guarded(guard.key), b"").is_ok();
        if !self.config.guards.contains(&guard) && self.config.guards.len() < WATCHED.len() && announce() {
            self.config.guards.push(guard);
            // A checkpoint's guards count once its interval has begun.
            if self.is_syncing {
                watch_only(&self.config.guards);
                state::bequeath(&self.config);
            }
        }
        self.config.guards.contains(&guard)
    }

    fn keep_blocks(&mut self, descriptor: RawFd, file: (u64, u64), range: Range<u64>) -> Option<()> {
        let guard = *self.config.guards.iter().find(|guard| (guard.device, guard.inode) == file)?;
        let mut blocks = Vec::from_iter(range.start / BLOCK..range.end.div_ceil(BLOCK));
        blocks.retain(|&index| self.saved_blocks.insert((guard.key, index)));
        blocks.first()?;
        let thread = resolve::read_link("/proc/thread-self".as_ref());
        let kept = apart(|| {
            let source = disk::open(&Path::new("/proc").join(thread?).join(format!("fd/{descriptor}")))?;
            blocks.iter().try_for_each(|&index| self.keep_block(&source, &guard, index))
        });
        if let Err(error) = kept.and_then(|()| self.sync()) {
            self.lose(guard.key, &resolve::name_of(descriptor).unwrap_or_default(), &error);
        }
        Some(())
    }

    fn keep_block(&mut self, source: &std::fs::File, guard: &Guard, index: u64) -> io::Result<()> {
        let (block, data) = (self.interval.block(guard.key, index), self.interval.data(guard.key));
        if block.exists() || data.exists() {
            return Ok(());
        }
        self.charge(BLOCK)?;
        let draft = Draft::in_folder(&self.interval.0)?;
        let copied = blob::copy(source, index * BLOCK..guard.length.min((index + 1) * BLOCK), &draft.file);
        // Once all of the file is kept, others overwrite it freely, so what was just read may be too new.
        Status::at(&self.interval.0)?;
        if data.exists() { Ok(()) } else { copied.and_then(|()| draft.publish(&block, true).map(drop)) }
    }
}
