//! Renames and links. A file that only changes its name is not copied: its claim learns where to look for it.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;

use super::contents::Owner;
use super::recorder::{Recorder, Target};
use super::{At, Harm};
use crate::{Zone, disk};

impl Recorder {
    /// Returns the link that holds a replaced file, if it made one.
    pub fn rename(&mut self, from: At, to: At, is_exchange: bool) -> Option<PathBuf> {
        let (from, to) = (self.find(from, false)?, self.find(to, false)?);
        let moved = from.status?;
        let parent = disk::Status::at(&to.location.parent().path).ok()??;
        let will_fail = (moved.kind.is_dir() && (to.path().starts_with(from.path()) || parent.device != moved.device))
            || to.status.is_some_and(|replaced| replaced.identity == moved.identity && replaced.device == moved.device);
        if will_fail {
            return None;
        }
        self.resolver.forget();
        if is_exchange {
            self.move_tree(&to, &from);
        }
        let harm = if is_exchange { Harm::None } else { Harm::Removal };
        let hold = self.attempt(&to, |recorder| recorder.cover(&to, harm, true));
        self.move_tree(&from, &to);
        hold.flatten()
    }

    fn move_tree(&mut self, from: &Target, to: &Target) {
        let mut pending = Vec::new();
        self.attempt(from, |recorder| recorder.move_entry(from, to, &mut pending));
        while let Some((from, to)) = pending.pop() {
            self.attempt(&from, |recorder| recorder.move_entry(&from, &to, &mut pending));
        }
    }

    /// Adds the entries of a folder to `pending`.
    fn move_entry(&mut self, from: &Target, to: &Target, pending: &mut Vec<(Target, Target)>) -> io::Result<()> {
        let [leaves, arrives] = [from, to].map(|target| self.reaches(target));
        if arrives {
            self.claim(to, true)?;
        }
        if leaves {
            self.claim(from, false)?;
        }
        match from.status {
            Some(status) if status.kind.is_dir() && (leaves || arrives) => {
                for name in disk::names(from.path())? {
                    pending.push((self.look_inside(from, &name)?, self.look_inside(to, &name)?));
                }
            }
            // An undo must not reach out for it.
            Some(_) if leaves && matches!(to.zone, Zone::Outside | Zone::Excluded) => {
                self.keep_contents(from, Harm::Unseen)?;
            }
            Some(status) if leaves => {
                let owner = self.note_other_name(from)?;
                let is_settled = self.settled.contains(&(status.device, status.identity));
                if let Some(Owner { key, .. }) = owner.filter(|_| !is_settled) {
                    let path = self.interval.part(key, format_args!("to-{}", to.key));
                    self.interval.publish(&path, &to.location, true)?;
                    self.sync_program_file(from.path());
                    self.sync()?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A link that is about to make way for a folder has no entries, wherever it leads.
    fn look_inside(&mut self, folder: &Target, name: &OsStr) -> io::Result<Target> {
        if folder.status.is_some_and(|status| status.kind.is_dir()) {
            return self.look_at(folder.path().join(name));
        }
        let location = folder.location.with_path(folder.path().join(name));
        let zone = self.config.fence.zone(&location.path);
        Ok(Target { key: location.key(), location, zone, status: None, is_plain: true })
    }

    /// Lets a change through another name find the file's claim.
    pub fn note_other_name(&mut self, target: &Target) -> io::Result<Option<Owner>> {
        let Some(file) = target.file() else { return Ok(None) };
        let owner = self.owner(target, file)?;
        if let Some(Owner { key, .. }) = owner {
            // Only running processes read it, so it need not outlive a power cut.
            self.interval.publish(&self.interval.owner(&target.location, file.identity), &key, false)?;
        }
        Ok(owner)
    }

    pub fn link(&mut self, from: At, follows: bool, to: At) -> Option<()> {
        let to = self.find(to, false).filter(|to| to.status.is_none())?;
        self.attempt(&to, |recorder| recorder.cover(&to, Harm::None, true));
        let from = self.find(from, follows).filter(|from| from.file().is_some())?;
        self.attempt(&from, |recorder| match (from.zone, to.zone) {
            (Zone::Outside | Zone::Excluded, _) => Ok(()),
            (_, Zone::Outside | Zone::Excluded) => recorder.cover(&from, Harm::Unseen, false).map(drop),
            _ => recorder.claim(&from, false).and_then(|()| recorder.note_other_name(&from).map(drop)),
        })
    }
}
