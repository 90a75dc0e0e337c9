//! Puts a regular file back as it was at the checkpoint.
//!
//! Nothing is cut or overwritten before it has been kept beside the file, and a file that is as it was is not touched.
//! Ranks that share a file all do this at once, without locks: each step leads to the same bytes whoever takes it, and
//! a rank that finds a step taken knows that another rank kept the old bytes first.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, Mode, OFlags, RenameFlags, SealFlags};
use rustix::io::Errno;
use xxhash_rust::xxh3::Xxh3;

use super::attachment::Span;
use super::file::{FINGERPRINT_BYTES, Fingerprint, Naming, SavedFile, Status, Usage};
use super::folders::{self, Places};
use super::{Context, Error, ReadAttachment, table};

const BUFFER_BYTES: usize = 1 << 20;
/// Leaves room for a suffix within NAME_MAX.
const LONGEST_STEM: usize = 200;

/// What a resume has to do with a file.
enum Plan {
    Nothing,
    /// It stays as it is, which may not be as it was.
    Warn(&'static str),
    Cut {
        warning: Option<&'static str>,
    },
    Rewrite,
    Create,
    /// The program gets the old contents in a file with no name.
    CreateUnnamed,
}

const NOT_UNDONE: &str = "was written after the checkpoint, which has no copy of it: changes inside it are not undone";

impl SavedFile {
    pub fn check(&self, places: &Places) -> Result<(), Error> {
        if self.is_borrowed() { Ok(()) } else { self.plan(&places.now(self.path())).map(drop) }
    }

    /// For a file that another rank has rolled back.
    pub fn open_handle(&self, places: &Places) -> Result<OwnedFd, Error> {
        let path = places.now(self.path());
        open_handle(&path).context(|| format!("open {} again", path.display()))
    }

    fn plan(&self, path: &Path) -> Result<Plan, Error> {
        if self.naming != Naming::Named {
            return Ok(Plan::CreateUnnamed);
        }
        let refuse = |problem: &str| {
            let remedy = match self.copy {
                Some(_) => "move it away, and the resume will write it again from the checkpoint",
                None => "put the old one back",
            };
            Err(Error::Refused(format!(
                "{}, which the program had open or mapped, {problem}; {remedy}",
                path.display()
            )))
        };
        let action = || format!("inspect {}", path.display());
        let handle = match open_handle(path) {
            Err(Errno::NOENT) if self.copy.is_some() => return Ok(Plan::Create),
            Err(Errno::NOENT) => return refuse("no longer exists"),
            handle => handle.context(action)?,
        };
        if !rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&handle).context(action)?.st_mode).is_file() {
            return refuse("is no longer a regular file");
        }
        if self.is_named_memory() && self.copy.is_some() {
            return Ok(Plan::Rewrite);
        }
        let (then, now) = (self.status, Status::of(&handle).context(action)?);
        let same_inode = now.is_same_inode(&then);
        let fingerprint = match self.fingerprint {
            Some(_) if now.length >= then.length => {
                let file = table::reopen(handle.as_raw_fd(), OFlags::RDONLY);
                Some(file.and_then(|file| Fingerprint::of(file, then.length)).context(action)?)
            }
            _ => None,
        };
        let begins_alike = now.length >= then.length && fingerprint == self.fingerprint;
        // A copy of the file, as after a move to another file system, counts as the file. Nothing shows that an empty
        // file's successor is one.
        let is_copy = begins_alike && fingerprint.is_some() && (then.length > 0 || now.length == 0);
        let was_written = same_inode && now.modified != then.modified;

        Ok(match self.usage {
            _ if !same_inode && !is_copy => return refuse("has been replaced by another file"),
            Usage::Read | Usage::Appended if self.copy.is_none() && now.length < then.length => {
                return refuse(&format!("has shrunk from {} bytes to {}", then.length, now.length));
            }
            Usage::Read if !begins_alike => return refuse("has changed since the checkpoint"),
            Usage::Read if was_written && now.length == then.length && then.length > 2 * FINGERPRINT_BYTES => {
                Plan::Warn("was written after the checkpoint; the program goes on reading it as it is now")
            }
            Usage::Read => Plan::Nothing,
            // A power cut can take the end of a file that was copied instead of synced.
            Usage::Appended if now.length < then.length => Plan::Rewrite,
            Usage::Appended if !begins_alike => return refuse("no longer begins as it did at the checkpoint"),
            _ if self.copy.is_some() => Plan::Rewrite,
            _ if now.length < then.length => {
                return refuse(&format!("has shrunk from {} bytes to {}", then.length, now.length));
            }
            Usage::InPlace if begins_alike => Plan::Cut { warning: was_written.then_some(NOT_UNDONE) },
            Usage::InPlace => Plan::Warn(NOT_UNDONE),
            _ if begins_alike => Plan::Cut { warning: None },
            // Only its header was rewritten.
            _ if fingerprint.map(|now| now.tail) == self.fingerprint.map(|then| then.tail) => {
                Plan::Cut { warning: Some(NOT_UNDONE) }
            }
            _ => return refuse("no longer begins as it did at the checkpoint"),
        })
    }

    /// Returns a handle from which the program's descriptors can be opened.
    pub fn roll_back(
        &self,
        places: &Places,
        read_attachment: &mut ReadAttachment,
        warnings: &mut Vec<String>,
    ) -> Result<OwnedFd, Error> {
        let path = places.now(self.path());
        let mut fill = |file: &File| -> io::Result<()> {
            self.copy.map_or(Ok(()), |index| read_attachment(index, &mut SparseWriter { file, position: 0 }))?;
            file.set_len(self.status.length)
        };
        let action = || format!("roll {} back", path.display());
        let mut note = |text: &str| warnings.push(format!("{} {text}", path.display()));
        let mut kept = None;
        match self.plan(&path)? {
            Plan::Nothing => {}
            Plan::Warn(warning) => note(warning),
            Plan::Cut { warning } => {
                warning.map(&mut note);
                kept = cut(&path, self.status.length, true).context(action)?;
            }
            Plan::Rewrite => {
                let file = File::open(&path).context(action)?;
                let is_kept = !self.is_named_memory();
                let mut rewriter = Rewriter { path: &path, file, position: 0, is_writing: false, is_kept, kept: None };
                self.copy.map_or(Ok(()), |index| read_attachment(index, &mut rewriter)).context(action)?;
                let tail = cut(&path, self.status.length, is_kept && !rewriter.is_writing).context(action)?;
                kept = rewriter.kept.or(tail);
            }
            Plan::Create => match Draft::beside(&path) {
                Ok(draft) => {
                    fill(&draft.file).and_then(|()| draft.publish(&path, self.status.mode)).context(action)?;
                }
                Err(_) if self.temporary => {
                    note("cannot be made again, so the program goes on with a copy that has no name");
                    return self.create_unnamed(&path, &mut fill).context(action);
                }
                Err(error) => return Err(error).context(action),
            },
            Plan::CreateUnnamed => return self.create_unnamed(&path, &mut fill).context(action),
        }
        if let Some(kept) = kept {
            note(&format!("is back as it was at the checkpoint; what came later is kept in {}", kept.display()));
        }
        open_handle(&path).context(action)
    }

    fn create_unnamed(&self, path: &Path, fill: &mut dyn FnMut(&File) -> io::Result<()>) -> io::Result<OwnedFd> {
        let seals = match self.naming {
            Naming::Memory { seals } => Some(seals),
            Naming::Mapped => Some(0),
            Naming::Named | Naming::Deleted => None,
        };
        if let Some(seals) = seals {
            let name = path.as_os_str().as_bytes().strip_prefix(b"/memfd:").unwrap_or(b"shared memory");
            let file = File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
            fill(&file)?;
            rustix::fs::fcntl_add_seals(&file, SealFlags::from_bits_retain(seals))?;
            return Ok(file.into());
        }
        let draft = Draft::in_folder(folder_of(path)).or_else(|_| Draft::in_folder(&std::env::temp_dir()))?;
        let file = draft.file.try_clone()?;
        drop(draft);
        fill(&file)?;
        Ok(file.into())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}

fn open_handle(path: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

/// Cuts the file to `length` if it is longer, and returns where the rest was kept.
fn cut(path: &Path, length: u64, keep_rest: bool) -> io::Result<Option<PathBuf>> {
    if std::fs::metadata(path)?.len() <= length {
        return Ok(None);
    }
    let kept = if keep_rest { keep(path, length, "cut")? } else { None };
    File::options().write(true).open(path)?.set_len(length)?;
    Ok(kept)
}

/// Copies the file from `start` on to `PATH.LABEL-HASH`. Ranks that keep the same bytes make one file between them.
fn keep(path: &Path, start: u64, label: &str) -> io::Result<Option<PathBuf>> {
    let file = File::open(path)?;
    let before = Status::of(&file)?;
    if before.length <= start {
        return Ok(None);
    }
    let draft = Draft::beside(path)?;
    let mut rest = Span { file: &file, position: start, end: before.length };
    let (mut hash, mut buffer) = (Xxh3::new(), vec![0; BUFFER_BYTES]);
    loop {
        match rest.read(&mut buffer) {
            Ok(0) => break,
            Ok(count) => {
                hash.update(&buffer[..count]);
                (&draft.file).write_all(&buffer[..count])?;
            }
            // Another rank has cut it, and so has kept it.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            Err(error) => return Err(error),
        }
    }
    let after = Status::of(&file)?;
    if after.modified != before.modified && after.length <= before.length {
        // Likewise: another rank is rewriting it.
        return Ok(None);
    }
    let mut name = path.file_name().unwrap_or_default().as_bytes().to_vec();
    name.truncate(LONGEST_STEM);
    name.extend(format!(".{label}-{:016x}", hash.digest()).bytes());
    let kept = path.with_file_name(OsString::from_vec(name));
    Ok(draft.publish(&kept, before.mode)?.then_some(kept))
}

/// A private file that is removed unless it is published.
struct Draft {
    file: File,
    path: PathBuf,
}

impl Draft {
    fn beside(path: &Path) -> io::Result<Self> {
        folders::create_private(folder_of(path))?;
        Self::in_folder(folder_of(path))
    }

    fn in_folder(folder: &Path) -> io::Result<Self> {
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let path = folder.join(format!(".stillpoint-{:016x}", u64::from_ne_bytes(random)));
        Ok(Self { file: File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?, path })
    }

    /// False if another rank was first. Its file stays, since that rank may have it open by now.
    fn publish(self, path: &Path, mode: u32) -> io::Result<bool> {
        self.file.set_permissions(Permissions::from_mode(mode))?;
        self.file.sync_data()?;
        let cwd = rustix::fs::CWD;
        let published = match rustix::fs::renameat_with(cwd, &self.path, cwd, path, RenameFlags::NOREPLACE) {
            // NFS lacks the flag.
            Err(Errno::INVAL) => rustix::fs::link(&self.path, path),
            published => published,
        };
        match published {
            Ok(()) => Ok(true),
            Err(Errno::EXIST) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // After a rename there is nothing to remove.
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Fills a new file, leaving holes for zeros.
struct SparseWriter<'a> {
    file: &'a File,
    position: u64,
}

impl Write for SparseWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().any(|byte| *byte != 0) {
            self.file.write_all_at(bytes, self.position)?;
        }
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Takes the saved contents, and writes those parts in which the file differs.
struct Rewriter<'a> {
    path: &'a Path,
    file: File,
    position: u64,
    is_writing: bool,
    /// Whether what it holds now is kept first.
    is_kept: bool,
    kept: Option<PathBuf>,
}

impl Write for Rewriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(BUFFER_BYTES)];
        let mut present = vec![0; bytes.len()];
        let is_alike = match self.file.read_exact_at(&mut present, self.position) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => false,
            read => read.map(|()| present == bytes)?,
        };
        if !is_alike {
            if !self.is_writing {
                self.kept = if self.is_kept { keep(self.path, 0, "crashed")? } else { None };
                self.file = File::options().read(true).write(true).open(self.path)?;
                self.is_writing = true;
            }
            self.file.write_all_at(bytes, self.position)?;
        }
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
