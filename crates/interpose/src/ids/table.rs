//! The table of ids, of which each launch after the first has one.
//!
//! A table never changes and is never freed, since a thread can be frozen while it reads one. An id that it does not
//! list stands for itself, unless the program knows something else by that number: then it gets an alias above the
//! kernel's range. So no process or thread has to be made again for its id.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16};

use super::Identity;

/// The kernel's `PID_MAX_LIMIT`, which no process reaches.
pub const NOWHERE: i32 = 1 << 22;
/// Launches count round below this number.
pub const NO_LAUNCH: u16 = u16::MAX;
/// Keeps a bequest well within the kernel's limit on one variable. The nearest relatives come first.
const MOST_BEQUEATHED: usize = 2048;

pub static CURRENT: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());
pub static LAUNCH: AtomicU16 = AtomicU16::new(0);

pub struct Table {
    launch: u16,
    /// `None` if the process inherited this table, and so knows no earlier launch.
    earlier: Option<Ids>,
    known: Vec<Identity>,
    real_of_seen: BTreeMap<i32, i32>,
    seen_of_real: BTreeMap<i32, i32>,
    bequest: String,
}

/// The ids of one launch.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ids(Option<&'static Table>);

impl Ids {
    #[inline]
    pub fn current() -> Self {
        // SAFETY: tables are never freed.
        Self(unsafe { CURRENT.load(Acquire).as_ref() })
    }

    #[inline]
    pub fn is_current(self) -> bool {
        ptr::eq(self.0.map_or(ptr::null(), ptr::from_ref), CURRENT.load(Acquire))
    }

    #[inline]
    pub fn is_resumed(self) -> bool {
        self.0.is_some()
    }

    pub fn launch(self) -> u16 {
        self.0.map_or(0, |table| table.launch)
    }

    pub fn known(self) -> &'static [Identity] {
        self.0.map_or(&[], |table| &table.known)
    }

    /// A negative id is a process group's, as in `kill`.
    #[inline]
    pub fn seen(self, real: i32) -> i32 {
        self.0.map_or(real, |table| with_sign(real, |id| table.seen(id)))
    }

    #[inline]
    pub fn real(self, seen: i32) -> i32 {
        match self.0.map_or(seen, |table| with_sign(seen, |id| table.real(id))) {
            // A container's first group must not turn into "every process".
            -1 if seen != -1 && super::own(libc::SYS_getpgid) == 1 => 0,
            -1 if seen != -1 => -NOWHERE,
            real => real,
        }
    }

    /// This launch and those before it, the latest first.
    pub fn history(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |ids| ids.0?.earlier)
    }

    /// Follows the kernel's `id` from an earlier launch to this one. `None` if its bearer has ended meanwhile.
    pub fn carry(self, id: i32, launch: u16) -> Option<i32> {
        let age = self.history().position(|ids| ids.launch() == launch)?;
        (0..age).rev().try_fold(id, |id, age| {
            let bearer = self.history().nth(age)?.known().iter().find(|it| it.before == id)?;
            Some(bearer.now.unwrap_or(NOWHERE))
        })
    }

    /// Begins the launch after this one.
    pub fn succeed(self, known: Vec<Identity>) {
        let mut table = Table::new(self.launch() % (NO_LAUNCH - 1) + 1, Some(self), known);
        // Under another launcher, a group that had the process's id may have one of its own.
        for (now, seen) in table.known.iter().filter_map(|it| Some((it.now?, it.seen))) {
            table.seen_of_real.entry(now).or_insert(seen);
        }
        table.install();
    }

    pub fn extend(self, others: &[Identity]) {
        let Some(table) = self.0 else { return };
        let mut wider = Table::new(table.launch, table.earlier, [&table.known, others].concat());
        wider.seen_of_real.extend(&table.seen_of_real);
        wider.install();
    }

    pub fn bequest(self) -> &'static str {
        self.0.map_or("", |table| &table.bequest)
    }

    pub fn inherit(bequest: &str) -> Option<()> {
        let mut entries = bequest.split(',');
        let launch = entries.next()?.parse().ok().filter(|&launch| launch != NO_LAUNCH)?;
        let identity = |entry: &str| {
            let (seen, now) = entry.split_once(':')?;
            let id = |text: &str| text.parse().ok().filter(|&id: &i32| id > 0);
            Some(Identity { seen: id(seen)?, before: 0, now: Some(id(now)?).filter(|&id| id != NOWHERE) })
        };
        Table::new(launch, None, entries.map(identity).collect::<Option<_>>()?).install();
        Some(())
    }
}

fn with_sign(id: i32, translate: impl Fn(i32) -> i32) -> i32 {
    match id {
        i32::MIN | -1 | 0 => id,
        ..0 => -translate(-id),
        _ => translate(id),
    }
}

impl Table {
    fn new(launch: u16, earlier: Option<Ids>, known: Vec<Identity>) -> Self {
        let (mut real_of_seen, mut seen_of_real) = (BTreeMap::new(), BTreeMap::new());
        let mut bequest = launch.to_string();
        // What has ended, or was left on another host, must not lead to a stranger.
        let former = earlier.and_then(|ids| ids.0).into_iter().flat_map(|table| table.real_of_seen.keys());
        for (seen, now) in known.iter().map(|it| (it.seen, it.now)).chain(former.map(|&seen| (seen, None))) {
            if real_of_seen.contains_key(&seen) {
                continue;
            }
            real_of_seen.insert(seen, now.unwrap_or(NOWHERE));
            now.map(|now| seen_of_real.entry(now).or_insert(seen));
            if real_of_seen.len() <= MOST_BEQUEATHED {
                let _ = write!(bequest, ",{seen}:{}", now.unwrap_or(NOWHERE));
            }
        }
        Self { launch, earlier, known, real_of_seen, seen_of_real, bequest }
    }

    fn install(self) {
        LAUNCH.store(self.launch, Release);
        CURRENT.store(Box::leak(Box::new(self)), Release);
    }

    fn seen(&self, real: i32) -> i32 {
        let is_free = |alias: &i32| !self.real_of_seen.contains_key(alias);
        let alias = || (real..=i32::MAX).step_by(NOWHERE as usize).find(is_free);
        self.seen_of_real.get(&real).copied().or_else(alias).unwrap_or(real)
    }

    fn real(&self, seen: i32) -> i32 {
        let aliased = || Some(seen % NOWHERE).filter(|&real| seen > NOWHERE && self.seen(real) == seen);
        self.real_of_seen.get(&seen).copied().or_else(aliased).unwrap_or(seen)
    }
}

#[cfg(test)]
impl Ids {
    /// The launch after this one, from `(seen, before, now)`, which does not become the current one.
    pub fn then(self, known: &[(i32, i32, Option<i32>)]) -> Self {
        let known = known.iter().map(|&(seen, before, now)| Identity { seen, before, now }).collect();
        Self(Some(Box::leak(Box::new(Table::new(self.launch() + 1, Some(self), known)))))
    }

    pub const FIRST: Self = Self(None);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_process_has_an_id_of_its_own_that_leads_back_to_it() {
        let alias = 10 + NOWHERE;
        let ids = Ids::FIRST.then(&[(10, 10, Some(11)), (11, 11, Some(12)), (20, 20, None), (alias, 5, Some(30))]);
        assert_eq!([11, 12, 13, 10, 20, 30].map(|id| ids.seen(id)), [10, 11, 13, alias + NOWHERE, 20 + NOWHERE, alias]);
        for real in (1..40).chain(-40..-1) {
            assert_eq!(ids.real(ids.seen(real)), real);
        }
        assert_eq!([20, 0, -1, 13 + NOWHERE].map(|id| ids.real(id)), [NOWHERE, 0, -1, 13 + NOWHERE]);
    }

    #[test]
    fn an_id_that_is_not_heard_of_again_leads_nowhere() {
        let ids = Ids::FIRST.then(&[(10, 10, Some(11)), (20, 20, Some(21))]).then(&[(10, 11, Some(12))]).then(&[]);
        assert_eq!([10, 20].map(|id| ids.real(id)), [NOWHERE; 2]);
    }

    #[test]
    fn a_group_never_becomes_every_process() {
        assert_ne!(Ids::FIRST.then(&[(500, 500, Some(1))]).real(-500), -1);
    }

    #[test]
    fn an_id_is_followed_from_the_launch_that_gave_it() {
        let second = Ids::FIRST.then(&[(10, 10, Some(11)), (11, 11, Some(12))]);
        let third = second.then(&[(10, 11, Some(21)), (11, 12, Some(10))]);
        let carried = [(11, 0), (11, 1), (11, 2), (9, 0), (11, 7)].map(|(id, launch)| third.carry(id, launch));
        assert_eq!(carried, [Some(10), Some(21), Some(11), None, None]);
    }
}
