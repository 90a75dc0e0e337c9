//! `stillpoint list`: the checkpoints in a directory, without reading their data.

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use stillpoint_directory::{Checkpoint, Directory};

use crate::arguments::Report;
use crate::output;

#[derive(Serialize)]
pub struct Entry {
    pub number: u64,
    /// Whether the undo log lacks something that a resume from it would need.
    pub undo_incomplete: bool,
    #[serde(flatten)]
    pub details: Details,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Details {
    Readable {
        time: String,
        ranks: usize,
        bytes: u64,
        memory_bytes: u64,
        duration_seconds: f64,
        pause_seconds: f64,
        lost_seconds: f64,
    },
    Unreadable {
        error: String,
    },
}

/// Oldest first.
pub fn entries(directory: &Directory) -> Result<Vec<Entry>> {
    let job = directory.job().ok().flatten().filter(|_| directory.format().is_ok_and(|format| format > 1));
    let log = job.map(|job| directory.job_folder(&job.id).log());
    let entry = |Checkpoint { number, manifest }| {
        let details = match manifest {
            Ok(manifest) => Details::Readable {
                time: output::time(manifest.time_ms),
                ranks: manifest.ranks.len(),
                bytes: manifest.bytes(),
                memory_bytes: manifest.memory_bytes(),
                duration_seconds: manifest.duration_us as f64 / 1e6,
                pause_seconds: manifest.pause_us as f64 / 1e6,
                lost_seconds: manifest.lost_us as f64 / 1e6,
            },
            Err(error) => Details::Unreadable { error: error.to_string() },
        };
        Entry { number, undo_incomplete: log.as_ref().is_some_and(|log| log.has_loss(number)), details }
    };
    Ok(directory.checkpoints()?.into_iter().map(entry).collect())
}

pub fn list(report: &Report) -> Result<()> {
    let entries = entries(&Directory::open(report.place.dir())?)?;
    if report.json {
        return output::print_json(&entries);
    }
    let mut rows =
        vec![["CHECKPOINT", "TIME", "RANKS", "SIZE", "MEMORY", "DURATION", "PAUSE", "LOST"].map(String::from)];
    for Entry { number, undo_incomplete, details } in entries {
        if undo_incomplete {
            eprintln!(
                "stillpoint: a resume from checkpoint {number} cannot undo every change; `run --dry-run` says which"
            );
        }
        rows.push(match details {
            Details::Readable { time, ranks, bytes, memory_bytes, duration_seconds, pause_seconds, lost_seconds } => [
                number.to_string(),
                time,
                ranks.to_string(),
                HumanBytes(bytes).to_string(),
                HumanBytes(memory_bytes).to_string(),
                output::duration(duration_seconds),
                output::duration(pause_seconds),
                output::duration(lost_seconds),
            ],
            Details::Unreadable { error } => {
                eprintln!("stillpoint: {error}");
                [&number.to_string(), "unreadable", "-", "-", "-", "-", "-", "-"].map(String::from)
            }
        });
    }
    output::print(&output::table(&rows))
}
