//! The checkpoint thread: one in each rank, asleep until a checkpoint is due.
//!
//! Rank 0 decides when, and announces each checkpoint. `steps` is the checkpoint and `resume` the
//! way back. The thread does all KVDB traffic, so nothing depends on the program calling MPI.

mod alarm;
mod barrier;
mod commit;
mod contact;
pub mod control;
mod coordinator;
mod failure;
mod in_flight;
mod journal;
mod keys;
mod leader;
mod lookout;
mod mpi;
mod neighbours;
mod notes;
mod pause;
mod progress;
mod requests;
mod resume;
mod rounds;
mod route;
mod schedule;
mod session;
mod signals;
mod stand_ins;
mod steps;
mod sums;
mod thread;

pub use failure::Failure;
pub use mpi::{Counts, Footprint, Mpi, Placement};
pub use requests::{fence_enter, fence_leave, request};
pub use resume::resumes;
pub use rounds::{membarrier, register_for_membarrier};
pub use stand_ins::StandIns;
pub use stillpoint_image::STOPPED;
pub use sums::Census;
pub use thread::{Ending, finish, job_exited, start};
