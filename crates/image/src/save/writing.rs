//! The part of a save that needs no frozen threads: the kept files, the index, and the syncing.

use std::mem::take;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::audit::Audit;
use super::capture::{Capture, Memory};
use super::part::Part;
use super::stage::Stage;
use crate::error::{Attempt, Result};
use crate::format::Index;
use crate::memory::tracking;
use crate::{Report, kept, signals, sys};

/// Dropping it abandons the save.
pub struct Writing {
    pub(super) number: u64,
    pub(super) path: PathBuf,
    pub(super) kept_files: PathBuf,
    /// All but the processes' parts.
    pub(super) index: Index,
    pub(super) relatives: Vec<Part>,
    pub(super) warnings: Vec<String>,
    pub(super) audit: Audit,
    pub(super) own: Capture,
}

impl Writing {
    /// Call after the thaw, on the thread that saved (a stopping job may stay frozen). Returns once all is synced.
    pub fn wait(mut self) -> Result<Report> {
        let _blocked = signals::Blocked::new();
        let (path, index, warnings) = (&self.path, &mut self.index, &mut self.warnings);
        let mut originals = take(&mut self.own.survey.files);
        let own_files: Vec<usize> = (0..originals.len()).collect();
        let relatives_files: Vec<_> = self.relatives.iter().map(|part| part.add_files(&mut originals)).collect();
        index.files = kept::keep_all(&originals, &self.kept_files, &|hash| self.audit.claims.take(hash))?;
        warnings.extend(self.audit.check_files(&index.files, &originals)?);

        let (own, lost_in_background) = Part::of(&mut self.own, path)?;
        tracking::note_saved(&own.contents, self.number);
        let pooled_bytes = own.pooled_bytes;
        let Memory { sink, staged_from, .. } = &self.own.memory;
        let copy_on = |(stage, start): (&Stage, u64)| stage.copy_on(start..own.contents.sources[&self.number], path);
        let copied = self.own.stage.as_ref().zip(*staged_from).map(copy_on).transpose().to_file("write", path)?;
        let file = copied.as_ref().unwrap_or(sink.file());
        for (mut part, files) in [(own, own_files)].into_iter().chain(self.relatives.drain(..).zip(relatives_files)) {
            warnings.append(&mut part.warnings);
            part.add_to(index, &files);
        }
        warnings.extend(self.audit.check_chunks(&mut index.contents, file)?);

        let (start, (bytes, checksum)) = (index.contents.sources[&self.number], index.encode());
        sys::set_direct(file, false);
        file.write_all_at(&bytes, start).and_then(|()| file.sync_all()).to_file("write", path)?;

        let too_large = index.files.iter().filter(|file| file.hash.is_none()).map(|file| {
            let (path, length) = (file.path.display(), file.length);
            format!("the mapped file {path} has {length} bytes, above the roll-back limit: a resume needs it unchanged")
        });
        let warnings = index.descriptors.warnings().iter().cloned().chain(too_large).chain(take(warnings)).collect();
        let bytes_written = start + bytes.len() as u64 + pooled_bytes;
        Ok(Report { warnings, lost_in_background, ..index.report(self.number, bytes_written, checksum) })
    }
}
