//! Builds the saved mappings, with their contents, at addresses that neither process uses. The stub moves them into place.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::MemfdFlags;
use rustix::io::Errno;

use super::reader::{self, Reader};
use crate::error::{Attempt, Error, Result};
use crate::format::{Backing, Chunk, Index, Region};
use crate::layout::STAGING;
use crate::memory::huge_pages;
use crate::memory::mapping::{self, map, map_anonymous};
use crate::sys::{self, PAGE};

const HUGE_PAGE: usize = 2 << 20;
const READ_WRITE: u32 = (libc::PROT_READ | libc::PROT_WRITE) as u32;

/// There is at most one.
pub struct Staging {
    /// Where each mapping is, and where it belongs.
    pub moves: Vec<(Range<usize>, usize)>,
}

impl Staging {
    /// Finds a place for each region. The offset within a huge page stays, so that huge pages move whole.
    pub fn plan(regions: &[Region]) -> Result<Self> {
        sys::map_fresh(STAGING.start..STAGING.start + PAGE).to("reserve addresses for the saved memory")?;
        let mut staging = Self { moves: Vec::new() };
        regions.iter().try_for_each(|region| staging.place(&region.range, region.flags.huge_page).map(drop))?;
        Ok(staging)
    }

    fn place(&mut self, range: &Range<usize>, huge_page: Option<usize>) -> Result<Range<usize>> {
        // The gap keeps the kernel from merging neighbours.
        let free = self.moves.last().map_or(STAGING.start, |(last, _)| last.end) + 2 * PAGE;
        let unit = huge_page.unwrap_or(HUGE_PAGE);
        let start = if range.len() < unit { free } else { free.next_multiple_of(unit) + range.start % unit };
        if start + range.len() > STAGING.end {
            return Err(Error::Refused("the saved address space is too large to restore".into()));
        }
        self.moves.push((start..start + range.len(), range.start));
        Ok(start..start + range.len())
    }

    /// Adds a piece of code that belongs at `address`.
    pub fn add_code(&mut self, address: usize, code: &[u8]) -> Result<()> {
        let at = self.place(&(address..address + code.len().next_multiple_of(PAGE)), None)?;
        sys::map_code(at.start, code).to("map a stand-in for the vDSO")
    }

    /// Maps and fills all that does not depend on the program's files.
    pub fn load(&self, index: &Index, files: &[File], reader: &Reader) -> Result<()> {
        let mut segments = BTreeMap::new();
        let mut pieces = Vec::new();
        for ((region, chunks), (at, _)) in index.regions.iter().zip(&index.contents.memory).zip(&self.moves) {
            let protection = if chunks.is_empty() { region.protection } else { READ_WRITE };
            match region.backing {
                Backing::Anonymous => map_anonymous(at, region, protection, chunks),
                Backing::File(file) => map_private(at, region, protection, &files[file]),
                Backing::Segment(number) => {
                    let segment = segments.entry(number).or_insert_with(|| {
                        huge_pages::memory_file(index.regions.iter().filter(|view| view.backing == region.backing))
                    });
                    map_segment(at, region, protection, segment)
                }
                Backing::SharedFile { .. } | Backing::SharedDescriptor(_) => continue,
            }
            .to(&format!("map {} bytes of the saved memory", at.len()))?;
            let shift = at.start.wrapping_sub(region.range.start);
            let is_private = !matches!(region.backing, Backing::Segment(_));
            pieces.extend(chunks.iter().map(|chunk| Piece { chunk, shift, is_private }));
        }

        reader::in_parallel(&pieces, |piece, buffers| piece.load(reader, buffers))?;

        for ((region, chunks), (at, _)) in index.regions.iter().zip(&index.contents.memory).zip(&self.moves) {
            if !chunks.is_empty() && region.protection != READ_WRITE {
                mapping::protect(at, region.protection).to("protect the saved memory")?;
            }
        }
        Ok(())
    }

    /// Call once the program's files and descriptors are back.
    pub fn map_shared_files(&self, regions: &[Region]) -> Result<()> {
        for (region, (at, _)) in regions.iter().zip(&self.moves) {
            let map = |file| map(at, region, region.protection, libc::MAP_SHARED, Some(file));
            match &region.backing {
                Backing::SharedFile { path, may_write } => File::options()
                    .read(true)
                    .write(*may_write)
                    .open(path)
                    .and_then(|file| Ok(map(file.as_raw_fd())?))
                    .to_file("map", Path::new(path))?,
                Backing::SharedDescriptor(number) => map(*number).to(&format!("map descriptor {number}"))?,
                _ => {}
            }
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: nothing points into it.
        unsafe { sys::unmap(STAGING) };
    }
}

/// Code on a file system that is mounted `noexec` has to be copied.
fn map_private(at: &Range<usize>, region: &Region, protection: u32, file: &File) -> Result<(), Errno> {
    let is_code = region.protection & libc::PROT_EXEC as u32 != 0;
    if !is_code || !rustix::fs::fstatvfs(file)?.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC) {
        return map(at, region, protection, libc::MAP_PRIVATE, Some(file.as_raw_fd()));
    }
    map(at, region, READ_WRITE, libc::MAP_PRIVATE, None)?;
    let length = at.len().min((rustix::fs::fstat(file)?.st_size as u64).saturating_sub(region.offset) as usize);
    // SAFETY: it was just mapped.
    let copied = file.read_exact_at(unsafe { sys::bytes(at.start..at.start + length) }, region.offset);
    copied.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    mapping::protect(at, protection)
}

fn map_segment(at: &Range<usize>, region: &Region, protection: u32, segment: &mut Option<File>) -> Result<(), Errno> {
    let file = match segment {
        Some(file) => file,
        None => segment.insert(rustix::fs::memfd_create("shared memory", MemfdFlags::CLOEXEC)?.into()),
    };
    rustix::fs::ftruncate(&file, (rustix::fs::fstat(&file)?.st_size as u64).max(region.offset + at.len() as u64))?;
    map(at, region, protection, libc::MAP_SHARED, Some(file.as_raw_fd()))
}

/// A chunk, and where it goes.
struct Piece<'a> {
    chunk: &'a Chunk,
    /// From a saved address to its staged one.
    shift: usize,
    is_private: bool,
}

impl Piece<'_> {
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.chunk.runs().map(|run| run.start.wrapping_add(self.shift)..run.end.wrapping_add(self.shift))
    }

    fn load(&self, reader: &Reader, buffers: &mut reader::Buffers) -> Result<()> {
        // SAFETY: a consistent index keeps each chunk inside its region. Only views of one segment overlap, and agree.
        let mut runs = self.runs().map(|run| unsafe { sys::bytes(run) }).peekable();
        if let Some(whole) = runs.next_if(|run| run.len() == self.chunk.plain_length() && self.is_private) {
            return reader.read(self.chunk, whole, &mut buffers.compressed);
        }
        let plain = &mut buffers.plain[..self.chunk.plain_length()];
        reader.read(self.chunk, plain, &mut buffers.compressed)?;
        runs.fold(&*plain, |rest, run| {
            let (part, rest) = rest.split_at(run.len());
            run.copy_from_slice(part);
            rest
        });
        Ok(())
    }
}
