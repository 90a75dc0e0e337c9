//! The other processes of a rank.

pub(crate) const SUMMONS: i32 = 32;

pub(crate) fn summoned(_value: usize) {}

/// This process takes the checkpoints, and so is never summoned.
pub fn lead() {}
