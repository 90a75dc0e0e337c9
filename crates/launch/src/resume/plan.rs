//! Rank 0's view of the directory at a resume, which all ranks go by. Making it changes nothing.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use stillpoint_directory::{Directory, Job, JobFolder, Origin};
use stillpoint_undo::restore::History;

use super::WAYS_OUT;
use crate::undoing::Terms;
use crate::{Settings, origin, whereabouts};

#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// The checkpoints to try.
    pub newest_first: Vec<u64>,
    /// Those that `--from` takes away.
    pub passed_over: Vec<u64>,
    pub next_checkpoint: u64,
    /// As of this launch.
    pub origin: Origin,
    pub terms: Terms,
    /// What the user is to hear if the resume goes ahead.
    pub remarks: Vec<String>,
}

impl Plan {
    /// Only rank 0's command is on record: other ranks may run other programs.
    pub fn make(directory: &Directory, job: &Job, launch: &Origin, settings: &Settings) -> Result<Self> {
        let (path, folder, checkpoints) =
            (directory.path().display(), directory.job_folder(&job.id), directory.checkpoints()?);
        let saved = folder.origin()?.with_context(|| format!("{} is incomplete", folder.path().display()))?;
        let newest = checkpoints.iter().rev().find_map(|checkpoint| checkpoint.manifest.as_ref().ok());
        let history = || History::read(&folder.log(), newest?.number, &saved.relocation).ok();
        let changed = || history().map(|history| history.paths().cloned().collect()).unwrap_or_default();
        let origin = whereabouts::update(&saved, launch, newest.map_or(&[], |manifest| &manifest.landmarks), &changed);
        ensure!(
            origin::has_same_command(&origin, launch),
            "{path} holds the unfinished job of another command, `{}`; resume it with that command, {WAYS_OUT}",
            job.command
        );

        let present = checkpoints.iter().rev().map(|checkpoint| checkpoint.number);
        let newest_first = Vec::from_iter(directory.lost_checkpoint()?.into_iter().chain(present.clone()));
        let terms = Terms::new(directory, &folder, &origin, settings);
        let next_checkpoint = directory.next_number()?;
        let mut plan =
            Self { newest_first, passed_over: Vec::new(), next_checkpoint, origin, terms, remarks: Vec::new() };
        if let Some(number) = settings.from {
            let kept = list(present.clone().rev());
            ensure!(present.clone().any(|it| it == number), "--from: {path} has no checkpoint {number}; it has {kept}");
            plan.go_back_to(number);
        }
        plan.follow_move(&saved, &folder);
        if saved.directory != launch.directory
            && plan.origin.launch != launch.launch
            && plan.origin.launch == saved.launch
        {
            plan.remarks.push(format!("the job goes on in {}, where it was launched", saved.launch.display()));
        }
        if launch.output.is_some() && launch.output != saved.output {
            plan.remarks.push("--output: the job's output goes on where it went before".into());
        }
        Ok(plan)
    }

    fn go_back_to(&mut self, number: u64) {
        self.passed_over = std::mem::replace(&mut self.newest_first, vec![number]);
        self.passed_over.retain(|&other| other > number);
        let later = list(self.passed_over.iter().rev().copied());
        self.remarks.push(format!(
            "--from {number} takes away all that the job has done since that checkpoint; later checkpoints discarded: {later}"
        ));
    }

    fn follow_move(&mut self, saved: &Origin, folder: &JobFolder) {
        let (former, now) = (Path::new(&saved.launch), self.origin.launch.display());
        if saved.launch != self.origin.launch {
            self.remarks.push(match former.is_dir() {
                true => format!("the job goes on in {now}, a copy of {}, which is not touched", former.display()),
                false => format!("{} is gone, so the job goes on in {now}", former.display()),
            });
            return;
        }
        // Only the checkpoint directory was copied, so the files are the original's too.
        let original = Directory::open(saved.directory.as_ref()).map(|original| original.job_folder(&folder.id()));
        if let Ok(original) = original
            && JobFolder::last_seen(original.path()) > JobFolder::last_seen(folder.path())
        {
            self.terms.lives.extend(original.lives());
            self.remarks.push(format!(
                "the job has gone on in {} since this copy of that directory was made; only the files that the copy \
                 knows of are put back",
                saved.directory.display()
            ));
        }
    }
}

fn list(numbers: impl Iterator<Item = u64>) -> String {
    let numbers = Vec::from_iter(numbers.map(|number| number.to_string()));
    if numbers.is_empty() { "none".into() } else { numbers.join(", ") }
}
