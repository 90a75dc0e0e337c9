//! Raw system calls. They take no lock, leave `errno` alone and bypass the hooks that UCX plants in libc.

use std::arch::asm;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{fs, io, ptr};

use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::thread::futex;

pub const PAGE: usize = 4096;
pub const ARCH_SET_GS: usize = 0x1001;
pub const ARCH_SET_FS: usize = 0x1002;
pub const ARCH_GET_FS: usize = 0x1003;
pub const ARCH_GET_GS: usize = 0x1004;
pub const ARCH_GET_XCOMP_PERM: usize = 0x1022;
pub const ARCH_REQ_XCOMP_PERM: usize = 0x1023;

/// # Safety
/// As for the call itself.
pub unsafe fn call<const N: usize>(number: i64, given: [usize; N]) -> Result<usize, Errno> {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    let result: isize;
    // SAFETY: the kernel's calling convention; the effects are the caller's business.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result, in("rdi") arguments[0], in("rsi") arguments[1],
            in("rdx") arguments[2], in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    if (-4095..0).contains(&result) { Err(Errno::from_raw_os_error(-result as i32)) } else { Ok(result as usize) }
}

pub fn futex_wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    // Every caller checks its condition again, whatever ended the wait.
    let _ = futex::wait(word, futex::Flags::PRIVATE, expected, timeout.as_ref());
}

/// Takes an address, as the waiter may be gone with its word by now.
pub fn futex_wake_all(word: *const AtomicU32) {
    let operation = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: a private wake does not touch the word.
    let _ = unsafe { call(libc::SYS_futex, [word as usize, operation, i32::MAX as usize]) };
}

pub fn thread_id() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

pub fn process_id() -> i32 {
    rustix::process::getpid().as_raw_nonzero().get()
}

/// The monotonic clock in nanoseconds, read without the vDSO.
pub fn now() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes one timespec, and has this clock.
    let _ = unsafe { call(libc::SYS_clock_gettime, [libc::CLOCK_MONOTONIC as usize, &raw mut time as usize]) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Maps zeroed, writable memory exactly there, if nothing else is.
pub fn map_fresh(range: Range<usize>) -> Result<(), Errno> {
    let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
    let start = ptr::with_exposed_provenance_mut(range.start);
    // SAFETY: it replaces nothing.
    unsafe { mm::mmap_anonymous(start, range.len(), ProtFlags::READ | ProtFlags::WRITE, flags) }.map(drop)
}

/// Only for memory that no reference points into.
pub fn protect(range: &Range<usize>, protection: u32) -> Result<(), Errno> {
    // SAFETY: the rule above.
    unsafe { call(libc::SYS_mprotect, [range.start, range.len(), protection as usize]) }.map(drop)
}

/// Maps a copy of `code` exactly there, if nothing else is.
pub fn map_code(start: usize, code: &[u8]) -> Result<(), Errno> {
    let range = start..start + code.len().next_multiple_of(PAGE);
    map_fresh(range.clone())?;
    // SAFETY: it was just mapped.
    unsafe { bytes(start..start + code.len()) }.copy_from_slice(code);
    protect(&range, (libc::PROT_READ | libc::PROT_EXEC) as u32)
}

/// # Safety
/// Nothing may use the range afterwards.
pub unsafe fn unmap(range: Range<usize>) {
    // SAFETY: the caller's promise. It fails only for an empty range.
    let _ = unsafe { call(libc::SYS_munmap, [range.start, range.len()]) };
}

/// The names in a directory of /proc that are numbers. Unlike `read_dir`, it does not call `malloc`.
pub fn numbered_entries(directory: &str) -> Result<Vec<i32>, Errno> {
    let directory = rustix::fs::open(directory, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut numbers = Vec::new();
    for entry in Dir::new(directory)? {
        numbers.extend(entry?.file_name().to_str().ok().and_then(|name| name.parse::<i32>().ok()));
    }
    Ok(numbers)
}

/// A file of /proc or /sys, which may hold names that are not UTF-8. A number in `path` is the kernel's id, which
/// libc's `open` would take for the program's.
pub fn read_text(path: impl AsRef<std::path::Path>) -> io::Result<String> {
    let file = rustix::fs::open(path.as_ref(), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut bytes = Vec::with_capacity(PAGE);
    io::Read::read_to_end(&mut fs::File::from(file), &mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The word after `key`, in text whose lines each begin with a key.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        (words.next() == Some(key)).then(|| words.next()).flatten()
    })
}

pub fn random() -> u64 {
    let mut bytes = [0; 8];
    // Callers want only to spread out, and cope with a clash.
    let _ = rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::NONBLOCK);
    u64::from_ne_bytes(bytes)
}

/// Zeroed, page-aligned memory that goes back to the kernel when dropped.
pub struct Buffer(Range<usize>);

impl Buffer {
    pub fn new(length: usize) -> Result<Self, Errno> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: it replaces nothing.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), length, protection, MapFlags::PRIVATE) }? as usize;
        Ok(Self(start..start + length))
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is this value's alone.
        unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(self.0.start), self.0.len()) }
    }
}

impl std::ops::DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is this value's alone.
        unsafe { bytes(self.0.clone()) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: no borrow outlives the value.
        unsafe { unmap(self.0.clone()) };
    }
}

/// # Safety
/// The range must be mapped, and used by nothing else, for as long as the slice is.
pub unsafe fn bytes<'a>(range: Range<usize>) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(range.start), range.len()) }
}

/// Advice is a hint, which a kernel may not know.
///
/// # Safety
/// If the advice discards contents, nothing may need them.
pub unsafe fn advise(range: &Range<usize>, advice: i32) {
    // SAFETY: the caller's promise.
    let _ = unsafe { call(libc::SYS_madvise, [range.start, range.len(), advice as usize]) };
}

/// Turns `O_DIRECT` on or off, where the file system has it.
pub fn set_direct(file: &fs::File, is_direct: bool) {
    let _ = rustix::fs::fcntl_setfl(file, if is_direct { OFlags::DIRECT } else { OFlags::empty() });
}

/// Opens a file to learn what the disk holds. A file system without `O_DIRECT` is asked to drop what it has cached.
pub fn open_uncached(path: &std::path::Path) -> io::Result<fs::File> {
    let file = fs::File::open(path)?;
    if rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_err() {
        let _is_only_advice = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
    }
    Ok(file)
}

/// Some file systems accept `O_DIRECT`, but not reads aligned like ours. `read` is then tried again without.
pub fn read_direct<T>(file: &fs::File, mut read: impl FnMut(&fs::File) -> io::Result<T>) -> io::Result<T> {
    match read(file) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            set_direct(file, false);
            read(file)
        }
        result => result,
    }
}

pub fn sync_directory(path: &std::path::Path) -> io::Result<()> {
    match rustix::fs::fsync(fs::File::open(path)?) {
        // Some network file systems have nothing to sync in a directory.
        Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
        result => Ok(result?),
    }
}

/// For reading a file of the checkpoint directory. It never waits, as it would for a FIFO.
pub fn open(path: &std::path::Path) -> std::io::Result<std::fs::File> {
    use std::os::unix::fs::OpenOptionsExt;
    std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}
