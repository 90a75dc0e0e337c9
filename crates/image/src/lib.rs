//! Saves and restores a Linux process.

mod allocator;
mod api;
pub mod attributes;
pub mod descriptors;

mod sys;

use std::convert::Infallible;
use std::ffi::CString;
use std::os::fd::RawFd;
use std::time::Instant;

pub use allocator::Allocator;
pub use api::{Compression, Mode, Report, Resumed, SaveRequest, Source};

/// Display it only after the thaw: the text of an `errno` comes from libc.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// Damaged data, so that an older checkpoint may do, as opposed to a refusal.
    pub fn is_damage(&self) -> bool {
        false
    }
}

/// Call at load: what the launcher handed down is never saved.
pub fn note_inherited_descriptors() {}

/// Stops every thread but the caller, `skip_threads` and those that `is_foreign` claims.
pub fn freeze(_skip_threads: &[i32], _is_foreign: fn(usize) -> bool, _deadline: Instant) -> Result<Frozen, Error> {
    todo!()
}

/// Dropping it thaws the threads.
pub struct Frozen(());

impl Frozen {
    pub fn any_inside_libc(&self) -> bool {
        todo!()
    }

    /// Returns twice: now, and in each restored process.
    pub fn save(&mut self, _request: &SaveRequest) -> Result<Saved, Error> {
        todo!()
    }
}

pub enum Saved {
    Writing(Writing),
    Resumed(Resumed),
}

/// Dropping it abandons the save.
pub struct Writing(());

impl Writing {
    /// Call after the thaw, on the thread that saved (a stopping job may stay frozen). Returns once all is synced.
    pub fn wait(self) -> Result<Report, Error> {
        todo!()
    }
}

pub fn verify(_source: &Source) -> Result<(), Error> {
    todo!()
}

pub fn stage(_source: &Source) -> Result<Staged, Error> {
    todo!()
}

pub struct Staged(());

impl Staged {
    /// Rolls files back and becomes the saved process. The caller must be the main and only thread.
    /// The arguments come out in [`Resumed`].
    pub fn restore(
        self,
        _note: Vec<u8>,
        _keep_descriptors: &[RawFd],
        _environment: Vec<CString>,
    ) -> Result<Infallible, Error> {
        todo!()
    }
}
