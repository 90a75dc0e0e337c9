//! A mapping by which other processes can tell that this one can be summoned, and which rank it belongs to.
//!
//! A fork inherits it, `exec` drops it, and it outlives the parent, so it finds orphans too.

use std::ffi::CStr;
use std::io::Write;
use std::mem::MaybeUninit;
use std::ops::Range;

use rustix::fs::{CWD, MemfdFlags};
use rustix::mm::{MapFlags, ProtFlags};

use crate::layout::KERNEL_PAGES;
use crate::sys::PAGE;

const PLACE: Range<usize> = KERNEL_PAGES.end - PAGE..KERNEL_PAGES.end;
const _: () = assert!(stillpoint_interpose::ids::SIGNPOST.end == PLACE.start, "both lie behind the vDSO's pages");
const NAME: &str = "stillpoint-family-";

/// Without one, the checkpoint names this process.
pub fn wear(family: u64) {
    let Ok(file) = rustix::fs::memfd_create(format!("{NAME}{family:016x}"), MemfdFlags::CLOEXEC) else { return };
    let is_ours = of(rustix::process::getpid().as_raw_pid()).is_some();
    let flags = MapFlags::PRIVATE | if is_ours { MapFlags::FIXED } else { MapFlags::FIXED_NOREPLACE };
    // SAFETY: it replaces at most an earlier badge, which nothing reads.
    let _ = unsafe { rustix::mm::mmap(PLACE.start as *mut _, PAGE, ProtFlags::empty(), flags, file, 0) };
}

/// The family of the process, if it wears a badge. It allocates nothing, for use in a signal handler.
pub fn of(process: i32) -> Option<u64> {
    let (mut link, mut name) = ([0; 80], [MaybeUninit::uninit(); 80]);
    write!(&mut link[..], "/proc/{process}/map_files/{:x}-{:x}", PLACE.start, PLACE.end).ok()?;
    let (name, _) = rustix::fs::readlinkat_raw(CWD, CStr::from_bytes_until_nul(&link).ok()?, &mut name).ok()?;
    u64::from_str_radix(str::from_utf8(name).ok()?.strip_prefix("/memfd:")?.strip_prefix(NAME)?.get(..16)?, 16).ok()
}
