//! Picks the newest checkpoint that every rank can read. Only bytes that were read and are wrong count as damage.

use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use stillpoint_directory::{Directory, Manifest};
use stillpoint_image::Source;

use crate::input;

/// After each, a disk that has failed is tried again.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];

pub struct Choice<T> {
    pub loaded: T,
    pub manifest: Manifest,
    /// The newer checkpoints, and what is wrong with each.
    pub damaged: Vec<(u64, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Objection {
    /// An older checkpoint may do.
    Damage(String),
    /// The disk has failed, and may work again.
    Unreadable(String),
    /// The checkpoint is whole, and falling back would lose work that another launch could resume.
    Refusal(String),
}

/// `vote` turns this rank's objection to a checkpoint into that of all.
pub fn choose<T>(
    directory: &Directory,
    newest_first: &[u64],
    mut load: impl FnMut(&Manifest) -> Result<T, Objection>,
    mut vote: impl FnMut(u64, Option<Objection>) -> Result<Option<Objection>>,
) -> Result<Choice<T>> {
    let mut damaged = Vec::new();
    for &number in newest_first {
        let mut attempt = || manifest(directory, number).and_then(|manifest| Ok((load(&manifest)?, manifest)));
        let mut loaded = attempt();
        for pause in PAUSES {
            if matches!(loaded, Err(Objection::Unreadable(_))) {
                std::thread::sleep(pause);
                loaded = attempt();
            }
        }
        match vote(number, loaded.as_ref().err().cloned())?.map_or(loaded, Err) {
            Ok((loaded, manifest)) => return Ok(Choice { loaded, manifest, damaged }),
            Err(Objection::Damage(why)) => damaged.push((number, why)),
            Err(Objection::Refusal(why)) => bail!("cannot resume from checkpoint {number}: {why}"),
            Err(Objection::Unreadable(why)) => bail!(
                "cannot resume from checkpoint {number}: {why}; try again, or pass --from with an older checkpoint"
            ),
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

fn manifest(directory: &Directory, number: u64) -> Result<Manifest, Objection> {
    directory.manifest(number).map_err(|error| match error {
        stillpoint_directory::Error::Damaged { .. } => Objection::Damage(error.to_string()),
        _ if error.is_not_found() => Objection::Damage(error.to_string()),
        _ => Objection::Unreadable(error.to_string()),
    })
}

pub fn check_input(directory: &Directory, manifest: &Manifest) -> Result<(), Objection> {
    match manifest.input.as_ref().map_or(Ok(true), |input| input::is_intact(directory, input)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Objection::Damage("its copy of standard input is missing or wrong".into())),
        Err(error) => Err(Objection::Unreadable(format!("cannot read its copy of standard input: {error}"))),
    }
}

pub fn read_rank<T>(
    directory: &Directory,
    manifest: &Manifest,
    rank: u32,
    read: impl FnOnce(&Source) -> Result<T, stillpoint_image::Error>,
) -> Result<T, Objection> {
    let loaded = with_source(directory, manifest, rank, read);
    loaded.ok_or_else(|| Objection::Damage(format!("it has no rank {rank}")))?.map_err(|error| {
        let why = format!("rank {rank}: {error}");
        match error {
            _ if error.is_damage() => Objection::Damage(why),
            _ if error.is_unreadable() => Objection::Unreadable(why),
            _ => Objection::Refusal(why),
        }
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
