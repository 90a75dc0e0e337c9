//! Reads the data files of format 1, as far as verifying them takes. Only a job's kept runtime restores them.
//!
//! A released format never changes, so nothing here or in [`index`] is shared with the reader of the current one.

mod index;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64, xxh3_128};

use self::index::{Chunk, Index};
use crate::Source;
use crate::error::{Error, Result};

const MAGIC: &[u8] = b"STILLIM1";
const FOOTER_BYTES: u64 = 16;
const LARGEST_INDEX: u64 = 1 << 30;
const PAGE: usize = 4096;

/// Reads every byte that a restore would, and checks it against its checksum.
pub fn verify(source: &Source) -> Result<()> {
    let Index { files, contents, .. } = Stored::open((source.data_file)(source.number))?.index(source.checksum)?;
    let mut suppliers = BTreeMap::new();
    for (number, end) in contents.sources {
        let supplier = Stored::open((source.data_file)(number))?;
        supplier.require(supplier.length >= end, "it is truncated")?;
        suppliers.insert(number, supplier);
    }
    for chunk in contents.memory.iter().chain(&contents.attachments).flatten() {
        let inconsistent = || Error::damaged(&(source.data_file)(source.number), "its index is inconsistent");
        suppliers.get(&chunk.checkpoint).filter(|_| is_sound(chunk)).ok_or_else(inconsistent)?.check_chunk(chunk)?;
    }
    let mut kept = files.iter().filter_map(|file| Some((file.length, file.hash?)));
    kept.try_for_each(|(length, hash)| check_kept(source.kept_files, length, hash))
}

fn plain_length(chunk: &Chunk) -> usize {
    chunk.pages.count_ones() as usize * PAGE
}

fn is_sound(chunk: &Chunk) -> bool {
    chunk.offset < 1 << 62 && chunk.compressed.as_ref().is_none_or(|it| it.length as usize <= plain_length(chunk))
}

fn check_kept(folder: &Path, length: u64, hash: u128) -> Result<()> {
    let copy = Stored::open(folder.join(format!("{hash:032x}")))?;
    copy.require(copy.length == length, "it has the wrong length")?;
    let mut hasher = Xxh3Default::new();
    for offset in (0..length).step_by(64 * PAGE) {
        hasher.update(&copy.read(offset, (length - offset).min(64 * PAGE as u64) as usize)?);
    }
    copy.require(hasher.digest128() == hash, "it does not match its checksum")
}

/// A file of the checkpoint.
struct Stored {
    file: File,
    length: u64,
    path: PathBuf,
}

impl Stored {
    fn open(path: PathBuf) -> Result<Self> {
        let opened = crate::sys::open(&path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (length, file) = opened.map_err(|error| Error::reading(&path, error))?;
        // What counts is on the disk, not in the page cache.
        let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
        Ok(Self { file, length, path })
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset).map_err(|error| Error::reading(&self.path, error))?;
        Ok(bytes)
    }

    fn require(&self, condition: bool, problem: &str) -> Result<()> {
        if condition { Ok(()) } else { Err(Error::damaged(&self.path, problem)) }
    }

    /// The file ends in the index, its length and the magic.
    fn index(&self, checksum: u64) -> Result<Index> {
        let end = self.length.saturating_sub(FOOTER_BYTES);
        let footer = self.read(end, FOOTER_BYTES as usize)?;
        let (length, magic) = footer.split_first_chunk().expect("a footer is longer than a number");
        let length = u64::from_le_bytes(*length);
        self.require(magic == MAGIC && length <= end.min(LARGEST_INDEX), "it is truncated, or its end is overwritten")?;
        let bytes = self.read(end - length, (length + FOOTER_BYTES) as usize)?;
        self.require(xxh3_64(&bytes) == checksum, "its index does not match its checksum")?;
        match postcard::take_from_bytes::<Index>(&bytes) {
            Ok((index, rest)) if rest == footer => {
                let is_in_place = index.contents.sources.values().any(|&chunks_end| chunks_end == end - length);
                self.require(is_in_place, "its index is not where its chunks end").map(|()| index)
            }
            _ => Err(Error::damaged(&self.path, "its index is inconsistent")),
        }
    }

    fn check_chunk(&self, chunk: &Chunk) -> Result<()> {
        let plain = match &chunk.compressed {
            None => Some(self.read(chunk.offset, plain_length(chunk))?),
            Some(compressed) => {
                let length = compressed.length as usize;
                let padded = self.read(chunk.offset, length.next_multiple_of(PAGE))?;
                let is_whole = xxh3_64(&padded) == compressed.checksum;
                is_whole.then(|| lz4_flex::block::decompress(&padded[..length], plain_length(chunk)).ok()).flatten()
            }
        };
        let is_whole = plain.is_some_and(|plain| xxh3_128(&plain) == chunk.hash);
        self.require(is_whole, &format!("the chunk at byte {} does not match its checksum", chunk.offset))
    }
}
