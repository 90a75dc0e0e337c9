//! The descriptor table, the working directory and the files behind them.
//!
//! Each open descriptor is the launcher's (the next launcher supplies it), the program's (it is saved), or a reason to
//! refuse the checkpoint. Capturing changes nothing that the program can see, and uses nothing of libc that locks.

mod attachment;
mod children;
mod description;
mod event;
mod file;
mod folders;
mod launcher;
mod lock;
mod pipe;
mod restore;
mod rollback;
mod socket;
mod table;

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

pub use attachment::Attachment;
use description::{Description, Objects};
use folders::Folders;
use launcher::Inherited;
use table::Open;

/// Display it only after the thaw: the text of an `errno` comes from libc.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

trait Context<T> {
    fn context(self, action: impl FnOnce() -> String) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl FnOnce() -> String) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action: action(), cause: cause.into() })
    }
}

/// Writes the bytes of the attachment with this index to the sink.
pub type ReadAttachment<'a> = dyn FnMut(usize, &mut dyn Write) -> io::Result<()> + 'a;

/// Holds no open descriptor, so the copy in a restored process is safe to drop.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Descriptors {
    /// In ascending order, so a duplicate follows its original.
    slots: Vec<Slot>,
    objects: Objects,
    folders: Folders,
    attachments: Vec<Attachment>,
    warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Slot {
    number: RawFd,
    close_on_exec: bool,
    target: Target,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Target {
    /// Whatever the launcher hands down under this number.
    Launcher(RawFd),
    DuplicateOf(RawFd),
    Own(Description),
    /// A standard stream that the program closed.
    Closed,
}

static INHERITED: Mutex<Inherited> = Mutex::new(Inherited::NOTHING);
static WATCHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Call before the program runs: what is open now is the launcher's.
pub fn note_inherited() {
    let mut inherited = locked(&INHERITED);
    inherited.close_watch();
    *inherited = Inherited::at_launch();
}

/// Gives the roll-back of an open file to one that the program writes through a descriptor that is not saved.
/// Calls nest. The calling thread must not be frozen inside this function.
pub fn watch_file(path: &Path) {
    locked(&WATCHED).push(absolute(path));
}

/// Undoes one [`watch_file`] of the same path.
pub fn unwatch_file(path: &Path) {
    let path = absolute(path);
    let mut watched = locked(&WATCHED);
    if let Some(index) = watched.iter().position(|other| *other == path) {
        watched.remove(index);
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// Records every descriptor but `exclude`. The program's threads must be frozen.
pub fn capture(exclude: &[RawFd], rollback_limit: u64) -> Result<Descriptors, Error> {
    let inherited = locked(&INHERITED);
    children::refuse_live(&inherited.children)?;
    let mut saved = Descriptors { folders: inherited.folders.with_present_state()?, ..Descriptors::default() };

    let numbers = table::numbers().context(|| "list the open descriptors".into())?;
    let mut own = Vec::new();
    for &number in &numbers {
        if exclude.contains(&number) || inherited.is_watch(number) {
            continue;
        }
        let open = Open::inspect(number).context(|| format!("inspect descriptor {number}"))?;
        match inherited.origin(&open, &mut saved.warnings)? {
            Some(origin) if origin == number && number > libc::STDERR_FILENO => {}
            Some(origin) => saved.slots.push(open.slot(Target::Launcher(origin))),
            None => own.push(open),
        }
    }
    saved.add_own(&own)?;
    for number in (0..=libc::STDERR_FILENO).filter(|number| !numbers.contains(number)) {
        saved.slots.push(Slot { number, close_on_exec: false, target: Target::Closed });
    }
    saved.slots.sort_unstable_by_key(|slot| slot.number);

    for path in locked(&WATCHED).iter() {
        saved.objects.files.add_written_elsewhere(path)?;
    }
    saved.record_contents(rollback_limit)?;
    Ok(saved)
}

impl Descriptors {
    fn add_own(&mut self, own: &[Open]) -> Result<(), Error> {
        let mut originals: HashMap<_, Vec<&Open>, table::FixedHasher> = HashMap::default();
        for open in own {
            let alike = originals.entry((open.identity(), open.flags, open.offset)).or_default();
            let target = match table::find_original(open, alike) {
                Some(original) => Target::DuplicateOf(original),
                None => {
                    alike.push(open);
                    Target::Own(self.objects.describe(open, own)?)
                }
            };
            self.slots.push(open.slot(target));
        }
        Ok(())
    }

    fn record_contents(&mut self, rollback_limit: u64) -> Result<(), Error> {
        for file in self.objects.files.iter_mut() {
            let temporary = self.folders.is_temporary(file.path());
            file.record_contents(rollback_limit, temporary, &mut self.attachments, &mut self.warnings)?;
        }
        Ok(())
    }

    /// Gives a file that the program has mapped shared and writable the same roll-back as an open one.
    pub fn include_mapped_file(&mut self, path: &Path, rollback_limit: u64) -> Result<(), Error> {
        self.objects.files.add_written_elsewhere(path)?;
        self.record_contents(rollback_limit)
    }

    /// The program's descriptor for a regular file, so that a mapping of a deleted file or memfd can be made from it.
    /// `path` is as `/proc` shows it, with or without ` (deleted)`.
    pub fn descriptor_of(&self, inode: u64, path: &Path) -> Option<RawFd> {
        self.objects.files.iter().find_map(|file| file.descriptor_if(inode, path))
    }

    /// What must be copied into the data file before the thaw.
    pub fn attachments(&self) -> &[Attachment] {
        &self.attachments
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// After the thaw, before the checkpoint counts as durable: syncs the files that the program was writing, or a
    /// power cut could leave them shorter than the checkpoint remembers.
    pub fn sync_files(&self) -> Result<(), Error> {
        self.objects.files.iter().try_for_each(file::SavedFile::sync)
    }

    /// In the restored process, on the value that `capture` returned, once the restorer's descriptors are closed and
    /// before the engine boots: takes file locks again and notes the new launcher's descriptors.
    pub fn resumed(&self) -> Result<(), Error> {
        let mut inherited = locked(&INHERITED);
        *inherited = inherited.after_resume(&self.slots);
        // Closing any descriptor of a file drops the process's record locks on it, and the restorer closed some.
        self.take_locks()
    }

    fn descriptions(&self) -> impl Iterator<Item = (RawFd, &Description)> {
        self.slots.iter().filter_map(|slot| match &slot.target {
            Target::Own(description) => Some((slot.number, description)),
            _ => None,
        })
    }

    fn take_locks(&self) -> Result<(), Error> {
        self.descriptions().try_for_each(|(number, description)| description.take_locks(number))
    }
}
