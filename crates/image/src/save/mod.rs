//! Saves the process. While threads are frozen, memory and attachments are captured; all else waits for the thaw.

mod audit;
mod base;
mod choice;
mod compressor;
mod headroom;
mod process;
mod scratch;
mod sink;
mod snapshot;
mod writer;
mod writing;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Instant;

use self::audit::Audit;
use self::base::Base;
use self::scratch::Scratch;
use self::sink::Sink;
use self::snapshot::Snapshot;
use self::writer::Writer;
pub use self::writing::Writing;
use self::writing::{Body, Captured};
use crate::descriptors::{self, Descriptors};
use crate::error::{Attempt, Error, Result};
use crate::glibc::Glibc;
use crate::layout::RESERVED;
use crate::memory::pages::Pages;
use crate::memory::reapply::reapply;
use crate::memory::survey::{Area, Survey};
use crate::restore::{arrival, vdso};
use crate::threads::Threads;
use crate::{Resumed, SaveRequest, allocator, attributes, signals};

/// An image below this size stands alone, so that damage to one checkpoint cannot reach the next.
const SMALLEST_INCREMENTAL: usize = 16 << 20;

/// Stops every thread but the caller, `skip_threads` and those whose thread pointer `is_foreign` claims.
pub fn freeze(skip_threads: &[i32], is_foreign: fn(usize) -> bool, deadline: Instant) -> Result<Frozen> {
    Threads::freeze(skip_threads, is_foreign, deadline).map(Frozen)
}

/// Dropping it thaws the threads.
pub struct Frozen(Threads);

#[expect(clippy::large_enum_variant, reason = "there is one for each checkpoint")]
pub enum Saved {
    Writing(Writing),
    Resumed(Resumed),
}

impl Frozen {
    /// Whether a thread may hold one of libc's locks.
    pub fn any_inside_libc(&self) -> bool {
        self.0.any_inside_libc()
    }

    /// Returns twice: now, and in each restored process.
    pub fn save(&mut self, request: &SaveRequest) -> Result<Saved> {
        let _blocked = signals::Blocked::new();
        let heap = allocator::heap_span()
            .ok_or_else(|| Error::Refused("the process does not use the image's allocator".into()))?;
        let mut descriptors = descriptors::capture(request.exclude_descriptors, request.rollback_limit)?;
        let attributes = attributes::capture(request.exclude_memory).to("read the process's attributes")?;
        let excluded = [request.exclude_memory, &[RESERVED, heap, vdso::span(&Glibc::get().vdso)]].concat();
        let survey = Survey::take(&excluded, request.shared_memory, &mut descriptors, request.rollback_limit)?;
        let process = process::describe(self.0.ids())?;
        let attached: usize = descriptors.attachments().iter().map(|it| it.length as usize).sum();
        let path = (request.data_file)(request.number);
        let plan = Plan {
            request,
            path: &path,
            survey: &survey,
            descriptors: &descriptors,
            base: Base::of(request).filter(|base| base.memory_bytes + attached >= SMALLEST_INCREMENTAL),
            is_background: choice::is_background(request, &survey),
        };

        let scratch = Scratch::map()?;
        let mut captured = None;
        // The lock keeps threads that are not frozen out of the heap while it is saved.
        // SAFETY: `capture` only borrows what exists already, and its result is dropped before `scratch`.
        let mut capture = || unsafe {
            captured = allocator::while_idle(|| allocator::with_scratch_heap(Scratch::HEAP, || plan.capture()));
        };
        // SAFETY: the stack is fresh.
        if let Some(revived) = unsafe { self.0.suspend(Scratch::STACK_END, &mut capture) }? {
            // The image may have caught it half written.
            std::mem::forget(captured);
            let mut resumed = arrival::complete(&self.0, &revived, &process, &descriptors, &attributes);
            resumed.warnings.extend(reapply(&survey));
            return Ok(Saved::Resumed(resumed));
        }
        let captured = captured.ok_or_else(|| Error::Refused("no memory is left for writing the image".into()))?;
        let captured = captured.map_err(|error| error.copy())?;
        let (number, kept_files) = (request.number, request.kept_files.to_owned());
        Ok(Saved::Writing(Writing {
            number,
            path,
            kept_files,
            process,
            descriptors,
            survey,
            audit: Audit::of(request),
            captured,
            _scratch: scratch,
        }))
    }
}

struct Plan<'a> {
    request: &'a SaveRequest<'a>,
    path: &'a Path,
    survey: &'a Survey,
    descriptors: &'a Descriptors,
    base: Option<Base>,
    is_background: bool,
}

impl Plan<'_> {
    /// Runs on the scratch stack and heap. When it returns, the program may run again.
    fn capture(&self) -> Result<Captured> {
        let mut areas = self.survey.areas.clone();
        let heap = allocator::heap_pages();
        areas.insert(areas.partition_point(|area| area.region.range.start < heap.start), Area::anonymous(heap));

        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(self.path);
        // SAFETY: the scratch memory outlives the sink.
        let sink = unsafe { Sink::new(file.to_file("create", self.path)?, Scratch::BUFFERS, 0) };
        let mut writer = Writer::new(self.request.number, sink, self.request.compress, self.base.as_ref(), areas.len());
        for attachment in self.descriptors.attachments() {
            writer.add_attachment(attachment).to_file("copy an open file into", self.path)?;
        }
        let add_areas = |writer: &mut Writer, in_snapshots: bool| {
            let pages = Pages::open().to("open the process's memory in /proc")?;
            let mut chosen = areas.iter().enumerate().filter(|(_, area)| area.is_in_snapshots() == in_snapshots);
            chosen
                .try_for_each(|(index, area)| writer.add_area(index, area, &pages, &mut |_| ()))
                .to_file("write", self.path)
        };
        add_areas(&mut writer, false)?;

        let mut snapshot = None;
        if self.is_background {
            writer.sink.end_helper();
            snapshot = Snapshot::take(writer.sink.file().as_raw_fd(), || {
                add_areas(&mut writer, true)?;
                writer.sink.flush().to_file("write", self.path)?;
                Ok(writer.take_contents())
            });
        }
        let body = match snapshot {
            Some(snapshot) => Body::Background(snapshot),
            None => {
                add_areas(&mut writer, true)?;
                Body::Foreground(writer.take_contents())
            }
        };
        Ok(Captured { body, sink: writer.sink, areas })
    }
}
