//! Programs that mix states at random. Each has to observe the same through a stop and a kill as it does natively.
//!
//! A program is a plan for `generated/mix.c`. `TEST_SEED` runs the plan of one seed, and `TEST_PLAN` a plan as a failure
//! prints it, or a part of one. `TEST_WITHOUT` lists beginnings of states to leave out, such as `popen,wait/busy`.

use crate::harness::*;
use fastrand::Rng;
use std::env;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

on_both_mpis! { a_few_seeds, #[ignore] soak_many_seeds }

const SOURCE: &str = "generated/mix.c";
const RANKS: u32 = 2;
const DEEPEST_BRANCH: u32 = 3;

fn a_few_seeds(mpi: Mpi) {
    try_seeds(mpi, 0..4);
}

fn soak_many_seeds(mpi: Mpi) {
    try_seeds(mpi, 4..300);
}

fn try_seeds(mpi: Mpi, seeds: Range<u64>) {
    if let Ok(plan) = env::var("TEST_PLAN") {
        return compare(&mpi, &plan);
    }
    let listed = Command::new(program().build(&mpi)).arg("list").output().unwrap();
    let states = State::all(str::from_utf8(&listed.stdout).unwrap());
    let mut failures = Vec::new();
    for seed in env::var("TEST_SEED").map_or(seeds.collect(), |seed| vec![seed.parse().unwrap()]) {
        let plan = Generator { states: &states, random: Rng::with_seed(seed) }.plan();
        if catch_unwind(AssertUnwindSafe(|| compare(&mpi, &plan))).is_err() {
            eprintln!("That was TEST_SEED={seed}, or TEST_PLAN='{plan}'");
            failures.push(seed);
        }
    }
    assert!(failures.is_empty(), "the seeds {failures:?} failed");
}

fn program() -> Program {
    Program::from(SOURCE).flags(["-lrt"])
}

fn compare(mpi: &Mpi, plan: &str) {
    let job = || Job::new(mpi.clone(), program()).ranks(RANKS).args(plan.split_whitespace());
    let (native, resumed) = (job(), job());
    native.native();
    resumed.through_windows();
    for rank in 0..RANKS {
        let [expected, found] = [&native, &resumed].map(|job| job.read(format!("report.{rank}")));
        let differences: Vec<_> = expected.lines().zip(found.lines()).filter(|(one, other)| one != other).collect();
        assert!(!expected.is_empty(), "rank {rank} observed nothing");
        assert!(found == expected, "rank {rank}, natively and when resumed: {differences:#?}");
    }
}

/// A row of the table in `mix.c`, which explains the roles.
struct State {
    role: String,
    /// Each is `NAME/VARIANT`.
    variants: Vec<String>,
}

impl State {
    fn all(listing: &str) -> Vec<Self> {
        let unwanted = env::var("TEST_WITHOUT").unwrap_or_default();
        let is_wanted = |variant: &String| !unwanted.split_terminator(',').any(|start| variant.starts_with(start));
        let parse = |row: &str| {
            let [role, name, ref variants @ ..] = row.split(' ').collect::<Vec<_>>()[..] else { panic!("{row}") };
            let variants = variants.iter().map(|variant| format!("{name}/{variant}")).filter(is_wanted).collect();
            Self { role: role.into(), variants }
        };
        listing.lines().map(parse).filter(|state| !state.variants.is_empty()).collect()
    }
}

struct Generator<'a> {
    states: &'a [State],
    random: Rng,
}

impl Generator<'_> {
    fn plan(&mut self) -> String {
        [self.sequence(0), self.word(&["once"]), self.sequence(0)].join(" ")
    }

    fn sequence(&mut self, depth: u32) -> String {
        let (length, roles) = if depth == 0 { (6..12, &["any", "rank"][..]) } else { (1..6, &["any"][..]) };
        let parts = (0..self.random.u32(length)).map(|_| {
            if depth < DEEPEST_BRANCH && self.random.u32(..5) == 0 {
                format!("{} [ {} {} ]", self.word(&["branch"]), self.sequence(depth + 1), self.word(&["end"]))
            } else {
                self.word(roles)
            }
        });
        parts.collect::<Vec<_>>().join(" ")
    }

    fn word(&mut self, roles: &[&str]) -> String {
        let fitting: Vec<_> = self.states.iter().filter(|state| roles.contains(&state.role.as_str())).collect();
        let state = self.random.choice(fitting).unwrap_or_else(|| panic!("no state is left for {roles:?}"));
        format!("{}/{}", self.random.choice(&state.variants).unwrap(), self.random.u16(..))
    }
}
