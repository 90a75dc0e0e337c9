//! The part of a save that needs no frozen threads: the kept files, the index, and the syncing.

use std::mem::take;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::audit::Audit;
use super::scratch::Scratch;
use super::sink::Sink;
use super::snapshot::Snapshot;
use crate::descriptors::Descriptors;
use crate::error::{Attempt, Result};
use crate::format::{Contents, Index, Process};
use crate::memory::survey::{Area, Survey};
use crate::{Report, kept, signals, sys};

/// Dropping it abandons the save.
pub struct Writing {
    pub(super) number: u64,
    pub(super) path: PathBuf,
    pub(super) kept_files: PathBuf,
    pub(super) process: Process,
    pub(super) descriptors: Descriptors,
    pub(super) survey: Survey,
    pub(super) audit: Audit,
    pub(super) captured: Captured,
    /// Last, as `captured` lies in it.
    pub(super) _scratch: Scratch,
}

pub(super) struct Captured {
    pub body: Body,
    pub sink: Sink,
    pub areas: Vec<Area>,
}

pub(super) enum Body {
    Foreground(Contents),
    Background(Snapshot),
}

impl Writing {
    /// Call after the thaw, on the thread that saved (a stopping job may stay frozen). Returns once all is synced.
    pub fn wait(mut self) -> Result<Report> {
        let _blocked = signals::Blocked::new();
        let (path, Captured { body, sink, areas }) = (&self.path, &mut self.captured);
        let files = kept::keep_all(&self.survey.files, &self.kept_files)?;
        let mut mended = self.audit.check_files(&files, &self.survey.files)?;
        self.descriptors.sync_files()?;
        let (mut contents, lost_in_background) = match body {
            Body::Foreground(contents) => sink.flush().to_file("write", path).map(|()| (take(contents), None))?,
            Body::Background(snapshot) => snapshot.wait().map(|(contents, lost)| (contents, Some(lost)))?,
        };
        mended.extend(self.audit.check_chunks(&mut contents, sink.file())?);
        let regions = areas.iter().map(|area| area.region.clone()).collect();
        let index = Index {
            process: take(&mut self.process),
            descriptors: take(&mut self.descriptors),
            files,
            regions,
            contents,
        };

        let (file, start, (bytes, checksum)) = (sink.file(), index.contents.sources[&self.number], index.encode());
        sys::set_direct(file, false);
        file.write_all_at(&bytes, start).and_then(|()| file.sync_all()).to_file("write", path)?;

        let too_large = index.files.iter().filter(|file| file.hash.is_none()).map(|file| {
            let (path, length) = (file.path.display(), file.length);
            format!("the mapped file {path} has {length} bytes, above the roll-back limit: a resume needs it unchanged")
        });
        let warnings = index.descriptors.warnings().iter().chain(&self.survey.warnings).cloned();
        let warnings = warnings.chain(too_large).chain(mended).collect();
        Ok(Report { warnings, lost_in_background, ..index.report(self.number, start + bytes.len() as u64, checksum) })
    }
}
