//! Reads the data files of format 1, as far as verifying them takes.
