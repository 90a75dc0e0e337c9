//! The cost of running under Stillpoint. Native, fresh and resumed launches take turns.

use crate::checkpointing::holder;
use crate::harness::{Abi, Job, Mpi, Outcome, STOPPED};
use crate::samples::{Samples, columns, header, number_after, timed};
use std::time::Duration;

const LAUNCHES: usize = 11;

struct Timing {
    name: String,
    nanoseconds: f64,
    /// How far apart the two cores were, which a virtual machine's host can change at any time.
    distance: f64,
}

fn timings(outcome: &Outcome) -> Vec<Timing> {
    let parse = |line: &str| {
        let mut fields = line.split('\t');
        let name = fields.next()?.to_owned();
        Some(Timing { name, nanoseconds: fields.next()?.parse().ok()?, distance: fields.next()?.parse().ok()? })
    };
    outcome.stdout.lines().filter_map(parse).collect()
}

fn are_alike(distance: f64, other: f64) -> bool {
    (distance / other).ln().abs() < 0.2
}

/// Distances come in clusters, and their median can lie between two.
fn commonest(distances: &[f64]) -> f64 {
    let neighbours = |distance: &f64| distances.iter().filter(|&&other| are_alike(*distance, other)).count();
    distances.iter().copied().step_by(20).max_by_key(neighbours).expect("the program prints timings")
}

/// For a program that waits for the file `go`.
fn native_fresh_and_resumed(job: &Job) -> [Outcome; 3] {
    job.write("go", "");
    let (native, fresh) = (job.native(), job.run(&[]).expect_status(0));
    std::fs::remove_file(job.path("go")).expect("it was just written");
    job.run(&["--stop-after", "20ms"]).expect_status(STOPPED);
    job.write("go", "");
    [native, fresh, job.run(&[]).expect_status(0).expect_stderr("resumed")]
}

pub fn calls(mpi: &Mpi) {
    for (level, crossing) in [("single", "shared"), ("single", "switched"), ("multiple", "shared")] {
        println!("With the {crossing} crossing, at the thread level {level}:\n");
        let job = Job::new(mpi.clone(), "../benches/cost/calls.c").args([level]).env("STILLPOINT_CROSSING", crossing);
        time_calls(job.launcher_options(["--bind-to", "core"]));
        println!();
    }
}

fn time_calls(job: Job) {
    let launch_all = |_| native_fresh_and_resumed(&job).each_ref().map(timings);
    let launches: Vec<[Vec<Timing>; 3]> = (0..3 * LAUNCHES).map(launch_all).collect();
    let usual = commonest(&Vec::from_iter(launches.iter().flatten().flatten().map(|timing| timing.distance)));
    let first = &launches[0][0];
    let names = first.iter().take(1).chain(first[1..].iter().take_while(|timing| timing.name != first[0].name));
    header(&["Call", "Native, ns", "Stillpoint, ns", "Ratio", "Ratio after a resume"]);
    for Timing { name, .. } in names {
        let is_comparable = |timing: &&Timing| timing.name == *name && are_alike(timing.distance, usual);
        let median =
            |all: &[Timing]| all.iter().filter(is_comparable).map(|it| it.nanoseconds).collect::<Samples>().median();
        let [native, fresh, resumed]: [Samples; 3] =
            std::array::from_fn(|way| launches.iter().map(|launch| median(&launch[way])).collect());
        let [theirs, ours] = [&native, &fresh].map(Samples::median);
        let [fresh, resumed] = [fresh, resumed].map(|samples| samples.over(&native).show(2));
        println!("| {name} | {theirs:.1} | {ours:.1} | {fresh} | {resumed} |");
    }
}

pub fn instructions(mpi: &Mpi) {
    header(&["Instructions", "Crossing", "Native", "Added", "Added after a resume"]);
    for crossing in ["shared", "switched"] {
        let job = Job::new(mpi.clone(), "../benches/cost/instructions.c").ranks(1).env("STILLPOINT_CROSSING", crossing);
        for (name, native, ours) in by_line(&[native_fresh_and_resumed(&job)]) {
            let [fresh, resumed] = ours.map(|ours| ours.beyond(&native).median());
            println!("| {name} | {crossing} | {:.0} | {fresh:.0} | {resumed:.0} |", native.median());
        }
    }
}

pub fn libc(mpi: &Mpi) {
    let job = Job::new(mpi.clone(), "../benches/cost/libc.c").ranks(1).launcher_options(["--bind-to", "core"]);
    let launches: Vec<[Outcome; 3]> = (0..LAUNCHES).map(|_| native_fresh_and_resumed(&job)).collect();
    header(&["Call", "Native, ns", "More with Stillpoint, ns", "Ratio", "More after a resume, ns", "Ratio"]);
    for (name, native, ours) in by_line(&launches) {
        let [fresh, resumed] =
            ours.map(|ours| format!("{} | {:.2}", ours.beyond(&native).show(1), ours.over(&native).median()));
        println!("| {name} | {:.1} | {fresh} | {resumed} |", native.median());
    }
}

pub fn threads(mpi: &Mpi) {
    let job = Job::new(mpi.clone(), "../benches/cost/threads.c").ranks(1).launcher_options(["--bind-to", "none"]);
    let launches = Vec::from_iter((0..LAUNCHES).map(|_| native_fresh_and_resumed(&job)));
    ratios(["Two threads", "Native, ns"], &launches);
}

pub fn files(mpi: &Mpi) {
    let new_job = || Job::new(mpi.clone(), "../benches/cost/files.c").ranks(1).launcher_options(["--bind-to", "core"]);
    // All stay until the end, since ext4 is slow to use the inodes of removed files again.
    let jobs = Vec::from_iter((0..LAUNCHES).map(|_| new_job()));
    let launches = Vec::from_iter(jobs.iter().map(native_fresh_and_resumed));
    ratios(["Loop", "Native, ms"], &launches);
}

fn ratios([name, native]: [&str; 2], launches: &[[Outcome; 3]]) {
    header(&[name, native, "Ratio", "Ratio after a resume"]);
    for (name, native, ours) in by_line(launches) {
        let [fresh, resumed] = ours.map(|ours| ours.over(&native).show(2));
        println!("| {name} | {:.0} | {fresh} | {resumed} |", native.median());
    }
}

/// For programs that print a name and a number on each line: the native samples, then the fresh and the resumed.
fn by_line(launches: &[[Outcome; 3]]) -> impl Iterator<Item = (&str, Samples, [Samples; 2])> {
    launches[0][0].stdout.lines().filter_map(|line| line.split_once('\t')).map(|(name, _)| {
        let [native, fresh, resumed]: [Samples; 3] = std::array::from_fn(|way| {
            launches.iter().map(|launch| number_after(&format!("{name}\t"), &launch[way].stdout)).collect()
        });
        (name, native, [fresh, resumed])
    })
}

pub fn whole_jobs(mpi: &Mpi) {
    header(&["Job", "Native, ms", "Stillpoint"]);
    let job = holder(mpi, "nothing", 0);
    job.write("finish", "");
    let [native, ours] =
        columns(2 * LAUNCHES, || [timed(job.mpirun().args(job.program())).0, timed(&mut job.under_stillpoint(&[])).0]);
    println!("| Start and end | {} | {} ms more |", native.show(0), ours.beyond(&native).show(0));
    if mpi.abi == Abi::OpenMpi {
        lammps();
    }
}

/// Times the second of two runs in one input, so that a stop can come before it.
fn lammps() {
    const INPUT: &str = "units lj\nlattice fcc 0.8442\nregion box block 0 12 0 12 0 12\ncreate_box 1 box\n\
        create_atoms 1 box\nmass 1 1.0\nvelocity all create 1.44 87287\npair_style lj/cut 2.5\n\
        pair_coeff 1 1 1.0 1.0\nfix 1 all nve\nrun 200\nprint timed\nrun 500\n";
    let job = Job::installed(Mpi::debian(Abi::OpenMpi), "lmp").args(["-in", "in"]).time_limit(Duration::from_secs(300));
    job.write("in", INPUT);
    let loop_time = |outcome: Outcome| {
        1e3 * number_after("Loop time of", outcome.stdout.split_once("timed").map_or("", |(_, second)| second))
    };
    let [native, fresh, resumed] = columns(LAUNCHES, || {
        let (native, fresh) = (job.native(), job.run(&[]).expect_status(0));
        job.run(&["--stop-after", "100ms"]).expect_status(STOPPED);
        [native, fresh, job.run(&[]).expect_status(0)].map(loop_time)
    });
    println!("| LAMMPS | {} | {} times |", native.show(0), fresh.over(&native).show(3));
    println!("| LAMMPS after a resume | | {} times |", resumed.over(&native).show(3));
}
