//! Captures the memory of one frozen process into the rank's data file.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::base::Base;
use super::catalog::{Listing, Seat};
use super::pool::{self, Pools};
use super::scratch::Scratch;
use super::sink::Sink;
use super::snapshot::Snapshot;
use super::stage::Stage;
use super::writer::Writer;
use super::{choice, process, stage};
use crate::descriptors::Attachment;
use crate::error::{Attempt, Error, Result};
use crate::format::{ChunkLocation, Contents, Process};
use crate::glibc::Glibc;
use crate::layout::RESERVED;
use crate::memory::amendments::amend;
use crate::memory::pages::Pages;
use crate::memory::reapply::reapply;
use crate::memory::survey::{Area, Guide, Survey};
use crate::memory::tracking;
use crate::restore::arrival::{self, Arrival};
use crate::restore::vdso;
use crate::threads::{self, Threads};
use crate::{Compression, SaveRequest, allocator, attributes};

/// An image below this size stands alone, so that damage to one checkpoint cannot reach the next.
const SMALLEST_INCREMENTAL: usize = 16 << 20;

pub enum Outcome<T> {
    Captured(T),
    /// This is a restored process.
    Resumed(Box<Arrival>),
}

/// What the family's other processes have put into the data file so far. Forks have much in common.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Written {
    end: u64,
    places: BTreeMap<u128, ChunkLocation>,
}

impl Written {
    pub fn add(&mut self, contents: &Contents, number: u64) {
        self.end = contents.sources[&number];
        self.places.extend(contents.chunks().map(|chunk| (chunk.hash, chunk.place)));
    }
}

pub struct Capture {
    pub process: Process,
    pub survey: Survey,
    pub memory: Memory,
    pub stage: Option<Stage>,
    /// Last, as `memory` lies in it.
    _scratch: Scratch,
}

pub struct Memory {
    pub body: Body,
    pub sink: Sink,
    pub areas: Vec<Area>,
    /// Where its chunks begin, if the sink has them on the stage.
    pub staged_from: Option<u64>,
}

pub enum Body {
    Foreground(Contents, pool::Used),
    Background(Snapshot),
}

/// Appends to a data file that exists. Returns twice: now, and in each restored process.
pub fn capture(
    threads: &Threads,
    request: &SaveRequest,
    guide: &Guide,
    attachments: &[Attachment],
    written: &Written,
    seat: Option<&Seat>,
) -> Result<Outcome<Capture>> {
    let heap = allocator::heap_span()
        .ok_or_else(|| Error::Refused("the process does not use the image's allocator".into()))?;
    let attributes = attributes::capture(request.exclude_memory).to("read the process's attributes")?;
    let excluded = [request.exclude_memory, &[RESERVED, heap, vdso::span(&Glibc::get().vdso)]].concat();
    let mut survey = Survey::take(&excluded, request.shared_memory, guide)?;
    let process = process::describe(threads.ids())?;
    let attached: usize = attachments.iter().map(|it| it.length as usize).sum();
    let unwritten = match request.tracks_writes && !request.is_last {
        true => {
            let base = request.base.map(|base| base.number);
            tracking::turn_over(&survey.plain, survey.private_bytes, base, request.number)
        }
        false => Vec::new(),
    };
    let to_read = survey.private_bytes.saturating_sub(unwritten.iter().map(Range::len).sum());
    let stage = request.stage.filter(|_| !request.is_last).and_then(|folder| {
        let bytes = (survey.private_bytes + survey.other_bytes() + attached) as u64 * u64::from(request.ranks_on_host);
        let created = Stage::create(folder, bytes, request.granted_memory);
        created.inspect_err(|error| survey.warnings.push(stage::warning(folder, error))).ok()
    });
    let (data_file, staged_in_memory) =
        ((request.data_file)(request.number), stage.as_ref().map_or(0, |it| it.bytes_in_memory));
    let plan = Plan {
        unwritten: &unwritten,
        staged: stage.as_ref().map(|it| &it.file),
        request,
        path: &data_file,
        sink_name: stage.as_ref().map_or(&data_file, |it| &it.folder),
        written,
        survey: &survey,
        attachments,
        seat,
        base: Base::of(request).filter(|base| base.memory_bytes + attached >= SMALLEST_INCREMENTAL),
        is_background: choice::is_background(request, &survey, to_read, staged_in_memory),
    };

    let scratch = Scratch::map()?;
    let mut memory = None;
    // The lock keeps threads that are not frozen out of the heap while it is saved.
    // SAFETY: `write` only borrows what exists already, and its result is dropped before `scratch`.
    let mut write = || unsafe {
        memory = allocator::while_idle(|| allocator::with_scratch_heap(Scratch::HEAP, || plan.write()));
    };
    // SAFETY: the stack is fresh.
    if let Some(revived) = unsafe { threads.suspend(Scratch::STACK_END, &mut write) }? {
        // The image may have caught it half written.
        std::mem::forget(memory);
        // Its number was the saved process's.
        std::mem::forget(stage);
        tracking::forget();
        // SAFETY: this is the restored process, and its threads are frozen.
        unsafe { amend(&survey, &process.cpu) }.unwrap_or_else(|error| threads::give_up(&error.to_string()));
        let mut arrival = arrival::complete(threads, &revived, &process, &attributes);
        // SAFETY: as above.
        arrival.resumed.warnings.extend(unsafe { reapply(&survey) });
        return Ok(Outcome::Resumed(arrival.into()));
    }
    let memory = memory.ok_or_else(|| Error::Refused("no memory is left for writing the image".into()))?;
    // The clone is outside the scratch memory.
    let memory = memory.map_err(|error| error.clone()).inspect_err(|_| stage.iter().for_each(Stage::note_failure))?;
    Ok(Outcome::Captured(Capture { process, survey, memory, stage, _scratch: scratch }))
}

struct Plan<'a> {
    request: &'a SaveRequest<'a>,
    path: &'a Path,
    /// For errors: the data file, or the stage.
    sink_name: &'a Path,
    written: &'a Written,
    survey: &'a Survey,
    attachments: &'a [Attachment],
    seat: Option<&'a Seat>,
    base: Option<Base>,
    unwritten: &'a [Range<usize>],
    staged: Option<&'a File>,
    is_background: bool,
}

impl<'a> Plan<'a> {
    /// Runs on the scratch stack and heap. When it returns, the program may run again.
    fn write(&'a self) -> Result<Memory> {
        let mut areas = self.survey.areas.clone();
        let heap = allocator::heap_pages();
        areas.insert(areas.partition_point(|area| area.region.range.start < heap.start), Area::anonymous(heap));

        let file = self.staged.map_or_else(|| File::options().write(true).open(self.path), File::try_clone);
        let file = file.to_file("open", self.path)?;
        // SAFETY: the scratch memory outlives the sink.
        let sink = unsafe { Sink::new(file, Scratch::BUFFERS, self.written.end) };
        let mut writer = Writer::new(self.request, sink, self.base.as_ref(), &self.written.places, areas.len());
        writer.unwritten = self.unwritten;
        for attachment in self.attachments {
            writer.add_attachment(attachment).to_file("copy an open file into", self.sink_name)?;
        }
        let add_areas = |writer: &mut Writer<'a>, in_snapshots: bool| {
            let pages = Pages::open().to("open the process's memory in /proc")?;
            if let Some(seat) = self.seat.filter(|_| in_snapshots) {
                // SAFETY: as below.
                let posted = self.pools(seat).map(|pools| unsafe { writer.share(pools, &areas, &pages) });
                seat.stop_posting();
                posted.transpose().to("look for memory that ranks have in common")?;
            }
            let mut chosen = areas.iter().enumerate().filter(|(_, area)| area.is_in_snapshots() == in_snapshots);
            // SAFETY: the areas are those of the survey, since which the program has been frozen.
            let add = |(index, area)| unsafe { writer.add_area(index, area, &pages, &mut |_| ()) };
            chosen.try_for_each(add).to_file("write", self.sink_name)
        };
        add_areas(&mut writer, false)?;

        let mut snapshot = None;
        if self.is_background {
            writer.sink.end_helper();
            let open =
                Vec::from_iter(self.seat.map(Seat::descriptor).into_iter().chain([writer.sink.file().as_raw_fd()]));
            snapshot = Snapshot::take(&open, || {
                add_areas(&mut writer, true)?;
                let (contents, pools) = writer.take_contents();
                Ok((contents, complete(&mut writer.sink, &pools, self.sink_name)?))
            });
        }
        let body = match snapshot {
            Some(snapshot) => Body::Background(snapshot),
            None => {
                add_areas(&mut writer, true)?;
                let (contents, pools) = writer.take_contents();
                Body::Foreground(contents, pools)
            }
        };
        Ok(Memory { body, sink: writer.sink, areas, staged_from: self.staged.map(|_| self.written.end) })
    }

    /// A pool is on the shared disk, which a stage is to keep out of the pause. It is never compressed.
    fn pools(&self, seat: &'a Seat) -> Option<Pools<'a>> {
        let SaveRequest { number, kept_files, compress, rank, host, .. } = *self.request;
        let is_wanted = compress != Compression::Always && (self.staged.is_none() || self.is_background);
        let seats = host.iter().map(|holdings| (holdings.rank, holdings.slots));
        Some(Pools::new(is_wanted.then(|| Listing::map(seat, rank, seats))??, number, kept_files, self.path))
    }
}

/// Writes what is left of the chunks. Returns how many bytes went into pools.
pub fn complete(sink: &mut Sink, pools: &pool::Used, path: &Path) -> Result<u64> {
    sink.flush().to_file("write", path)?;
    pools.sync().to("write the memory that ranks have in common")
}
