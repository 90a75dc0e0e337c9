//! An open file description of the program's: its flags, offset and locks, and the kind of object behind it.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, SeekFrom};
use serde::{Deserialize, Serialize};

use super::event::Event;
use super::file::Files;
use super::folders::Places;
use super::lock::Lock;
use super::pipe::Pipe;
use super::socket::SocketPair;
use super::table::{self, Open};
use super::{Context, Error};

const GPU_DEVICES: [&str; 4] = ["/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg"];
const KERNEL_FILE_SYSTEMS: [i64; 4] =
    [libc::PROC_SUPER_MAGIC, libc::SYSFS_MAGIC, libc::CGROUP_SUPER_MAGIC, libc::CGROUP2_SUPER_MAGIC];

/// What several descriptions can have in common.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Objects {
    pub files: Files,
    pub pipes: Vec<Pipe>,
    pub socket_pairs: Vec<SocketPair>,
}

/// The [`Objects`] made again, in the same order.
pub struct Rebuilt {
    pub files: Vec<OwnedFd>,
    pub pipes: Vec<OwnedFd>,
    pub socket_pairs: Vec<[OwnedFd; 2]>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Description {
    flags: u32,
    offset: u64,
    locks: Vec<Lock>,
    object: Object,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Object {
    File(usize),
    Directory(OsString),
    /// A device with no state, or an `O_PATH` handle.
    Named(OsString),
    /// In `/proc` or `/sys`, and so perhaps missing on another host.
    KernelFile(OsString),
    Pipe(usize),
    Socket {
        pair: usize,
        end: usize,
    },
    Event(Event),
}

impl Objects {
    /// `own` are all of the program's descriptors, among which pipes and sockets must have their other ends.
    pub fn describe(&mut self, open: &Open, own: &[Open]) -> Result<Description, Error> {
        let locks = Lock::all_of(open)?;
        let is_kernel_file = || rustix::fs::fstatfs(open.fd()).is_ok_and(|fs| KERNEL_FILE_SYSTEMS.contains(&fs.f_type));
        let is_terminal = open.link == Path::new("/dev/tty");
        let object = match open.file_type() {
            _ if open.link_starts_with("anon_inode:") => Object::Event(Event::capture(open)?),
            _ if is_kernel_file() => Object::KernelFile(without_process_id(&open.link).into()),
            FileType::Directory if open.stat.st_nlink == 0 => {
                return Err(open.refusal(format_args!("the directory {}", open.link.display())));
            }
            FileType::Directory => Object::Directory(open.link.clone().into()),
            FileType::RegularFile => Object::File(self.files.add_open(open, &locks)?),
            _ if open.flags.contains(OFlags::PATH) || open.is_stateless_device() || is_terminal => {
                Object::Named(open.link.clone().into())
            }
            FileType::Fifo => Object::Pipe(Pipe::add(&mut self.pipes, open, own)?),
            FileType::Socket => {
                let (pair, end) = SocketPair::add(&mut self.socket_pairs, open, own)?;
                Object::Socket { pair, end }
            }
            _ if GPU_DEVICES.iter().any(|prefix| open.link_starts_with(prefix)) => {
                return Err(open.refusal(format_args!("a GPU ({})", open.link.display())));
            }
            _ => return Err(open.refusal(format_args!("the device {}", open.link.display()))),
        };
        Ok(Description { flags: open.flags.bits(), offset: open.offset, locks, object })
    }
}

fn without_process_id(path: &Path) -> PathBuf {
    let Ok(rest) = path.strip_prefix(format!("/proc/{}", std::process::id())) else { return path.to_owned() };
    // The other threads do not exist yet when descriptors are restored, so the main thread stands in for them.
    match rest.strip_prefix("task").ok().filter(|rest| rest.iter().next().is_some()) {
        Some(rest) => Path::new("/proc/thread-self").join(rest.iter().skip(1).collect::<PathBuf>()),
        None => Path::new("/proc/self").join(rest),
    }
}

impl Description {
    pub fn check(&self, places: &Places) -> Result<(), Error> {
        match &self.object {
            Object::Directory(path) => places.check_folder(path.as_ref(), "a directory that the program has open"),
            Object::Named(path) => self.open_path(&places.now(path)).map(drop).context(|| open_again(path)),
            _ => Ok(()),
        }
    }

    /// Opens it under some free number. `number` is for messages.
    pub fn open(
        &self,
        number: RawFd,
        rebuilt: &Rebuilt,
        places: &Places,
        warnings: &mut Vec<String>,
    ) -> Result<OwnedFd, Error> {
        let reopen = |base: &OwnedFd, flags| table::reopen(base.as_raw_fd(), flags).map(OwnedFd::from);
        let opened = match &self.object {
            Object::File(index) => {
                let base = &rebuilt.files[*index];
                let name = || std::fs::read_link(table::proc_path(base.as_raw_fd())).unwrap_or_default();
                Ok(reopen(base, self.open_flags()).context(|| open_again(name()))?)
            }
            Object::Directory(path) => self.open_path(&places.provide_folder(path.as_ref())?),
            Object::Named(path) => self.open_path(&places.now(path)),
            Object::KernelFile(path) => self.open_path(path.as_ref()).or_else(|_| {
                warnings.push(format!("{} does not exist here, and now reads as empty", path.display()));
                Ok(std::fs::File::options().read(true).write(true).open("/dev/null")?.into())
            }),
            Object::Pipe(index) => reopen(&rebuilt.pipes[*index], self.open_flags() & OFlags::ACCMODE),
            Object::Socket { pair, end } => rebuilt.socket_pairs[*pair][*end].try_clone(),
            Object::Event(event) => event.create(),
        };
        opened.and_then(|fd| self.position(fd)).context(|| format!("restore descriptor {number}"))
    }

    fn open_flags(&self) -> OFlags {
        // The kernel keeps the bit that O_TMPFILE adds to O_DIRECTORY.
        let flags = OFlags::from_bits_retain(self.flags);
        if flags.contains(OFlags::TMPFILE) { flags.difference(OFlags::TMPFILE) } else { flags }
    }

    fn open_path(&self, path: &Path) -> io::Result<OwnedFd> {
        Ok(rustix::fs::open(path, self.open_flags() | OFlags::CLOEXEC, Mode::empty())?)
    }

    fn position(&self, fd: OwnedFd) -> io::Result<OwnedFd> {
        if !self.open_flags().contains(OFlags::PATH) {
            rustix::fs::fcntl_setfl(&fd, self.open_flags())?;
        }
        if self.offset != 0 {
            rustix::fs::seek(&fd, SeekFrom::Start(self.offset))?;
        }
        Ok(fd)
    }

    /// What can be done only once every descriptor has its number.
    pub fn connect(&self, number: RawFd, warnings: &mut Vec<String>) {
        if let Object::Event(event) = &self.object {
            event.connect(number, warnings);
        }
    }

    pub fn take_locks(&self, number: RawFd) -> Result<(), Error> {
        self.locks.iter().try_for_each(|lock| lock.take(number))
    }
}

fn open_again(path: impl AsRef<Path>) -> String {
    format!("open {} again", path.as_ref().display())
}
