//! Descriptors by number: listing, inspecting and moving them.
//!
//! The numbers belong to the program, so nothing here closes one unless its name says so.

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, FileType, Mode, OFlags, Stat};
use rustix::io::FdFlags;

use super::{Slot, Target};

/// The default hasher seeds itself through libc.
pub type FixedHasher = BuildHasherDefault<DefaultHasher>;

/// Device and inode. It means something on one host only.
pub type Identity = (u64, u64);

pub fn borrow(number: RawFd) -> BorrowedFd<'static> {
    // SAFETY: the value only ever reaches system calls, which answer EBADF if the number is not open.
    unsafe { BorrowedFd::borrow_raw(number) }
}

pub fn close(number: RawFd) {
    // SAFETY: callers pass a number that no Rust value owns.
    unsafe { libc::close(number) };
}

/// Makes `number` a duplicate of `source`, closing what was there.
pub fn install(source: impl AsFd, number: RawFd, close_on_exec: bool) -> io::Result<()> {
    let flags = if close_on_exec { libc::O_CLOEXEC } else { 0 };
    // SAFETY: callers pass a number that no Rust value owns.
    checked(unsafe { libc::dup3(source.as_fd().as_raw_fd(), number, flags) }).map(drop)
}

pub fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub fn is_open(number: RawFd) -> bool {
    rustix::io::fcntl_getfd(borrow(number)).is_ok()
}

pub fn proc_path(number: RawFd) -> PathBuf {
    // Unlike `self`, this still works after the main thread has exited.
    format!("/proc/thread-self/fd/{number}").into()
}

/// A new open file description of the same object, even if it has no name.
pub fn reopen(number: RawFd, flags: OFlags) -> io::Result<File> {
    Ok(rustix::fs::open(proc_path(number), flags.difference(OFlags::NOFOLLOW) | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The entries of a directory whose names are numbers, and the descriptor through which they were read.
pub fn numeric_entries(directory: &str) -> io::Result<(Vec<i32>, RawFd)> {
    let directory = rustix::fs::open(directory, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let own = directory.as_raw_fd();
    let mut numbers = Vec::new();
    for entry in Dir::new(directory)? {
        numbers.extend(entry?.file_name().to_str().ok().and_then(|name| name.parse::<i32>().ok()));
    }
    Ok((numbers, own))
}

/// The open descriptors, in ascending order.
pub fn numbers() -> io::Result<Vec<RawFd>> {
    let (mut numbers, own) = numeric_entries("/proc/thread-self/fd")?;
    numbers.retain(|number| *number != own);
    Ok(numbers)
}

/// One open descriptor, as the kernel shows it.
pub struct Open {
    pub number: RawFd,
    pub stat: Stat,
    pub flags: OFlags,
    pub offset: u64,
    pub link: PathBuf,
    close_on_exec: bool,
    information: String,
}

impl Open {
    pub fn inspect(number: RawFd) -> io::Result<Self> {
        let information = std::fs::read(format!("/proc/thread-self/fdinfo/{number}"))?;
        let mut open = Self {
            number,
            stat: rustix::fs::fstat(borrow(number))?,
            flags: rustix::fs::fcntl_getfl(borrow(number))?,
            offset: 0,
            link: std::fs::read_link(proc_path(number))?,
            close_on_exec: rustix::io::fcntl_getfd(borrow(number))?.contains(FdFlags::CLOEXEC),
            information: String::from_utf8_lossy(&information).into_owned(),
        };
        let offset = open.fields("pos").next().and_then(|text| text.parse().ok());
        open.offset = offset.unwrap_or(0);
        Ok(open)
    }

    /// The values of the lines `name: value` in `/proc/PID/fdinfo`.
    pub fn fields<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.information.lines().filter_map(move |line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    pub fn fd(&self) -> BorrowedFd<'static> {
        borrow(self.number)
    }

    pub fn identity(&self) -> Identity {
        (self.stat.st_dev, self.stat.st_ino)
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub fn reads(&self) -> bool {
        !self.flags.intersects(OFlags::WRONLY | OFlags::PATH)
    }

    pub fn writes(&self) -> bool {
        self.flags.intersects(OFlags::WRONLY | OFlags::RDWR)
    }

    /// `/dev/null`, `zero`, `full`, `random` or `urandom`: one opening is as good as another.
    pub fn is_stateless_device(&self) -> bool {
        self.file_type() == FileType::CharacterDevice
            && rustix::fs::major(self.stat.st_rdev) == 1
            && matches!(rustix::fs::minor(self.stat.st_rdev), 3 | 5 | 7 | 8 | 9)
    }

    pub fn link_starts_with(&self, prefix: &str) -> bool {
        self.link.as_os_str().as_encoded_bytes().starts_with(prefix.as_bytes())
    }

    pub(super) fn slot(&self, target: Target) -> Slot {
        Slot { number: self.number, close_on_exec: self.close_on_exec, target }
    }

    pub fn refusal(&self, what: impl std::fmt::Display) -> super::Error {
        super::Error::Refused(format!("descriptor {} is {what}, which cannot be saved", self.number))
    }
}

/// Which of `alike`, descriptors with the inode, flags and offset of `open`, shares its open file description.
///
/// `kcmp` is missing from many kernels and containers. A status flag belongs to the description, so flipping one for a
/// moment tells the same.
pub fn find_original(open: &Open, alike: &[&Open]) -> Option<RawFd> {
    if alike.is_empty() {
        return None;
    }
    rustix::fs::fcntl_setfl(open.fd(), open.flags ^ OFlags::NONBLOCK).ok()?;
    let original = alike.iter().find(|other| rustix::fs::fcntl_getfl(other.fd()).is_ok_and(|now| now != other.flags));
    rustix::fs::fcntl_setfl(open.fd(), open.flags).ok()?;
    original.map(|original| original.number)
}

pub fn without_deleted_mark(link: &Path) -> &Path {
    use std::os::unix::ffi::OsStrExt;
    link.as_os_str()
        .as_bytes()
        .strip_suffix(b" (deleted)")
        .map_or(link, |path| std::ffi::OsStr::from_bytes(path).as_ref())
}

/// Hands out numbers that the program does not need.
pub struct SpareNumbers {
    needed: BTreeSet<RawFd>,
    next: RawFd,
}

impl SpareNumbers {
    pub fn new(needed: impl Iterator<Item = RawFd>) -> Self {
        Self { needed: needed.collect(), next: libc::STDERR_FILENO + 1 }
    }

    pub fn duplicate(&mut self, source: impl AsFd) -> io::Result<OwnedFd> {
        while self.needed.contains(&self.next) || is_open(self.next) {
            self.next += 1;
        }
        Ok(rustix::io::fcntl_dupfd_cloexec(source, self.next)?)
    }
}
