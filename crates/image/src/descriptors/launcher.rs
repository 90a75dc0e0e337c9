//! What the launcher handed down, and whether a descriptor is still that.
//!
//! The next launcher supplies these anew. Input is the exception: it would come again from its start, so input that the
//! program has begun to read is saved as the program's own, or the checkpoint is refused.

use std::os::fd::{IntoRawFd, RawFd};

use rustix::fs::{FileType, inotify};

use super::folders::Folders;
use super::table::{self, Identity, Open};
use super::{Error, Slot, Target, children, pipe};

/// The watch stays clear of the low numbers, which programs expect to get.
const WATCH_NUMBER: RawFd = 200;

pub struct Inherited {
    streams: Vec<Stream>,
    input: InputWatch,
    /// Whether this launcher can send this process any input.
    gets_input: bool,
    pub children: Vec<i32>,
    pub folders: Folders,
}

struct Stream {
    number: RawFd,
    /// The number under which a launcher hands it down.
    origin: RawFd,
    identity: Identity,
    offset: u64,
}

/// A pipe has no offset, so an inotify watch tells whether standard input was ever read.
#[derive(Clone, Copy, PartialEq)]
enum InputWatch {
    NotNeeded,
    Watching(RawFd),
    Failed,
}

impl Inherited {
    pub const NOTHING: Self = Self {
        streams: Vec::new(),
        input: InputWatch::NotNeeded,
        gets_input: true,
        children: Vec::new(),
        folders: Folders::NONE,
    };

    pub fn at_launch() -> Self {
        // Hydra gives the other ranks a pipe that it never writes to, and a user has only 128 inotify instances.
        let gets_input = std::env::var_os("MPI_LOCALRANKID").is_none()
            || std::env::var_os("PMI_RANK").is_none_or(|rank| rank == "0");
        Self::note(Some, gets_input, Folders::at_launch())
    }

    /// The old watch is not closed: it went with the old process.
    pub(super) fn after_resume(&self, slots: &[Slot]) -> Self {
        let origin = |number| match slots.binary_search_by_key(&number, |slot| slot.number).map(|at| &slots[at].target)
        {
            Ok(Target::Launcher(origin)) => Some(*origin),
            Ok(Target::Own(_) | Target::DuplicateOf(_)) => None,
            Ok(Target::Closed) | Err(_) => Some(number),
        };
        Self::note(origin, self.gets_input, self.folders.after_resume())
    }

    fn note(origin: impl Fn(RawFd) -> Option<RawFd>, gets_input: bool, folders: Folders) -> Self {
        let mut noted = Self { gets_input, folders, children: children::pids(), ..Self::NOTHING };
        // Without /proc nothing is noted, and the first checkpoint says what is wrong.
        for number in table::numbers().unwrap_or_default() {
            let (Some(origin), Ok(stat)) = (origin(number), rustix::fs::fstat(table::borrow(number))) else { continue };
            let offset = rustix::fs::tell(table::borrow(number)).unwrap_or(0);
            noted.streams.push(Stream { number, origin, identity: (stat.st_dev, stat.st_ino), offset });
            let flows = matches!(FileType::from_raw_mode(stat.st_mode), FileType::Fifo | FileType::Socket);
            if origin == libc::STDIN_FILENO && flows && gets_input && noted.input == InputWatch::NotNeeded {
                noted.input = watch(number).map_or(InputWatch::Failed, InputWatch::Watching);
            }
        }
        noted
    }

    pub fn close_watch(&mut self) {
        if let InputWatch::Watching(number) = std::mem::replace(&mut self.input, InputWatch::NotNeeded) {
            table::close(number);
        }
    }

    pub fn is_watch(&self, number: RawFd) -> bool {
        // A program may close every descriptor, and then get this number for something else.
        self.input == InputWatch::Watching(number)
            && std::fs::read_link(table::proc_path(number)).is_ok_and(|link| link.as_os_str() == "anon_inode:inotify")
    }

    /// The launcher's number for this descriptor, or `None` if it has to be saved as the program's.
    pub fn origin(&self, open: &Open, warnings: &mut Vec<String>) -> Result<Option<RawFd>, Error> {
        let same_object = || self.streams.iter().filter(|stream| stream.identity == open.identity());
        let in_place = same_object().find(|stream| stream.number == open.number);
        // All event descriptors share one inode, and anyone can open /dev/null: neither shows a duplicate.
        let shows_duplicate = !open.is_stateless_device()
            && !open.link_starts_with("anon_inode:")
            && open.file_type() != FileType::Directory;
        let Some(stream) = in_place.or_else(|| same_object().min_by_key(|s| s.origin).filter(|_| shows_duplicate))
        else {
            return Ok(None);
        };
        let is_stdin = stream.origin == libc::STDIN_FILENO;
        let is_taken_over = match open.file_type() {
            FileType::RegularFile if is_stdin || !open.writes() => in_place.is_none() || open.offset != stream.offset,
            FileType::Fifo | FileType::Socket if is_stdin && open.reads() => self.has_read_input(open, warnings)?,
            // The program opened /dev/fd/N, as with the shell's <(command).
            FileType::Fifo => open.reads() && in_place.is_none(),
            _ => false,
        };
        Ok((!is_taken_over).then_some(stream.origin))
    }

    /// Whether the program has read from standard input. If so, all the rest has to be in the pipe by now.
    fn has_read_input(&self, open: &Open, warnings: &mut Vec<String>) -> Result<bool, Error> {
        let has_bytes = |number| rustix::io::ioctl_fionread(table::borrow(number)).is_ok_and(|count| count > 0);
        let is_complete = open.file_type() == FileType::Fifo && pipe::other_end_is_closed(open);
        let was_read = match self.input {
            InputWatch::NotNeeded => false,
            InputWatch::Watching(number) if self.is_watch(number) => has_bytes(number),
            _ if is_complete || has_bytes(open.number) => true,
            _ => {
                warnings.push(
                    "cannot tell whether the program has read from standard input (inotify is not available); \
                     after a resume it reads the new launcher's from the start"
                        .into(),
                );
                false
            }
        };
        if was_read && !is_complete {
            return Err(Error::Refused(
                "the program is reading standard input and more of it may come, so a resume could not go on at the \
                 same place; end the input, or have the program read a file"
                    .into(),
            ));
        }
        Ok(was_read)
    }
}

fn watch(number: RawFd) -> std::io::Result<RawFd> {
    let watch = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    inotify::add_watch(&watch, table::proc_path(number), inotify::WatchFlags::ACCESS | inotify::WatchFlags::ONESHOT)?;
    Ok(rustix::io::fcntl_dupfd_cloexec(&watch, WATCH_NUMBER)?.into_raw_fd())
}
