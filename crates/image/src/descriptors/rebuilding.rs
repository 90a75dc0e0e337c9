//! Makes the objects and open file descriptions of a whole family again, in the one restorer that all descend from.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::Mode;
use rustix::process::Resource;
use stillpoint_undo::restore::Attic;

use super::description::Rebuilt;
use super::file::{Naming, SavedFile};
use super::folders::Places;
use super::table::RaisedLimit;
use super::{Context, Descriptors, Error, Prospect, ReadAttachment, Slot, Supplies};

/// The steps are `offer`, `borrow`, `roll_back` and `open`. Ranks that share files finish each before any takes the next.
pub struct Rebuilding {
    pub(super) places: Places,
    /// A handle for each file, as far as they are there.
    pub(super) files: Vec<Option<OwnedFd>>,
    opened: Vec<OwnedFd>,
    pub warnings: Vec<String>,
    limit: RaisedLimit,
}

impl Descriptors {
    /// Whether the files allow a resume. No side effect.
    pub fn check(&self, prospect: &Prospect) -> Result<(), Error> {
        let places = self.folders.places();
        for table in &self.tables {
            places.check_folder(table.working.as_ref(), "the program's working directory", prospect)?;
        }
        self.objects
            .files
            .iter()
            .chain(self.temporary.files.iter())
            .try_for_each(|file| file.check(&places, prospect))?;
        self.descriptions.iter().try_for_each(|description| description.check(&places, prospect))?;
        let limit = rustix::process::getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        match self.tables.iter().filter_map(|table| Some(table.slots.last()?.number)).max() {
            Some(number) if number as u64 >= limit => Err(Error::Refused(format!(
                "the program has descriptor {number} open, but the hard limit here (ulimit -Hn) is {limit}"
            ))),
            _ => Ok(()),
        }
    }

    pub fn begin_rebuilding(&self) -> Rebuilding {
        Rebuilding {
            places: self.folders.places(),
            files: self.objects.files.iter().map(|_| None).collect(),
            opened: Vec::new(),
            warnings: Vec::new(),
            limit: RaisedLimit::raise(),
        }
    }
}

impl Rebuilding {
    /// Supplies the object behind a description, if that is memory which only its mappings fill.
    pub fn provide(&mut self, saved: &Descriptors, description: usize, make: impl FnOnce() -> Option<File>) {
        let Some(index) = saved.descriptions[description].file() else { return };
        let is_wanted = |file: &&SavedFile| file.naming == Naming::Mapped && !file.is_borrowed();
        if let (Some(file), None) = (saved.objects.files.iter().nth(index).filter(is_wanted), &self.files[index]) {
            let fits = |made: &File| made.metadata().is_ok_and(|status| status.len() == file.status.length);
            self.files[index] = make().filter(fits).map(OwnedFd::from);
        }
    }

    /// Closes all that it has opened.
    pub fn finish(self) -> RaisedLimit {
        self.limit
    }

    /// The first step that changes a file of the user's.
    pub fn roll_back(&mut self, saved: &Descriptors, attic: &Attic, read: &mut ReadAttachment) -> Result<(), Error> {
        saved.temporary.make_folders_and_links(&self.places, &mut self.warnings);
        for file in saved.temporary.files.iter() {
            file.roll_back(&self.places, attic, read, &mut self.warnings)?;
        }
        for (file, handle) in saved.objects.files.iter().zip(&mut self.files) {
            if handle.is_none() && !file.is_borrowed() {
                *handle = file.roll_back(&self.places, attic, read, &mut self.warnings)?;
            }
        }
        saved.temporary.set_modes(&self.places);
        Ok(())
    }

    /// Opens every description. `processes` are the kernel's new ids.
    pub fn open(&mut self, saved: &Descriptors, processes: &[i32]) -> Result<(), Error> {
        let (objects, places) = (&saved.objects, &self.places);
        places.provide_temporary_folders(&mut self.warnings);
        let files = objects.files.iter().zip(std::mem::take(&mut self.files));
        let files = files.map(|(file, handle)| handle.map_or_else(|| file.open_handle(places), Ok));
        let socket_pairs = objects.socket_pairs.iter().map(|pair| pair.create());
        let rebuilt = Rebuilt {
            files: files.collect::<Result<_, _>>()?,
            pipes: objects.pipes.iter().map(|pipe| pipe.create(places)).collect::<Result<_, _>>()?,
            socket_pairs: socket_pairs.collect::<Result<_, _>>().context(|| "make a socket pair again".into())?,
            processes,
        };
        let opened = saved.descriptions.iter().map(|it| it.open(&rebuilt, places, &mut self.warnings));
        self.opened = opened.collect::<Result<_, _>>()?;
        // Only now, as the mode of a deleted file need not allow what its descriptors do.
        for (file, base) in objects.files.iter().zip(&rebuilt.files) {
            if file.naming == Naming::Deleted && file.share.is_none() {
                rustix::fs::fchmod(base, Mode::from_raw_mode(file.status.mode))
                    .context(|| format!("restore the deleted file {}", file.path().display()))?;
            }
        }
        Ok(())
    }

    /// The leader's supplies, if this restorer is to become it.
    pub fn own_supplies(&self, saved: &Descriptors, mapped: &[usize]) -> Result<Supplies, Error> {
        let (indices, descriptions) = self.supplies(saved, 0, mapped);
        let copies = indices.into_iter().zip(descriptions).map(|(index, fd)| Ok((index, fd.try_clone_to_owned()?)));
        copies.collect::<std::io::Result<_>>().context(|| "restore the program's descriptors".into())
    }

    /// The descriptions that one process has or has `mapped`: their indices, and in the same order themselves.
    pub fn supplies(&self, saved: &Descriptors, process: usize, mapped: &[usize]) -> (Vec<usize>, Vec<BorrowedFd<'_>>) {
        let own = saved.tables[process].slots.iter().filter_map(Slot::description);
        let indices = std::collections::BTreeSet::from_iter(own.chain(mapped.iter().copied()));
        indices.into_iter().map(|index| (index, self.opened[index].as_fd())).unzip()
    }
}
