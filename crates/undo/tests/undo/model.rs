//! Random programs with checkpoints and crashes. `TEST_SEED=n` replays one, and prints its steps.
//! `TEST_SEEDS=n` runs the first n.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rustix::fs::{OFlags, RenameFlags};
use stillpoint_undo::record::{Harm, Held};

use crate::calls::Process::{self, Doomed, Living};
use crate::calls::{APPEND, REWRITE};
use crate::job::{Job, LARGEST_COPY};
use crate::kill;
use crate::tree::{Tree, walk};

/// Few, so that a path is now one thing and now another.
const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const STEPS: usize = 150;

struct Checkpoint {
    tree: Tree,
    open: Vec<(PathBuf, OFlags)>,
}

struct Trial {
    job: Job,
    random: Rng,
    has_hard_links: bool,
    open: Vec<(File, OFlags)>,
    kept: BTreeMap<u64, Checkpoint>,
    last_number: u64,
    is_verbose: bool,
}

fn held(open: &[(PathBuf, OFlags)]) -> Vec<Held> {
    let harm = |flags: &OFlags| if flags.contains(OFlags::APPEND) { Harm::None } else { Harm::Seen };
    open.iter().map(|(path, flags)| Held { path: path.clone(), harm: harm(flags) }).collect()
}

fn name_of(file: &File) -> PathBuf {
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap()
}

impl Trial {
    fn tell(&self, step: std::fmt::Arguments) {
        if self.is_verbose {
            println!("{}", step.to_string().replace(&format!("{}/", self.job.launch.display()), ""));
        }
    }

    /// Some are copied whole, some are more than a fingerprint covers, and some have several blocks.
    fn bytes(&mut self) -> Vec<u8> {
        let length = match self.random.u8(..40) {
            0 => self.random.usize(1 << 20..5 << 19),
            1..8 => self.random.usize(LARGEST_COPY as usize..200_000),
            8..10 => 0,
            _ => self.random.usize(1..200),
        };
        let mut bytes = Vec::from_iter((0..61).map(|_| self.random.u8(..))).repeat(length / 61 + 1);
        bytes.truncate(length);
        bytes
    }

    /// Most often one that `fits`. Calls that fail are part of the test.
    fn existing(&mut self, fits: impl Fn(&fs::Metadata) -> bool) -> PathBuf {
        let is_any = self.random.u8(..8) == 0;
        let entries = walk(&self.job.launch).into_iter().filter(|(_, status)| is_any || fits(status));
        let entries = Vec::from_iter(entries.filter(|(path, _)| !path.to_string_lossy().contains("/many-")));
        self.random.choice(entries).map_or_else(|| self.job.path(NAMES[0]), |(path, _)| path)
    }

    fn any_path(&mut self) -> PathBuf {
        let folder = if self.random.bool() { self.job.launch.clone() } else { self.existing(fs::Metadata::is_dir) };
        folder.join(self.random.choice(NAMES).unwrap())
    }

    fn change(&mut self, process: Process) {
        let (path, file, entry) = (self.any_path(), self.existing(fs::Metadata::is_file), self.existing(|_| true));
        let (bytes, share) = (self.bytes(), self.random.f64() * 1.1);
        let within = |status: io::Result<fs::Metadata>| status.map_or(0, |it| (it.len() as f64 * share) as u64);
        let (count, descriptor) = (bytes.len(), self.random.choice(0..self.open.len()));
        let (step, result) = match (self.random.u8(..30), descriptor) {
            (0..3, _) => (format!("write {count} to {path:?}"), process.put(&path, REWRITE, bytes)),
            (3..5, _) => (format!("append {count} to {path:?}"), process.put(&path, APPEND, bytes)),
            (5..7, _) => (format!("append {count} to {file:?}"), process.put(&file, APPEND, bytes)),
            (7, _) => (format!("overwrite {count} of {file:?}"), process.put(&file, OFlags::WRONLY, bytes)),
            (8, _) => (format!("truncate {file:?}"), process.truncate(&file, within(file.metadata()))),
            (9..13, _) => (format!("rename {entry:?} {path:?}"), process.rename(&entry, &path, RenameFlags::empty())),
            (13, _) => {
                let (other, flags) =
                    (self.existing(|_| true), self.random.choice([RenameFlags::EXCHANGE, RenameFlags::NOREPLACE]));
                (format!("rename {entry:?} {other:?} {flags:?}"), process.rename(&entry, &other, flags.unwrap()))
            }
            (14, _) => (format!("exchange {entry:?} {path:?}"), process.rename(&entry, &path, RenameFlags::EXCHANGE)),
            (15..17, _) if self.has_hard_links => (format!("link {file:?} {path:?}"), process.link(&file, &path)),
            (15..18, _) => {
                // No `..`, which would lead out of the fence once the link has moved.
                let target = if self.random.bool() { &entry } else { Path::new(entry.file_name().unwrap()) };
                (format!("symlink {path:?} to {target:?}"), process.symlink(target, &path))
            }
            (18..20, _) => (format!("unlink {entry:?}"), process.unlink(&entry)),
            (20..22, _) => (format!("mkdir {path:?}"), process.mkdir(&path)),
            (22, _) => (format!("rmdir {entry:?}"), process.rmdir(&entry)),
            (23, _) => (format!("chmod {entry:?}"), process.chmod(&entry, 0o700 | self.random.u32(..0o100))),
            (24..28, Some(index)) => {
                let (file, _) = &self.open[index];
                let (offset, bytes) = (within(file.metadata()), &bytes[..count.min(1 << 20)]);
                (format!("write {count} at {offset} of {:?}", name_of(file)), process.write_at(file, bytes, offset))
            }
            (28, Some(index)) => {
                let (file, _) = &self.open[index];
                (format!("ftruncate {:?}", name_of(file)), process.set_length(file, within(file.metadata())))
            }
            _ => {
                let flags = self.random.choice([OFlags::RDWR, OFlags::RDWR, OFlags::WRONLY | OFlags::APPEND]).unwrap();
                self.open.drain(..self.open.len().saturating_sub(2));
                (format!("open {file:?} {flags:?}"), process.open(&file, flags).map(|it| self.open.push((it, flags))))
            }
        };
        self.tell(format_args!("{step}: {:?}", result.map_err(|error| error.kind())));
    }

    /// Enough that the recorder takes these and all later ones in bulk.
    fn create_many(&mut self) {
        let folder = self.any_path().with_file_name("");
        let made = (0..18).try_for_each(|index| Living.put(&folder.join(format!("many-{index}")), REWRITE, [index]));
        self.tell(format_args!("create many in {folder:?}: {made:?}"));
    }

    fn checkpoint(&mut self) {
        // A checkpoint refuses a descriptor whose file lives on under another name.
        let entries = walk(&self.job.launch);
        self.open.retain(|(file, _)| {
            name_of(file).exists() || entries.iter().all(|(_, it)| it.ino() != file.metadata().unwrap().ino())
        });
        let open = self.open.iter().map(|(file, flags)| (name_of(file), *flags));
        let open = Vec::from_iter(open.filter(|(path, _)| path.exists()));
        let (begins, commits) = (self.random.u8(..6) > 0, self.random.u8(..6) > 0);
        self.last_number += 1;
        self.job.checkpoint(self.last_number, &held(&open), begins);
        self.tell(format_args!("checkpoint {}, begins: {begins}, commits: {commits}, {open:?}", self.last_number));
        if begins && commits {
            self.kept.insert(self.last_number, Checkpoint { tree: Tree::of(&self.job.launch), open });
        }
        if self.random.bool() {
            let newest = self.kept.keys().copied().next_back();
            self.kept.retain(|&number, _| Some(number) == newest || self.random.u8(..4) > 0);
            self.job.log().prune(&Vec::from_iter(self.kept.keys().copied())).unwrap();
            self.tell(format_args!("keep {:?}", self.kept.keys()));
        }
    }

    /// Later checkpoints are void from here on.
    fn choose_checkpoint(&mut self) -> u64 {
        let from = *self.random.choice(self.kept.keys()).unwrap();
        // An undo that makes a file anew cuts the thread by which older records find its other names.
        self.kept.retain(|&number, it| number == from || (number < from && !it.tree.has_hard_links()));
        from
    }

    fn crash_and_resume(&mut self) {
        if self.random.bool() {
            self.change(Doomed);
        }
        self.open.clear();
        let mut from = self.choose_checkpoint();
        while self.random.u8(..3) == 0 {
            let (plan, attic) = (self.job.plan(from).unwrap(), self.job.new_attic());
            let call = self.random.usize(..20 + 15 * plan.describe().len());
            self.tell(format_args!("undo to {from} until call {call}: {:#?}", plan.describe()));
            kill::at_call(call, || {
                plan.apply(&attic).unwrap();
                self.job.log().restart(from).unwrap();
            });
            if self.random.u8(..4) == 0 {
                from = self.choose_checkpoint();
            }
        }
        self.tell(format_args!("undo to {from}"));
        let (before, plan) = (Tree::of(&self.job.launch), self.job.plan(from).unwrap());
        self.tell(format_args!("{:#?}", plan.describe()));
        let warnings = [plan.warnings, self.job.history(from).warnings(&self.job.config.fence)].concat();
        assert!(warnings.is_empty() && plan.left.is_empty(), "{warnings:?} {:?}", plan.left);

        let Checkpoint { tree, open } = &self.kept[&from];
        let attic = self.job.resume(from, &held(open));
        Tree::of(&self.job.launch).assert_is(tree);
        before.assert_survives_in(tree, &attic);
        assert_eq!(self.job.plan(from).unwrap().describe(), [""; 0], "there is more to undo");
        let reopen = |path, flags| File::from(rustix::fs::open(path, flags, rustix::fs::Mode::empty()).unwrap());
        self.open = open.iter().map(|(path, flags)| (reopen(path, *flags), *flags)).collect();
    }
}

fn run_trial(seed: u64, is_verbose: bool) {
    let (job, random, (open, kept)) = (Job::new(), Rng::with_seed(seed), Default::default());
    let mut trial = Trial { job, random, has_hard_links: seed % 2 == 1, open, kept, last_number: 0, is_verbose };
    for name in &NAMES[..2] {
        let bytes = trial.bytes();
        trial.job.write(name, bytes);
    }
    trial.kept.insert(0, Checkpoint { tree: Tree::of(&trial.job.launch), open: Vec::new() });
    trial.job.start();
    for _ in 0..STEPS {
        match trial.random.u8(..100) {
            0..12 => trial.checkpoint(),
            12..15 => trial.crash_and_resume(),
            15 => trial.create_many(),
            // A child is killed, and the job goes on.
            16 => trial.change(Doomed),
            _ => trial.change(Living),
        }
    }
    trial.crash_and_resume();
}

fn run(seeds: Range<u64>) {
    let chosen = std::env::var("TEST_SEED").ok().map(|seed| seed.parse::<u64>().expect("TEST_SEED is a number"));
    let seeds = chosen.map_or(seeds, |seed| seed..seed + 1);
    let fails = |&seed: &u64| {
        catch_unwind(|| run_trial(seed, chosen.is_some()))
            .inspect_err(|_| eprintln!("That was TEST_SEED={seed}"))
            .is_err()
    };
    let failures = Vec::from_iter(seeds.filter(fails).take(10));
    assert!(failures.is_empty(), "the seeds {failures:?} failed");
}

#[test]
fn an_undo_gives_the_tree_of_its_checkpoint() {
    run(0..std::env::var("TEST_SEEDS").map_or(24, |count| count.parse().expect("TEST_SEEDS is a number")));
}

#[test]
#[ignore = "takes minutes"]
fn soak_3000_programs() {
    run(0..3000);
}
