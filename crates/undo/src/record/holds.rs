//! A file that loses its last name is not copied: the log links to it. That serves only while nothing can overwrite it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::apart::apart;
use super::guards;
use super::recorder::{Recorder, Target};
use crate::blob;
use crate::claim::{Before, Claim, Key, Location};
use crate::disk::{self, Draft, Status};
use crate::interval::Interval;

impl Recorder {
    /// False if the file has to be copied.
    pub fn hold(&mut self, path: &Path, file: &Status, key: Key) -> io::Result<bool> {
        let is_guarded = || guards::watches(file.device, file.identity.inode) || self.interval.guarded(key).exists();
        if file.links != 1 || Some(file.device) != self.device || is_guarded() {
            return Ok(false);
        }
        self.charge(file.allocated)?;
        self.sync_program_file(path);
        match rustix::fs::link(path, self.interval.data(key)) {
            Ok(()) => self.sync().map(|()| true),
            Err(_not_ours_or_no_links) => Ok(false),
        }
    }

    pub fn release(&mut self, link: &Path) {
        // Ranks often all remove one file. The call may have failed because another was first.
        let is_last_name = Status::at(link).is_ok_and(|status| status.is_none_or(|it| it.links == 1));
        if !is_last_name && rustix::fs::unlink(link).is_err() {
            self.interval.mark_gap();
        }
    }

    /// Replaces the log's links to a file with copies. A process that is killed before its removal leaves such a link.
    pub fn detach(&mut self, location: &Location, file: &Status) -> io::Result<()> {
        let root = self.config.log().root();
        for name in disk::names(&root)? {
            let interval = Interval(root.join(&name));
            let key = disk::read_sealed(&interval.owner(location, file.identity))?.unwrap_or(location.key());
            let data = interval.data(key);
            if Status::at(&data)?.is_none_or(|it| (it.device, it.identity) != (file.device, file.identity)) {
                continue;
            }
            let is_in_use = name.to_str().is_some_and(|name| name.parse::<u64>().is_ok());
            let Some(Claim { before: Before::File(state), .. }) =
                disk::read_sealed(&interval.claim_path(key))?.filter(|_| is_in_use)
            else {
                disk::remove_tree(&data)?;
                continue;
            };
            self.charge(state.length.min(file.allocated))?;
            apart(|| {
                let draft = Draft::in_folder(&interval.0)?;
                blob::copy(&disk::open(&data)?, 0..state.length, &draft.file)?;
                draft.replace(&data).and_then(|()| disk::sync(&interval.0))
            })?;
        }
        Ok(())
    }

    /// The program may cut a file through a descriptor that it had before the removal.
    pub fn detach_removed(&mut self, descriptor: RawFd, target: &Target) -> io::Result<()> {
        let name = target.path().as_os_str().as_bytes().strip_suffix(b" (deleted)");
        let Some(name) = name.filter(|_| descriptor >= 0) else { return Ok(()) };
        // SAFETY: only the kernel gets the descriptor, and checks it.
        let file = Status::of(unsafe { BorrowedFd::borrow_raw(descriptor) })?;
        self.detach(&target.location.with_path(OsStr::from_bytes(name).into()), &file)
    }
}
