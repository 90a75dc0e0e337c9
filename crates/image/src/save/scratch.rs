//! The memory of the code that writes an image. It is not saved, so writing changes nothing that is.

use std::ops::Range;

use super::sink;
use crate::error::{Attempt, Result};
use crate::layout::SCRATCH;
use crate::sys;

const STACK: Range<usize> = SCRATCH.start..SCRATCH.start + (2 << 20);
const BUFFERS: Range<usize> = STACK.end..STACK.end + sink::MEMORY_BYTES;

/// There is at most one. It must outlive everything that was allocated from its heap.
pub struct Scratch(());

impl Scratch {
    pub const STACK_END: usize = STACK.end;
    pub const BUFFERS: usize = BUFFERS.start;
    pub const HEAP: usize = BUFFERS.end;

    pub fn map() -> Result<Self> {
        sys::map_fresh(STACK.start..BUFFERS.end).to("map memory for writing the image")?;
        // SAFETY: it discards nothing. Huge pages make for fewer faults, and for larger requests to the disk.
        unsafe { sys::advise(&BUFFERS, libc::MADV_HUGEPAGE) };
        Ok(Self(()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: the rule above.
        unsafe { sys::unmap(SCRATCH) };
    }
}
