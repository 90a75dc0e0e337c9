//! launching
