//! What can be asked of a store, and what it answers.
//!
//! A key holds one kind of thing (a value, a counter, a table, a list or a signal) for its whole
//! life. A key that was never written reads as empty or zero.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;

/// One step of a batch. Each is atomic; a batch is not, but runs in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Stores a value. Replies [`Reply::Done`].
    Set { key: String, value: Vec<u8> },
    /// Reads a value. Replies [`Reply::Value`].
    Get { key: String },
    /// Adds to a counter; adding 0 reads it. Replies [`Reply::Number`] with the new total.
    Add { key: String, amount: u64 },
    /// Raises each `(field, number)` of a table to at least that number. Replies [`Reply::Done`].
    Raise { key: String, entries: Vec<(u64, u64)> },
    /// Adds each `(field, number)` to a table. Sums stay below 2^63. Replies [`Reply::Done`].
    Tally { key: String, entries: Vec<(u64, u64)> },
    /// Reads fields of a table. Replies [`Reply::Numbers`], one for each field.
    Lookup { key: String, fields: Vec<u64> },
    /// Appends to a list. Replies [`Reply::Done`].
    Append { key: String, value: Vec<u8> },
    /// Reads at most `limit` items of a list, from index `start`. Replies [`Reply::Values`].
    Range { key: String, start: u32, limit: u32 },
    /// Gives a signal its value unless it has one: the first wins. Replies [`Reply::Value`] with
    /// the winner's.
    Publish { key: String, value: Vec<u8> },
    /// Counts an arrival at a barrier. The last of `parties` publishes the empty value at `key`, so
    /// anyone can break the barrier by publishing a reason first. Replies [`Reply::Done`].
    Arrive { key: String, parties: u32 },
    /// Sleeps until a signal has a value. Replies [`Reply::Value`], with `None` after `timeout`; the
    /// rest of the batch runs either way. A zero timeout only looks. Redis can be 100 ms late.
    Await { key: String, timeout: Duration },
    /// Deletes every key that starts with `prefix`. Replies [`Reply::Done`].
    Clear { prefix: String },
    /// Removes all of a list. Replies [`Reply::Values`] with its items.
    Take { key: String },
    /// Sleeps, like `Await`, until a list has an item. It may reorder the list. Replies [`Reply::Done`].
    AwaitItem { key: String, timeout: Duration },
}

impl Command {
    /// For how long the command may sleep.
    pub fn timeout(&self) -> Duration {
        match self {
            Self::Await { timeout, .. } | Self::AwaitItem { timeout, .. } => *timeout,
            _ => Duration::ZERO,
        }
    }
}

/// The answer to one [`Command`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Value(Option<Vec<u8>>),
    Values(Vec<Vec<u8>>),
    Number(u64),
    Numbers(Vec<u64>),
}

impl Reply {
    pub fn into_value(self) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Value(value) => Ok(value),
            _ => Err(Error::Garbled),
        }
    }

    pub fn into_values(self) -> Result<Vec<Vec<u8>>, Error> {
        match self {
            Self::Values(values) => Ok(values),
            _ => Err(Error::Garbled),
        }
    }

    pub fn into_number(self) -> Result<u64, Error> {
        match self {
            Self::Number(number) => Ok(number),
            _ => Err(Error::Garbled),
        }
    }

    pub fn into_numbers(self) -> Result<Vec<u64>, Error> {
        match self {
            Self::Numbers(numbers) => Ok(numbers),
            _ => Err(Error::Garbled),
        }
    }
}
