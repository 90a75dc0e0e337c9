//! `--dry-run`: one process takes the steps of all ranks that change nothing, and prints what would follow.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use stillpoint_directory::{Directory, Job};
use stillpoint_image::{Rehearsal, descriptors};
use stillpoint_undo::host_name;

use super::choice::{self, Choice};
use super::differences;
use super::plan::Plan;
use super::supply::Supply;
use crate::former::Former;
use crate::input::Feed;
use crate::undoing::{Goal, Terms, Undo};
use crate::{Start, describe_exits, logging};

const STARTS: &str = "would start a new job";

/// `start` is `None` if there is no checkpoint directory yet. The status is 1 if the launch would be refused.
pub fn rehearse(start: Option<&Start>) -> ! {
    let mut lines = Vec::new();
    let outcome = start.map_or(Ok(()), |start| describe(start, &mut lines));
    lines.extend(start.is_none().then(|| STARTS.into()));
    let mut stdout = std::io::stdout();
    let _reader_has_seen_enough = lines.iter().try_for_each(|line| writeln!(stdout, "{line}"));
    if let Err(reason) = &outcome {
        logging::say(&format!("the launch would be refused: {reason:#}"));
    }
    // SAFETY: ends the process. Exit handlers are skipped, since the program has not begun.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

fn describe(start: &Start, lines: &mut Vec<String>) -> Result<()> {
    let directory = &start.directory;
    ensure!(!directory.is_running()?, "the job in {} is still running", directory.path().display());
    match start.job_to_resume()? {
        Some(_) if directory.format()? == 1 => {
            let newest = directory.checkpoints()?.pop().context("no checkpoint is left")?.number;
            lines.push(format!("would resume checkpoint {newest} under the earlier release that began the job"));
            lines.push("that release has no undo log, and puts back only the files that were open".into());
            Ok(())
        }
        Some(job) => describe_resume(start, directory, &job, lines),
        None => describe_start(start, directory, lines),
    }
}

fn describe_resume(start: &Start, directory: &Directory, job: &Job, lines: &mut Vec<String>) -> Result<()> {
    let plan = Plan::make(directory, job, &start.origin, &start.settings)?;
    descriptors::relocate(plan.origin.relocation.clone());
    let mut supply = Supply::new(directory, &start.settings)?;
    let load = |manifest: &_| {
        supply.prepare(directory, manifest)?;
        (0..job.ranks).map(|rank| choice::read_rank(directory, manifest, rank, Rehearsal::of)).collect()
    };
    let Choice::<Vec<_>> { loaded: ranks, manifest, damaged } =
        choice::choose(directory, &plan.newest_first, load, |_, objection| Ok(objection))?;
    lines.extend(damaged.iter().map(|(number, why)| format!("checkpoint {number} is damaged: {why}")));
    let undo = plan_alone(&plan.terms, Goal { number: manifest.number, time_ms: manifest.began_ms() })?;
    let (prospect, mut changed) = (plan.terms.prospect_of(&undo), Vec::new());
    for (rank, rehearsal) in (0..).zip(&ranks) {
        rehearsal.check_files(&prospect).with_context(|| format!("rank {rank}"))?;
        changed.extend(differences::of_rank(&plan, rank, rehearsal.changed_files()));
    }
    lines.push(format!("would resume checkpoint {}, with {} ranks", manifest.number, job.ranks));
    lines.extend(plan.remarks.iter().cloned().chain(supply.remark.map(String::from)));
    lines.extend(differences::line(&plan, &start.origin, changed));
    describe_undo(&undo, directory, lines);
    Ok(())
}

fn describe_start(start: &Start, directory: &Directory, lines: &mut Vec<String>) -> Result<()> {
    let feed = || Feed::of_launcher(directory, start.settings.undo_limit, None);
    match Former::of(directory) {
        Some(former) if former.is_finished() && start.settings.once => {
            lines.push(former.verdict(directory, &start.origin, feed()?)?.0);
            return Ok(());
        }
        Some(former) if former.is_finished() => {
            lines.push(format!("the last job has finished: {}", describe_exits(&former.exits())));
        }
        Some(_) if directory.unfinished_job().is_ok_and(|job| job.is_some()) => {
            lines.push("--fresh would discard the unfinished job, and undo none of its files".into());
        }
        Some(former) if former.has_left_files() => {
            lines.push("the last job ended before its first checkpoint, and its files are as it left them".into());
            if start.settings.undo_unsaved
                && !start.settings.fresh
                && former.difference(&start.origin, feed()?, true).is_none()
                && let Some(origin) = former.origin(&start.origin)
            {
                let terms = Terms::new(directory, &former.folder, &origin, &start.settings);
                describe_undo(&plan_alone(&terms, former.beginning())?, directory, lines);
            }
        }
        _ => {}
    }
    lines.push(STARTS.into());
    Ok(())
}

fn plan_alone(terms: &Terms, goal: Goal) -> Result<Undo> {
    terms.plan(goal, true, &mut |host| host == host_name())
}

fn describe_undo(undo: &Undo, directory: &Directory, lines: &mut Vec<String>) {
    let steps = [undo.shared.describe(), undo.local.describe()].concat();
    lines.extend(undo.warnings.iter().cloned().chain(steps.iter().map(|step| format!("would {step}"))));
    lines.push(match steps.is_empty() {
        true => "no file would change".into(),
        false => format!("what that takes away would go to {}", directory.attic_path().display()),
    });
}
