//! Two-leader ring election. The best even id becomes president, and the best odd one vice-president.

use std::process::ExitCode;

use mpi::traits::*;
use workloads::{Random, Workload, require, verify};

const EVEN: i32 = 0;
const ODD: i32 = 1;
const BOTH: i32 = 2;
const LOWEST_VALUE: usize = 11;
const HIGHEST_VALUE: usize = 99;

/// The best even id, the best odd id, and their ranks.
type Ballot = [i32; 4];
const BLANK: Ballot = [1000, 1001, 0, 0];

fn draw_id(rank: i32, random: &mut Random) -> i32 {
    let value = LOWEST_VALUE + random.below(HIGHEST_VALUE - LOWEST_VALUE + 1);
    format!("1{rank}{value}").parse().expect("it has at most five digits")
}

fn vote(ballot: &mut Ballot, id: i32, voter: i32) {
    let slot = id as usize % 2;
    if id % 100 >= ballot[slot] % 100 {
        (ballot[slot], ballot[slot + 2]) = (id, voter);
    }
}

/// Takes the slots of one parity, or both, once round the ring. Only rank 0's ballot ends up complete.
fn circulate(workload: &Workload, ballot: &mut Ballot, parity: i32, id: i32) {
    let Workload { rank, size, ref world, .. } = *workload;
    let predecessor = world.process_at_rank((rank + size - 1) % size);
    if rank != 0 {
        predecessor.receive_into_with_tag(&mut ballot[..], parity);
    }
    if parity == BOTH || parity == id % 2 {
        vote(ballot, id, rank);
    }
    world.process_at_rank((rank + 1) % size).send_with_tag(&ballot[..], parity);
    if rank == 0 {
        workload.pause_a_while();
        predecessor.receive_into_with_tag(&mut ballot[..], parity);
    }
}

fn check(workload: &Workload, ballot: &Ballot, id: i32) {
    let root = workload.world.process_at_rank(0);
    if workload.rank != 0 {
        return root.gather_into(&id);
    }
    let (mut ids, mut expected) = (vec![0; workload.size as usize], BLANK);
    root.gather_into_root(&id, &mut ids[..]);
    (0..).zip(ids).for_each(|(voter, id)| vote(&mut expected, id, voter));
    verify(*ballot == expected, "the best id of each parity won");
}

fn announce(round: u64, ballot: &Ballot) {
    for (slot, (office, parity)) in [("president", "even"), ("vice-president", "odd")].into_iter().enumerate() {
        let (id, rank) = (ballot[slot], ballot[slot + 2]);
        if id == BLANK[slot] {
            println!("round {round}: no {office}, as nobody drew an {parity} value");
        } else {
            println!("round {round}: the {office} is rank {rank}, with id {id} and value {}", id % 100);
        }
    }
}

fn main() -> ExitCode {
    workloads::run("two_leaders [--separate]", 1, |workload| {
        let messages: &[i32] = if workload.take_flag("--separate") { &[EVEN, ODD] } else { &[BOTH] };
        workload.end_arguments()?;
        require((6..=20).contains(&workload.size), "this election is for 6 to 20 ranks")?;

        let mut random = workload.random_stream(workload.rank as u64, 0);
        for round in 0..workload.rounds {
            let (id, mut ballot) = (draw_id(workload.rank, &mut random), BLANK);
            messages.iter().for_each(|parity| circulate(workload, &mut ballot, *parity, id));
            check(workload, &ballot, id);
            if workload.rank == 0 {
                announce(round, &ballot);
            }
        }
        Ok(())
    })
}
