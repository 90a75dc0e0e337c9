//! The job's counts of messages sent and received, summed in the KVDB.

use std::time::Instant;

use stillpoint_kvdb::{Command, Error, Reply};
use stillpoint_protocol::wait_slice;

use crate::failure::Failure;
use crate::{Counts, barrier, keys};

const SENT: u64 = 0;
const RECEIVED: u64 = 1;

/// The commands that go before and after a round's barrier.
pub fn exchange(number: u64, round: u32, own: Counts) -> (Command, Command) {
    let key = keys::of_checkpoint(number, format_args!("counts/{round}"));
    (
        Command::Tally { key: key.clone(), entries: vec![(SENT, own.sent), (RECEIVED, own.received)] },
        Command::Lookup { key, fields: vec![SENT, RECEIVED] },
    )
}

/// How many messages are in flight, by the reply to the second of those.
pub fn missing(reply: Option<Reply>) -> Result<u64, Failure> {
    let [sent, received] = reply.ok_or(Error::Garbled)?.into_numbers()?[..] else { return Err(Error::Garbled.into()) };
    sent.checked_sub(received)
        .ok_or_else(|| Failure::Job("the ranks have received more messages than they sent".into()))
}

/// A round of counting with a barrier of its own.
pub struct Census {
    pub checkpoint: u64,
    pub round: u32,
    pub size: u32,
    pub deadline: Instant,
}

impl Census {
    /// Returns how many messages are in flight. The commands in `batch` travel along.
    pub fn count(
        &self,
        own: Counts,
        mut batch: Vec<Command>,
        mut execute: impl FnMut(&[Command]) -> Result<Vec<Reply>, Error>,
    ) -> Result<u64, Failure> {
        let (post, read) = exchange(self.checkpoint, self.round, own);
        let key = keys::of_checkpoint(self.checkpoint, format_args!("counted/{}", self.round));
        batch.extend([post, Command::Arrive { key: key.clone(), parties: self.size }]);
        loop {
            let wait = Command::Await { key: key.clone(), timeout: wait_slice(self.size) };
            batch.extend([wait, barrier::look(self.checkpoint), read.clone()]);
            let mut replies = execute(&batch)?;
            let sums = replies.pop();
            barrier::check(replies.pop().ok_or(Error::Garbled)?)?;
            if replies.pop().ok_or(Error::Garbled)?.into_value()?.is_some() {
                return missing(sums);
            }
            if Instant::now() > self.deadline {
                return Err(Failure::Job("not every rank could count its messages within --drain-timeout".into()));
            }
            batch.clear();
        }
    }
}
