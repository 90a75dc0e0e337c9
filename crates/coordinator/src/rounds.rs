//! Runs the protocol's rounds in the real world: with the clock, `membarrier`, and the job's store.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use rustix::thread::MembarrierCommand;
use stillpoint_kvdb::{Command, Error, Kvdb, Reply};
use stillpoint_protocol::{Holdups, Host, Participant, Reason, drain};

use crate::failure::{Failure, JOB_ENDS};
use crate::keys::{self, Announcement};
use crate::progress::{Progress, Step};
use crate::session::Session;
use crate::steps::Attempt;
use crate::{Mpi, barrier, notes, requests, stand_ins};

/// Only a drain that has lasted this long looks whether a rank gave up outside the rounds.
const QUICK_DRAIN: Duration = Duration::from_millis(50);
/// Between two nudges in a round that lasts. Each keeps the program out of MPI for a moment.
const NUDGE_PERIOD: Duration = Duration::from_millis(10);
/// The log names what a drain waits for after this long, and again whenever it has lasted four times as long.
const LONG_DRAIN: Duration = Duration::from_secs(5);

struct World<'a> {
    session: RefCell<&'a mut Session>,
    mpi: RefCell<&'a mut dyn Mpi>,
    announcement: Announcement,
    rank: u32,
    began: Instant,
    given_up: RefCell<Option<Failure>>,
    next_warning: Cell<Duration>,
    /// A nudge can block, and the store's host must first have told all ranks of the drain.
    may_nudge: Cell<bool>,
}

/// The launch has done it already, unless the rank is a wrapper's child. Then it is slow, and best done ahead of a drain.
pub fn register_for_membarrier() {
    // `start` has checked that the kernel offers it.
    rustix::thread::membarrier(MembarrierCommand::RegisterPrivateExpedited).expect("membarrier is available");
}

/// Makes every thread of the process pass a full memory barrier.
pub fn membarrier() {
    rustix::thread::membarrier(MembarrierCommand::PrivateExpedited).expect("this process registered for membarrier");
}

impl Attempt<'_> {
    pub fn drain_collectives(&mut self) -> Result<(), Failure> {
        let (announcement, rank) = (self.announcement, self.session.rank());
        let participant = Participant {
            namespace: &keys::of_checkpoint(announcement.number, "rounds"),
            rank: self.session.placement.rank,
            size: self.session.placement.size,
            timeout: self.session.launch.settings.drain_timeout,
        };
        let ledger = self.mpi.ledger();
        let may_nudge = Cell::new(!self.session.store.is_host());
        let (session, mpi) = (RefCell::new(&mut *self.session), RefCell::new(&mut *self.mpi as &mut dyn Mpi));
        let (given_up, next_warning) = (RefCell::new(None), Cell::new(LONG_DRAIN));
        let world = World { session, mpi, announcement, rank, began: self.began, given_up, next_warning, may_nudge };
        match drain(ledger, &mut &world, &participant, &mut &world) {
            Ok(drained) => {
                tracing::trace!(
                    "rank {rank}: checkpoint {} {drained:?} after {:?}",
                    announcement.number,
                    self.began.elapsed()
                );
                Ok(())
            }
            Err(abandoned) => Err(match abandoned.reason {
                Reason::Cancelled => world.given_up.take().unwrap_or(Failure::Job(JOB_ENDS.into())),
                Reason::TimedOut => Failure::Job(format!("the drain outlasted --drain-timeout: {}", abandoned.holdups)),
                Reason::Kvdb(error) if abandoned.holdups.listed.is_empty() => error.into(),
                Reason::Kvdb(error) => Failure::Job(format!("{error}, while {}", abandoned.holdups)),
            }),
        }
    }
}

impl Kvdb for &World<'_> {
    fn execute(&mut self, batch: &[Command]) -> Result<Vec<Reply>, Error> {
        let store = &mut self.session.borrow_mut().store;
        // MVAPICH's test of a duplication can block until all members test it. That keeps a rank from this round, or
        // rank 0 from serving the store.
        let mut last_nudge = Instant::now();
        let mut nudge = || {
            if self.may_nudge.get() && last_nudge.elapsed() >= NUDGE_PERIOD {
                self.mpi.borrow_mut().nudge();
                last_nudge = Instant::now();
            }
        };
        if self.began.elapsed() < QUICK_DRAIN {
            return store.execute_while(batch, &mut nudge);
        }
        let batch = [batch, &[barrier::look(self.announcement.number)]].concat();
        let mut replies = store.execute_while(&batch, &mut nudge)?;
        self.given_up.replace(barrier::check(replies.pop().ok_or(Error::Garbled)?).err());
        Ok(replies)
    }
}

impl Host for &World<'_> {
    fn membarrier(&mut self) {
        membarrier();
        tracing::debug!("rank {}: checkpoint {} began", self.rank, self.announcement.number);
    }

    fn now(&mut self) -> Duration {
        self.began.elapsed()
    }

    fn sleep(&mut self, pause: Duration) {
        self.mpi.borrow_mut().nudge();
        self.session.borrow_mut().store.sleep(pause);
    }

    fn all_are_draining(&mut self) {
        self.may_nudge.set(true);
    }

    fn is_cancelled(&mut self) -> bool {
        requests::is_ending() || self.given_up.borrow().is_some()
    }

    fn report(&mut self, holdups: &Holdups) {
        if self.rank == 0 {
            let mut lines: Vec<_> = holdups.listed.iter().map(ToString::to_string).collect();
            lines.extend((holdups.unlisted > 0).then(|| format!("and {} more", holdups.unlisted)));
            let (number, lasted) = (self.announcement.number, self.began.elapsed());
            if lasted >= self.next_warning.get() {
                self.next_warning.set(4 * lasted);
                tracing::warn!("checkpoint {number} has waited for {}s: {holdups}", lasted.as_secs());
            }
            let mut session = self.session.borrow_mut();
            let progress = Progress { waiting_for: lines, ..Progress::new(&self.announcement, Step::Collectives) };
            notes::show_progress(&session.launch.directory.mailbox(), &progress);
            // A store that fails here fails the next round too.
            let _ = session.store.ask(progress.command());
        }
    }

    fn stand_in(&mut self, round: u64) {
        let (mut mpi, mut session) = (self.mpi.borrow_mut(), self.session.borrow_mut());
        stand_ins::level_clocks(&mut **mpi, &mut session, self.announcement.number, round);
    }
}
