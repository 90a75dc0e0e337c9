//! Locks that were held at the checkpoint.

pub(crate) fn on_load() {}
