//! What Stillpoint costs, beside the native MPI in the same run. It prints the tables of `docs/performance.md`.
//!
//! Arguments choose among the parts and the MPIs.

#[path = "../../tests/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the benchmarks need only a part of it")]
mod harness;

mod checkpointing;
mod growth;
mod running;
mod samples;

use harness::Mpi;

type Part = fn(&Mpi);

const PARTS: [(&str, Part); 14] = [
    ("calls", running::calls),
    ("instructions", running::instructions),
    ("threads", running::threads),
    ("libc", running::libc),
    ("files", running::files),
    ("jobs", running::whole_jobs),
    ("small", checkpointing::small),
    ("large", checkpointing::large),
    ("table", checkpointing::table),
    ("objects", checkpointing::many_objects),
    ("huge", checkpointing::huge),
    ("tracked", checkpointing::tracked),
    ("growth", growth::tenfold),
    ("resumes", growth::resumes),
];

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let (mpis, parts) = (["mpich", "openmpi"], PARTS.map(|(name, _)| name));
    if let Some(unknown) = words.iter().find(|word| !mpis.contains(&word.as_str()) && !parts.contains(&word.as_str())) {
        eprintln!("{unknown} is none of: {} {}", parts.join(" "), mpis.join(" "));
        std::process::exit(2);
    }
    let is_named = |name: &str| words.iter().any(|word| word == name);
    let is_wanted = |name: &str, among: &[&str]| is_named(name) || !among.iter().any(|other| is_named(other));
    for mpi in [Mpi::mpich(), Mpi::openmpi()].into_iter().filter(|mpi| is_wanted(mpi.name(), &mpis)) {
        for (name, part) in PARTS.into_iter().filter(|(name, _)| is_wanted(name, &parts)) {
            println!("\n{name}, {}\n", mpi.name());
            part(&mpi);
        }
    }
}
