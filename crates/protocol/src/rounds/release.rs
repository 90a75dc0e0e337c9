//! Decides when a rank that cannot pay a debt asks for parked threads to be released.
//!
//! A release is never unsafe, as it only lets the program go on. But a needless one moves the cut further away, and
//! nothing tells a wait that needs a parked rank from one that is merely slow. So the policy makes sure of both
//! things: a lasting wait always leads to a release, and ever longer stretches of time pass without a hasty one.

use std::time::Duration;

use crate::seqnum::{Debt, Waits};
use crate::{Ledger, WorldRank};

/// How long a visible wait lasts before its peers are released, in an eager period.
const EAGER: Duration = Duration::from_micros(500);
/// How many times longer it must last while other ranks still move.
const WHILE_MOVING: u32 = 16;
/// How long a rank that seems to compute keeps a debt before it suspects a dependency that it cannot see.
const HIDDEN: Duration = Duration::from_millis(100);
/// The same inside a collective, where the members that are missing speak for themselves.
const HIDDEN_IN_COLLECTIVE: Duration = Duration::from_secs(1);

/// A request to release ranks. Its stamp is the round in which it was first made, so each rank obeys it once.
#[derive(Debug, Default)]
pub(super) struct Plea {
    pub stamp: u64,
    pub ranks: Vec<WorldRank>,
    pub everyone: bool,
}

#[derive(Debug, Default)]
pub(super) struct Releases {
    /// The oldest debt, and when it was first seen.
    watched: Option<(Debt, Duration)>,
    last_plea: Duration,
    last_hidden_plea: Duration,
    last_snapshot: Duration,
    /// The stamps of the newest pleas obeyed.
    obeyed_by_name: u64,
    obeyed_with_everyone: u64,
    must_pass_on: bool,
}

/// Where a round stands. Times count from the start of the drain.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub round: u64,
    pub now: Duration,
    /// Whether no rank moved in the round before.
    pub stalled: bool,
}

impl Releases {
    /// What this rank asks for, given the debts of the snapshot just taken.
    pub fn plea(&mut self, ledger: &Ledger, rank: WorldRank, debts: &[Debt], moment: Moment) -> Option<Plea> {
        let previous_snapshot = std::mem::replace(&mut self.last_snapshot, moment.now);
        let passed_on = std::mem::take(&mut self.must_pass_on)
            .then(|| Plea::for_waits(self.obeyed_by_name, ledger.waits(previous_snapshot)))
            .flatten();
        match (self.own_plea(ledger, rank, debts, moment), passed_on) {
            (Some(mut own), Some(passed_on)) => {
                own.ranks.extend(passed_on.ranks);
                own.everyone |= passed_on.everyone;
                Some(own)
            }
            (own, passed_on) => own.or(passed_on),
        }
    }

    /// Acts on the stamps of the newest pleas, after a round that was not final.
    pub fn obey(&mut self, ledger: &Ledger, by_name: u64, with_everyone: u64) {
        // A rank that is needed may itself be waiting for a parked one.
        self.must_pass_on = by_name > self.obeyed_by_name;
        if self.must_pass_on || with_everyone > self.obeyed_with_everyone {
            ledger.release_parked();
        }
        (self.obeyed_by_name, self.obeyed_with_everyone) = (by_name, with_everyone);
    }

    fn own_plea(&mut self, ledger: &Ledger, rank: WorldRank, debts: &[Debt], moment: Moment) -> Option<Plea> {
        let Moment { round, now, stalled } = moment;
        let unpaid = self.watched.filter(|(debt, _)| debts.contains(debt));
        self.watched = unpaid.or(debts.first().map(|&debt| (debt, now)));
        let (debt, first_seen) = self.watched?;

        let in_collective = matches!(debt, Debt::Section { is_collective: true, .. });
        let hidden = if in_collective { HIDDEN_IN_COLLECTIVE } else { HIDDEN };
        // The gap between these pleas doubles, so it comes to exceed any computation.
        if now >= first_seen.max(self.last_hidden_plea) + hidden.max(self.last_hidden_plea) {
            (self.last_hidden_plea, self.last_plea) = (now, now);
            return Some(Plea { stamp: round, ranks: Vec::new(), everyone: true });
        }

        let since = now.checked_sub(patience(now, stalled))?;
        if first_seen.max(self.last_plea) > since {
            return None;
        }
        let mut waits = ledger.waits(since);
        if waits.has_parked_thread && !matches!(debt, Debt::Section { .. }) {
            waits.ranks.push(rank);
        }
        Plea::for_waits(round, waits).inspect(|_| self.last_plea = now)
    }
}

impl Plea {
    fn for_waits(stamp: u64, waits: Waits) -> Option<Self> {
        let ranks = if waits.anyone { Vec::new() } else { waits.ranks };
        (waits.anyone || !ranks.is_empty()).then_some(Self { stamp, ranks, everyone: waits.anyone })
    }
}

/// Eager and patient periods alternate, each twice as long as the last. Some eager one is long enough for any chain of
/// releases, and some patient one for any slow rank to catch up.
fn patience(now: Duration, stalled: bool) -> Duration {
    let eager = if stalled { EAGER } else { EAGER * WHILE_MOVING };
    let is_patient = now.as_millis().checked_ilog2().is_some_and(|period| period % 2 == 1);
    if is_patient { eager.max(now / 4) } else { eager }
}
