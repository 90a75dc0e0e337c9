//! The descriptor table, the working directory and the files behind them.
#![allow(unused, clippy::ptr_arg)]

use std::ffi::CString;
use std::io::{self, Read, Write};
use std::os::fd::RawFd;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
}

/// Writes the bytes of the attachment with this index to the sink.
pub type ReadAttachment<'a> = dyn FnMut(usize, &mut dyn Write) -> io::Result<()> + 'a;

/// Holds no open descriptor, so the copy in a restored process is safe to drop.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Descriptors {}

/// File contents that must be copied into the data file before the thaw.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attachment {
    pub length: u64,
}

impl Attachment {
    /// Yields exactly `length` bytes, or an error.
    pub fn open(&self) -> io::Result<impl Read> {
        Ok(io::empty())
    }
}

pub fn note_inherited() {}
pub fn watch_file(path: &Path) {}
pub fn unwatch_file(path: &Path) {}

pub fn capture(exclude: &[RawFd], rollback_limit: u64) -> Result<Descriptors, Error> {
    Ok(Descriptors {})
}

impl Descriptors {
    /// Gives a file that the program has mapped shared and writable the same roll-back as an open one.
    pub fn include_mapped_file(&mut self, path: &Path, rollback_limit: u64) -> Result<(), Error> {
        Ok(())
    }

    /// The program's descriptor for a regular file, so that a mapping of a deleted file or memfd can be made from it.
    pub fn descriptor_of(&self, inode: u64, path: &Path) -> Option<RawFd> {
        None
    }

    pub fn attachments(&self) -> &[Attachment] {
        &[]
    }

    pub fn warnings(&self) -> &[String] {
        &[]
    }

    /// After the thaw, before the checkpoint counts as durable: syncs the files that the program was writing.
    pub fn sync_files(&self) -> Result<(), Error> {
        Ok(())
    }

    /// At staging. No side effect.
    pub fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// In the restorer. Reads every attachment before it moves any descriptor.
    pub fn restore(
        &self,
        read_attachment: &mut ReadAttachment,
        keep: &mut [RawFd],
        environment: &mut Vec<CString>,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// In the restored process, on the value that `capture` returned, once the restorer's descriptors are closed and
    /// before the engine boots: takes file locks again and notes the new launcher's descriptors.
    pub fn resumed(&self) -> Result<(), Error> {
        Ok(())
    }
}
