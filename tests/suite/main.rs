//! The end-to-end tests: real programs under a real `mpirun`. One module a topic.

#[path = "../harness/mod.rs"]
pub mod harness;

mod messages;
