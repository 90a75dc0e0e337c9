//! The stillpoint command.
