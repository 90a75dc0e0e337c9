//! Rebuilds the descriptor table in the restorer.
//!
//! Everything is first opened under a number that the program does not need. Only when nothing is left that can fail
//! for a reason of the user's is anything moved, so a refusal still reaches the launcher's standard error.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd, RawFd};

use rustix::fs::Mode;
use rustix::io::FdFlags;
use rustix::process::{Resource, Rlimit};

use super::description::Rebuilt;
use super::file::Naming;
use super::folders::Places;
use super::table::{self, SpareNumbers};
use super::{Context, Descriptors, Error, ReadAttachment, Slot, Target};

impl Descriptors {
    /// Whether the files allow a resume. No side effect.
    pub fn check(&self) -> Result<(), Error> {
        let places = self.folders.places();
        places.check()?;
        self.objects.files.iter().try_for_each(|file| file.check(&places))?;
        self.descriptions().try_for_each(|(_, description)| description.check(&places))?;
        let limit = rustix::process::getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        match self.slots.last() {
            Some(Slot { number, .. }) if *number as u64 >= limit => Err(Error::Refused(format!(
                "the program has descriptor {number} open, but the hard limit here (ulimit -Hn) is {limit}"
            ))),
            _ => Ok(()),
        }
    }

    /// Rolls files back and gives each of the program's descriptors its number. Whatever is in the way moves: `keep` and
    /// the variables `*_FD` of `environment` follow. Every attachment is read before that. Returns warnings.
    pub fn restore(
        &self,
        read_attachment: &mut ReadAttachment,
        keep: &mut [RawFd],
        environment: &mut [CString],
    ) -> Result<Vec<String>, Error> {
        let limit = rustix::process::getrlimit(Resource::Nofile);
        let set_limit = |current| {
            rustix::process::setrlimit(Resource::Nofile, Rlimit { current, ..limit })
                .context(|| "set the limit on open files".into())
        };
        set_limit(limit.maximum)?;
        let mut warnings = Vec::new();
        let mut spare = SpareNumbers::new(self.slots.iter().map(|slot| slot.number));
        let places = self.folders.places();

        let rebuilt = self.rebuild_objects(&places, read_attachment, &mut warnings)?;
        let opened = self.open_all(rebuilt, &places, keep, &mut spare, &mut warnings)?;
        places.enter(&mut warnings)?;
        for (slot, source) in self.slots.iter().zip(opened) {
            place(slot, source, &mut spare, keep, environment)
                .context(|| format!("restore descriptor {}", slot.number))?;
        }
        for (number, description) in self.descriptions() {
            description.connect(number, &mut warnings);
        }
        self.take_locks()?;

        let needed = self.slots.last().map_or(0, |slot| slot.number as u64);
        if limit.current.is_some_and(|current| current > 2 * needed) {
            set_limit(limit.current)?;
        }
        Ok(warnings)
    }

    fn rebuild_objects(
        &self,
        places: &Places,
        read_attachment: &mut ReadAttachment,
        warnings: &mut Vec<String>,
    ) -> Result<Rebuilt, Error> {
        let files = self.objects.files.iter().map(|file| file.roll_back(places, read_attachment, warnings));
        let pipes = self.objects.pipes.iter().map(|pipe| pipe.create());
        let socket_pairs = self.objects.socket_pairs.iter().map(|pair| pair.create());
        Ok(Rebuilt {
            files: files.collect::<Result<_, _>>()?,
            pipes: pipes.collect::<Result<_, _>>().context(|| "make a pipe again".into())?,
            socket_pairs: socket_pairs.collect::<Result<_, _>>().context(|| "make a socket pair again".into())?,
        })
    }

    /// What each slot is to hold, under a spare number.
    fn open_all(
        &self,
        rebuilt: Rebuilt,
        places: &Places,
        keep: &[RawFd],
        spare: &mut SpareNumbers,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Option<OwnedFd>>, Error> {
        let mut opened = Vec::new();
        for &Slot { number, ref target, .. } in &self.slots {
            let mut lift =
                |fd: &dyn AsFd| spare.duplicate(fd.as_fd()).context(|| format!("restore descriptor {number}"));
            opened.push(match *target {
                Target::Own(ref description) => Some(lift(&description.open(number, &rebuilt, places, warnings)?)?),
                Target::Launcher(origin) if is_launchers(origin, keep) => Some(lift(&table::borrow(origin))?),
                Target::Launcher(origin) => {
                    warnings.push(format!("this launcher has no descriptor {origin}; /dev/null takes its place"));
                    let null = std::fs::File::options().read(true).write(true).open("/dev/null");
                    Some(lift(&null.context(|| "open /dev/null".into())?)?)
                }
                Target::DuplicateOf(_) | Target::Closed => None,
            });
        }
        // Only now, as the mode of a deleted file need not allow what its descriptors do.
        for (file, base) in
            self.objects.files.iter().zip(&rebuilt.files).filter(|(file, _)| file.naming == Naming::Deleted)
        {
            rustix::fs::fchmod(base, Mode::from_raw_mode(file.status.mode))
                .context(|| format!("restore the deleted file {}", file.path().display()))?;
        }
        Ok(opened)
    }
}

/// What came through `exec` is not marked close-on-exec, and all that the restorer opens is.
fn is_launchers(number: RawFd, keep: &[RawFd]) -> bool {
    !keep.contains(&number) && rustix::io::fcntl_getfd(table::borrow(number)).is_ok_and(|flags| flags.is_empty())
}

fn place(
    slot: &Slot,
    source: Option<OwnedFd>,
    spare: &mut SpareNumbers,
    keep: &mut [RawFd],
    environment: &mut [CString],
) -> io::Result<()> {
    let number = slot.number;
    let stays = matches!(slot.target, Target::Launcher(origin) if origin == number) && is_launchers(number, keep);
    if let (false, Ok(flags)) = (stays, rustix::io::fcntl_getfd(table::borrow(number))) {
        // A standard stream stays open too: a launcher takes the end of one as a sign that the rank is over.
        let moved = spare.duplicate(table::borrow(number))?;
        rustix::io::fcntl_setfd(&moved, if number > libc::STDERR_FILENO { flags } else { FdFlags::CLOEXEC })?;
        keep.iter_mut().filter(|kept| **kept == number).for_each(|kept| *kept = moved.as_raw_fd());
        renumber(environment, number, moved.into_raw_fd());
        table::close(number);
    }
    match (source, &slot.target) {
        (Some(source), _) => table::install(source, number, slot.close_on_exec),
        (None, Target::DuplicateOf(original)) => table::install(table::borrow(*original), number, slot.close_on_exec),
        (None, _) => Ok(()),
    }
}

/// Launchers name their descriptors in variables such as `PMI_FD`.
fn renumber(environment: &mut [CString], from: RawFd, to: RawFd) {
    let old_ending = format!("_FD={from}");
    for entry in environment {
        if let Some(stem) = entry.to_bytes().strip_suffix(old_ending.as_bytes()).filter(|stem| !stem.contains(&b'=')) {
            *entry = CString::new([stem, format!("_FD={to}").as_bytes()].concat()).expect("no part has a NUL");
        }
    }
}
