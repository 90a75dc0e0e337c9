//! Restores a process: all is read, checked and staged beside the restorer, which only then gives itself up.

pub mod arrival;
mod reader;
mod staging;
mod stub;
pub mod vdso;

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::fd::RawFd;
use std::path::Path;

use self::arrival::Message;
use self::reader::Reader;
use self::staging::Staging;
use crate::cpu::Cpu;
use crate::error::{Attempt, Error, Result};
use crate::format::{Backing, Index, MappedFile, Process, kept_name};
use crate::glibc::Glibc;
use crate::kept::{self, Stamp};
use crate::layout::KERNEL_PAGES;
use crate::memory::maps;
use crate::{Report, Resumed, Source, signals, sys};

/// Reads every byte that a restore would, and checks it.
pub fn verify(source: &Source) -> Result<()> {
    let (index, _) = Index::read(&(source.data_file)(source.number), source.number, source.checksum)?;
    Reader::open(source, &index.contents)?.check(index.contents.chunks())?;
    let mut kept = index.files.iter().filter_map(|file| Some((file.length, file.hash?)));
    kept.try_for_each(|(length, hash)| {
        kept::open_checked(&source.kept_files.join(kept_name(hash)), length, hash).map(drop)
    })
}

/// Loads and checks the image, and changes nothing outside this process. One can be staged at a time.
pub fn stage(source: &Source) -> Result<Staged> {
    let path = (source.data_file)(source.number);
    let (index, length) = Index::read(&path, source.number, source.checksum)?;
    Cpu::current().can_replace(&index.process.cpu, index.process.binds_lazily)?;
    request_register_state(&index.process)?;
    stub::check_kernel()?;

    let reader = Reader::open(source, &index.contents)?;
    let mut warnings = Vec::new();
    let mut known_files = kept::Known::new();
    let files = index.files.iter().map(|file| open_mapped(file, source.kept_files, &mut known_files, &mut warnings));
    let files = files.collect::<Result<Vec<_>>>()?;
    let mut staging = Staging::plan(&index.regions)?;
    staging.load(&index, &files, &reader)?;
    reader.check(index.contents.attachments.iter().flatten())?;

    index.descriptors.check()?;
    for region in &index.regions {
        if let Backing::SharedFile { path, may_write: false } = &region.backing {
            File::open(path).to_file("open the mapped file", Path::new(path))?;
        }
    }
    let kernel_pages = stage_vdso(&index.process, &mut staging, &path)?;
    let report = index.report(source.number, length, source.checksum);
    Ok(Staged { index, reader, staging, kernel_pages, known_files, report, warnings })
}

pub struct Staged {
    index: Index,
    reader: Reader,
    staging: Staging,
    kernel_pages: Vec<(Range<usize>, usize)>,
    known_files: kept::Known,
    report: Report,
    warnings: Vec<String>,
}

impl Staged {
    /// Rolls files back and becomes the saved process. The caller must be the main and only thread.
    /// The arguments come out in [`Resumed`].
    pub fn restore(
        self,
        note: Vec<u8>,
        keep_descriptors: &[RawFd],
        mut environment: Vec<CString>,
    ) -> Result<Infallible> {
        let Self { index, reader, staging, kernel_pages, known_files, report, mut warnings } = self;
        if sys::thread_id() != sys::process_id() {
            return Err(Error::Refused("only the main thread can restore a process".into()));
        }
        let _blocked = signals::Blocked::new();

        // The reader's descriptors may have to make way too.
        let mut kept_descriptors = [keep_descriptors, &reader.descriptors()].concat();
        let reader = std::mem::ManuallyDrop::new(reader);
        let mut read_attachment = |number: usize, sink: &mut dyn Write| {
            let length = index.descriptors.attachments()[number].length as usize;
            reader.copy_attachment(&index.contents.attachments[number], length, sink)
        };
        warnings.extend(index.descriptors.restore(&mut read_attachment, &mut kept_descriptors, &mut environment)?);
        for descriptor in kept_descriptors.split_off(keep_descriptors.len()) {
            // SAFETY: the reader is neither used again nor dropped.
            unsafe { rustix::io::close(descriptor) };
        }
        staging.map_shared_files(&index.regions)?;

        let resumed = Resumed { environment, note, kept_descriptors, report, warnings };
        let message = postcard::to_stdvec(&Message { resumed, known_files });
        let message = message.expect("a message has nothing that cannot be encoded");
        // SAFETY: the caller is the only thread, signals are blocked, and every region is staged.
        unsafe { stub::run(&index.process, &kernel_pages, &staging.moves, &message) }
    }
}

/// A program must ask before it uses AMX tiles, and will not ask again.
fn request_register_state(process: &Process) -> Result<()> {
    const TILE_DATA: usize = 18;
    if process.permitted_state >> TILE_DATA & 1 == 1 {
        // SAFETY: it takes no pointer.
        unsafe { sys::call(libc::SYS_arch_prctl, [sys::ARCH_REQ_XCOMP_PERM, TILE_DATA]) }
            .to("get permission to use AMX")?;
    }
    Ok(())
}

fn open_mapped(file: &MappedFile, folder: &Path, known: &mut kept::Known, warnings: &mut Vec<String>) -> Result<File> {
    let original = Path::new(&file.path);
    let stamp = |opened: &File| opened.metadata().map(|status| Stamp::from(&status)).to_file("inspect", original);
    let Some(hash) = file.hash else {
        let opened = File::open(original).to_file("open the mapped file", original)?;
        let Stamp { length, modified, .. } = stamp(&opened)?;
        if (length, modified) != (file.length, file.modified) {
            let path = original.display();
            return Err(Error::Refused(format!(
                "the mapped file {path} has changed, and was too large to keep a copy of"
            )));
        }
        return Ok(opened);
    };
    match kept::open_checked(&folder.join(kept_name(hash)), file.length, hash) {
        Ok(copy) => {
            known.insert(stamp(&copy)?, file.clone());
            Ok(copy)
        }
        // The next checkpoint makes a new copy.
        Err(error) => match kept::open_checked(original, file.length, hash) {
            Ok(opened) => {
                warnings.push(format!("{error}; {} is unchanged, and takes its place", original.display()));
                Ok(opened)
            }
            Err(_) => Err(error),
        },
    }
}

/// Returns the moves that take the running kernel's vDSO and its data out of the saved process's way.
fn stage_vdso(process: &Process, staging: &mut Staging, image: &Path) -> Result<Vec<(Range<usize>, usize)>> {
    let mut mappings = maps::read("maps").to("list the restorer's memory")?;
    mappings.retain(maps::Mapping::is_kernel_page);
    let lowest = mappings.first().map_or(0, |mapping| mapping.range.start);
    let moved = |address: usize| address - lowest + KERNEL_PAGES.start;
    if !process.vdso.is_empty() {
        let running = &Glibc::get().vdso;
        let old = process.vdso_address..process.vdso_address + process.vdso.len();
        let code = vdso::stand_in(&process.vdso, &vdso::copy(running), moved(running.start));
        staging
            .add_code(vdso::span(&old).start, &code.ok_or_else(|| Error::damaged(image, "its vDSO is unreadable"))?)?;
    }
    Ok(mappings.into_iter().map(|mapping| (mapping.range.clone(), moved(mapping.range.start))).collect())
}
