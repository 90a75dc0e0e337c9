//! One process's part of a rank's image. A relative writes its chunks before the thaw, since it may exit right after.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::mem::take;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::base;
use super::capture::{Body, Capture, Memory, Outcome, Written, capture, complete};
use super::stage::Stage;
use crate::error::Result;
use crate::format::{Backing, Contents, Index, Process, Region};
use crate::kept::{Original, Stamp};
use crate::memory::survey::Guide;
use crate::threads::Threads;
use crate::{Compression, Mode, Report, SaveRequest, signals};

/// The leader's request, as a relative gets it.
#[derive(Serialize, Deserialize)]
pub struct Task {
    number: u64,
    data_files: BTreeMap<u64, OsString>,
    kept_files: OsString,
    base: Option<Report>,
    is_last: bool,
    compress: Compression,
    guide: Guide,
    written: Written,
}

impl Task {
    pub fn new(request: &SaveRequest, guide: Guide, written: Written) -> Self {
        let earlier = request.base.into_iter().flat_map(|base| base.needs_checkpoints.iter().chain([&base.number]));
        let data_files = earlier.chain([&request.number]).map(|&it| (it, (request.data_file)(it).into())).collect();
        let SaveRequest { number, base, compress, .. } = *request;
        Self {
            number,
            data_files,
            kept_files: request.kept_files.into(),
            base: base.cloned(),
            is_last: base::is_distrusted(request),
            compress,
            guide,
            written,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    process: Process,
    regions: Vec<Region>,
    pub contents: Contents,
    /// What it has added to pools.
    pub pooled_bytes: u64,
    /// The fields of each [`Original`].
    files: Vec<(OsString, Stamp, bool)>,
    pub warnings: Vec<String>,
}

/// Returns twice: now, and in each restored process.
pub fn save_relative(threads: &Threads, task: &Task, exclude_memory: &[Range<usize>]) -> Result<Outcome<Part>> {
    let _blocked = signals::Blocked::new();
    let request = SaveRequest {
        number: task.number,
        data_file: &|number| task.data_files[&number].clone().into(),
        kept_files: Path::new(&task.kept_files),
        base: task.base.as_ref(),
        is_last: task.is_last,
        exclude_memory,
        shared_memory: &[],
        mode: Mode::Foreground,
        compress: task.compress,
        stage: None,
        tracks_writes: false,
        rollback_limit: task.guide.copy_limit,
        fence: &stillpoint_undo::Fence::default(),
        ranks_on_host: 1,
        granted_memory: None,
        rank: 0,
        host: &[],
    };
    Ok(match capture(threads, &request, &task.guide, &[], &task.written, None)? {
        Outcome::Captured(mut capture) => {
            Outcome::Captured(Part::of(&mut capture, &(request.data_file)(task.number))?.0)
        }
        Outcome::Resumed(arrival) => Outcome::Resumed(arrival),
    })
}

impl Part {
    /// Waits until its chunks are in the file. Returns what a snapshot cost the running program too.
    pub fn of(capture: &mut Capture, path: &Path) -> Result<(Self, Option<Duration>)> {
        let Capture { process, survey, memory: Memory { body, sink, areas, .. }, stage, .. } = capture;
        let sink_name = stage.as_ref().map_or(path, |it| &it.folder);
        // Cloned, as the originals lie in the scratch memory.
        let written = match body {
            Body::Foreground(contents, pools) => {
                complete(sink, pools, sink_name).map(|pooled_bytes| ((contents.clone(), pooled_bytes), None))
            }
            Body::Background(snapshot) => snapshot.wait().map(|(answer, lost)| (answer, Some(lost))),
        };
        let ((contents, pooled_bytes), lost) = written.inspect_err(|_| stage.iter().for_each(Stage::note_failure))?;
        let regions = areas.iter().map(|area| area.region.clone()).collect();
        let files = survey.files.iter().map(|file| (file.path.clone().into(), file.stamp, file.is_kept)).collect();
        let warnings = take(&mut survey.warnings);
        Ok((Self { process: take(process), regions, contents, pooled_bytes, files, warnings }, lost))
    }

    /// Adds its mapped files to `all`, each once, and returns their positions there.
    pub fn add_files(&self, all: &mut Vec<Original>) -> Vec<usize> {
        let add = |(path, stamp, is_kept): &(OsString, Stamp, bool)| {
            let index = all.iter().position(|file| file.stamp == *stamp).unwrap_or_else(|| {
                all.push(Original { path: path.into(), stamp: *stamp, is_kept: false });
                all.len() - 1
            });
            all[index].is_kept |= is_kept;
            index
        };
        self.files.iter().map(add).collect()
    }

    /// `files` are what [`Part::add_files`] returned.
    pub fn add_to(mut self, index: &mut Index, files: &[usize]) {
        for region in &mut self.regions {
            if let Backing::File(file) = &mut region.backing {
                *file = files[*file];
            }
        }
        index.processes.push(Process { regions: self.regions.len(), ..self.process });
        index.regions.extend(self.regions);
        let (all, own) = (&mut index.contents, self.contents);
        all.memory.extend(own.memory);
        all.attachments.extend(own.attachments);
        all.found_damaged.extend(own.found_damaged);
        for (number, end) in own.sources {
            all.sources.entry(number).and_modify(|known| *known = end.max(*known)).or_insert(end);
        }
    }
}
