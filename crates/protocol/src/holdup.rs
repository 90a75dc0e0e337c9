//! Says who keeps a drain from ending. It is for people: no decision of the protocol depends on it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::WorldRank;

/// The ranks that a drain waits for. Its `Display` is one line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdups {
    /// The first few. Ranks that only wait for others inside a collective come last.
    pub listed: Vec<Holdup>,
    /// How many more there are.
    pub unlisted: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdup {
    pub rank: WorldRank,
    pub cause: Cause,
    /// What the thread most likely to be responsible is doing.
    pub activity: Option<Activity>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// Other members have begun `by` more collectives.
    Behind { communicator: String, by: u64 },
    /// Other members have freed the communicator.
    MustFree { communicator: String },
    /// It began collectives that the other members have yet to learn of.
    Ahead { communicator: String },
    /// An `MPI_Comm_idup` is not complete.
    Duplicating,
    /// It is in a section that the program fenced off.
    Fenced,
    /// It is in a call that cannot be interrupted.
    InSection,
    /// Its checkpoint thread did not come to the round.
    Absent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    pub call: String,
    /// False if the thread has returned from `call`, or does not block in it.
    pub blocked: bool,
    pub communicator: Option<String>,
    /// The first few ranks that it waits for, where they are known.
    pub peers: Vec<WorldRank>,
}

impl fmt::Display for Holdups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, others)) = self.listed.split_first() else {
            return f.write_str("no rank is known to hold it up");
        };
        first.fmt(f)?;
        others.iter().try_for_each(|holdup| write!(f, "; {holdup}"))?;
        if self.unlisted > 0 {
            write!(f, "; and {} more", self.unlisted)?;
        }
        Ok(())
    }
}

impl fmt::Display for Holdup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} ", self.rank)?;
        match &self.cause {
            Cause::Behind { communicator, by: 1 } => write!(f, "is 1 collective behind on {communicator}"),
            Cause::Behind { communicator, by } => write!(f, "is {by} collectives behind on {communicator}"),
            Cause::MustFree { communicator } => write!(f, "has yet to free {communicator}, as other members did"),
            Cause::Ahead { communicator } => write!(f, "is running ahead on {communicator}"),
            Cause::Duplicating => f.write_str("has an MPI_Comm_idup pending"),
            Cause::Fenced => f.write_str("is in a fenced section"),
            Cause::InSection => f.write_str("cannot be interrupted"),
            Cause::Absent => f.write_str("does not answer"),
        }?;
        self.activity.iter().try_for_each(|activity| write!(f, " ({activity})"))
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.blocked { "in" } else { "last seen in" }, self.call)?;
        if let Some(communicator) = &self.communicator {
            write!(f, " on {communicator}")?;
        }
        if let Some((first, others)) = self.peers.split_first() {
            write!(f, ", waiting for rank{} {first}", if others.is_empty() { "" } else { "s" })?;
            others.iter().try_for_each(|peer| write!(f, ", {peer}"))?;
        }
        Ok(())
    }
}
