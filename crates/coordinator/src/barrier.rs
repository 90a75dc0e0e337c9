//! The points at which all ranks agree that a checkpoint goes on.
//!
//! A rank that gives up breaks every barrier with its reason. Whichever the others reach next, they
//! cannot pass it without that rank, and so they learn of it there. Passing takes one round trip,
//! with whatever is written before and read after.

use std::time::{Duration, Instant};

use stillpoint_kvdb::{Command, Error, Kvdb, Reply};

use crate::failure::Failure;
use crate::keys;

#[derive(Clone, Copy, Debug)]
pub enum Barrier {
    Stopped,
    Drained,
    Snapshot,
    Written,
}

impl Barrier {
    const ALL: [Self; 4] = [Self::Stopped, Self::Drained, Self::Snapshot, Self::Written];

    fn key(self, number: u64) -> String {
        keys::of_checkpoint(number, format_args!("{self:?}"))
    }

    pub fn arrive(self, number: u64, parties: u32) -> Command {
        Command::Arrive { key: self.key(number), parties }
    }

    pub fn wait(self, number: u64, deadline: Instant) -> Command {
        Command::Await { key: self.key(number), timeout: deadline.saturating_duration_since(Instant::now()) }
    }

    /// Judges the reply to [`wait`](Self::wait).
    pub fn judge(self, reply: Reply) -> Result<(), Failure> {
        let missed = match self {
            Self::Stopped => "stop within --drain-timeout",
            Self::Drained => "receive its messages within --drain-timeout",
            Self::Snapshot => "take its snapshot in time",
            Self::Written => "write its data in time",
        };
        check(reply.clone())?;
        reply.into_value()?.map(drop).ok_or_else(|| Failure::Job(format!("not every rank could {missed}")))
    }
}

/// Looks, without waiting, whether anyone has given up. [`check`] takes the reply.
pub fn look(number: u64) -> Command {
    Command::Await { key: Barrier::Written.key(number), timeout: Duration::ZERO }
}

pub fn check(reply: Reply) -> Result<(), Failure> {
    match reply.into_value()? {
        Some(reason) if !reason.is_empty() => Err(Failure::Job(String::from_utf8_lossy(&reason).into_owned())),
        _ => Ok(()),
    }
}

/// Gives up checkpoint `number` for all ranks. Returns the reason of whoever did so first.
pub fn break_all(store: &mut dyn Kvdb, number: u64, reason: &str) -> Result<String, Error> {
    let batch = Barrier::ALL.map(|barrier| Command::Publish { key: barrier.key(number), value: reason.into() });
    let first = store.execute(&batch)?.into_iter().find_map(|reply| match check(reply) {
        Err(Failure::Job(first)) => Some(first),
        _ => None,
    });
    Ok(first.unwrap_or_else(|| reason.to_owned()))
}
