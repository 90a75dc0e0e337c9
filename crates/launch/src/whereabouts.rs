//! Where a job goes on: in its launch folder, or in a copy of that which has come with the checkpoint directory.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags};
use stillpoint_directory::Origin;

const MOST_LANDMARKS: usize = 32;

/// Some names in the launch folder, apart from the way to the checkpoint directory. Works while threads are frozen.
pub fn landmarks(launch: &Path, directory: &Path) -> Vec<String> {
    let entries = rustix::fs::open(launch, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).and_then(Dir::new);
    let names = entries.into_iter().flatten().map_while(Result::ok);
    let names = names.filter_map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_str().map(String::from));
    // `cp -a job/* copy` leaves hidden files out.
    names
        .filter(|name| !name.starts_with('.') && !directory.starts_with(launch.join(name)))
        .take(MOST_LANDMARKS)
        .collect()
}

/// The job's origin as of this launch. `saved` are the newest checkpoint's landmarks, and `changed` gives
/// the paths that the job has changed since.
pub fn update(job: &Origin, launch: &Origin, saved: &[String], changed: &dyn Fn() -> Vec<PathBuf>) -> Origin {
    let updated = Origin { directory: launch.directory.clone(), ..job.clone() };
    let Some(folder) = new_folder(job, launch, saved, changed) else { return updated };
    let names = Vec::from_iter([&job.launch].into_iter().chain(&job.alias).map(Path::new));
    Origin { relocation: job.relocation.then(&names, &folder), launch: folder.into(), alias: None, ..updated }
}

fn new_folder(job: &Origin, launch: &Origin, saved: &[String], changed: &dyn Fn() -> Vec<PathBuf>) -> Option<PathBuf> {
    let (former, here) = (Path::new(&job.launch), Path::new(&launch.launch));
    let beside = beside_directory(job, launch.directory.as_ref());
    let is_copy = |folder: &PathBuf| {
        let has = |name: &Path| folder.join(name).symlink_metadata().is_ok();
        let present = landmarks(former, job.directory.as_ref());
        let [(of_saved, all_saved), (of_present, all_present)] =
            [saved, &present].map(|names| (names.iter().filter(|name| has(name.as_ref())).count(), names.len()));
        // A job that numbers its files may have removed nearly all that it had at the checkpoint.
        if folder == here && beside.as_ref() == Some(folder) {
            let has_changed = || changed().iter().filter_map(|path| path.strip_prefix(former).ok()).any(has);
            return of_saved + of_present > 0 || all_saved + all_present == 0 || has_changed();
        }
        2 * of_saved >= all_saved.max(1) || 2 * of_present >= all_present.max(1)
    };
    // A directory that was moved, by a user who stays in the job's folder, may lie among another job's files.
    let may_be_copy = job.directory != launch.directory && (here != former || Path::new(&job.directory).exists());
    let mut candidates =
        beside.iter().cloned().chain([here.to_owned()]).filter(|folder| may_be_copy && folder != former);
    candidates.find(is_copy).or_else(|| (!former.is_dir()).then(|| here.to_owned()))
}

/// The folder that lies to `directory` as the launch folder did to the checkpoint directory.
fn beside_directory(job: &Origin, directory: &Path) -> Option<PathBuf> {
    let (former, former_directory) = (Path::new(&job.launch), Path::new(&job.directory));
    let common = former.ancestors().find(|folder| former_directory.starts_with(folder))?;
    let below = former_directory.strip_prefix(common).ok()?;
    let root = directory.ancestors().nth(below.components().count()).filter(|_| directory.ends_with(below))?;
    root.join(former.strip_prefix(common).ok()?).canonicalize().ok()
}
