//! One rank's side of the rounds, as a state machine over KVDB batches.
//!
//! A round is a snapshot, then one batch: upload, barrier, read the news. A second batch downloads targets if only
//! other ranks uploaded. Invariant: every upload of a round has been downloaded before the next round's snapshot.

use std::time::Duration;

use stillpoint_kvdb::{Command, Error, Reply};

use super::board::{Board, Flag, News, Replies};
use super::release::{Climate, Releases};
use super::{Abandoned, Drained, Participant, Reason, wait_slice};
use crate::seqnum::{Gathering, Snapshot};
use crate::{Gid, Holdups, Ledger};

/// How long the ranks get to give up together, and so to say who held them up, before one breaks the barrier.
const GRACE_AFTER_TIMEOUT: Duration = Duration::from_secs(1);
const GRACE_AFTER_CANCEL: Duration = Duration::from_millis(100);
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// A drain that has lasted this long tries stand-ins. It tries again after as long as it has lasted, up to a limit.
const STAND_IN_INTERVALS: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(2));
/// Most drains end sooner, however long the rounds of a large job take, and are spared the talks.
const FIRST_ROUND_WITH_STAND_INS: u64 = 4;
/// The pause doubles with each stalled round in a row.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

// The values of a broken barrier.
const TIMED_OUT: &[u8] = b"timed out";
const CANCELLED: &[u8] = b"cancelled";

/// What the driver of [`Rounds`] is to do next.
#[derive(Debug)]
pub enum Step {
    /// Run this batch, and pass the result to [`Rounds::receive`].
    Exchange(Vec<Command>),
    Sleep(Duration),
    /// Show what the drain waits for.
    Report(Holdups),
    /// Level what clocks can be levelled without their stragglers. All ranks are told so in the same round.
    StandIn,
    /// The last step.
    Done(Result<Drained, Abandoned>),
}

#[derive(Debug)]
enum Phase {
    BetweenRounds,
    /// Has paused after a stalled round.
    Rested,
    /// Has arrived at the barrier. The gids are those whose download follows it in the same batch.
    AtBarrier(Option<Vec<Gid>>),
    Downloading(Vec<Gid>),
    /// Looks for the ranks that never came to a barrier.
    CallingRoll(Reason),
    Over(Result<(), Reason>),
}

#[derive(Debug)]
pub struct Rounds<'a> {
    ledger: &'a Ledger,
    board: Board,
    wait_slice: Duration,
    began: Duration,
    // These times count from `began`.
    timeout: Duration,
    cancelled_at: Option<Duration>,
    next_report: Duration,
    next_stand_in: Duration,
    must_stand_in: bool,
    phase: Phase,
    snapshot: Snapshot,
    releases: Releases,
    stalled_rounds: u32,
    /// Those that this rank posted in this round.
    gatherings: Vec<Gathering>,
    round_trips: u64,
    /// Whether ranks describe their holdups in this round.
    reporting: bool,
    /// Set if this round is the last, and is held only for its report.
    giving_up: Option<Reason>,
    holdups: Holdups,
    has_unshown_report: bool,
}

impl<'a> Rounds<'a> {
    /// Starts to park the ledger's threads. They must all pass a memory barrier before the first [`Self::step`].
    pub fn begin(ledger: &'a Ledger, participant: &Participant<'_>, now: Duration) -> Self {
        ledger.begin_drain();
        Self {
            ledger,
            board: Board::new(participant),
            wait_slice: wait_slice(participant.size),
            began: now,
            timeout: participant.timeout,
            cancelled_at: None,
            next_report: REPORT_INTERVAL,
            next_stand_in: STAND_IN_INTERVALS.0,
            must_stand_in: false,
            phase: Phase::Rested,
            snapshot: Snapshot::default(),
            releases: Releases::default(),
            stalled_rounds: 0,
            gatherings: Vec::new(),
            round_trips: 0,
            reporting: false,
            giving_up: None,
            holdups: Holdups::default(),
            has_unshown_report: false,
        }
    }

    /// Makes all ranks abandon the drain, unless the round under way turns out to be final.
    pub fn cancel(&mut self, now: Duration) {
        self.cancelled_at.get_or_insert(now.saturating_sub(self.began));
    }

    pub fn round(&self) -> u64 {
        self.board.round
    }

    /// How many times a parked thread of this rank has been released.
    pub fn releases(&self) -> u64 {
        self.releases.granted
    }

    pub fn step(&mut self, now: Duration) -> Step {
        let now = now.saturating_sub(self.began);
        if std::mem::take(&mut self.has_unshown_report) {
            return Step::Report(self.holdups.clone());
        }
        let batch = match &self.phase {
            Phase::BetweenRounds if self.must_stand_in => {
                (self.must_stand_in, self.stalled_rounds) = (false, 0);
                self.next_stand_in = now + now.min(STAND_IN_INTERVALS.1);
                return Step::StandIn;
            }
            Phase::BetweenRounds if self.stalled_rounds > 0 => {
                self.phase = Phase::Rested;
                return Step::Sleep(self.pause(now));
            }
            Phase::BetweenRounds | Phase::Rested => self.open_round(now),
            Phase::AtBarrier(_) => self.wait_and_read(now),
            Phase::Downloading(gids) => self.board.ask_download(gids).into(),
            Phase::CallingRoll(_) => vec![self.board.ask_roll()],
            Phase::Over(_) => return Step::Done(self.conclude()),
        };
        self.round_trips += 1;
        Step::Exchange(batch)
    }

    pub fn receive(&mut self, replies: Result<Vec<Reply>, Error>) {
        let phase = std::mem::replace(&mut self.phase, Phase::Rested);
        self.phase = replies
            .and_then(|replies| self.advance(phase, &mut Replies::new(replies)))
            .unwrap_or_else(|error| Phase::Over(Err(Reason::Kvdb(error))));
    }

    fn open_round(&mut self, now: Duration) -> Vec<Command> {
        self.board.round += 1;
        self.snapshot = self.ledger.snapshot(now);
        self.gatherings = if self.releases.is_gathering { self.ledger.gatherings() } else { Vec::new() };
        let plea = self.releases.plea(self.ledger, &self.snapshot, self.board.round, now);
        let flags = self.flags(now);

        let mut batch: Vec<Command> = self.board.upload(&self.snapshot).collect();
        batch.push(self.board.post_news(flags, plea));
        if self.reporting
            && let Some(holdup) = self.ledger.describe(self.board.rank, &self.snapshot)
        {
            batch.extend(self.board.post_holdup(&holdup));
        }
        batch.extend(self.board.post_gatherings(&self.gatherings));
        batch.extend(self.board.sweep());
        batch.push(self.board.arrive());
        // A rank that uploads knows already that it will have to download.
        self.phase = Phase::AtBarrier(self.snapshot.uploads().then(|| self.gids_to_download()).flatten());
        batch.extend(self.wait_and_read(now));
        batch
    }

    fn flags(&mut self, now: Duration) -> impl Iterator<Item = Flag> + use<> {
        let wants_report = self.board.rank.0 == 0 && now >= self.next_report;
        if wants_report {
            self.next_report = now + REPORT_INTERVAL;
        }
        let wants_stand_ins =
            self.board.rank.0 == 0 && now >= self.next_stand_in && self.board.round >= FIRST_ROUND_WITH_STAND_INS;
        let flags = [
            (Flag::Uploaded, self.snapshot.uploads()),
            (Flag::Unsettled, !self.snapshot.is_settled()),
            (Flag::LacksHolders, self.snapshot.lacks_holders),
            (Flag::Moved, self.snapshot.moved),
            (Flag::Busy, self.snapshot.is_busy),
            (Flag::Gather, self.releases.wants_gatherings),
            (Flag::Report, wants_report),
            (Flag::StandIn, wants_stand_ins),
            (Flag::TimedOut, now >= self.timeout),
            (Flag::Cancelled, self.cancelled_at.is_some()),
        ];
        flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag))
    }

    fn wait_and_read(&self, now: Duration) -> Vec<Command> {
        let wait = if self.cancelled_at.is_some_and(|at| now >= at + GRACE_AFTER_CANCEL) {
            self.board.break_barrier(CANCELLED)
        } else if now >= self.timeout.saturating_add(GRACE_AFTER_TIMEOUT) {
            self.board.break_barrier(TIMED_OUT)
        } else {
            self.board.await_barrier(self.wait_slice)
        };
        let mut batch = vec![wait, self.board.ask_news()];
        if self.reporting {
            batch.extend(self.board.ask_holdups());
        }
        batch.extend(self.board.ask_gatherings(&self.gatherings));
        if let Phase::AtBarrier(Some(gids)) = &self.phase {
            batch.extend(self.board.ask_download(gids));
        }
        batch
    }

    fn advance(&mut self, phase: Phase, replies: &mut Replies) -> Result<Phase, Error> {
        Ok(match phase {
            Phase::AtBarrier(gids) => match replies.next()?.into_value()?.as_deref() {
                None => Phase::AtBarrier(gids),
                Some([]) => self.close_round(gids, replies)?,
                Some(CANCELLED) => self.after_broken_barrier(Reason::Cancelled),
                Some(_) => self.after_broken_barrier(Reason::TimedOut),
            },
            Phase::Downloading(gids) => {
                self.ledger.learn(Board::read_download(gids, replies)?);
                Phase::BetweenRounds
            }
            Phase::CallingRoll(reason) => {
                let absent = self.board.read_absent(replies)?;
                if !absent.listed.is_empty() {
                    self.holdups = absent;
                }
                Phase::Over(Err(reason))
            }
            Phase::Rested | Phase::BetweenRounds | Phase::Over(_) => phase,
        })
    }

    fn close_round(&mut self, downloaded: Option<Vec<Gid>>, replies: &mut Replies) -> Result<Phase, Error> {
        let news = self.board.read_news(replies)?;
        let is_quiet = !news.has(Flag::Uploaded) && !news.has(Flag::Unsettled);
        let is_cancelled = news.has(Flag::Cancelled) || matches!(self.giving_up, Some(Reason::Cancelled));
        if is_quiet && !news.has(Flag::LacksHolders) && !is_cancelled {
            return Ok(Phase::Over(Ok(())));
        }
        if self.reporting {
            let holdups = Board::read_holdups(replies)?;
            if !holdups.listed.is_empty() {
                (self.holdups, self.has_unshown_report) = (holdups, true);
            }
        }
        if let Some(reason) = self.giving_up.take() {
            return Ok(Phase::Over(Err(reason)));
        }
        let complete = Board::read_complete(&self.gatherings, replies)?;
        if news.has(Flag::Gather) && !complete.is_empty() {
            self.releases.granted += self.ledger.release_gathered(&complete);
        }
        self.plan_next_round(&news, is_quiet);
        if is_quiet {
            self.ledger.follow_frees();
        }
        self.releases.obey(self.ledger, news.plea_by_name, news.plea_to_everyone);
        Ok(match downloaded {
            Some(gids) => {
                self.ledger.learn(Board::read_download(gids, replies)?);
                Phase::BetweenRounds
            }
            None if news.has(Flag::Uploaded) => {
                self.gids_to_download().map_or(Phase::BetweenRounds, Phase::Downloading)
            }
            None => Phase::BetweenRounds,
        })
    }

    fn plan_next_round(&mut self, news: &News, is_quiet: bool) {
        let is_stalled = !is_quiet && !news.has(Flag::Uploaded) && !news.has(Flag::Moved);
        self.stalled_rounds = if is_stalled { self.stalled_rounds.saturating_add(1) } else { 0 };
        let (is_busy, wants_gatherings) = (news.has(Flag::Busy), news.has(Flag::Gather));
        self.releases.observe(Climate { is_stalled, is_busy, wants_gatherings });
        if news.has(Flag::Cancelled) {
            self.giving_up = Some(Reason::Cancelled);
        } else if news.has(Flag::TimedOut) {
            self.giving_up = Some(Reason::TimedOut);
        }
        self.must_stand_in = news.has(Flag::StandIn) && self.giving_up.is_none();
        self.reporting = news.has(Flag::Report) || self.giving_up.is_some();
    }

    fn gids_to_download(&self) -> Option<Vec<Gid>> {
        Some(self.ledger.shared_gids()).filter(|gids| !gids.is_empty())
    }

    /// Leaves the cores to the ranks that are catching up, but never adds much to the time spent so far.
    fn pause(&self, now: Duration) -> Duration {
        let doublings = (self.stalled_rounds - 1).min(8);
        (SHORTEST_PAUSE * (1 << doublings)).min(LONGEST_PAUSE).min(SHORTEST_PAUSE + now / 8)
    }

    fn after_broken_barrier(&self, reason: Reason) -> Phase {
        if self.board.rank.0 == 0 { Phase::CallingRoll(reason) } else { Phase::Over(Err(reason)) }
    }

    fn conclude(&mut self) -> Result<Drained, Abandoned> {
        let Phase::Over(Err(reason)) = std::mem::replace(&mut self.phase, Phase::Over(Ok(()))) else {
            return Ok(Drained { rounds: self.board.round, round_trips: self.round_trips });
        };
        let mut holdups = std::mem::take(&mut self.holdups);
        if holdups.listed.is_empty() && !self.snapshot.is_settled() {
            holdups.listed.extend(self.ledger.describe(self.board.rank, &self.snapshot));
        }
        self.ledger.end_drain();
        Err(Abandoned { reason, holdups })
    }
}
