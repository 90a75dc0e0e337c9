//! One seeded trial: a random program on a random schedule, drained several times and judged by the oracle.

use std::time::Duration;

use fastrand::Rng;
use stillpoint_protocol::Ledger;

use crate::{Fault, Mutant, Outcome, Pace, RandomProgram, Script, Shape, Simulation, Violation, oracle};

const DRAINS: usize = 3;
/// The default of `--drain-timeout`, in virtual time. A drain that needs longer counts as having missed its cut.
const AMPLE_TIMEOUT: Duration = Duration::from_secs(120);

/// What trials have covered.
#[derive(Debug, Default)]
pub struct Tally {
    /// Drains that ended in a cut.
    pub cuts: u64,
    /// Of those, the ones that needed a release.
    pub cuts_after_release: u64,
    /// Of those, the ones that had to end at exactly the oracle's cut.
    pub cuts_at_earliest: u64,
    /// Abandoned with no cut ahead.
    pub without_cut: u64,
    /// Abandoned because a release or a thread went past the last cut of a program that then stays skewed.
    pub past_last_cut: u64,
    /// Abandoned because of an injected fault.
    pub faulted: u64,
    /// The virtual duration and the rounds of each drain that ended in a cut.
    pub costs: Vec<(Duration, u64)>,
}

pub fn run_trial(seed: u64, mutant: Option<Mutant>, tally: &mut Tally) -> Result<(), Violation> {
    let mut rng = Rng::with_seed(seed);
    let (ranks, pace) = (rng.usize(2..=8), Pace::random(&mut rng));
    let mut script = Script::new(ranks, [1, 1, 2, 3][rng.usize(..4)]);
    for _ in 0..rng.usize(..6) {
        let mut members: Vec<usize> = (0..ranks).collect();
        rng.shuffle(&mut members);
        members.truncate([1, 2, 2, 3, ranks][rng.usize(..5)]);
        script.initial_comm(members);
    }
    let shape = match rng.u8(..8) {
        0 => Shape::EndsAfter(rng.usize(..80)),
        1 => Shape::SkewedAfter(rng.usize(..80)),
        _ => Shape::Endless,
    };
    let program = RandomProgram::new(rng.u64(..), &script, shape);
    let ledgers: Vec<Ledger> = (0..ranks).map(|_| Ledger::new()).collect();
    let mut simulation = Simulation::new(rng.u64(..), pace, script, program, &ledgers, mutant);
    for _ in 0..DRAINS {
        simulation.run_for(pace.step * rng.u32(..100));
        if rng.u8(..8) == 0 {
            faulty_drain(&mut simulation, &mut rng, tally)?;
        }
        judged_drain(&mut simulation, matches!(shape, Shape::SkewedAfter(_)), tally)?;
    }
    simulation.run_to_end()
}

/// A drain with no fault, which must find a cut if there is one. `has_last_cut` says that cuts may stop coming.
pub fn judged_drain(
    simulation: &mut Simulation<'_>,
    has_last_cut: bool,
    tally: &mut Tally,
) -> Result<Outcome, Violation> {
    let is_hopeless = |simulation: &mut Simulation<'_>| has_last_cut && !simulation.has_cut_ahead();
    let outcome = if is_hopeless(simulation) {
        simulation.drain(simulation.schedule.pace.network * 100)?
    } else {
        simulation.drain_with(AMPLE_TIMEOUT, None, is_hopeless)?
    };
    let earliest = oracle::earliest_cut(&mut simulation.job, &outcome.began_at);
    // A release is a guess, and so is which of a rank's threads will catch up. Without either, no step is needless.
    let must_be_exact = outcome.releases == 0 && simulation.script().threads_per_rank == 1;
    match (outcome.abandoned.first(), earliest) {
        (None, None) => return Err(Violation::Inconsistent("the oracle finds no cut".into())),
        (None, Some(cut)) if must_be_exact && oracle::entries(simulation.script(), &cut) != outcome.entries => {
            return Err(Violation::Overshot);
        }
        (None, Some(_)) => {
            tally.cuts += 1;
            tally.cuts_after_release += u64::from(outcome.releases > 0);
            tally.cuts_at_earliest += u64::from(must_be_exact);
            tally.costs.push((outcome.duration, outcome.traffic[0].rounds));
        }
        (Some(_), None) => tally.without_cut += 1,
        (Some(_), Some(_)) if !must_be_exact && is_hopeless(simulation) => tally.past_last_cut += 1,
        (Some(abandoned), Some(_)) => return Err(Violation::MissedTheCut(abandoned.to_string())),
    }
    Ok(outcome)
}

fn faulty_drain(simulation: &mut Simulation<'_>, rng: &mut Rng, tally: &mut Tally) -> Result<(), Violation> {
    let network = simulation.schedule.pace.network;
    let fault = [Fault::Cancels, Fault::LosesStore, Fault::Stalls(Duration::from_millis(rng.u64(..1500)))];
    let fault = (rng.usize(..simulation.script().ranks), network * rng.u32(..20), fault[rng.usize(..3)]);
    let outcome = simulation.drain_with(network * rng.u32(..100), Some(fault), |_| false)?;
    tally.faulted += u64::from(!outcome.abandoned.is_empty());
    Ok(())
}
