//! Compares the user's files with the records, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, FileType};

use super::history::{History, Realm, Record, Records};
use super::links::{Named, Search};
use super::source::{Base, Source, Tree};
use super::{Error, Rules, failing, staging};
use crate::claim::{Before, FileState};
use crate::disk::{self, Identity, Status};
use crate::record::marks;
use crate::{Time, Zone};

/// What happens at one path.
pub(super) struct Step {
    /// What is there now and has to go.
    pub clear: Option<Status>,
    pub make: Make,
}

pub(super) enum Make {
    Nothing,
    Mode(u32),
    /// A folder, a link or a FIFO.
    Entry(Before),
    /// Another name for the file that will be at this path.
    Name(PathBuf),
    /// A new file with these contents.
    Write(Source, FileState),
    /// The file at `place` gets its old contents, unless it only has to be cut, and then moves here if need be.
    Mend {
        place: PathBuf,
        source: Source,
        state: FileState,
        is_only_cut: bool,
        /// Whether `place` is a name that the file had all along.
        keeps_place: bool,
    },
}

/// A file of the checkpoint.
struct Wanted<'a> {
    /// Those that have records. It is put back under the first.
    names: Vec<&'a Path>,
    records: Vec<Named<'a>>,
    state: FileState,
    source: Option<Source>,
    is_lost: bool,
    /// Where its inode is now, if that matters.
    home: Option<(PathBuf, Status)>,
}

#[derive(Default)]
pub struct Plan {
    pub(super) steps: BTreeMap<PathBuf, Step>,
    /// The files and folders that will be as they were at the checkpoint.
    pub restored: Vec<PathBuf>,
    /// The files that stay as they are, although they may differ.
    pub left: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

struct Planner<'a> {
    tree: Tree<'a>,
    rules: &'a Rules<'a>,
    /// Whether the records were made on a host of another name, so that the files here may be others.
    is_adopted: bool,
    /// The inodes of the checkpoint's files.
    known: BTreeSet<Identity>,
    plan: Plan,
    refusals: Vec<String>,
}

impl Plan {
    /// For the records of one host's own file systems, or with `None` for all others.
    pub fn make(history: &History, host: Option<&str>, rules: &Rules) -> Result<Self, Error> {
        let mut realm = history.realms.get(&host.map(String::from)).cloned().unwrap_or_default();
        // Beyond the fence, only a file that was open at this very checkpoint is within reach.
        realm
            .records
            .retain(|path, all| !rules.fence.excludes(path) && (all[0].zone != Zone::Outside || all[0].interval == 0));
        add_unrecorded(&mut realm, rules);
        staging::add_records(&mut realm.records);
        let is_adopted = host.is_some_and(|host| host != disk::host_name());
        let tree = Tree::of(&realm.records);
        let mut planner =
            Planner { tree, rules, is_adopted, known: BTreeSet::new(), plan: Self::default(), refusals: Vec::new() };
        planner.plan_all(&realm.records)?;
        match rules.is_forced {
            _ if planner.refusals.is_empty() => {}
            true => planner.plan.warnings.extend(planner.refusals.iter().map(|it| format!("--force-undo: {it}"))),
            false => return Err(Error::Refused(planner.refusals)),
        }
        planner.plan.check_access()?;
        Ok(planner.plan)
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The paths that would change and their folders, each folder before what is in it.
    pub fn reach(&self) -> BTreeSet<&Path> {
        self.steps.keys().flat_map(|path| path.ancestors().take(2)).collect()
    }

    /// A line for each path that would change.
    pub fn describe(&self) -> Vec<String> {
        let line = |(path, Step { clear, make }): (&PathBuf, &Step)| {
            let path = path.display();
            match make {
                Make::Nothing => format!("take away {path}"),
                Make::Mode(mode) => format!("give {path} the mode {mode:o} again"),
                Make::Entry(_) | Make::Name(_) | Make::Write(..) | Make::Mend { keeps_place: true, .. }
                    if clear.is_none() =>
                {
                    format!("make {path} again")
                }
                Make::Mend { keeps_place: true, .. } => format!("put back the old {path}"),
                Make::Mend { place, .. } if *place.as_os_str() != *path.to_string() => {
                    format!("move {} back to {path}", place.display())
                }
                Make::Mend { state, is_only_cut: true, .. } => format!("cut {path} to {} bytes", state.length),
                _ => format!("put back the old {path}"),
            }
        };
        self.steps.iter().map(line).collect()
    }

    /// What the job has made read-only can be made writable again.
    fn check_access(&self) -> Result<(), Error> {
        let require = |path: &Path| match (rustix::fs::access(path, Access::WRITE_OK), Status::at(path)) {
            (Err(rustix::io::Errno::ACCESS), Ok(Some(it))) if it.owner == rustix::process::geteuid().as_raw() => Ok(()),
            (allowed, _) => allowed.map_err(|errno| failing("undo changes in", path)(errno.into())),
        };
        for (path, step) in &self.steps {
            match &step.make {
                Make::Mode(_) => {}
                Make::Mend { place, .. } if place == path => require(place)?,
                _ => path.ancestors().skip(1).find(|it| it.is_dir()).map_or(Ok(()), require)?,
            }
        }
        Ok(())
    }
}

impl Rules<'_> {
    fn was_alive_at(&self, time: Time) -> bool {
        self.lives.iter().any(|life| life.contains(&time))
    }

    /// The job may have given an old file a new name, or a new file an old date.
    fn is_later(&self, status: &Status) -> bool {
        !self.was_alive_at(status.modified)
            && !self.was_alive_at(status.changed)
            && (status.modified > self.since || (status.changed > self.since && !self.is_copy))
    }

    /// Why what is at `path` is not all the job's own work.
    fn objection(&self, path: &Path, status: &Status) -> Option<String> {
        // A file server's clock may be ahead of the one that timed the job.
        const SKEW: Time = 5_000_000_000;
        let earlier = Status { modified: status.modified - SKEW, changed: status.changed - SKEW, ..*status };
        if self.is_later(status) && (disk::is_local(path.parent().unwrap_or(path)) || self.is_later(&earlier)) {
            return Some("was changed while the job was not running".into());
        }
        let marks = if status.kind.is_file() { marks::of_others(path, self.job) } else { Vec::new() };
        let is_recent =
            |mark: &marks::Mark| mark.time.max((self.last_alive)(mark.job.as_ref()).unwrap_or(0)) > self.since;
        let other = PathBuf::from(marks.into_iter().find(is_recent)?.job);
        Some(format!("is also written by the job in {}", other.ancestors().nth(2).unwrap_or(&other).display()))
    }
}

/// After a power cut the unsynced records of creations may be gone. What they named is in no listing.
fn add_unrecorded(Realm { records, listings }: &mut Realm, rules: &Rules) {
    let boot = disk::boot_id();
    listings.retain(|(_, _, listed_under, _)| !rules.has_ended_in_sight && *listed_under != boot);
    let Some(&(_, interval, ..)) = listings.first() else { return };
    let new_folders = records.iter().filter(|(_, all)| all[0].before == Before::Absent).map(|(path, _)| path.clone());
    let mut pending = Vec::from_iter(new_folders.map(|folder| (folder, interval, BTreeSet::new())));
    pending.extend(listings.drain(..).map(|(folder, interval, _, names)| (folder, interval, names)));
    while let Some((folder, interval, listed)) = pending.pop() {
        if !Status::at(&folder).is_ok_and(|status| status.is_some_and(|it| it.kind.is_dir())) {
            continue;
        }
        for name in disk::names(&folder).unwrap_or_default().into_iter().filter(|name| !listed.contains(name)) {
            let (path, user) = (folder.join(name), rustix::process::geteuid().as_raw());
            let is_the_jobs = |status: Status| status.owner == user && !rules.is_later(&status);
            let is_unknown = !records.contains_key(&path) && !rules.fence.excludes(&path);
            if is_unknown && Status::at(&path).is_ok_and(|status| status.is_some_and(is_the_jobs)) {
                records.insert(path.clone(), vec![Record::absent(interval, Zone::Inside)]);
                pending.push((path, interval, BTreeSet::new()));
            }
        }
    }
}

impl<'a> Planner<'a> {
    fn wanted_files(&self) -> Vec<Wanted<'a>> {
        let mut files = BTreeMap::new();
        for (path, all) in self.tree.records {
            let Before::File(own) = all[0].before else { continue };
            let records = self.tree.links.next(own.identity, 0, Some((path, &all[0])));
            let (first_name, &Record { before: Before::File(state), interval, .. }) = records[0] else { continue };
            let file = Wanted { names: Vec::new(), records, state, source: None, is_lost: false, home: None };
            files.entry((first_name, interval)).or_insert(file).names.push(path);
        }
        let mut files = Vec::from_iter(files.into_values());
        for file in &mut files {
            file.names.sort_by_key(|name| *name != file.records[0].0);
        }
        // A file that never left its place keeps it, so those come first.
        files.sort_by_key(|file| self.tree.records[file.names[0]].iter().any(|it| !it.destinations.is_empty()));
        files
    }

    fn locate(&self, file: &mut Wanted, taken: &BTreeSet<PathBuf>, search: &mut Search) -> io::Result<()> {
        let is_free = |place: &Path| !taken.contains(place) && !self.rules.fence.excludes(place);
        (file.source, file.is_lost) = self.tree.source(&file.records, &file.state, is_free)?;
        let identity = match &file.source {
            Some(Source { base: Base::Live(place, status), .. }) => {
                file.home = Some((place.clone(), *status));
                status.identity
            }
            // Names that the job has never used have changed with it, so it is mended and not made anew.
            Some(_) if file.state.links > 1 => file.state.identity,
            _ => return Ok(()),
        };
        let home = |place: &Path| {
            let status = self.tree.look(place).ok()??;
            (status.identity == identity && is_free(place)).then(|| (place.to_owned(), status))
        };
        let staged = staging::places(self.tree.records, file.names[0]);
        file.home = staged.iter().chain(&file.names).find_map(|name| home(name)).or(file.home.take());
        if file.home.is_none() {
            file.home = search.name_of(identity, self.rules.fence).and_then(|place| home(place));
        }
        if file.home.is_none() && is_free(file.names[0]) {
            file.home = self.twin(file)?.map(|status| (file.names[0].into(), status));
        }
        if let (Some(Source { base: base @ Base::Live(..), .. }), Some((place, status))) =
            (&mut file.source, &file.home)
        {
            *base = Base::Live(place.clone(), *status);
        }
        Ok(())
    }

    /// An undo that was killed as it cleared the log may have made the file anew, with names whose records are gone.
    fn twin(&self, Wanted { names, state, source, .. }: &Wanted) -> io::Result<Option<Status>> {
        let is_alike = |it: &Status| (it.links, it.length, it.mode) == (state.links, state.length, state.mode);
        let found = self.tree.look(names[0])?.filter(|it| it.kind.is_file() && !self.known.contains(&it.identity));
        let (Some(status), Some(source)) = (found.filter(is_alike), source) else { return Ok(None) };
        Ok(source.is_start_of(names[0], &status, state.length)?.then_some(status))
    }

    fn plan_all(&mut self, records: &Records) -> Result<(), Error> {
        let (mut files, mut taken, mut search) = (self.wanted_files(), BTreeSet::new(), Search::default());
        self.known = files.iter().map(|file| file.state.identity).collect();
        for file in &mut files {
            self.locate(file, &taken, &mut search).map_err(failing("examine", file.names[0]))?;
            taken.extend(file.home.iter().map(|(place, _)| place.clone()).filter(|it| records.contains_key(it)));
        }
        let files = BTreeMap::from_iter(files.iter().flat_map(|file| file.names.iter().map(move |name| (*name, file))));
        // The entries of a folder come before it.
        for (path, all) in records.iter().rev() {
            let file = files.get(path.as_path());
            let is_home = |file: &&Wanted| file.names[0] == path && file.home.as_ref().is_some_and(|it| it.0 == *path);
            let present = self.tree.look(path).map_err(failing("examine", path))?;
            let present = present.filter(|_| file.is_some_and(is_home) || !taken.contains(path));
            let step = match file {
                Some(file) if file.names[0] == path => self.plan_file(path, all[0].zone, present, file),
                Some(file) => self.plan_name(path, present, file),
                None => self.plan_entry(path, &all[0].before, present),
            };
            let Some(step) = step.map_err(failing("examine", path))? else { continue };
            if self.may_take(path, &all[0], &step, &taken).map_err(failing("examine", path))? {
                self.plan.steps.insert(path.clone(), step);
            }
        }
        Ok(())
    }

    fn plan_entry(&mut self, path: &Path, before: &Before, present: Option<Status>) -> io::Result<Option<Step>> {
        let is_alike = match (before, present) {
            (Before::Absent, _) => present.is_none(),
            (_, None) => *before == Before::Other,
            (Before::Link { .. }, Some(it)) => it.kind == FileType::Symlink && Before::at(path, Some(&it))? == *before,
            (Before::Folder { .. }, Some(it)) => it.kind.is_dir(),
            (Before::Fifo { .. }, Some(it)) => it.kind.is_fifo(),
            _ => true,
        };
        self.plan.restored.extend(matches!(before, Before::Folder { .. }).then(|| path.to_owned()));
        Ok(match (before, present) {
            (Before::Folder { mode } | Before::Fifo { mode }, Some(status)) if is_alike => {
                self.plan_mode(*mode, &status)
            }
            _ if is_alike => None,
            (Before::Absent, clear) => Some(Step { clear, make: Make::Nothing }),
            (_, clear) => Some(Step { clear, make: Make::Entry(before.clone()) }),
        })
    }

    /// A mode that the user has set since stays.
    fn plan_mode(&self, mode: u32, status: &Status) -> Option<Step> {
        let is_the_jobs = self.rules.is_copy || self.rules.was_alive_at(status.changed);
        (status.mode != mode && is_the_jobs).then_some(Step { clear: None, make: Make::Mode(mode) })
    }

    /// For each name of a file but the first.
    fn plan_name(&mut self, path: &Path, present: Option<Status>, wanted: &Wanted) -> io::Result<Option<Step>> {
        if wanted.source.as_ref().map_or(Ok(true), |source| source.damage().map(|it| it.is_some()))? {
            self.plan.left.extend(present.map(|_| path.to_owned()));
            return Ok(None);
        }
        self.plan.restored.push(path.to_owned());
        let is_alike = present.zip(wanted.home.as_ref()).is_some_and(|(it, (_, home))| it.identity == home.identity);
        Ok((!is_alike).then(|| Step { clear: present, make: Make::Name(wanted.names[0].into()) }))
    }

    fn plan_file(
        &mut self,
        path: &Path,
        zone: Zone,
        present: Option<Status>,
        wanted: &Wanted,
    ) -> io::Result<Option<Step>> {
        let (state, file) = (wanted.state, present.filter(|status| status.kind.is_file()));
        let Some(source) = wanted.source.clone() else {
            let is_elsewhere = zone == Zone::Temporary && (present.is_none() || self.is_adopted);
            if !wanted.is_lost && !is_elsewhere {
                let fault = if present.is_some() { "no longer begins as it did" } else { "no longer exists" };
                self.refusals.push(format!("{} {fault}, and the undo log has no copy of it", path.display()));
            }
            self.plan.left.extend(file.filter(|_| !is_elsewhere).map(|_| path.to_owned()));
            return Ok(None);
        };
        // Another name of the file that is there must not change with it, and older records know its inode as another's.
        let is_spare = |status: &Status| status.links == 1 && !self.known.contains(&status.identity);
        let (place, status) = match &wanted.home {
            Some((place, status)) => (place.clone(), Some(*status)),
            None => (path.to_owned(), file.filter(|it| is_spare(it) || it.identity == state.identity)),
        };
        if wanted.home.is_none() && wanted.names.len() < state.links as usize {
            let line = format!("{} is put back, but not the hard links to it that were not found", path.display());
            self.plan.warnings.push(line);
        }
        let is_only_cut = status.map_or(Ok(false), |status| source.is_start_of(&place, &status, state.length))?;
        if !is_only_cut && let Some(damaged) = source.damage()? {
            self.refusals.push(format!("the copy of {} in {} is damaged", path.display(), damaged.display()));
            self.plan.left.extend(file.map(|_| path.to_owned()));
            return Ok(None);
        }
        self.plan.restored.push(path.to_owned());
        Ok(match status {
            None => Some(Step { clear: present, make: Make::Write(source, state) }),
            Some(status) if place == path && is_only_cut && status.length == state.length => {
                self.plan_mode(state.mode, &status)
            }
            Some(_) => Some(Step {
                clear: present.filter(|_| place != path),
                make: Make::Mend {
                    keeps_place: !self.tree.records.contains_key(&place),
                    place,
                    source,
                    state,
                    is_only_cut,
                },
            }),
        })
    }

    /// Whether the step would take away only what is the job's own, or may go ahead all the same.
    fn may_take(&mut self, path: &Path, record: &Record, step: &Step, moved: &BTreeSet<PathBuf>) -> io::Result<bool> {
        if step.clear.is_some_and(|status| status.kind.is_dir()) {
            let goes = |entry: &PathBuf| {
                moved.contains(entry) || self.plan.steps.get(entry).is_some_and(|it| it.clear.is_some())
            };
            let Some(other) = disk::names(path)?.iter().map(|name| path.join(name)).find(|entry| !goes(entry)) else {
                return Ok(true);
            };
            // A folder inside it has said so already.
            if !self.tree.records.contains_key(&other) || !matches!(step.make, Make::Nothing) {
                let line =
                    format!("{} stays, since it holds {}, which the job did not make", path.display(), other.display());
                if matches!(step.make, Make::Nothing) { &mut self.plan.warnings } else { &mut self.refusals }
                    .push(line);
            }
            return Ok(false);
        }
        let mended = match &step.make {
            Make::Mend { place, state, is_only_cut, .. } => {
                Status::at(place)?.filter(|it| !is_only_cut || it.length > state.length).map(|it| (place.as_path(), it))
            }
            _ => None,
        };
        let mut harmed = step.clear.map(|status| (path, status)).into_iter().chain(mended);
        let Some((place, why)) = harmed.find_map(|(place, it)| Some((place, self.rules.objection(place, &it)?))) else {
            return Ok(true);
        };
        if self.is_adopted && record.zone == Zone::Temporary {
            self.plan.restored.retain(|restored| restored != path);
            return Ok(false);
        }
        self.refusals.push(format!("{} {why}", place.display()));
        Ok(true)
    }
}
