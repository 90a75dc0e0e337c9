//! Keeps the contents of a file before they are overwritten or lose their last name.
//!
//! Whoever publishes first has read them whole, because nobody changes a file before its contents are published.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::Harm;
use super::apart::apart;
use super::guards::Guard;
use super::recorder::{Recorder, Target};
use crate::blob;
use crate::claim::{Before, Claim, FileState, Key};
use crate::disk::{self, Draft, Status};

/// The claim that a file belongs to, which may be that of a name that it had earlier.
#[derive(Clone, Copy)]
pub struct Owner {
    pub key: Key,
    pub state: FileState,
}

impl Recorder {
    /// `None` for a file that was made in this interval.
    pub fn owner(&self, target: &Target, file: &Status) -> io::Result<Option<Owner>> {
        // Only this makes NFS forget which names were missing.
        Status::at(&self.interval.0)?;
        let under = |key| {
            Ok::<_, io::Error>(match disk::read_sealed(&self.interval.claim_path(key))? {
                Some(Claim { before: Before::File(state), .. }) if state.identity == file.identity => {
                    Some(Owner { key, state })
                }
                _ => None,
            })
        };
        let former_name = disk::read_sealed(&self.interval.owner(&target.location, file.identity))?;
        former_name.map_or_else(|| under(target.key), under)
    }

    /// Returns the link that it made, if it made one.
    pub fn keep_contents(&mut self, target: &Target, harm: Harm) -> io::Result<Option<PathBuf>> {
        let Some(file) = target.file().filter(|file| !self.settled.contains(&(file.device, file.identity))) else {
            return Ok(None);
        };
        let Some(owner) = self.owner(target, file)?.filter(|owner| owner.state.length > 0) else {
            self.settled.insert((file.device, file.identity));
            return Ok(None);
        };
        if file.links > 1 && harm != Harm::Removal {
            self.detach(&target.location, file)?;
        }
        let kept = self.keep_for(owner, target.path(), file, harm);
        // The notice belongs to the claim that lacks its contents.
        kept.or_else(|error| {
            let claim = disk::read_sealed::<Claim>(&self.interval.claim_path(owner.key))?;
            self.lose(owner.key, claim.as_ref().map_or(target.path(), |claim| &claim.location.path), &error);
            self.settled.insert((file.device, file.identity));
            Ok(None)
        })
    }

    fn keep_for(&mut self, owner: Owner, path: &Path, file: &Status, harm: Harm) -> io::Result<Option<PathBuf>> {
        let (data, length) = (self.interval.data(owner.key), owner.state.length);
        let guard = Guard { device: file.device, inode: file.identity.inode, key: owner.key, length };
        if data.exists() {
            // A checkpoint may have left it to be synced later.
            apart(|| if self.is_syncing { disk::sync(&data) } else { Ok(()) })?;
        } else if harm == Harm::Seen && self.config.guards.contains(&guard) {
            return Ok(None);
        } else if harm == Harm::Removal && self.hold(path, file, owner.key)? {
            return Ok(Some(data));
        } else if length > self.config.largest_copy && apart(|| self.clone_into(path, &data))? {
            // It takes no room until the file changes.
        } else if length > self.config.largest_copy && harm == Harm::Seen && self.watch(guard) {
            return Ok(None);
        } else {
            apart(|| self.copy(path, file, owner))?;
        }
        self.sync()?;
        // What another process has kept for a removal may be only a link.
        self.settled.extend((harm != Harm::Removal).then_some((file.device, file.identity)));
        Ok(None)
    }

    /// The checkpoint that is being written syncs the program's files by name, and this one is about to lose it.
    pub fn sync_program_file(&self, path: &Path) {
        let _cannot_be_read = apart(|| disk::sync(path));
    }

    fn clone_into(&self, path: &Path, data: &Path) -> io::Result<bool> {
        let (Ok(source), draft) = (disk::open(path), Draft::in_folder(&self.interval.0)?) else { return Ok(false) };
        if rustix::fs::ioctl_ficlone(&draft.file, source).is_err() {
            return Ok(false);
        }
        draft.publish(data, self.is_syncing).map(|_| true)
    }

    fn copy(&mut self, path: &Path, file: &Status, Owner { key, state }: Owner) -> io::Result<()> {
        let (source, data) = (disk::open(path), self.interval.data(key));
        let _turn = (state.length > blob::BLOCK).then(|| take_turn(&self.interval.part(key, "turn")));
        Status::at(&self.interval.0)?;
        // Another process was first, and may have removed the file since.
        if data.exists() {
            return Ok(());
        }
        let source = source?;
        if self.reuse(&source, key, state.length) {
            return Ok(());
        }
        self.charge(state.length.min(file.allocated.max(1)))?;
        let draft = Draft::in_folder(&self.interval.0)?;
        match blob::copy(&source, 0..state.length, &draft.file) {
            // Another process was first, and has cut the file since.
            Err(_) if data.exists() => Ok(()),
            copied => copied.and_then(|()| draft.publish(&data, self.is_syncing).map(drop)),
        }
    }

    /// Links to an earlier interval's copy if the file has not changed since, going by its bytes and not its date.
    fn reuse(&self, source: &File, key: Key, length: u64) -> bool {
        let before = self.config.log().numbers().unwrap_or_default().into_iter().rfind(|&it| it < self.config.interval);
        let before = before.map(|number| self.config.log().interval(number));
        self.earlier.iter().chain(&before).map(|interval| interval.data(key)).any(|path| {
            let Ok(copy) = disk::open(&path) else { return false };
            let is_same =
                |trailer| [source, &copy].iter().all(|it| blob::matches(it, length, trailer).unwrap_or(false));
            blob::trailer(&copy, length).is_some_and(is_same)
                && rustix::fs::link(&path, self.interval.data(key)).is_ok()
        })
    }
}

/// Spares all but one rank the work. Without locks each copies, and the first to finish counts.
fn take_turn(path: &Path) -> Option<File> {
    disk::append(path, b"").ok().filter(|turn| turn.lock().is_ok())
}
