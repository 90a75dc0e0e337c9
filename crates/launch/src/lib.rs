//! Settings, and the choice between starting and resuming.
