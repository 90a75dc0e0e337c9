//! Claims the messages in flight, until the job as a whole has received as many as it has sent.
//!
//! No rank can receive more than it was sent, so equal sums show that each has all of its own. A rank thus posts two
//! numbers a round, however many others it has talked to. All ranks read the same sums, and leave in the same round.

use std::time::{Duration, Instant};

use crate::failure::Failure;
use crate::progress;
use crate::steps::Attempt;
use crate::sums::Census;

const QUIET_TIME: Duration = Duration::from_millis(250);
const LONGEST_CLAIM: Duration = Duration::from_millis(100);

impl Attempt<'_> {
    /// Goes on from round 0, which the ranks hold as they stop.
    pub fn claim_messages(&mut self, mut in_flight: u64, deadline: Instant) -> Result<(), Failure> {
        let (number, began, mut round) = (self.announcement.number, Instant::now(), 0);
        let mut has_complained = !self.session.is_leader();
        while in_flight > 0 {
            round += 1;
            // The rounds thin out while a large message is on its way.
            let until = Instant::now() + (began.elapsed() / 2).min(LONGEST_CLAIM);
            self.mpi.claim_messages().map_err(Failure::here)?;
            while Instant::now() < until {
                self.session.store.sleep(Duration::ZERO);
                std::thread::yield_now();
                self.mpi.claim_messages().map_err(Failure::here)?;
            }
            let mut news = Vec::new();
            if began.elapsed() > QUIET_TIME && !std::mem::replace(&mut has_complained, true) {
                news.push(progress::complain(number, format!("{in_flight} messages are in flight")));
            }
            let census = Census { checkpoint: number, round, size: self.session.placement.size, deadline };
            in_flight = census.count(self.mpi.counts(), news, |batch| {
                self.session.store.execute_while(batch, &mut || self.mpi.progress())
            })?;
            if in_flight > 0 && Instant::now() > deadline {
                return Err(Failure::Job(format!("after --drain-timeout {in_flight} messages are still in flight")));
            }
        }
        Ok(())
    }
}
