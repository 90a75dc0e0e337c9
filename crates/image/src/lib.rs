//! Saves and restores a Linux process.
