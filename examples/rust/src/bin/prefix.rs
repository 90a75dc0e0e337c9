//! Prefix sums of an array that is spread over the ranks, by point-to-point messages over a binary tree.

use std::process::ExitCode;

use mpi::Tag;
use mpi::collective::SystemOperation;
use mpi::traits::*;
use workloads::{Random, Workload, require, verify};

const UP: Tag = 0;
const DOWN: Tag = 1;
const LARGEST_ELEMENT: f64 = 50.0;

/// Where a rank's share of `count` elements begins.
fn first_index(count: u64, rank: i32, size: i32) -> u64 {
    count / size as u64 * rank as u64 + (rank as u64).min(count % size as u64)
}

fn draw_elements(mut random: Random, length: usize) -> impl Iterator<Item = f64> + Clone {
    std::iter::repeat_with(move || LARGEST_ELEMENT * random.fraction()).take(length)
}

/// The sum of all elements up to this rank's last, from the sum of its own.
fn sum_up_to_here(workload: &Workload, mut sum: f64) -> f64 {
    let Workload { rank, size, ref world, .. } = *workload;
    let mut right_children = Vec::new();
    let mut distance = 1;
    while distance < size && rank & distance == 0 {
        if rank + distance < size {
            let child = world.process_at_rank(rank + distance);
            let (right_sum, _) = child.receive_with_tag::<f64>(UP);
            sum += right_sum;
            right_children.push((child, right_sum));
        }
        distance *= 2;
    }
    if rank == 0 {
        workload.pause_a_while();
    } else {
        let parent = world.process_at_rank(rank - distance);
        parent.send_with_tag(&sum, UP);
        sum = parent.receive_with_tag(DOWN).0;
    }
    // On each level a rank is its own left child.
    for (child, right_sum) in right_children.into_iter().rev() {
        child.send_with_tag(&sum, DOWN);
        sum -= right_sum;
    }
    sum
}

fn overwrite_with_prefix_sums(workload: &Workload, elements: &mut [f64]) {
    let mut sum = 0.0;
    for element in elements.iter_mut() {
        sum += *element;
        *element = sum;
    }
    let before = sum_up_to_here(workload, sum) - sum;
    elements.iter_mut().for_each(|element| *element += before);
}

fn check(workload: &Workload, sums: &[f64], original: impl Iterator<Item = f64> + Clone, tolerance: f64) {
    let (own, mut scanned, mut running): (f64, f64, f64) = (original.clone().sum(), 0.0, 0.0);
    workload.world.scan_into(&own, &mut scanned, SystemOperation::sum());
    for (sum, element) in sums.iter().zip(original) {
        running += element;
        verify((sum - (scanned - own + running)).abs() <= tolerance, "the sums agree with MPI_Scan");
    }
}

fn main() -> ExitCode {
    workloads::run("prefix [N [INDEX]]", 1, |workload| {
        let (count, index) = (workload.take_positional(90_000_000)?, workload.take_positional(5)?);
        workload.end_arguments()?;
        require(index < count, "INDEX must be less than N")?;

        let Workload { rank, size, ref world, .. } = *workload;
        let first = first_index(count, rank, size);
        let length = (first_index(count, rank + 1, size) - first) as usize;
        let (mut elements, mut seconds) = (Vec::new(), 0.0);
        verify(elements.try_reserve_exact(length).is_ok(), "this rank's share of N fits in memory");
        for round in 0..workload.rounds {
            let original = draw_elements(workload.random_stream(round, first), length);
            elements.clear();
            elements.extend(original.clone());
            seconds -= mpi::time();
            overwrite_with_prefix_sums(workload, &mut elements);
            seconds += mpi::time();
            check(workload, &elements, original, 1e-12 * LARGEST_ELEMENT * count as f64);

            let own = index.checked_sub(first).and_then(|at| elements.get(at as usize)).unwrap_or(&0.0);
            let (root, mut wanted) = (world.process_at_rank(0), 0.0f64);
            if rank == 0 {
                root.reduce_into_root(own, &mut wanted, SystemOperation::sum());
                println!("round {round}: sum number {index} is {wanted:.6}");
            } else {
                root.reduce_into(own, SystemOperation::sum());
            }
        }
        if rank == 0 {
            println!("time taken: {seconds:.6} s");
        }
        Ok(())
    })
}
