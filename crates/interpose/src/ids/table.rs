//! The table of ids, of which each launch after the first has one.
//!
//! A table is never freed, since a thread can be frozen while it reads one, and a lock can hold an id of any launch. So
//! it is a bare list, searched only beside a system call. An id that it does not list stands for itself, unless the
//! program knows something else by that number: then it gets an alias above the kernel's range. So no process or thread
//! has to be made again for its id.

use std::collections::BTreeSet;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16};

use super::Identity;
use crate::text::Writer;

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
    /// The process, its threads, its parent, its group and its session.
    own: Circle,
    /// Its relatives and the other ranks.
    others: OnceLock<Circle>,
}

#[derive(Default)]
struct Circle {
    members: Box<[Identity]>,
    /// What the program knew in earlier launches, and is neither here nor in a closer circle; sorted. It has ended, or
    /// was left on another host, and must not lead to a stranger.
    missing: &'static [i32],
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

    pub fn known(self) -> impl Iterator<Item = &'static Identity> {
        self.0.into_iter().flat_map(Table::known)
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
            let bearer = self.history().nth(age)?.known().find(|it| it.before == id)?;
            Some(bearer.now.unwrap_or(NOWHERE))
        })
    }

    /// Begins the launch after this one.
    pub fn succeed(self, own: &[Identity]) {
        self.successor(own).install();
    }

    fn successor(self, own: &[Identity]) -> Table {
        let former = self.0.into_iter().flat_map(|table| table.known().map(|it| &it.seen).chain(table.missing()));
        let own = Circle::new(own, &[], former, self.0.map(|table| &table.own));
        Table { launch: self.launch() % (NO_LAUNCH - 1) + 1, earlier: Some(self), own, others: OnceLock::new() }
    }

    /// Once in a launch.
    pub fn extend(self, others: &[Identity]) {
        let Some(table) = self.0 else { return };
        let last = table.earlier.and_then(|ids| ids.0?.others.get());
        table.others.get_or_init(|| Circle::new(others, &table.own.members, table.own.missing.iter(), last));
    }

    /// Pairs of an id as it is seen and as it is now.
    fn bequest(self) -> impl Iterator<Item = (i32, i32)> {
        let missing = self.0.into_iter().flat_map(Table::missing).map(|&seen| (seen, NOWHERE));
        self.known().map(|it| (it.seen, it.now.unwrap_or(NOWHERE))).chain(missing).take(MOST_BEQUEATHED)
    }

    /// The text that [`Self::inherit`] reads, which is empty before the first resume.
    pub fn bequeath(self, out: &mut Writer) {
        if self.is_resumed() {
            out.put_number(self.launch().into());
        }
        for (seen, now) in self.bequest() {
            out.put(b",").put_number(seen as u64).put(b":").put_number(now as u64);
        }
    }

    pub fn inherit(bequest: &str) -> Option<()> {
        let mut entries = bequest.split(',');
        let launch = entries.next()?.parse().ok().filter(|&launch| launch != NO_LAUNCH)?;
        let identity = |entry: &str| {
            let (seen, now) = entry.split_once(':')?;
            let id = |text: &str| text.parse().ok().filter(|&id: &i32| id > 0);
            Some(Identity { seen: id(seen)?, before: 0, now: Some(id(now)?).filter(|&id| id != NOWHERE) })
        };
        let others = Circle { members: entries.map(identity).collect::<Option<_>>()?, missing: &[] };
        Table { launch, earlier: None, own: Circle::default(), others: others.into() }.install();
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

impl Circle {
    /// Shares its missing ids with the same circle of the `last` launch if it can, as they seldom change.
    fn new<'a>(
        members: &[Identity],
        closer: &[Identity],
        former: impl Iterator<Item = &'a i32>,
        last: Option<&Self>,
    ) -> Self {
        let mut listed = BTreeSet::from_iter(closer);
        let members: Box<_> = members.iter().filter(|it| listed.insert(it)).copied().collect();
        let present = members.iter().map(|it| &it.seen).collect();
        let missing = Vec::from_iter(BTreeSet::from_iter(former).difference(&present).map(|&&seen| seen));
        let shared = last.map(|last| last.missing).filter(|&last| last == missing);
        Self { members, missing: shared.unwrap_or_else(|| Box::leak(missing.into())) }
    }
}

impl Table {
    fn install(self) {
        LAUNCH.store(self.launch, Release);
        CURRENT.store(Box::leak(Box::new(self)), Release);
    }

    fn others(&self) -> &[Identity] {
        self.others.get().map_or(&[], |others| &others.members)
    }

    fn known(&self) -> impl Iterator<Item = &Identity> {
        self.own.members.iter().chain(self.others())
    }

    fn missing(&self) -> &[i32] {
        self.others.get().unwrap_or(&self.own).missing
    }

    fn listed_real(&self, seen: i32) -> Option<i32> {
        let known = self.known().find(|it| it.seen == seen).map(|it| it.now.unwrap_or(NOWHERE));
        known.or_else(|| self.missing().binary_search(&seen).is_ok().then_some(NOWHERE))
    }

    fn seen(&self, real: i32) -> i32 {
        let is_bearer = |it: &&Identity| it.now == Some(real);
        let leads_back = |it: &&Identity| is_bearer(it) && self.listed_real(it.seen) == Some(real);
        let own = || self.own.members.iter();
        // Under another launcher, a group that had the process's id may have one of its own.
        let bearer = own().find(leads_back).or_else(|| own().find(is_bearer));
        let bearer = bearer.or_else(|| self.others().iter().find(leads_back));
        let alias = || (real..=i32::MAX).step_by(NOWHERE as usize).find(|&alias| self.listed_real(alias).is_none());
        bearer.map(|it| it.seen).or_else(alias).unwrap_or(real)
    }

    fn real(&self, seen: i32) -> i32 {
        let aliased = || Some(seen % NOWHERE).filter(|&real| seen > NOWHERE && self.seen(real) == seen);
        self.listed_real(seen).or_else(aliased).unwrap_or(seen)
    }
}

#[cfg(test)]
impl Ids {
    /// The launch after this one, from `(seen, before, now)`, which does not become the current one.
    pub fn then(self, known: &[(i32, i32, Option<i32>)]) -> Self {
        Self(Some(Box::leak(Box::new(self.successor(&Self::identities(known))))))
    }

    fn identities(known: &[(i32, i32, Option<i32>)]) -> Vec<Identity> {
        known.iter().map(|&(seen, before, now)| Identity { seen, before, now }).collect()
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
    fn of_two_that_were_seen_alike_the_closer_keeps_its_id() {
        let ids = Ids::FIRST.then(&[(10, 10, Some(11)), (10, 10, Some(7))]);
        ids.extend(&Ids::identities(&[(10, 10, Some(11)), (10, 10, Some(30)), (20, 20, Some(21))]));
        assert_eq!([11, 7, 30, 21].map(|id| ids.seen(id)), [10, 10, 30, 20]);
        assert_eq!([10, 20].map(|id| ids.real(id)), [11, 21]);
    }

    #[test]
    fn a_launch_keeps_each_bearer_once_and_no_copy_of_the_missing() {
        let launch = |ids: Ids, now: i32| {
            let (own, other) = ((10, now - 2, Some(now)), (20, now - 1, Some(now + 1)));
            let ids = ids.then(&[own, own]);
            ids.extend(&Ids::identities(&[own, other, other]));
            ids
        };
        let second = launch(Ids::FIRST.then(&[(10, 10, Some(98)), (20, 20, Some(99)), (30, 30, Some(31))]), 100);
        let third = launch(second, 102);
        assert_eq!(Vec::from_iter(third.bequest()), [(10, 102), (20, 103), (30, NOWHERE)]);
        let missing = |ids: Ids| [ids.0.unwrap().own.missing.as_ptr(), ids.0.unwrap().missing().as_ptr()];
        assert_eq!(missing(third), missing(second));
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
