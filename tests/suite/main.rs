//! The end-to-end tests: real programs under a real `mpirun`. One module a topic.

#[path = "../harness/mod.rs"]
pub mod harness;

mod applications;
mod cli;
mod collectives;
mod drain;
mod durability;
mod environment;
mod fidelity;
mod files;
mod hosts;
mod kvdb;
mod languages;
mod messages;
mod objects;
mod one_sided;
mod scheduler;
mod steps;
mod workloads;
