//! Puts the descriptors of a family of processes together: each open file description once, and who has it.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::fs::FileType;

use super::census::{Answer, Census, Question};
use super::launcher::{Inherited, InputReport};
use super::lock::Lock;
use super::open::Open;
use super::surroundings::{Rules, Surroundings};
use super::table::{FixedHasher, Identity};
use super::{Context, Descriptors, Error, INHERITED, Slot, Table, Target, locked, socket};

/// The processes whose descriptors are saved together. The caller is the first.
pub trait Family {
    /// The kernel's ids.
    fn processes(&self) -> Vec<i32>;

    /// Never of process 0.
    fn ask(&self, process: usize, question: Question) -> io::Result<Answer>;

    /// Says whose error it is.
    fn blame(&self, process: usize, error: Error) -> Error;
}

/// What [`capture`] has borrowed from other processes. It is needed until the attachments have been read, and must be
/// dropped before the thaw.
pub type Borrowed = Vec<OwnedFd>;

/// `censuses` are in the order of the family's processes, whose threads must be frozen.
pub fn capture(censuses: Vec<Census>, family: &dyn Family, rules: &Rules) -> Result<(Descriptors, Borrowed), Error> {
    let inherited = locked(&INHERITED);
    let mut sorter = Sorter {
        family,
        rules,
        inherited: &inherited,
        inputs: censuses.iter().filter_map(|census| census.input).collect(),
        alike: HashMap::default(),
        originals: Vec::new(),
        borrowed: Vec::new(),
        warnings: Vec::new(),
    };
    let left_out = rules.left_out.iter().filter(|_| censuses.len() > 1);
    for open in Vec::from_iter(left_out.filter_map(|&it| Open::inspect(it).ok())) {
        if sorter.find_original(&open).is_ok_and(|original| original.is_none()) {
            let known = Known { process: 0, number: open.number, index: None };
            sorter.alike.entry(likeness(&open)).or_default().known.push(known);
        }
    }
    let tables = censuses.iter().enumerate();
    let tables = tables.map(|(at, census)| sorter.sort(at, census).map_err(|error| family.blame(at, error)));
    let tables = tables.collect::<Result<_, _>>();
    sorter.flip_back();
    let tables = tables?;

    let Sorter { originals, borrowed, warnings, .. } = sorter;
    let mut saved = Descriptors { tables, folders: inherited.folders.clone(), warnings, ..Descriptors::default() };
    let processes = family.processes();
    for open in &originals {
        let census = &censuses[open.process];
        let around = Surroundings { all: &originals, census, processes: &processes, rules };
        let description = saved.objects.describe(open, &around, &mut saved.warnings);
        let description = description.map_err(|error| family.blame(open.process, error))?;
        saved.tables[open.process].timers.extend(description.timer().map(|timer| (open.number, timer)));
        saved.tables[open.process].owners.extend(open.owner.map(|owner| (open.number, owner)));
        saved.descriptions.push(description);
    }
    // Also a duplicate, and one in another process.
    for open in censuses.iter().flat_map(|census| &census.opens).filter(|open| open.is_stream && open.writes()) {
        saved.objects.files.note_stream(open.identity);
    }
    Ok((saved, borrowed))
}

struct Sorter<'a> {
    family: &'a dyn Family,
    rules: &'a Rules<'a>,
    inherited: &'a Inherited,
    inputs: Vec<InputReport>,
    alike: HashMap<(Identity, u32, u64), Alike, FixedHasher>,
    /// The first descriptor of each description.
    originals: Vec<Open>,
    borrowed: Borrowed,
    warnings: Vec<String>,
}

/// A descriptor of each description that looks the same.
#[derive(Default)]
struct Alike {
    known: Vec<Known>,
    /// How many of them have their flag flipped.
    flipped: usize,
}

#[derive(Clone, Copy)]
struct Known {
    process: usize,
    number: RawFd,
    /// Among the originals; `None` for one that is left out.
    index: Option<usize>,
}

fn likeness(open: &Open) -> (Identity, u32, u64) {
    (open.identity, open.flags().bits(), open.offset)
}

impl Sorter<'_> {
    fn sort(&mut self, process: usize, census: &Census) -> Result<Table, Error> {
        let mut table = Table { working: census.working.clone(), umask: census.umask, ..Table::default() };
        for open in &census.opens {
            let mut open = open.clone();
            open.process = process;
            let (number, close_on_exec, locks) = (open.number, open.close_on_exec, Lock::all_of(&open));
            let target = match self.inherited.origin(&open, &self.inputs, self.rules.kept_input, &mut self.warnings)? {
                Some(origin) if origin == number && number > libc::STDERR_FILENO && open.is_leaders() => continue,
                Some(origin) => Target::Launcher(origin),
                None if !open.is_leaders() && self.is_stillpoints(&open) => continue,
                None => {
                    let Some(description) = self.description_of(open)? else { continue };
                    table.locks.extend(locks?.into_iter().map(|lock| (number, lock)));
                    Target::Own(description)
                }
            };
            table.slots.push(Slot { number, close_on_exec, target });
        }
        let closed = census.closed.iter().map(|&number| Slot { number, close_on_exec: false, target: Target::Closed });
        table.slots.extend(closed);
        table.slots.sort_unstable_by_key(|slot| slot.number);
        Ok(table)
    }

    /// A fork copies whatever the checkpoint thread and the engine had open at that moment.
    fn is_stillpoints(&self, open: &Open) -> bool {
        let is_store = |(_, lent): Answer| lent.is_some_and(|it| socket::is_named(&it, "kvdb.socket"));
        open.link().starts_with(self.rules.directory)
            || open.link_starts_with("/memfd:stillpoint")
            || crate::save::stage::is_one(open.link())
            || (open.file_type() == FileType::Socket
                && (self.rules.closed_sockets.contains(&(open.number, open.identity.1))
                    || self.ask(open.process, Question::Lend(open.number)).is_ok_and(is_store)))
    }

    fn description_of(&mut self, mut open: Open) -> Result<Option<usize>, Error> {
        if let Some(known) = self.find_original(&open)? {
            return Ok(known.index);
        }
        if !open.is_leaders() {
            let lent = self.ask(open.process, Question::Lend(open.number));
            let lent = lent.and_then(|(_, lent)| lent.ok_or(io::ErrorKind::InvalidData.into()));
            let lent = lent.context(|| format!("borrow descriptor {}", open.number))?;
            open.handle = lent.as_raw_fd();
            self.borrowed.push(lent);
        }
        let known = Known { process: open.process, number: open.number, index: Some(self.originals.len()) };
        self.alike.entry(likeness(&open)).or_default().known.push(known);
        self.originals.push(open);
        Ok(known.index)
    }

    /// The earlier descriptor that shares the open file description of `open`.
    ///
    /// `kcmp` is missing from many kernels and containers. A status flag belongs to the description, so flipping one
    /// for a moment tells the same. Those of earlier descriptions stay flipped, and so a new one takes one look.
    fn find_original(&mut self, open: &Open) -> Result<Option<Known>, Error> {
        let (family, flags) = (self.family, open.flags().bits());
        let Some(alike) = self.alike.get_mut(&likeness(open)) else { return Ok(None) };
        let ask = |process, question| {
            ask(family, process, question).context(|| format!("inspect descriptor {}", open.number))
        };
        while let Some(known) = alike.known.get(alike.flipped) {
            // One that has no flags to set, as with `O_PATH`, has no state to share either.
            if ask(known.process, Question::Flip(known.number)).is_err() {
                return Ok(None);
            }
            alike.flipped += 1;
        }
        if ask(open.process, Question::Flags(open.number))?.0 == flags {
            return Ok(None);
        }
        ask(open.process, Question::Flip(open.number))?;
        // A child has it under the same number, and a duplicate is seldom far from its original.
        let inherited = alike.known.binary_search_by_key(&(0, open.number), |known| (known.process, known.number));
        let mut candidates =
            inherited.ok().map(|index| &alike.known[index]).into_iter().chain(alike.known.iter().rev());
        let is_back = |known: &&Known| ask(known.process, Question::Flags(known.number)).is_ok_and(|it| it.0 == flags);
        let original = candidates.find(is_back).copied();
        ask(open.process, Question::Flip(open.number)).map(|_| original)
    }

    fn flip_back(&self) {
        for known in self.alike.values().flat_map(|alike| &alike.known[..alike.flipped]) {
            let _its_process_is_gone = self.ask(known.process, Question::Flip(known.number));
        }
    }

    fn ask(&self, process: usize, question: Question) -> io::Result<Answer> {
        ask(self.family, process, question)
    }
}

fn ask(family: &dyn Family, process: usize, question: Question) -> io::Result<Answer> {
    if process == 0 { question.answer() } else { family.ask(process, question) }
}
