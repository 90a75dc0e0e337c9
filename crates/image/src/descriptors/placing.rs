//! Gives one restorer the descriptor table of the process that it is to become.
//!
//! Everything is first put under a number that the program does not need. Only when nothing is left that can fail
//! for a reason of the user's is anything moved, so a refusal still reaches the launcher's standard error.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd, RawFd};

use rustix::fs::Mode;
use rustix::io::FdFlags;

use super::table::{self, RaisedLimit, SpareNumbers};
use super::{Context, Descriptors, Error, Slot, Table, Target};

/// The open file descriptions that one process needs, by their indices.
pub type Supplies = BTreeMap<usize, OwnedFd>;

impl Descriptors {
    /// Gives each of the process's descriptors its number, and returns warnings. Whatever is in the way moves: `keep`
    /// and the variables `*_FD` of `environment` follow. Only the leader keeps the launcher's other descriptors.
    pub fn place(
        &self,
        process: usize,
        supplies: Supplies,
        keep: &mut [RawFd],
        environment: &mut [CString],
        mut limit: RaisedLimit,
    ) -> Result<Vec<String>, Error> {
        let (table, mut warnings) = (&self.tables[process], Vec::new());
        limit.leave_room_for(table.slots.last().map_or(0, |slot| slot.number));
        let mut spare = SpareNumbers::new(table.slots.iter().map(|slot| slot.number));
        let lift = |(index, fd): (usize, OwnedFd)| Ok((index, spare.duplicate(fd)?));
        let supplies = supplies.into_iter().map(lift).collect::<io::Result<Supplies>>();
        let supplies = supplies.context(|| "restore the program's descriptors".into())?;
        close_restorers(keep, &supplies)?;
        let streams = table.launchers_streams(process == 0, keep, &mut spare, &mut warnings)?;

        let working = self.folders.places().provide_folder(table.working.as_ref())?;
        rustix::process::chdir(&working).context(|| format!("enter the working directory {}", working.display()))?;
        rustix::process::umask(Mode::from_raw_mode(table.umask));
        for slot in &table.slots {
            let source = match slot.target {
                Target::Own(index) => supplies.get(&index),
                Target::Launcher(origin) => streams.get(&origin),
                Target::Closed => None,
            };
            place(slot, source, &mut spare, keep, environment)
                .context(|| format!("restore descriptor {}", slot.number))?;
        }
        drop((supplies, streams));
        if process != 0 {
            table.close_all_others(keep)?;
        }
        self.descriptions.iter().for_each(|description| description.connect(process, &mut warnings));
        table.take_locks()?;
        Ok(warnings)
    }
}

impl Table {
    /// What the slots need of the launcher's, by origin, under spare numbers.
    fn launchers_streams(
        &self,
        is_leader: bool,
        keep: &[RawFd],
        spare: &mut SpareNumbers,
        warnings: &mut Vec<String>,
    ) -> Result<BTreeMap<RawFd, OwnedFd>, Error> {
        let mut streams = BTreeMap::new();
        for slot in &self.slots {
            let Target::Launcher(origin) = slot.target else { continue };
            let stream = if is_launchers(origin, keep) {
                spare.duplicate(table::borrow(origin))
            } else {
                // A child has whatever the launcher left open, needed or not.
                if is_leader {
                    warnings.push(format!("this launcher has no descriptor {origin}; /dev/null takes its place"));
                }
                std::fs::File::options().read(true).write(true).open("/dev/null").and_then(|null| spare.duplicate(null))
            };
            streams.insert(origin, stream.context(|| format!("restore descriptor {}", slot.number))?);
        }
        Ok(streams)
    }

    fn close_all_others(&self, keep: &[RawFd]) -> Result<(), Error> {
        let has = |number: RawFd| self.slots.binary_search_by_key(&number, |slot| slot.number).is_ok();
        close_unless(|number| has(number) || keep.contains(&number))
    }
}

/// A forked restorer has all that the first one had open.
fn close_restorers(keep: &[RawFd], supplies: &Supplies) -> Result<(), Error> {
    let needed: BTreeSet<RawFd> = supplies.values().map(AsRawFd::as_raw_fd).chain(keep.iter().copied()).collect();
    close_unless(|number| needed.contains(&number) || is_launchers(number, keep))
}

fn close_unless(stays: impl Fn(RawFd) -> bool) -> Result<(), Error> {
    let numbers = table::numbers().context(|| "list the open descriptors".into())?;
    numbers.into_iter().filter(|&number| !stays(number)).for_each(table::close);
    Ok(())
}

/// What came through `exec` is not marked close-on-exec, and all that the restorer opens is.
fn is_launchers(number: RawFd, keep: &[RawFd]) -> bool {
    !keep.contains(&number) && rustix::io::fcntl_getfd(table::borrow(number)).is_ok_and(|flags| flags.is_empty())
}

fn place(
    slot: &Slot,
    source: Option<impl AsFd>,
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
    source.map_or(Ok(()), |source| table::install(source, number, slot.close_on_exec))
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
