//! The ledger's locked state, and the rule for who may enter a critical section during a drain.
//!
//! Invariant: a rank that owes nothing, has no thread in a section and holds no permit admits nobody.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Caller, Clock};
use crate::Gid;

#[derive(Debug, Default)]
pub(super) struct State {
    pub accounts: BTreeMap<Gid, Account>,
    pub seats: BTreeMap<u64, Seat>,
    pub callers_made: u64,
    pub holds: u32,
    pub fences: u32,
    /// Stands for all threads that wait to enter a fence.
    pub fence_parking: Parking,
    /// Every gid that is behind, and perhaps some that have caught up.
    pub behind: Vec<Gid>,
    /// Counted clocks that were released since the last snapshot.
    pub freed: Vec<Gid>,
    /// Whether a thread was admitted or released since the last snapshot.
    pub moved: bool,
}

/// A clock, and what this drain knows of it.
#[derive(Debug)]
pub(super) struct Account {
    pub clock: Arc<Clock>,
    /// The highest count that the KVDB is known to hold.
    pub target: u64,
    /// Whether this rank has been counted as a holder.
    pub counted: bool,
    /// Whether the last download showed fewer holders than members.
    pub lacks_holders: bool,
}

/// A thread, and what this drain has seen of it.
#[derive(Debug)]
pub(super) struct Seat {
    pub caller: Arc<Caller>,
    pub parking: Parking,
    pub admissions: u64,
    /// The number of the wait that the last snapshot saw, and when one first saw it.
    pub wait: Option<(u64, Duration)>,
    pub polls: u64,
    /// Whether it polled between the last two snapshots.
    pub polling: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Parking {
    #[default]
    Running,
    /// Refused, and seen so by this many snapshots.
    Parked { snapshots: u32 },
    /// Released: its next try succeeds.
    Permitted,
}

impl State {
    pub const fn new() -> Self {
        Self {
            accounts: BTreeMap::new(),
            seats: BTreeMap::new(),
            callers_made: 0,
            holds: 0,
            fences: 0,
            fence_parking: Parking::Running,
            behind: Vec::new(),
            freed: Vec::new(),
            moved: false,
        }
    }

    pub fn forget_last_drain(&mut self) {
        self.accounts.values_mut().for_each(|account| *account = Account::new(Arc::clone(&account.clock)));
        self.seats.values_mut().for_each(|seat| *seat = Seat::new(Arc::clone(&seat.caller)));
        self.fence_parking = Parking::Running;
        self.behind.clear();
        self.freed.clear();
        self.moved = false;
    }

    pub fn admit(&mut self, caller: &Caller, clock: Option<&Clock>) -> bool {
        // A callback's collective cannot park: the section around it would never end.
        let must_run = caller.in_section()
            || self.fences > 0
            || clock.is_some_and(|clock| self.is_behind_on(clock.gid()))
            || self.is_expected_to_catch_up(caller);
        let Some(seat) = self.seats.get_mut(&caller.id) else {
            return false;
        };
        let admitted = seat.parking.pass(must_run);
        seat.admissions += u64::from(admitted);
        self.moved |= admitted;
        admitted
    }

    pub fn admit_to_fence(&mut self) -> bool {
        let must_run = self.fences > 0 || self.is_short_of_targets();
        let admitted = self.fence_parking.pass(must_run);
        self.moved |= admitted;
        admitted
    }

    pub fn is_behind_on(&self, gid: Gid) -> bool {
        self.accounts.get(&gid).is_some_and(Account::is_behind)
    }

    pub fn parkings(&mut self) -> impl Iterator<Item = &mut Parking> {
        self.seats.values_mut().map(|seat| &mut seat.parking).chain([&mut self.fence_parking])
    }

    fn is_short_of_targets(&mut self) -> bool {
        while self.behind.last().is_some_and(|&gid| !self.is_behind_on(gid)) {
            self.behind.pop();
        }
        !self.behind.is_empty() || self.holds > 0
    }

    /// Only the thread that will make up a shortfall runs on: the others would raise targets for as long as it takes.
    /// If the guess is wrong, the job stalls and everyone is released.
    fn is_expected_to_catch_up(&mut self, caller: &Caller) -> bool {
        if !self.is_short_of_targets() {
            return false;
        }
        let is_alone = self.seats.values().all(|seat| seat.caller.id == caller.id || !seat.caller.has_begun_any());
        let mut accounts = self.behind.iter().filter_map(|gid| self.accounts.get(gid));
        is_alone || accounts.any(|account| account.is_behind() && account.clock.owner() == caller.id)
    }
}

impl Account {
    pub fn new(clock: Arc<Clock>) -> Self {
        Self { clock, target: 0, counted: false, lacks_holders: false }
    }

    pub fn is_behind(&self) -> bool {
        self.clock.count() < self.target
    }

    pub fn misses_holders(&self) -> bool {
        self.lacks_holders && !self.clock.is_dormant()
    }

    /// A clock with one member is always at its target, and never goes to the KVDB.
    pub fn is_shared(&self) -> bool {
        self.clock.members() > 1
    }
}

impl Seat {
    pub fn new(caller: Arc<Caller>) -> Self {
        Self { polls: caller.polls(), caller, parking: Parking::Running, admissions: 0, wait: None, polling: false }
    }
}

impl Parking {
    fn pass(&mut self, must_run: bool) -> bool {
        let admitted = must_run || *self == Self::Permitted;
        if admitted {
            *self = Self::Running;
        } else if *self == Self::Running {
            *self = Self::Parked { snapshots: 0 };
        }
        admitted
    }

    /// Whether it was parked before every other rank's latest snapshot, with a barrier in between. If not, the message
    /// that a rank reported missing may be one that this thread has sent since.
    pub fn is_long_parked(self) -> bool {
        matches!(self, Self::Parked { snapshots } if snapshots >= 2)
    }
}
