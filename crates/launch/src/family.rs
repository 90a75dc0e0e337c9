//! Which processes make up a rank.

/// For the library's constructor, in every process that has it.
pub fn join_family() {}
