//! Puts a snapshot into words: why this rank keeps a drain from ending, and what it is doing.

use super::admission::{Parking, Seat, State};
use super::{Debt, Ledger, Snapshot, UNTIL_FREED};
use crate::{Activity, Cause, Gid, Holdup, WorldRank};

const PEERS_SHOWN: usize = 4;

impl Ledger {
    pub(crate) fn describe(&self, rank: WorldRank, snapshot: &Snapshot) -> Option<Holdup> {
        let state = self.state();
        let owner = |gid| state.accounts.get(&gid).map(|account| account.clock.owner());
        let (cause, suspect) = match snapshot.debts.first() {
            Some(&Debt::Behind { gid, count }) => (state.shortfall(gid, count), owner(gid)),
            Some(Debt::Hold) => (Cause::Duplicating, None),
            Some(Debt::Fence) => (Cause::Fenced, None),
            Some(&Debt::Section { caller, .. }) => (Cause::InSection, Some(caller)),
            None => {
                let &(gid, _) = snapshot.raised.first()?;
                (Cause::Ahead { communicator: state.label(gid) }, owner(gid))
            }
        };
        let seat = suspect
            .and_then(|id| state.seats.get(&id))
            .or_else(|| state.seats.values().find(|seat| seat.wait.is_some()))
            .or_else(|| state.seats.values().next());
        Some(Holdup { rank, cause, activity: seat.and_then(|seat| state.activity(seat)) })
    }
}

impl State {
    fn shortfall(&self, gid: Gid, count: u64) -> Cause {
        let communicator = self.label(gid);
        match self.accounts.get(&gid).map_or(UNTIL_FREED, |account| account.target) {
            UNTIL_FREED => Cause::MustFree { communicator },
            target => Cause::Behind { communicator, by: target - count },
        }
    }

    fn activity(&self, seat: &Seat) -> Option<Activity> {
        let caller = &seat.caller;
        let (waits, in_section) = (caller.wait_number().is_some(), caller.in_section());
        let gid = caller.wait_gid().filter(|_| waits).or(caller.section_gid().filter(|_| in_section));
        let mut peers = caller.peers().unwrap_or_default();
        peers.truncate(PEERS_SHOWN);
        Some(Activity {
            call: caller.call()?.to_owned(),
            blocked: waits || in_section || seat.parking != Parking::Running,
            communicator: gid.map(|gid| self.label(gid)),
            peers,
        })
    }

    fn label(&self, gid: Gid) -> String {
        self.accounts.get(&gid).map_or_else(|| format!("freed communicator {gid}"), |account| account.clock.label())
    }
}
