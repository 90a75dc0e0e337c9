//! The `main` of the kept runtime: picks the newest checkpoint that every rank can read, and becomes it.
//!
//! Invariant: all ranks restore the same checkpoint or none does, and a refusal changes nothing.

use std::convert::Infallible;
use std::os::fd::IntoRawFd;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use stillpoint_directory::{Directory, Job, Manifest, now_ms};
use stillpoint_image::{Source, Staged, Supervised};

use crate::agreement::Meeting;
use crate::handoff::Handoff;
use crate::running::{Note, Resumption, kvdb_address};
use crate::script::supervisor::Supervisor;
use crate::{Environment, Place, Settings, init_logging, refuse};

const WAYS_OUT: &str = "use another --dir, or pass --fresh to discard that job";

pub fn resume() -> ! {
    let Err(reason) = become_saved_rank();
    refuse(&reason)
}

fn become_saved_rank() -> Result<Infallible> {
    let began_ms = now_ms();
    crate::preload::register_for_membarrier();
    let mut environment = Environment::of_this_process();
    let settings = Settings::read(&environment)?;
    init_logging(&settings);
    let (handoff, password) = Handoff::take(&environment)?;
    let password = password.map(IntoRawFd::into_raw_fd);
    let place = Place::read(&environment);

    let directory = Directory::open(&settings.dir)?;
    let job = directory.job()?.context("the job's record is gone")?;
    check_place(&place, &job, &settings)?;
    let lock = directory.lock(place.rank)?.into_raw_fd();

    let kvdb = kvdb_address(&settings, directory.kvdb_socket(), password);
    let mut meeting = Meeting::join(&kvdb, &job.id, place.rank, job.ranks)?;
    let plan =
        meeting.broadcast("plan", || Plan::make(&directory, &job, &handoff).map_err(|why| format!("{why:#}")))?;
    let choice = plan.map_err(|why| anyhow!(why)).and_then(|plan| {
        let mut choice = choose(&mut meeting, &directory, place.rank, &plan)?;
        let supervisor = choice.staged.is_script().then(|| Supervisor::new(&directory, &settings, place));
        let is_free = supervisor.transpose().map_err(|why| format!("{why:#}"));
        prepare(&mut meeting, &mut choice, place.rank, is_free.as_ref().err().cloned())?;
        Ok((choice, is_free.ok().flatten()))
    });
    meeting.leave();
    let (Choice { staged, number, next_checkpoint, damaged }, supervisor) = choice?;

    if place.rank == 0 {
        tidy_up(&directory, number, &damaged)?;
        if settings.save_script && supervisor.is_none() {
            tracing::warn!("--save-script: this job began without it, so its script was not saved and does not run");
        }
    }
    let resumption = Resumption { number, began_ms };
    let note = serde_json::to_vec(&Note { resumption, next_checkpoint, runtime: job.runtime })?;
    let descriptors: Vec<_> = [lock].into_iter().chain(password).collect();
    let Supervised { script, leader, listener } = (staged.restore(note, &descriptors, environment.to_entries()))
        .map_err(|error| anyhow!("rank {} cannot restore checkpoint {number}: {error}", place.rank))?;

    // SAFETY: the MPI process has the lock now, and it must end with that process.
    unsafe { rustix::io::close(lock) };
    let password = password.map(|number| format!("/proc/{}/fd/{number}", script.supervisor).into());
    Handoff::new(handoff.command, handoff.runtime, None, password).give(&mut environment)?;
    supervisor.context("the restore has returned")?.resumed(environment, leader).run(&listener, script)
}

/// The steps between the choice and the restore, which all ranks take together. Only the last changes a file.
fn prepare(meeting: &mut Meeting, choice: &mut Choice, rank: u32, objection: Option<String>) -> Result<()> {
    let Choice { staged, number, .. } = choice;
    let agree = |meeting: &mut Meeting, step: &str, objection: Option<String>| {
        let objection = meeting.vote(step, objection.map(|why| format!("rank {rank}: {why}")))?;
        objection.map_or(Ok(()), |why| Err(anyhow!("cannot resume from checkpoint {number}: {why}")))
    };
    let text = |result: Result<(), stillpoint_image::Error>| result.err().map(|error| error.to_string());
    let offered = objection.or_else(|| text(staged.offer(meeting)));
    agree(meeting, "offer", offered)?;
    let borrowed = text(staged.borrow(meeting));
    agree(meeting, "borrow", borrowed)?;
    agree(meeting, "roll-back", text(staged.roll_back()))
}

fn check_place(place: &Place, job: &Job, settings: &Settings) -> Result<()> {
    let (path, ranks) = (settings.dir.display(), job.ranks);
    if place.rank >= ranks || place.size.is_some_and(|size| size != ranks) {
        let size = place.size.map_or("more".into(), |size| size.to_string());
        bail!(
            "{path} holds an unfinished job of {ranks} ranks, and this launch has {size}; resume it with {ranks}, {WAYS_OUT}"
        );
    }
    ensure!(
        settings.kvdb.is_some() || place.ranks_on_host.is_none_or(|here| here >= ranks),
        "this launch spans hosts, and the embedded KVDB serves only one; start a server with \
         `redis-server --save '' --requirepass PASSWORD` and pass --kvdb redis://:PASSWORD@HOST"
    );
    Ok(())
}

/// Rank 0's view of the directory, which all ranks go by.
#[derive(Serialize, Deserialize)]
struct Plan {
    newest_first: Vec<u64>,
    next_checkpoint: u64,
}

impl Plan {
    /// Only rank 0's command is on record: other ranks may run other programs.
    fn make(directory: &Directory, job: &Job, handoff: &Handoff) -> Result<Self> {
        let path = directory.path().display();
        ensure!(
            directory.unfinished_job()?.is_some_and(|now| now.id == job.id && now.runtime == handoff.runtime),
            "the job in {path} ended or was replaced while this launch was starting"
        );
        ensure!(
            job.command == handoff.command,
            "{path} holds the unfinished job of another command, `{}`; resume it with that command, {WAYS_OUT}",
            job.command
        );
        let present = directory.checkpoints()?.into_iter().rev().map(|checkpoint| checkpoint.number);
        let newest_first = directory.lost_checkpoint()?.into_iter().chain(present).collect();
        Ok(Self { newest_first, next_checkpoint: directory.next_number()? })
    }
}

struct Choice {
    staged: Staged,
    number: u64,
    next_checkpoint: u64,
    /// The newer checkpoints, and what is wrong with each.
    damaged: Vec<(u64, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Objection {
    /// An older checkpoint may do.
    Damage(String),
    /// The checkpoint is whole, and falling back would lose work that another launch could resume.
    Refusal(String),
}

fn choose(meeting: &mut Meeting, directory: &Directory, rank: u32, plan: &Plan) -> Result<Choice> {
    let mut damaged = Vec::new();
    for &number in &plan.newest_first {
        let staged = stage(directory, number, rank);
        let objection = meeting.vote(&format!("checkpoint/{number}"), staged.as_ref().err().cloned())?;
        match objection.map_or(staged, Err) {
            Ok(staged) => return Ok(Choice { staged, number, next_checkpoint: plan.next_checkpoint, damaged }),
            Err(Objection::Damage(why)) => damaged.push((number, why)),
            Err(Objection::Refusal(why)) => bail!("cannot resume from checkpoint {number}: {why}"),
        }
    }
    let reasons: String =
        damaged.iter().map(|(number, why)| format!("\n  checkpoint {number} is damaged: {why}")).collect();
    bail!(
        "no usable checkpoint is left of the unfinished job in {}; restore the directory from a backup, or pass \
         --fresh to start over{reasons}",
        directory.path().display()
    )
}

fn stage(directory: &Directory, number: u64, rank: u32) -> Result<Staged, Objection> {
    let manifest = directory.manifest(number).map_err(|error| match error {
        stillpoint_directory::Error::Damaged { .. } => Objection::Damage(error.to_string()),
        _ if error.is_not_found() => Objection::Damage(error.to_string()),
        _ => Objection::Refusal(error.to_string()),
    })?;
    let staged = with_source(directory, &manifest, rank, stillpoint_image::stage);
    staged.ok_or_else(|| Objection::Damage(format!("it has no rank {rank}")))?.map_err(|error| {
        let why = format!("rank {rank}: {error}");
        if error.is_damage() { Objection::Damage(why) } else { Objection::Refusal(why) }
    })
}

/// Calls `read` with one rank's part of a checkpoint; `None` if the manifest has no such rank.
pub fn with_source<R>(
    directory: &Directory,
    manifest: &Manifest,
    rank: u32,
    read: impl FnOnce(&Source) -> R,
) -> Option<R> {
    Some(read(&Source {
        number: manifest.number,
        data_file: &|number| directory.data_file(number, rank),
        kept_files: &directory.kept_files(),
        checksum: manifest.ranks.get(rank as usize)?.checksum,
    }))
}

fn tidy_up(directory: &Directory, chosen: u64, damaged: &[(u64, String)]) -> Result<()> {
    for (number, why) in damaged {
        tracing::warn!("checkpoint {number} is damaged ({why}); all ranks fall back to checkpoint {chosen}");
        directory.set_aside(*number)?;
    }
    // A damaged checkpoint's files stay for a look until a new one replaces it.
    if damaged.is_empty()
        && let Err(error) = directory.prune(u32::MAX)
    {
        tracing::warn!("cannot remove what an interrupted checkpoint left: {error}");
    }
    Ok(())
}
