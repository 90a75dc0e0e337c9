//! Process-wide kernel state other than memory, threads and descriptors.
#![allow(unused)]

use std::io;
use std::ops::Range;

/// Lives in the saved memory; never serialised.
#[derive(Debug)]
pub struct Attributes {}

/// Handlers in `exclude_memory` (the engine's) are not saved.
pub fn capture(exclude_memory: &[Range<usize>]) -> io::Result<Attributes> {
    Ok(Attributes {})
}

impl Attributes {
    /// In the restored process, once its threads exist and before the thaw. `new_thread_id` maps a saved thread id.
    pub fn restore(&self, new_thread_id: &dyn Fn(i32) -> Option<i32>) -> io::Result<()> {
        Ok(())
    }
}
