//! Saves and restores a Linux process on x86-64. `docs/image.md` describes the method and the format.
//!
//! A thread calls [`freeze`], then [`Frozen::save`], and after the thaw [`Writing::wait`]. Another process of the same
//! build calls [`stage`], then [`Staged::restore`], and `save` returns a second time.

mod allocator;
mod api;
pub mod attributes;
mod cpu;
pub mod descriptors;
mod error;
pub mod family;
mod format;
pub mod format1;
mod glibc;
mod kept;
mod layout;
mod memory;
mod restore;
mod save;
mod signals;
mod sys;
mod threads;

pub use allocator::Allocator;
pub use api::{Compression, Mode, Report, Resumed, SaveRequest, SharedMemory, Source};
pub use error::Error;
pub use restore::{Staged, stage, verify};
pub use save::{Frozen, Saved, Writing, freeze};

/// Call at load: what the launcher handed down is never saved.
pub fn note_inherited_descriptors() {
    descriptors::note_inherited();
    attributes::note_inherited();
    glibc::Glibc::get();
}
