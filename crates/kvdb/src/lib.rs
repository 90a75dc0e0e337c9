//! The key-value store that ranks meet in.
