//! What the checkpoint thread sees of threads that cannot go on, and how it releases the parked ones.
//!
//! Nothing here bears on safety: a permit keeps its rank unsettled until it is used, and then the count is uploaded.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use super::Ledger;
use super::admission::{Parking, Seat, State};
use crate::WorldRank;

/// A collective at which a thread is parked, under a name that is the same on all its members.
///
/// It is complete when all members have voted. Releasing it then leaves no member behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gathering {
    pub name: u64,
    pub members: u64,
    pub votes: u64,
}

impl Ledger {
    pub(crate) fn gatherings(&self) -> Vec<Gathering> {
        let state = self.state();
        let mut gatherings: Vec<_> = state.seats.values().filter_map(|seat| state.gathering(seat)).collect();
        gatherings.sort_unstable();
        gatherings.dedup();
        gatherings
    }

    /// Lets the threads that are parked at these collectives begin them, and counts them.
    pub(crate) fn release_gathered(&self, complete: &[Gathering]) -> u64 {
        let mut state = self.revise();
        let is_due = |seat: &&Seat| seat.is_parked() && state.gathering(seat).is_some_and(|at| complete.contains(&at));
        let released: Vec<u64> = state.seats.values().filter(is_due).map(|seat| seat.caller.id).collect();
        for &id in &released {
            state.seats.entry(id).and_modify(|seat| seat.parking = Parking::Permitted);
        }
        released.len() as u64
    }

    /// Lets each parked thread begin one critical section, and counts them.
    pub(crate) fn release_parked(&self) -> u64 {
        let mut released = 0;
        for parking in self.revise().parkings().filter(|parking| parking.is_long_parked()) {
            *parking = Parking::Permitted;
            released += 1;
        }
        released
    }

    /// The ranks named by the waits that the last snapshot saw, and that one saw first no later than `since`.
    pub(crate) fn awaited(&self, since: Duration) -> Vec<WorldRank> {
        // A thread names its peers before `MPI_Comm_create_group`, but needs them only once it is admitted.
        let is_waiting =
            |seat: &&Seat| seat.parking == Parking::Running && seat.wait.is_some_and(|(_, seen)| seen <= since);
        self.state().seats.values().filter(is_waiting).filter_map(|seat| seat.caller.peers()).flatten().collect()
    }
}

impl State {
    fn gathering(&self, seat: &Seat) -> Option<Gathering> {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let caller = &seat.caller;
        if seat.is_parked()
            && let Some(gid) = caller.refused_gid()
        {
            let clock = &self.accounts.get(&gid)?.clock;
            let name = hasher.hash_one((gid, clock.count()));
            return Some(Gathering { name, members: clock.members().into(), votes: 1 });
        }
        // `MPI_Comm_create_group` has no clock to draw the others on, so a member that is inside votes for them all.
        let is_inside = caller.in_section() && caller.section_gid().is_none();
        let group = caller.peers().filter(|group| !group.is_empty() && (is_inside || seat.is_parked()))?;
        let members = group.len() as u64;
        Some(Gathering { name: hasher.hash_one(&group), members, votes: if is_inside { members } else { 1 } })
    }
}

impl Seat {
    fn is_parked(&self) -> bool {
        matches!(self.parking, Parking::Parked { .. })
    }
}
