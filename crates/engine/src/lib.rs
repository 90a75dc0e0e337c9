//! Boots a second C library in this process, and crosses into it.
