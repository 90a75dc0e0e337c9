//! Decides when a rank that cannot pay a debt asks for parked threads to be released.
//!
//! A release is never unsafe, as it only lets the program go on. But a needless one moves the cut further away, and
//! nothing tells a wait that needs a parked rank from one that is merely slow. So the narrow kinds come first: a
//! collective at which all members are parked, and a rank that is waited for by name. Releasing everyone is the last
//! resort: a lasting debt always leads to it, yet ever longer stretches of time pass without it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::seqnum::{Debt, Snapshot};
use crate::{Ledger, WorldRank};

/// How long a debt lasts before a narrow release.
const EAGER: Duration = Duration::from_micros(500);
/// The least patience while other threads move or compute, and so may be about to end the wait.
const WHILE_ACTIVE: Duration = Duration::from_millis(8);
/// The least time for which a debt lasts before everyone is released although the job never stalls.
const STARVED: Duration = Duration::from_millis(128);
/// How long a collective lasts before it counts as a debt to plead for. Its missing members speak for themselves.
const IN_COLLECTIVE: Duration = Duration::from_millis(1024);
/// A release takes a round to show, so one round without an effect proves nothing.
const FRUITLESS_ROUNDS: u32 = 2;

/// A request to release ranks. Its stamp is the round in which it was first made, so each rank obeys it once.
#[derive(Debug)]
pub(super) enum Plea {
    ByName { stamp: u64, ranks: Vec<WorldRank> },
    ToEveryone { stamp: u64 },
}

/// What a round says of all ranks together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Climate {
    pub is_stalled: bool,
    pub is_busy: bool,
    pub wants_gatherings: bool,
}

/// Times count from the start of the drain.
#[derive(Debug, Default)]
pub(super) struct Releases {
    first_seen: BTreeMap<Debt, Duration>,
    /// Whether this rank asks for complete gatherings to be released.
    pub wants_gatherings: bool,
    /// Whether any rank did in the last round, so that all post theirs in this one.
    pub is_gathering: bool,
    /// Rounds in a row in which gatherings were posted, and yet nothing moved.
    fruitless_rounds: u32,
    has_named_while_stuck: bool,
    job_is_busy: bool,
    last_snapshot: Duration,
    last_motion: Duration,
    last_plea_by_name: Duration,
    last_plea_to_everyone: Duration,
    /// The stamps of the newest pleas obeyed.
    obeyed_by_name: u64,
    obeyed_with_everyone: u64,
    must_pass_on: bool,
    /// How many times a thread of this rank was released.
    pub granted: u64,
}

impl Releases {
    /// What this rank asks for, given the snapshot just taken.
    pub fn plea(&mut self, ledger: &Ledger, snapshot: &Snapshot, round: u64, now: Duration) -> Option<Plea> {
        let previous_snapshot = std::mem::replace(&mut self.last_snapshot, now);
        let must_pass_on = std::mem::take(&mut self.must_pass_on);
        if self.fruitless_rounds == 0 {
            self.last_motion = now;
        }
        let owes_since = self.watch_debts(ledger, &snapshot.debts, now);
        self.wants_gatherings = owes_since.is_some_and(|since| now >= since + EAGER);

        // Among several threads, nothing tells which one's wait stands in the way.
        let by_name = |stamp, waits_since| {
            let ranks = ledger.awaited(waits_since);
            (!ranks.is_empty() && !snapshot.is_threaded).then_some(Plea::ByName { stamp, ranks })
        };
        if let Some(since) = owes_since {
            let named = self.needs_peers(since, now).then(|| by_name(round, now.saturating_sub(EAGER))).flatten();
            let is_first_try = named.is_some() && self.is_stuck() && !self.has_named_while_stuck;
            // A lone thread outside MPI most likely computes, and whoever is released only gets further ahead of it.
            let may_be_blocked = !snapshot.is_busy || snapshot.is_threaded;
            if self.is_starved(since, now) || may_be_blocked && !is_first_try && self.is_deadlocked(since, now) {
                (self.last_plea_to_everyone, self.last_plea_by_name) = (now, now);
                return Some(Plea::ToEveryone { stamp: round });
            }
            if is_first_try {
                (self.has_named_while_stuck, self.fruitless_rounds) = (true, 0);
            }
            if named.is_some() {
                self.last_plea_by_name = now;
                return named;
            }
        }
        must_pass_on.then(|| by_name(self.obeyed_by_name, previous_snapshot)).flatten()
    }

    /// Takes note of a round that was not final.
    pub fn observe(&mut self, climate: Climate) {
        let is_fruitless = climate.is_stalled && self.is_gathering;
        self.fruitless_rounds = if is_fruitless { self.fruitless_rounds.saturating_add(1) } else { 0 };
        self.has_named_while_stuck &= is_fruitless;
        (self.is_gathering, self.job_is_busy) = (climate.wants_gatherings, climate.is_busy);
    }

    /// Acts on the stamps of the newest pleas, after a round that was not final.
    pub fn obey(&mut self, ledger: &Ledger, by_name: u64, with_everyone: u64) {
        // A rank that is needed may itself be waiting for a parked one.
        self.must_pass_on = by_name > self.obeyed_by_name;
        if self.must_pass_on || with_everyone > self.obeyed_with_everyone {
            self.granted += ledger.release_parked();
        }
        (self.obeyed_by_name, self.obeyed_with_everyone) = (by_name, with_everyone);
    }

    /// The time from which the oldest debt counts, if there is one.
    fn watch_debts(&mut self, ledger: &Ledger, debts: &[Debt], now: Duration) -> Option<Duration> {
        self.first_seen = debts.iter().map(|debt| (*debt, self.first_seen.get(debt).copied().unwrap_or(now))).collect();
        let names_peers = !debts.is_empty() && !ledger.awaited(now).is_empty();
        let counts_from = |(debt, &seen): (&Debt, &Duration)| match debt {
            Debt::Section { is_collective: true, .. } if !names_peers => seen + IN_COLLECTIVE,
            _ => seen,
        };
        self.first_seen.iter().map(counts_from).min()
    }

    fn is_stuck(&self) -> bool {
        self.fruitless_rounds >= FRUITLESS_ROUNDS
    }

    fn needs_peers(&self, owes_since: Duration, now: Duration) -> bool {
        if self.is_stuck() && !self.has_named_while_stuck {
            return now >= owes_since.max(self.last_motion) + patience(EAGER, now);
        }
        now >= owes_since.max(self.last_plea_by_name) + patience(WHILE_ACTIVE, now)
    }

    fn is_deadlocked(&self, owes_since: Duration, now: Duration) -> bool {
        let least = if self.job_is_busy { WHILE_ACTIVE.max(now / 64) } else { EAGER };
        self.is_stuck()
            && now >= owes_since.max(self.last_motion).max(self.last_plea_to_everyone) + patience(least, now)
    }

    /// The gap between these pleas grows by half each time, so it comes to exceed any computation.
    fn is_starved(&self, owes_since: Duration, now: Duration) -> bool {
        now >= owes_since.max(self.last_plea_to_everyone) + STARVED.max(now / 3)
    }
}

/// Eager and patient periods alternate, each twice as long as the last. Some eager one is long enough for any chain of
/// releases, and some patient one for any slow rank to catch up.
fn patience(least: Duration, now: Duration) -> Duration {
    let is_patient = now.as_millis().checked_ilog2().is_some_and(|period| period % 2 == 1);
    if is_patient { least.max(now / 16) } else { least }
}
