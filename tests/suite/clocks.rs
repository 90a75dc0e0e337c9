//! Clocks, deadlines, pinned threads, limits and settings, over launches on hosts that differ in them.

use crate::harness::*;

on_both_mpis! {
    readings = with_other_uptimes,
    deadlines = with_other_uptimes,
    relatives,
    timers = on_one_host,
    settings = on_one_host,
    pinned_threads_keep_their_pattern,
    threads_pinned_in_one_cpu_stay_pinned,
    openmp_threads_keep_their_pattern,
    soft_limits_are_raised_again,
    a_seccomp_filter_is_refused_by_name,
}

fn job(mpi: Mpi, name: &str) -> Job {
    Job::new(mpi, format!("clocks/{name}.c"))
}

fn on_one_host(mpi: Mpi, name: &str) {
    job(mpi, name).through_windows();
}

/// Launches the job under each command in turn. Each launch but the last ends at a window, by a stop or by a kill.
fn through_launches(job: Job, commands: &[String]) -> Vec<Outcome> {
    let job = job.stops(commands.len() as u32 - 2);
    let launch = |(index, command): (usize, &String)| {
        let (plain, mut words) = (job.under_stillpoint(&[]), command.split(' '));
        let mut wrapped = job.command(words.next().unwrap());
        wrapped.args(words).arg(plain.get_program()).args(plain.get_args());
        wrapped.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut running = job.start_with(&mut wrapped);
        let outcome = if index + 1 == commands.len() {
            running.wait().expect_status(0)
        } else {
            let (window, is_stop) = (running.await_window(), index % 2 == 0);
            running.checkpoint(&window, if is_stop { Then::Stop } else { Then::Continue }).expect_status(0);
            let outcome = if is_stop { running.wait().expect_status(STOPPED) } else { running.kill() };
            window.release();
            outcome
        };
        assert_eq!(outcome.resumed_from(), Vec::from_iter((index > 0).then_some(index as u64)), "{outcome}");
        outcome
    };
    commands.iter().enumerate().map(launch).collect()
}

fn with_other_uptimes(mpi: Mpi, name: &str) {
    through_uptimes(job(mpi, name));
}

fn relatives(mpi: Mpi) {
    let library = Program::from("clocks/early.c").flags(["-shared", "-fPIC", "-Wl,-soname,early"]).build(&mpi);
    let job =
        Job::new(mpi, Program::from("clocks/relatives.c").flags([library.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"]));
    job.install(library);
    through_uptimes(job);
}

fn through_uptimes(job: Job) {
    let up_for = |days: [u32; 2]| {
        let [monotonic, boot] = days.map(|days| days * 86400);
        format!("unshare --map-current-user --time --fork --monotonic {monotonic} --boottime {boot}")
    };
    if !job.command("sh").args(["-c", &format!("{} true", up_for([1, 1]))]).status().unwrap().success() {
        job.through_windows();
        return report_skip("other uptimes take user and time namespaces");
    }
    through_launches(job, &[[10, 30], [0, 0], [20, 5], [1, 40]].map(up_for));
}

/// Allocations and expected lines name two CPUs `A` and `B`.
fn expect_pinning(job: Job, first: &str, resumes: &[(&str, &str)]) {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus = Vec::from_iter((0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
    let [a, b, ..] = cpus[..] else { return report_skip("it takes two CPUs") };
    let numbered = |text: &str| text.replace('A', &a.to_string()).replace('B', &b.to_string());
    let allocations = [first].into_iter().chain(resumes.iter().map(|(allocation, _)| *allocation));
    let commands = Vec::from_iter(allocations.map(|cpus| format!("taskset -c {}", numbered(cpus))));
    let outcomes = through_launches(job.ranks(1).launcher_options(["--bind-to", "none"]), &commands);
    for (outcome, (_, expected)) in outcomes.into_iter().skip(1).zip(resumes) {
        outcome.expect_stdout(&format!(" {}\n", numbered(expected)));
    }
}

const ALL_ON_A: &str = "free=A, own=A, raw=A, other=A, attribute=A, new=A,";
const ALL_ON_B: &str = "free=B, own=B, raw=B, other=B, attribute=B, new=B,";

fn pinned_threads_keep_their_pattern(mpi: Mpi) {
    let apart = "free=A,B, own=A, raw=B, other=A, attribute=B, new=B,";
    expect_pinning(job(mpi, "pinning"), "A,B", &[("A,B", apart), ("B", ALL_ON_B), ("A", ALL_ON_A), ("A,B", apart)]);
}

fn threads_pinned_in_one_cpu_stay_pinned(mpi: Mpi) {
    let together = "free=A,B, own=A, raw=A, other=A, attribute=A, new=A,";
    expect_pinning(job(mpi, "pinning"), "A", &[("B", ALL_ON_B), ("A,B", together)]);
}

fn openmp_threads_keep_their_pattern(mpi: Mpi) {
    let job = Job::new(mpi, Program::from("clocks/pinning.c").flags(["-fopenmp"]));
    let apart = "old=A, old=B, new=A, new=B,";
    let resumes = [("A,B", apart), ("B", "old=B, old=B, new=B, new=B,"), ("A,B", apart)];
    expect_pinning(job.env("OMP_PROC_BIND", "true").env("OMP_PLACES", "threads"), "A,B", &resumes);
}

fn soft_limits_are_raised_again(mpi: Mpi) {
    if rustix::process::getrlimit(rustix::process::Resource::Stack).maximum.is_some() {
        return report_skip("the stack has a hard limit here");
    }
    let commands = [
        "--stack=unlimited: --nofile=900: --cpu=5000:",
        "--stack=8388608: --nofile=500: --cpu=4000:",
        "--stack=8388608: --nofile=1000: --cpu=6000:",
        "--stack=8388608:67108864 --nofile=500: --cpu=4000:",
    ];
    let outcomes = through_launches(job(mpi, "limits").ranks(1), &commands.map(|limits| format!("prlimit {limits}")));
    let [_, lower, higher, capped] = <[Outcome; 4]>::try_from(outcomes).ok().unwrap();
    assert!(!lower.stderr.contains("limit"), "{lower}");
    lower.expect_stdout("stack -1, files 900, CPU 4000");
    higher.expect_stdout("stack -1, files 1000, CPU 6000");
    capped
        .expect_stdout("stack 67108864, files 1000, CPU 4000")
        .expect_stderr("the stack (ulimit -s) was unlimited, and this launch's hard limit allows only 67108864");
}

fn a_seccomp_filter_is_refused_by_name(mpi: Mpi) {
    let job = job(mpi, "filtered");
    let mut running = job.start();
    let window = running.await_window();
    running.checkpoint(&window, Then::Stop).expect_failure().expect_stderr("installed a seccomp filter");
    window.release();
    let window = running.await_window();
    running.checkpoint(&window, Then::Stop).expect_status(0);
    running.wait().expect_status(STOPPED);
    window.release();
    job.start().wait().expect_status(0).expect_stderr("resumed from checkpoint 2");
}
