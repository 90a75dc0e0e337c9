//! Random programs on random schedules. `SEED=n` replays one trial.

use std::ops::Range;

use stillpoint_simulator::{Mutant, Tally, Violation, run_trial};

fn run(seeds: Range<u64>) -> Tally {
    let mut tally = Tally::default();
    let failures: Vec<_> =
        seeds.filter_map(|seed| run_trial(seed, None, &mut tally).err().map(|violation| (seed, violation))).collect();
    let mut costs = std::mem::take(&mut tally.costs);
    costs.sort();
    println!("{tally:?}");
    for share in [0.5, 0.9, 0.99, 0.999, 1.0] {
        let cost = costs.get(((costs.len().max(1) - 1) as f64 * share) as usize);
        println!("quantile {share} of (virtual time, rounds): {cost:?}");
    }
    assert!(failures.is_empty(), "seeds and violations: {failures:#?}");
    tally
}

fn assert_covers_every_outcome(tally: &Tally) {
    let counts = [tally.cuts_after_release, tally.cuts_at_earliest, tally.without_cut, tally.faulted];
    assert!(counts.iter().all(|&count| count > 0), "{tally:?}");
}

#[test]
fn random_programs_drain_to_a_consistent_cut() {
    match std::env::var("SEED").map(|seed| seed.parse::<u64>().expect("SEED is a number")) {
        Ok(seed) => drop(run(seed..seed + 1)),
        Err(_) => assert_covers_every_outcome(&run(0..300)),
    }
}

#[test]
#[ignore = "takes minutes, even in a release build"]
fn soak_100_000_schedules() {
    assert_covers_every_outcome(&run(0..100_000));
}

/// Other violations do not count: the mutant has to be caught saving a job that could not be resumed.
fn assert_caught(mutant: Mutant) {
    let is_caught =
        |&seed: &u64| matches!(run_trial(seed, Some(mutant), &mut Tally::default()), Err(Violation::Inconsistent(_)));
    let seed = (0..300).find(is_caught).unwrap_or_else(|| panic!("{mutant:?} went unnoticed"));
    println!("{mutant:?} is caught by seed {seed}");
    assert_eq!(run_trial(seed, None, &mut Tally::default()), Ok(()));
}

#[test]
fn catches_a_shared_clock_for_equal_member_sets() {
    assert_caught(Mutant::SharedClock);
}

#[test]
fn catches_a_dropped_raised_target() {
    assert_caught(Mutant::DroppedTarget);
}

#[test]
fn catches_a_new_clock_that_is_not_downloaded() {
    assert_caught(Mutant::NewClockNotDownloaded);
}
