//! MPI's side of the collective clocks: giving a communicator its gid, ticking and parking, and ending a clock.

pub mod duplication;
pub mod freeing;
pub mod section;
