//! Collective clocks, and the rounds that bring all ranks to a cut where they agree.
//!
//! [`seqnum`] is what the MPI wrappers use, and [`rounds`] is what the checkpoint thread uses. Neither makes an MPI
//! call, reads a clock or touches a socket, so a simulator can run them as they ship. See `docs/drain.md`.

mod holdup;
mod ids;
pub mod rounds;
pub mod seqnum;
pub mod stand_in;

pub use holdup::{Activity, Cause, Holdup, Holdups};
pub use ids::{Gid, WorldRank};
pub use rounds::{Abandoned, Drained, Host, Participant, Reason, Rounds, Step, drain, wait_slice};
pub use seqnum::{Caller, Clock, Ledger, Peers};
