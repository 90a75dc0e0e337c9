//! The program's calls. Each tells the recorder what its wrapper in `stillpoint-interpose` does.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, RenameFlags};
use stillpoint_undo::record::{self, Change, Section};

pub const REWRITE: OFlags = OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::TRUNC);
pub const APPEND: OFlags = OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::APPEND);

#[derive(Clone, Copy, PartialEq)]
pub enum Process {
    Living,
    /// It dies between the record and the change.
    Doomed,
}

pub fn text(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

impl Process {
    fn call<T>(self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if self == Self::Doomed { Err(io::ErrorKind::Interrupted.into()) } else { call() }
    }

    fn conclude(self, section: Section, call: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.call(|| call().inspect_err(|_| section.after_failure()))
    }

    fn change(self, path: &Path, change: Change, call: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let section = Section::enter().unwrap();
        section.before((libc::AT_FDCWD, &text(path)), change);
        self.conclude(section, call)
    }

    pub fn open(self, path: &Path, flags: OFlags) -> io::Result<File> {
        let section = Section::enter().unwrap();
        section.before((libc::AT_FDCWD, &text(path)), Change::of_open(flags.bits() as i32, false).unwrap());
        let file = self.call(|| Ok(rustix::fs::open(path, flags, Mode::from_raw_mode(0o644))?))?;
        section.after_open(file.as_raw_fd());
        Ok(file.into())
    }

    /// Opens, writes and closes.
    pub fn put(self, path: &Path, flags: OFlags, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let mut file = self.open(path, flags)?;
        record::before_writing(file.as_raw_fd(), None, || bytes.as_ref().len() as u64);
        file.write_all(bytes.as_ref())
    }

    pub fn write_at(self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        record::before_writing(file.as_raw_fd(), Some(offset), || bytes.len() as u64);
        self.call(|| file.write_all_at(bytes, offset))
    }

    pub fn truncate(self, path: &Path, length: u64) -> io::Result<()> {
        self.change(path, Change::CUT, || File::options().write(true).open(path)?.set_len(length))
    }

    pub fn set_length(self, file: &File, length: u64) -> io::Result<()> {
        let (section, status) = (Section::enter().unwrap(), file.metadata()?);
        if status.len() > length && status.nlink() > 0 {
            section.before((file.as_raw_fd(), c""), Change::CUT);
        }
        self.call(|| file.set_len(length))
    }

    pub fn rename(self, from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
        let (section, is_exchange) = (Section::enter().unwrap(), flags.contains(RenameFlags::EXCHANGE));
        section.before_rename((libc::AT_FDCWD, &text(from)), (libc::AT_FDCWD, &text(to)), is_exchange);
        self.conclude(section, || Ok(rustix::fs::renameat_with(CWD, from, CWD, to, flags)?))
    }

    pub fn link(self, from: &Path, to: &Path) -> io::Result<()> {
        let section = Section::enter().unwrap();
        section.before_link((libc::AT_FDCWD, &text(from)), false, (libc::AT_FDCWD, &text(to)));
        self.call(|| fs::hard_link(from, to))
    }

    pub fn symlink(self, target: &Path, path: &Path) -> io::Result<()> {
        let made = self.change(path, Change::CREATION, || std::os::unix::fs::symlink(target, path));
        record::forget_paths();
        made
    }

    pub fn unlink(self, path: &Path) -> io::Result<()> {
        self.change(path, Change::REMOVAL, || fs::remove_file(path))
    }

    pub fn mkdir(self, path: &Path) -> io::Result<()> {
        self.change(path, Change::CREATION, || fs::create_dir(path))
    }

    pub fn rmdir(self, path: &Path) -> io::Result<()> {
        self.change(path, Change::REMOVAL, || fs::remove_dir(path))
    }

    pub fn chmod(self, path: &Path, mode: u32) -> io::Result<()> {
        self.change(path, Change::MODE, || fs::set_permissions(path, Permissions::from_mode(mode)))
    }
}
