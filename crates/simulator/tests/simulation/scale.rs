//! Large jobs, and what a rank's use of the store depends on.

use std::collections::BTreeSet;

use stillpoint_simulator::{Flow, Outcome, Script, Traffic};

use crate::{drain_to_cut, simulate};

/// Each rank shares `pairs` communicators with the rank half the job away, and uses them and the world in turn.
fn drain_pairs(seed: u64, ranks: usize, pairs: usize) -> Outcome {
    let half = ranks / 2;
    let mut script = Script::new(ranks, 1);
    let members = (0..pairs).flat_map(|_| 0..half).map(|rank| [rank, rank + half]);
    let comms: Vec<_> = members.map(|pair| (script.initial_comm(pair.to_vec()), pair)).collect();
    let mut own_gids = vec![BTreeSet::from([script.comms[Script::WORLD].gid.0]); ranks];
    for &(comm, pair) in &comms {
        pair.iter().for_each(|&rank| own_gids[rank].extend([script.comms[comm].gid.0]));
    }
    let everyone: Vec<_> = (0..ranks).collect();
    let body = |script: &mut Script| {
        comms.iter().for_each(|(comm, pair)| script.collective(*comm, pair, Flow::FromRoot));
        script.collective(Script::WORLD, &everyone, Flow::Nobody);
    };
    let outcome = simulate(seed, script, body, drain_to_cut);
    for (rank, traffic) in outcome.traffic.iter().enumerate() {
        assert_eq!(traffic.gids_downloaded, own_gids[rank], "rank {rank} of {ranks}");
        assert!((1..=2).contains(&traffic.most_round_trips_in_a_round), "rank {rank} of {ranks}: {traffic:?}");
    }
    outcome
}

fn most(outcome: &Outcome, measure: impl Fn(&Traffic) -> u64) -> u64 {
    outcome.traffic.iter().map(measure).max().expect("a job has ranks")
}

/// Prints a row of the table in `docs/drain.md`, and returns the rounds and the most bytes that a rank used a round.
fn measure(ranks: usize, pairs: usize) -> (u64, u64) {
    let outcome = drain_pairs(1, ranks, pairs);
    let rounds = most(&outcome, |traffic| traffic.rounds);
    let round_trips = most(&outcome, |traffic| traffic.most_round_trips_in_a_round);
    let bytes = most(&outcome, |traffic| traffic.bytes);
    println!("| {ranks} | {} | {rounds} | {round_trips} | {bytes} |", pairs + 1);
    (rounds, bytes / rounds)
}

/// Only the encoding of ranks and gids may grow.
fn assert_costs_as_a_small_job(ranks: usize) {
    let ((_, small_bytes), (rounds, bytes)) = (measure(4, 1), measure(ranks, 1));
    assert!(rounds <= 6, "{rounds} rounds");
    assert!(bytes <= small_bytes * 5 / 4, "{bytes} bytes a round, against {small_bytes} with 4 ranks");
}

#[test]
fn every_pair_communicator_of_256_ranks() {
    (0..8).for_each(|seed| drop(drain_pairs(seed, 256, 1)));
    assert_costs_as_a_small_job(256);
}

#[test]
fn round_trips_do_not_grow_with_clocks() {
    measure(4, 1000);
}

#[test]
fn traffic_of_4_096_ranks() {
    assert_costs_as_a_small_job(4096);
}

#[test]
#[ignore = "takes half a minute in a release build"]
fn soak_traffic_of_65_536_ranks() {
    assert_costs_as_a_small_job(65_536);
}
