//! The files of `/proc` whose text has ids: `stat`, `status` and `children`. `ps` and `pkill` go by that text.
//!
//! stdio reads past every wrapper, so a descriptor of one is exchanged for that of a translated copy. The copy is named
//! after its original, and is made anew whenever the program goes back to its start.

use std::ffi::c_int;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::fs::{MemfdFlags, Mode, OFlags};

use super::paths::{self, Destination};
use crate::{ids, raw};

const COPY_PREFIX: &str = "with saved ids:";
/// A `status` with a thousand groups fits.
const MOST_BYTES: usize = 12 << 10;
const MOST_PATH_BYTES: usize = 96;
const STATUS_KEYS: [&[u8]; 8] = [b"Tgid", b"Pid", b"PPid", b"TracerPid", b"NStgid", b"NSpid", b"NSpgid", b"NSsid"];
/// Of the fields after the name: the parent, the group, the session and the terminal's group.
const STAT_FIELDS: [usize; 4] = [1, 2, 3, 5];

static HAS_COPIES: AtomicBool = AtomicBool::new(false);

/// Gives `text` to `emit` in pieces, with each id translated. `path` says which file it is from.
fn translate(path: &[u8], text: &[u8], seen: impl Fn(i32) -> i32, mut emit: impl FnMut(&[u8])) {
    let mut done = 0;
    let mut replace = |word: &[u8]| {
        let Some(id) = paths::parse_id(word).filter(|&id| seen(id) != id) else { return };
        let (start, mut digits) = (word.as_ptr().addr() - text.as_ptr().addr(), std::io::Cursor::new([0; 12]));
        let _always_fits = write!(digits, "{}", seen(id));
        emit(&text[done..start]);
        emit(&digits.get_ref()[..digits.position() as usize]);
        done = start + word.len();
    };
    if path.ends_with(b"/stat") {
        words(text).take(1).for_each(&mut replace);
        // The name may hold anything.
        let fields = words(text.rsplit(|&byte| byte == b')').next().unwrap_or_default()).enumerate();
        fields.filter(|(index, _)| STAT_FIELDS.contains(index)).for_each(|(_, word)| replace(word));
    } else if path.ends_with(b"/status") {
        let has_id =
            |line: &&[u8]| line.split(|&byte| byte == b':').next().is_some_and(|key| STATUS_KEYS.contains(&key));
        text.split(|&byte| byte == b'\n').filter(has_id).filter_map(|line| words(line).nth(1)).for_each(replace);
    } else {
        words(text).for_each(replace);
    }
    emit(&text[done..]);
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// `None` if it cannot be read, or does not fit.
fn read<'a>(file: BorrowedFd<'_>, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut length = 0;
    while length < buffer.len() {
        match rustix::io::pread(file, &mut buffer[length..], length as u64).ok()? {
            0 => return Some(&buffer[..length]),
            more => length += more,
        }
    }
    None
}

fn fill(copy: BorrowedFd<'_>, path: &[u8], text: &[u8]) {
    let mut length = 0;
    translate(path, text, ids::seen, |piece| length += rustix::io::pwrite(copy, piece, length).unwrap_or(0) as u64);
    let _cannot_fail_on_a_memfd = rustix::fs::ftruncate(copy, length);
}

fn before_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// For a record that has just been opened. One without an id that differs stays the kernel's.
#[inline(never)]
pub fn exchange_for_copy(descriptor: c_int) {
    let exchange = || {
        // SAFETY: the caller has just opened it.
        let file = unsafe { BorrowedFd::borrow_raw(descriptor) };
        let (mut link, mut name, mut buffer) = ([0; MOST_PATH_BYTES], [0; MOST_PATH_BYTES], [0; MOST_BYTES]);
        let (path, text) = (paths::link_of(descriptor, &mut link)?, read(file, &mut buffer)?);
        let mut pieces = 0;
        translate(path, text, ids::seen, |_| pieces += 1);
        (pieces > 1).then_some(())?;
        let (prefix, rest) = name.split_at_mut(COPY_PREFIX.len());
        prefix.copy_from_slice(COPY_PREFIX.as_bytes());
        Destination::Root.walk(path, ids::seen, rest)?;
        let copy = rustix::fs::memfd_create(before_nul(&name), MemfdFlags::CLOEXEC).ok()?;
        fill(copy.as_fd(), path, text);
        HAS_COPIES.store(true, Relaxed);
        let flags = if rustix::io::fcntl_getfd(file).ok()?.is_empty() { 0 } else { libc::O_CLOEXEC };
        // SAFETY: the program has not seen the number yet.
        Some(unsafe { raw::call(libc::SYS_dup3, [copy.as_raw_fd() as usize, descriptor as usize, flags as usize]) })
    };
    raw::undisturbed(exchange);
}

/// For a call that goes back to the start of a file, which may be a copy.
#[inline(always)]
pub fn before_rereading(descriptor: impl FnOnce() -> c_int) {
    if HAS_COPIES.load(Relaxed) {
        refresh(descriptor());
    }
}

#[inline(never)]
fn refresh(descriptor: c_int) -> Option<()> {
    let (mut link, mut real) = ([0; MOST_PATH_BYTES], [0; MOST_PATH_BYTES]);
    let name = paths::link_of(descriptor, &mut link)?.strip_prefix(b"/memfd:")?.strip_suffix(b" (deleted)")?;
    let path = name.strip_prefix(COPY_PREFIX.as_bytes())?;
    raw::undisturbed(|| {
        Destination::Root.walk(path, ids::real, &mut real)?;
        let (file, mut buffer) = (rustix::fs::open(before_nul(&real), OFlags::CLOEXEC, Mode::empty()), [0; MOST_BYTES]);
        // That of a process which has gone becomes empty.
        let text = file.ok().and_then(|file| read(file.as_fd(), &mut buffer)).unwrap_or_default();
        // SAFETY: the kernel has just named it.
        fill(unsafe { BorrowedFd::borrow_raw(descriptor) }, path, text);
        Some(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ids_in_a_record_change() {
        let cases = [
            ("/proc/7/stat", "7 (a) 7 7) S 8 7 9 7 -1 7 7\n", "107 (a) 7 7) S 108 107 109 7 -1 7 7\n"),
            (
                "/proc/7/status",
                "Name:\tPid: 7\nPid:\t7\nTracerPid:\t0\nUid:\t7\n",
                "Name:\tPid: 7\nPid:\t107\nTracerPid:\t0\nUid:\t7\n",
            ),
            ("/proc/7/task/7/children", "8 9 ", "108 109 "),
        ];
        for (path, text, expected) in cases {
            let mut translated = Vec::new();
            translate(path.as_bytes(), text.as_bytes(), |id| id + 100, |piece| translated.extend(piece));
            assert_eq!(String::from_utf8(translated).unwrap(), expected);
        }
    }
}
