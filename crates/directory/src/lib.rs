//! The checkpoint directory.
