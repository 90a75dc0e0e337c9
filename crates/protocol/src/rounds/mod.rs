//! The rounds that bring all ranks to a cut: equal counts on every clock, and no thread in a critical section.
//!
//! [`Rounds`] is the protocol, with no input or output of its own, and [`drain`] runs it against a store.
//!
//! Invariant: the ranks that see a round to its end all read the same flags, so they reach the same verdict.

mod board;
mod machine;
mod release;

use std::time::Duration;

pub use machine::{Rounds, Step};
use stillpoint_kvdb::Kvdb;

use crate::{Holdups, Ledger, WorldRank};

/// One rank's part in one drain.
#[derive(Clone, Copy, Debug)]
pub struct Participant<'a> {
    /// Starts every key, followed by a slash. It must be new for each drain, and the caller clears it afterwards.
    pub namespace: &'a str,
    pub rank: WorldRank,
    pub size: u32,
    /// The drain is abandoned after this long. If a rank does not answer at all, the others give it a second more.
    pub timeout: Duration,
}

/// A wait at a barrier is cut into slices, so that it can be given up. They grow with the job as a round does: at a fixed
/// length, asking again would be quadratic in the ranks.
pub fn wait_slice(size: u32) -> Duration {
    (Duration::from_micros(200) * size).max(Duration::from_millis(100))
}

/// What [`drain`] needs from the system.
pub trait Host {
    /// Makes every thread of the process pass a full memory barrier. Called once, when the ledger has begun to drain.
    fn membarrier(&mut self);

    /// Monotonic time, from any origin.
    fn now(&mut self) -> Duration;

    fn sleep(&mut self, pause: Duration);

    /// Precedes each exchange with the store, once the first round has shown that every rank is in this drain.
    fn all_are_draining(&mut self) {}

    /// True abandons the drain on all ranks. Asked at least ten times a second.
    fn is_cancelled(&mut self) -> bool {
        false
    }

    /// Tells what a long drain waits for, a few times a second, on every rank.
    fn report(&mut self, _holdups: &Holdups) {}

    /// See [`crate::stand_in`]. `round` is the same on all ranks.
    fn stand_in(&mut self, _round: u64) {}
}

/// This rank is at the cut, and stays there until [`Ledger::end_drain`].
///
/// A rank that lost the store in the final round runs on, so the caller's next barrier must confirm that all got here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drained {
    pub rounds: u64,
    pub round_trips: u64,
}

/// The drain was given up. The ledger has stopped draining, and the job runs on.
#[derive(Debug, thiserror::Error)]
#[error("{reason}: {holdups}")]
pub struct Abandoned {
    pub reason: Reason,
    /// Only rank 0 learns which ranks are absent. Without a store, a rank knows the last report or its own state.
    pub holdups: Holdups,
}

#[derive(Debug, thiserror::Error)]
pub enum Reason {
    #[error("the drain timed out")]
    TimedOut,
    #[error("the drain was cancelled")]
    Cancelled,
    #[error("{0}")]
    Kvdb(stillpoint_kvdb::Error),
}

/// Brings this rank to a cut together with all others, on the checkpoint thread.
pub fn drain(
    ledger: &Ledger,
    kvdb: &mut dyn Kvdb,
    participant: &Participant<'_>,
    host: &mut dyn Host,
) -> Result<Drained, Abandoned> {
    let mut rounds = Rounds::begin(ledger, participant, host.now());
    host.membarrier();
    loop {
        if host.is_cancelled() {
            rounds.cancel(host.now());
        }
        match rounds.step(host.now()) {
            Step::Exchange(batch) => {
                if rounds.round() > 1 {
                    host.all_are_draining();
                }
                rounds.receive(kvdb.execute(&batch));
            }
            Step::Sleep(pause) => host.sleep(pause),
            Step::Report(holdups) => host.report(&holdups),
            Step::StandIn => host.stand_in(rounds.round()),
            Step::Done(outcome) => return outcome,
        }
    }
}
