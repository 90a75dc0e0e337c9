//! The checkpoint thread.
