//! Shows that two jobs write one file. Each names its own folder in an extended attribute, which keeps the last two.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::fs::XattrFlags;
use serde::{Deserialize, Serialize};

use super::{resolve, state};
use crate::disk::{self, Time};

const ATTRIBUTE: &str = "user.stillpoint";

static IS_WANTED: AtomicBool = AtomicBool::new(false);

#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub job: OsString,
    pub time: Time,
}

/// The jobs other than this one that have opened the file for writing. A copy of a job has its name.
pub fn of_others(path: &Path, job: &Path) -> Vec<Mark> {
    let mut value = vec![0; 2 * libc::PATH_MAX as usize + 64];
    let length = rustix::fs::getxattr(path, ATTRIBUTE, &mut value[..]).unwrap_or(0);
    let mut marks: Vec<Mark> = disk::unseal(&value[..length]).map(|(marks, _)| marks).unwrap_or_default();
    marks.retain(|mark| PathBuf::from(&mark.job).file_name() != job.file_name());
    marks
}

pub(super) fn add(path: &Path, job: &Path) {
    let own = Mark { job: job.into(), time: disk::now() };
    let marks = Vec::from_iter([own].into_iter().chain(of_others(path, job)).take(2));
    let _not_on_every_file_system = rustix::fs::setxattr(path, ATTRIBUTE, &disk::seal(&marks), XattrFlags::empty());
}

/// Only a file that exists can bear a mark.
pub(super) fn add_after_open() {
    IS_WANTED.store(true, Relaxed);
}

#[inline]
pub(super) fn after_open(descriptor: i32) {
    if IS_WANTED.load(Relaxed) && IS_WANTED.swap(false, Relaxed) {
        state::with_recorder(|it| resolve::name_of(descriptor).map(|path| add(&path, it.config.job.as_ref())));
    }
}
