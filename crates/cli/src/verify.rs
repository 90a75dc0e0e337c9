//! `stillpoint verify`: reads all that a resume of each checkpoint would read, and changes nothing.

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use serde::Serialize;
use stillpoint_directory::{Checkpoint, Directory, Manifest};
use stillpoint_launch::{input, with_source};

use crate::arguments::Report;
use crate::output;

#[derive(Serialize)]
struct Verdict {
    ok: bool,
    /// What is wrong with the directory as a whole.
    errors: Vec<String>,
    checkpoints: Vec<Checked>,
}

#[derive(Serialize)]
struct Checked {
    number: u64,
    ok: bool,
    errors: Vec<String>,
}

pub fn verify(report: &Report) -> Result<()> {
    let directory = Directory::open(report.place.dir())?;
    let mut checkpoints = check_all(&directory)?;
    let lost = |number| Checked { number, ok: false, errors: vec!["its manifest is missing".into()] };
    checkpoints.extend(directory.lost_checkpoint()?.map(lost));
    let mut errors = Vec::new();
    match directory.unfinished_job() {
        Ok(Some(job)) => errors.extend(directory.verify_runtime(&job.runtime).err().map(|error| error.to_string())),
        Ok(None) => {}
        Err(error) => errors.push(error.to_string()),
    }
    if checkpoints.is_empty() {
        errors.push("there is no checkpoint".into());
    }
    let verdict =
        Verdict { ok: errors.is_empty() && checkpoints.iter().all(|checked| checked.ok), errors, checkpoints };
    if report.json { output::print_json(&verdict) } else { output::print(&describe(&verdict)) }?;
    ensure!(verdict.errors.is_empty(), "{}", verdict.errors.join("; "));
    ensure!(verdict.ok, "{} holds damaged checkpoints", directory.path().display());
    Ok(())
}

fn check_all(directory: &Directory) -> Result<Vec<Checked>> {
    let checkpoints = directory.checkpoints()?;
    let sizes = checkpoints.iter().flat_map(|checkpoint| &checkpoint.manifest).map(Manifest::memory_bytes);
    let progress = output::byte_bar(sizes.fold(0, u64::saturating_add));
    let checked = checkpoints.into_iter().filter_map(|Checkpoint { number, manifest }| {
        progress.set_message(format!("checkpoint {number}"));
        let errors = match manifest {
            Ok(manifest) => check_ranks(directory, &manifest, &progress),
            Err(error) => vec![error.to_string()],
        };
        // A running job may have pruned it meanwhile.
        directory.manifest_path(number).exists().then_some(Checked { number, ok: errors.is_empty(), errors })
    });
    Ok(checked.collect())
}

pub fn is_whole(directory: &Directory, manifest: &Manifest) -> bool {
    check_ranks(directory, manifest, &output::byte_bar(manifest.memory_bytes())).is_empty()
}

fn check_ranks(directory: &Directory, manifest: &Manifest, progress: &ProgressBar) -> Vec<String> {
    let is_format_1 = directory.format().is_ok_and(|format| format == 1);
    let reader = if is_format_1 { stillpoint_image::format1::verify } else { stillpoint_image::verify };
    let of_input = match manifest.input.as_ref().map_or(Ok(true), |it| input::is_intact(directory, it)) {
        Ok(is_intact) => (!is_intact).then(|| "its copy of standard input is missing or wrong".into()),
        Err(error) => Some(format!("cannot read its copy of standard input: {error}")),
    };
    let errors = (0..).zip(&manifest.ranks).filter_map(|(rank, data)| {
        let result = with_source(directory, manifest, rank, reader)?;
        progress.inc(data.memory_bytes);
        result.err().map(|error| format!("rank {rank}: {error}"))
    });
    errors.chain(of_input).collect()
}

fn describe(verdict: &Verdict) -> String {
    let mut rows = vec![["CHECKPOINT", "RESULT"].map(String::from)];
    for Checked { number, ok, errors } in &verdict.checkpoints {
        rows.extend(ok.then(|| [number.to_string(), "ok".into()]));
        rows.extend(errors.iter().map(|error| [number.to_string(), error.clone()]));
    }
    output::table(&rows)
}
