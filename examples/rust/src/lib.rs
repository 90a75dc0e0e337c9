//! What the four programs share: the command line, and random numbers that match those of `examples/c`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

const LARGEST_NUMBER: u64 = 1_000_000_000_000;

/// What is wrong with the command line or the number of ranks.
pub type Misuse = &'static str;

pub struct Workload {
    pub universe: Universe,
    pub world: SimpleCommunicator,
    pub rank: i32,
    pub size: i32,
    pub rounds: u64,
    seed: u64,
    pause: Duration,
    arguments: Vec<OsString>,
}

pub fn run(synopsis: &str, default_rounds: u64, program: impl FnOnce(&mut Workload) -> Result<(), Misuse>) -> ExitCode {
    let universe = mpi::initialize().expect("MPI is initialised only here");
    let world = universe.world();
    let (rank, size, arguments) = (world.rank(), world.size(), std::env::args_os().skip(1).collect());
    let mut workload =
        Workload { universe, world, rank, size, rounds: default_rounds, seed: 1, pause: Duration::ZERO, arguments };
    let Err(problem) = workload.take_common_options().and_then(|()| program(&mut workload)) else {
        return ExitCode::SUCCESS;
    };
    if rank == 0 {
        eprintln!("{problem}\nusage: {synopsis} [--seed N] [--rounds N] [--pause MILLISECONDS]");
    }
    ExitCode::from(2)
}

pub fn require(condition: bool, problem: Misuse) -> Result<(), Misuse> {
    if condition { Ok(()) } else { Err(problem) }
}

pub fn verify(condition: bool, claim: &str) {
    if !condition {
        let world = SimpleCommunicator::world();
        eprintln!("rank {}: wrong result: it is not true that {claim}", world.rank());
        world.abort(1);
    }
}

fn parse_number(text: OsString) -> Result<u64, Misuse> {
    let digits = text.to_str().filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    let number = digits.and_then(|digits| digits.parse().ok()).filter(|number| *number <= LARGEST_NUMBER);
    number.ok_or("expected a whole number from 0 to 10^12")
}

impl Workload {
    fn take_common_options(&mut self) -> Result<(), Misuse> {
        self.seed = self.take_number("--seed", self.seed)?;
        self.rounds = self.take_number("--rounds", self.rounds)?;
        self.pause = Duration::from_millis(self.take_number("--pause", 0)?);
        Ok(())
    }

    fn take_name(&mut self, name: &str) -> Option<usize> {
        let place = self.arguments.iter().position(|argument| argument == name)?;
        self.arguments.remove(place);
        Some(place)
    }

    pub fn take_flag(&mut self, name: &str) -> bool {
        self.take_name(name).is_some()
    }

    pub fn take_text(&mut self, name: &str) -> Result<Option<OsString>, Misuse> {
        let Some(place) = self.take_name(name) else { return Ok(None) };
        require(place < self.arguments.len(), "an option lacks its value")?;
        Ok(Some(self.arguments.remove(place)))
    }

    pub fn take_number(&mut self, name: &str, otherwise: u64) -> Result<u64, Misuse> {
        self.take_text(name)?.map_or(Ok(otherwise), parse_number)
    }

    /// Call once all options are taken.
    pub fn take_positional(&mut self, otherwise: u64) -> Result<u64, Misuse> {
        let Some(first) = self.arguments.first() else { return Ok(otherwise) };
        require(!first.as_encoded_bytes().starts_with(b"--"), "unknown option")?;
        parse_number(self.arguments.remove(0))
    }

    pub fn end_arguments(&self) -> Result<(), Misuse> {
        require(self.arguments.is_empty(), "unexpected argument")?;
        require(self.rounds > 0, "there must be at least one round")
    }

    pub fn pause_a_while(&self) {
        std::thread::sleep(self.pause);
    }

    pub fn random_stream(&self, stream: u64, skipped_draws: u64) -> Random {
        Random(mix(mix(self.seed).wrapping_add(stream)).wrapping_add(skipped_draws.wrapping_mul(RANDOM_STEP)))
    }
}

/// SplitMix64. Its state is a counter, so a stream can be entered at any draw.
#[derive(Clone)]
pub struct Random(u64);

const RANDOM_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

impl Random {
    fn draw(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(RANDOM_STEP);
        mix(self.0)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.draw() % bound as u64) as usize
    }

    /// In [0, 1).
    pub fn fraction(&mut self) -> f64 {
        (self.draw() >> 11) as f64 / (1u64 << 53) as f64
    }
}
