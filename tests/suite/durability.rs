//! Nothing is lost: kills at any moment, damaged files, full disks, and a world that changes between launches.

use crate::harness::*;
use crate::steps::{self, expect_finished, expect_refusal, finish_from, report, stop};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

on_both_mpis! {
    random_kills,
    #[ignore] soak_random_kills,
    all_ranks_fall_back_from_damage,
    the_directory_moves_and_the_program_is_rebuilt,
    a_stop_writes_anew_what_was_damaged,
    periodic_checkpoints_find_damage_within_four,
    files_are_kept_ahead_of_the_first_checkpoint,
}

fn random_kills(mpi: Mpi) {
    survive_kills(mpi, 8);
}

/// 500 over both MPIs.
fn soak_random_kills(mpi: Mpi) {
    survive_kills(mpi, 250);
}

/// Checkpoints follow each other so closely that most kills fall into one, into its clean-up or into a resume.
fn survive_kills(mpi: Mpi, kills: u32) {
    let seed = std::env::var("TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let job = steps::job(mpi);
    stop(&job);
    let (mut newest, mut resumes) = (1, 0);
    for kill in 0..kills {
        let (keep, write) = (random.choice(["1", "2"]).unwrap(), random.choice(["foreground", "background"]).unwrap());
        let mut running =
            job.spawn(&mut job.under_stillpoint(&["--interval", "2ms", "--keep", keep, "--write", write]));
        running.wait_until("both ranks", |running| running.rank_pids().len() == 2);
        if kill % 3 != 0 {
            // However slow the machine, some kills come after a whole checkpoint.
            running.await_stderr(if kill % 6 == 5 { " saved" } else { "resumed from" });
        }
        std::thread::sleep(Duration::from_micros(random.u64(..100_000)));
        // Intel's launcher leaves the others waiting for a rank that was killed before it connected.
        let may_be_alone = !job.mpi.is_intel() || kill % 3 != 0;
        match running.rank_pids().get(random.usize(..3)).filter(|_| may_be_alone) {
            Some(&one) => rustix::process::kill_process(one, Signal::KILL).unwrap(),
            None => running.signal_ranks(Signal::KILL),
        }
        let outcome = running.wait_after_kill();
        assert!(outcome.status != 0 || !job.mpi.reports_every_kill(), "{outcome}");
        let context = format!("seed {seed}, kill {kill}, newest checkpoint {newest}: {outcome}");
        assert!(outcome.resumed_from().iter().all(|&number| number == newest), "{context}");
        assert!(!outcome.stdout.contains("started") && !outcome.stderr.contains("damaged"), "{context}");
        resumes += outcome.resumed_from().len() as u32;

        let promised = outcome.saved().pop().unwrap_or(newest);
        newest = *steps::checkpoints(&job).last().expect(&context);
        assert!(newest >= promised, "{context}");
        job.stillpoint(["verify"]).expect_status(0);
    }
    assert!(resumes >= kills / 2 && newest > 1, "{resumes} resumes, up to checkpoint {newest}");
    finish_from(&job, newest, &[]);
}

#[test]
fn a_job_killed_before_its_first_checkpoint_starts_again() {
    let job = steps::job(Mpi::mpich());
    let mut running = steps::start(&job, &[]);
    running.signal_ranks(Signal::KILL);
    running.finish_killed();
    assert_eq!(report(&job, "status")["state"], "unsaved");
    stop(&job).expect_stdout("started");
}

pub fn flip_a_bit(path: &Path) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let (middle, mut byte) = (file.metadata().unwrap().len() / 2, [0]);
    file.read_exact_at(&mut byte, middle).unwrap();
    file.write_all_at(&[byte[0] ^ 1], middle).unwrap();
}

fn truncate(path: &Path) {
    File::options().write(true).open(path).unwrap().set_len(fs::metadata(path).unwrap().len() - 1).unwrap();
}

fn remove(path: &Path) {
    fs::remove_file(path).unwrap();
}

fn part(job: &Job, checkpoint: u64, name: &str) -> PathBuf {
    job.checkpoints().join(format!("checkpoints/{checkpoint}/{name}"))
}

fn all_ranks_fall_back_from_damage(mpi: Mpi) {
    let job = steps::job(mpi);
    stop(&job);
    let mut newest = stop(&job).saved()[0];
    let harms: [(fn(&Path), _); 5] = [
        (flip_a_bit, "rank-1.data"),
        (truncate, "rank-0.data"),
        (remove, "rank-1.data"),
        (flip_a_bit, "manifest"),
        (remove, "manifest"),
    ];
    for (harm, name) in harms {
        harm(&part(&job, newest, name));
        let verdict = report(&job, "verify");
        assert_eq!([&verdict["checkpoints"][0]["ok"], &verdict["checkpoints"][1]["ok"]], [true, false], "{verdict}");
        let outcome = stop(&job).expect_stderr(&format!("checkpoint {newest} is damaged")).expect_stderr(name);
        assert!(outcome.resumed_from() == [1], "{outcome}");
        newest = outcome.saved()[0];
        assert_eq!(steps::checkpoints(&job), [1, newest]);
    }
    finish_from(&job, newest, &[]);
}

const INPUT: &str = "the mapped input";

fn unchanging_job(mpi: Mpi) -> Job {
    let job = Job::new(mpi, "memory/unchanging.c");
    job.write("input", INPUT);
    job
}

fn kept_input(job: &Job) -> PathBuf {
    let is_it = |path: &PathBuf| fs::read(path).is_ok_and(|bytes| bytes == INPUT.as_bytes());
    steps::tree(&job.checkpoints().join("files")).into_iter().find(is_it).unwrap()
}

#[track_caller]
pub fn expect_mended(outcome: &Outcome, damaged: &Path) {
    let name = damaged.file_name().unwrap().to_str().unwrap();
    assert!(
        outcome.stderr.lines().any(|line| line.contains(name) && line.contains("written anew")),
        "{name}: {outcome}"
    );
}

#[track_caller]
fn resume_to_the_end(job: &Job, window: &Window, checkpoint: u64) {
    window.release();
    let outcome = job.start().wait().expect_status(0);
    assert!(outcome.resumed_from() == [checkpoint] && !outcome.stderr.contains("damaged"), "{outcome}");
}

fn a_stop_writes_anew_what_was_damaged(mpi: Mpi) {
    let job = unchanging_job(mpi);
    let mut running = job.start();
    let window = running.await_window();
    running.save(&window, Then::Continue);
    let damaged = [part(&job, 1, "rank-0.data"), part(&job, 1, "rank-1.data"), kept_input(&job)];
    flip_a_bit(&damaged[0]);
    remove(&damaged[1]);
    flip_a_bit(&damaged[2]);
    running.save(&window, Then::Stop);
    let outcome = running.wait().expect_status(STOPPED);
    damaged.iter().for_each(|path| expect_mended(&outcome, path));
    let size = |name| fs::metadata(part(&job, 2, name)).unwrap().len();
    assert!(2 * size("rank-0.data") < size("rank-1.data"), "the whole chunks are still reused");

    // A resumed rank maps the kept copy itself.
    let mut running = job.start();
    running.await_stderr("resumed from checkpoint 2");
    flip_a_bit(&damaged[2]);
    running.save(&window, Then::Stop);
    expect_mended(&running.wait().expect_status(STOPPED), &damaged[2]);
    fs::remove_file(job.path("input")).unwrap();
    resume_to_the_end(&job, &window, 3);
}

fn periodic_checkpoints_find_damage_within_four(mpi: Mpi) {
    let mode = if mpi.abi == Abi::Mpich { "background" } else { "foreground" };
    let job = unchanging_job(mpi).options(["--write", mode]);
    let mut running = job.start();
    let window = running.await_window();
    running.save(&window, Then::Continue);
    let damaged = [part(&job, 1, "rank-1.data"), kept_input(&job)];
    damaged.iter().for_each(|path| flip_a_bit(path));
    (0..4).for_each(|_| running.save(&window, Then::Continue));
    let outcome = running.kill();
    damaged.iter().for_each(|path| expect_mended(&outcome, path));
    resume_to_the_end(&job, &window, 5);
}

#[test]
fn a_kept_file_that_cannot_be_mended_fails_the_stop() {
    let job = unchanging_job(Mpi::mpich());
    let mut running = job.start();
    let window = running.await_window();
    running.save(&window, Then::Stop);
    running.wait().expect_status(STOPPED);
    let mut running = job.start();
    running.await_stderr("resumed from checkpoint 1");
    fs::remove_file(job.path("input")).unwrap();
    flip_a_bit(&kept_input(&job));
    running.checkpoint(&window, Then::Stop).expect_status(1).expect_stderr("no whole copy is left");
    job.write("input", INPUT);
    running.save(&window, Then::Stop);
    running.wait().expect_status(STOPPED);
    resume_to_the_end(&job, &window, 3);
}

#[test]
fn a_stop_mends_the_kept_runtime() {
    let job = steps::job(Mpi::mpich());
    let running = steps::start(&job, &[]);
    job.stillpoint(["checkpoint"]).expect_status(0);
    // The section headers are at the end, and the running ranks have no use for them.
    let runtime = &steps::tree(&job.checkpoints().join("runtimes"))[1];
    truncate(runtime);
    job.stillpoint(["checkpoint", "--stop"]).expect_status(0);
    expect_mended(&running.wait().expect_status(STOPPED), runtime);
    job.stillpoint(["verify"]).expect_status(0);
    finish_from(&job, 2, &[]);
}

/// Waits until the keeper has copied the program, after all larger files. Returns its copies, the largest first.
fn await_copies(job: &Job, running: &mut Running) -> Vec<PathBuf> {
    let program = fs::read(&job.program()[0]).unwrap();
    let copies = || {
        let is_copy = |path: &PathBuf| path.file_name().unwrap().len() == 32;
        let mut copies = Vec::from_iter(steps::tree(&job.checkpoints().join("files")).into_iter().filter(is_copy));
        copies.sort_by_key(|path| std::cmp::Reverse(path.metadata().unwrap().len()));
        copies
    };
    let is_program = |path: &PathBuf| path.metadata().unwrap().len() == program.len() as u64;
    running.wait_until("the copies", |_| copies().iter().any(|it| is_program(it) && fs::read(it).unwrap() == program));
    copies()
}

fn files_are_kept_ahead_of_the_first_checkpoint(mpi: Mpi) {
    let job = steps::job(mpi);
    let mut running = steps::start(&job, &[]);
    let copies = await_copies(&job, &mut running);
    // A rank that kept the file by itself would read the copy, and replace it without a word.
    flip_a_bit(&copies[0]);
    remove(&copies[1]);
    job.stillpoint(["checkpoint"]).expect_status(0);
    assert!(copies.iter().all(|copy| copy.exists()), "the checkpoint has not needed all copies");
    job.stillpoint(["checkpoint", "--stop"]).expect_status(0);
    expect_mended(&running.wait().expect_status(STOPPED), &copies[0]);
    job.stillpoint(["verify"]).expect_status(0);
    fs::remove_file(&job.program()[0]).unwrap();
    finish_from(&job, 2, &[]);
}

#[test]
fn a_job_without_a_checkpoint_leaves_no_copies() {
    let job = steps::job(Mpi::mpich());
    let mut running = steps::start(&job, &[]);
    let copies = await_copies(&job, &mut running);
    job.write("finish", "");
    expect_finished(&job, running.wait());
    assert!(!copies.iter().any(|copy| copy.exists()));
}

#[test]
fn with_nothing_usable_the_job_refuses_and_changes_nothing() {
    let job = steps::job(Mpi::mpich());
    stop(&job);
    stop(&job);
    let log = job.read("steps.log");
    let harm = || [part(&job, 1, "rank-0.data"), part(&job, 2, "rank-1.data")].map(|path| flip_a_bit(&path));
    harm();
    expect_refusal(job.run(&[]), "no usable checkpoint").expect_stderr("checkpoint 1 is damaged: rank 0");
    harm();

    fs::rename(job.checkpoints().join("checkpoints"), job.path("aside")).unwrap();
    expect_refusal(job.run(&[]), "no usable checkpoint");
    fs::rename(job.path("aside"), job.checkpoints().join("checkpoints")).unwrap();

    flip_a_bit(&job.checkpoints().join("job"));
    expect_refusal(job.run(&[]), "job is damaged");
    flip_a_bit(&job.checkpoints().join("job"));
    assert_eq!(job.read("steps.log"), log);

    // The same build can replace a damaged runtime.
    flip_a_bit(&steps::tree(&job.checkpoints().join("runtimes"))[1]);
    job.stillpoint(["verify"]).expect_status(1).expect_stderr("runtimes");
    finish_from(&job, 2, &[]);
}

#[test]
fn a_directory_that_turns_unwritable_fails_only_that_checkpoint() {
    let job = steps::job(Mpi::mpich());
    let mut running = steps::start(&job, &[]);
    job.stillpoint(["checkpoint"]).expect_status(0);
    let set_mode =
        |mode| fs::set_permissions(job.checkpoints().join("checkpoints"), Permissions::from_mode(mode)).unwrap();
    set_mode(0o500);
    job.stillpoint(["checkpoint", "--stop"]).expect_status(1).expect_stderr("Permission denied");
    running.await_stderr("checkpoint 2 failed");
    set_mode(0o700);
    job.stillpoint(["verify"]).expect_status(0);
    job.stillpoint(["checkpoint", "--stop"]).expect_status(0);
    let newest = running.wait().expect_status(STOPPED).saved()[1];
    finish_from(&job, newest, &[]);
}

#[test]
fn a_full_disk_fails_only_that_checkpoint() {
    const NAMESPACE: [&str; 3] = ["--map-current-user", "--keep-caps", "--mount"];
    const MOUNT: &str = "mkdir -p disk && mount -t tmpfs -o size=400m none disk";
    let job = steps::job(Mpi::mpich());
    if job.spawn(job.command("unshare").args(NAMESPACE).args(["sh", "-c", MOUNT])).wait().status != 0 {
        return report_skip("cannot mount a small file system in a user namespace");
    }
    let launch = job.under_stillpoint(&["--dir", "disk/ckpt"]);
    let mut confined = job.command("unshare");
    confined.envs(launch.get_envs().filter_map(|(name, value)| Some((name, value?))));
    confined.args(NAMESPACE).args(["sh", "-c", &format!("{MOUNT} && exec \"$@\""), "sh"]);
    let mut running = job.spawn(confined.arg(launch.get_program()).args(launch.get_args()));
    running.await_stdout("started");
    let disk = format!("/proc/{}/cwd/disk", running.pid().as_raw_nonzero());
    let ask = |command| job.stillpoint([command, "--dir", &format!("{disk}/ckpt")]);
    let shell = |script: &str| job.spawn(job.command("sh").args(["-c", script, &disk])).wait().expect_status(0);

    ask("checkpoint").expect_status(0);
    // Room for a part of one.
    shell("cat /dev/zero > $0/ballast; truncate -s -64K $0/ballast");
    ask("checkpoint").expect_status(1).expect_stderr("No space left");
    running.await_stderr("checkpoint 2 failed");
    ask("verify").expect_status(0).expect_stdout("1 ");
    shell("rm $0/ballast");
    ask("checkpoint").expect_status(0);
    ask("verify").expect_status(0);
    job.write("finish", "");
    expect_finished(&job, running.wait());
}

#[test]
fn files_are_private_whatever_the_umask() {
    let program = Program::from("mpi_c/steps.c").build(&Mpi::mpich());
    let job = Job::built(Mpi::mpich(), &program);
    let script = "umask 0; exec stillpoint run --stop-after 30ms steps";
    job.spawn(job.mpirun().args(["sh", "-c", script])).wait().expect_status(STOPPED);
    let paths = steps::tree(&job.checkpoints());
    assert!(paths.contains(&part(&job, 1, "rank-1.data")));
    for path in paths {
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o077, 0, "{}", path.display());
    }
}

fn the_directory_moves_and_the_program_is_rebuilt(mpi: Mpi) {
    let job = steps::job(mpi.clone());
    stop(&job);
    fs::rename(job.checkpoints(), job.path("moved")).unwrap();
    job.install(Program::from("mpi_c/steps.c").flags(["-no-pie", "-fstack-protector-all"]).build(&mpi));
    job.run(&["--dir", "moved", "--stop-after", "30ms"]).expect_status(STOPPED);
    fs::rename(job.path("moved"), job.path("moved again")).unwrap();
    fs::remove_file(&job.program()[0]).unwrap();
    finish_from(&job, 2, &["--dir", "moved again"]);
}

#[test]
fn a_file_system_without_locks_works() {
    let job = steps::job(Mpi::mpich());
    let library = job.install(Program::from("mpi_c/no_locks.c").flags(["-shared", "-fPIC"]).build(&job.mpi));
    let job = job.env("LD_PRELOAD", library);
    let running = steps::start(&job, &[]);
    let lock = fs::metadata(job.checkpoints().join("lock")).unwrap().ino();
    assert!(!fs::read_to_string("/proc/locks").unwrap().contains(&format!(":{lock} ")));
    assert_eq!(report(&job, "status")["state"], "running");
    expect_refusal(job.stillpoint(["run", "steps"]), "still running");
    job.stillpoint(["checkpoint", "--stop"]).expect_status(0);
    running.wait().expect_status(STOPPED);
    finish_from(&job, 1, &[]);
}

#[test]
fn the_directory_stays_bounded_over_200_checkpoints() {
    let job = steps::job(Mpi::mpich());
    let mut running = steps::start(&job, &["--interval", "1ms"]);
    running.await_stderr("checkpoint 200 saved");
    job.stillpoint(["checkpoint", "--stop"]).expect_status(0);
    let newest = running.wait().expect_status(STOPPED).saved().pop().unwrap();

    let paths = steps::tree(&job.checkpoints().join("checkpoints"));
    let bytes: u64 = paths.iter().map(|path| fs::metadata(path).unwrap().len()).sum();
    let memory = report(&job, "list")[0]["memory_bytes"].as_u64().unwrap();
    assert!(bytes < 4 * memory && paths.len() < 100, "{bytes} bytes in {} files for {memory} of memory", paths.len());
    assert_eq!(steps::checkpoints(&job), [newest - 1, newest]);
    finish_from(&job, newest, &[]);
}

#[test]
fn a_staged_checkpoint_needs_only_the_shared_disk() {
    let job = steps::job(Mpi::mpich());
    steps::expect_refusal(job.run(&["--stage", "/proc/stage"]), "cannot write to --stage /proc/stage");
    let stage = job.path("../stage with a space");
    let mut running = steps::start(&job, &["--stage", "../stage with a space"]);
    fs::File::open(&stage).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    job.stillpoint(["checkpoint"]).expect_status(0);
    assert!(stage.metadata().unwrap().modified().unwrap() > std::time::UNIX_EPOCH, "nothing went through the stage");
    fs::remove_dir(&stage).unwrap();
    running.kill();

    let mut running = job.spawn(&mut job.under_stillpoint(&["--stage", "../stage with a space"]));
    running.await_stderr("resumed from checkpoint 1");
    fs::remove_dir(&stage).unwrap();
    job.stillpoint(["checkpoint"]).expect_status(0);
    running.kill().expect_stderr("stage with a space is passed over");
    steps::finish_from(&job, 2, &["--stage", "/proc/stage"]).expect_stderr("cannot write to --stage /proc/stage");
}
