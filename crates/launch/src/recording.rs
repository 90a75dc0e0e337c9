//! Tells the undo log of a process which job it records for, and how far it reaches.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stillpoint_directory::{Directory, JobFolder};
use stillpoint_image::descriptors;
use stillpoint_undo::Fence;
use stillpoint_undo::record::Config;

use crate::Settings;

/// Relative paths in the settings count from the working directory.
pub fn fence(settings: &Settings, launch: OsString, directory: &Directory) -> Fence {
    let resolved = |paths: &[PathBuf]| paths.iter().map(|path| resolve(path).into()).collect();
    Fence {
        launch,
        temporary: descriptors::temporary_folders(),
        added: resolved(&settings.undo),
        excluded: resolved(&[&settings.no_undo[..], &crate::preload::link_folders()].concat()),
        directory: directory.path().into(),
    }
}

/// The end of the path need not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_default();
    let real = |start: &Path| Some(start.canonicalize().ok()?.iter().chain(path.strip_prefix(start).ok()?).collect());
    path.ancestors().find_map(real).unwrap_or_else(|| path.clone())
}

pub fn at_start(settings: &Settings, folder: &JobFolder, rank: u32, fence: Fence) -> Config {
    Config {
        job: folder.path().into(),
        rank,
        fence,
        largest_copy: settings.rollback_limit,
        allowance: settings.undo_limit,
        began: stillpoint_undo::now(),
        ..Config::default()
    }
}
