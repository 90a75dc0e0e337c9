//! The checkpoint thread's loop: sleep until a checkpoint is announced, take part in it, and again.
//!
//! Whatever the KVDB could not be told is kept, and told once it is back.

use std::time::{Duration, Instant};

use stillpoint_image::Report;
use stillpoint_kvdb::{Error, Kvdb};

use crate::alarm::WAKE;
use crate::failure::Failure;
use crate::journal::Journal;
use crate::keys::{self, Announcement, Request};
use crate::leader::Leader;
use crate::neighbours::Neighbours;
use crate::pause::Pause;
use crate::requests::{self, Wish};
use crate::schedule::Order;
use crate::session::Session;
use crate::steps::{Attempt, Outcome};
use crate::{Mpi, STOPPED, barrier, rounds, signals, thread};

/// How often a rank tries to reach a KVDB that is away.
const RECONNECT_PERIOD: Duration = Duration::from_millis(200);
/// How often repetitions are tended: ever less often, since they may wait for a straggler.
const TENDING_PERIODS: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(500));
/// How long a rank gives MPI to close its objects and finalise, once the job has stopped.
const TIME_TO_STOP: Duration = Duration::from_secs(60);

pub struct Coordinator {
    pub mpi: Box<dyn Mpi>,
    pub session: Session,
    pub memory: Memory,
    pub journal: Journal,
}

/// What the thread remembers between the checkpoints of one launch.
pub struct Memory {
    leader: Option<Leader>,
    /// The last checkpoint that this rank joined.
    joined: u64,
    /// This rank's part of the newest committed checkpoint, and of a later one that may have been.
    reports: Vec<Report>,
    wish: Option<Wish>,
    is_wish_sent: bool,
    untold_failure: Option<(u64, String)>,
    last_pause: Instant,
}

impl Memory {
    pub fn new(session: &Session, restored: Option<Report>) -> Self {
        Self {
            leader: session.is_leader().then(|| Leader::new(session)),
            joined: session.launch.next_checkpoint - 1,
            reports: restored.into_iter().collect(),
            wish: None,
            is_wish_sent: false,
            untold_failure: None,
            last_pause: Instant::now(),
        }
    }
}

impl Coordinator {
    pub fn new(mut mpi: Box<dyn Mpi>, session: Session) -> Self {
        let engine = mpi.footprint().memory;
        if session.placement.rank == session.placement.first_on_host {
            let _then_nothing_is_kept_ahead =
                stillpoint_image::list_code(&engine, &session.launch.directory.kept_files());
        }
        stillpoint_image::family::note_engine(engine);
        Self { mpi, memory: Memory::new(&session, None), session, journal: Journal::default() }
    }

    pub fn run(mut self) -> Session {
        stillpoint_undo::record::exempt_this_thread();
        thread::prefer_low_latency();
        rounds::register_for_membarrier();
        loop {
            let wish = requests::take_wish();
            if requests::is_ending() {
                break;
            }
            if let Some((announcement, order)) =
                if self.session.is_leader() { self.lead(wish) } else { self.follow(wish) }
            {
                self.checkpoint(announcement, &order);
            }
        }
        self.memory.leader.iter_mut().for_each(|leader| leader.lookout.look(&self.session.launch));
        self.session.stop_serving();
        self.session
    }

    fn lead(&mut self, wish: Option<Wish>) -> Option<(Announcement, Order)> {
        let joined = self.memory.joined;
        let mut requests = Vec::from_iter(wish.map(|wish| Request::Rank { wish, after: joined }));
        if requests.is_empty() {
            let Leader { schedule, lookout, .. } = self.memory.leader.as_ref()?;
            requests = self.read_inbox(schedule.next_due().into_iter().chain([lookout.next]).min());
        }
        let leader = self.memory.leader.as_mut()?;
        let now = Instant::now();
        if now >= leader.lookout.next {
            leader.lookout.look(&self.session.launch);
        }
        requests.append(&mut leader.lookout.requests);
        requests.into_iter().for_each(|request| leader.schedule.note(request, leader.newest.unwrap_or(0), now));
        let order = leader.schedule.take_due(now)?;
        Some((Announcement { number: joined + 1, stop: order.stop, base: leader.newest }, order))
    }

    fn follow(&mut self, wish: Option<Wish>) -> Option<(Announcement, Order)> {
        if wish.is_some() {
            (self.memory.wish, self.memory.is_wish_sent) = (self.memory.wish.max(wish), false);
        }
        let newest =
            self.read_inbox::<Announcement>(None).into_iter().max_by_key(|announcement| announcement.number)?;
        // Rank 0 remembers a stop, but may not have heard of it yet.
        self.memory.wish.take_if(|wish| *wish == Wish::Checkpoint);
        (newest.number > self.memory.joined).then(|| (newest, Order::announced(newest.stop)))
    }

    /// Sleeps until there are entries, the alarm rings, or `until` has come.
    fn read_inbox<Entry: serde::de::DeserializeOwned>(&mut self, until: Option<Instant>) -> Vec<Entry> {
        let stop_on = &self.session.launch.settings.stop_on;
        signals::reclaim(stop_on);
        let next_reclaim = (!stop_on.is_empty()).then(|| Instant::now() + signals::RECLAIM_PERIOD);
        let next_tending = self.mpi.has_repetitions_to_tend().then(|| {
            self.mpi.tend_repetitions();
            Instant::now() + (self.memory.last_pause.elapsed() / 16).clamp(TENDING_PERIODS.0, TENDING_PERIODS.1)
        });
        let until = until.into_iter().chain(next_reclaim).chain(next_tending).min();
        let inbox = keys::inbox(self.session.rank());
        match self.tell_untold().and_then(|()| self.session.store.watch(&inbox, WAKE.descriptor(), until)) {
            Ok(entries) => entries.iter().filter_map(|entry| keys::decode(entry).ok()).collect(),
            Err(error) => {
                tracing::trace!("rank {}: {error}", self.session.rank());
                // The server may come back empty.
                self.memory.is_wish_sent = false;
                let left = until.map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
                WAKE.wait(left.min(RECONNECT_PERIOD));
                Vec::new()
            }
        }
    }

    fn tell_untold(&mut self) -> Result<(), Error> {
        let (store, memory) = (&mut self.session.store, &mut self.memory);
        if let Some((number, reason)) = &memory.untold_failure {
            store.reconnect()?;
            barrier::break_all(store, *number, reason)?;
            memory.untold_failure = None;
        }
        if let Some(leader) = memory.leader.as_mut().filter(|leader| !leader.untold.is_empty()) {
            store.reconnect()?;
            store.execute(&leader.untold)?;
            leader.untold.clear();
        }
        if let Some(wish) = memory.wish.filter(|_| !memory.is_wish_sent) {
            store.reconnect()?;
            store.ask(keys::post(0, &Request::Rank { wish, after: memory.joined }))?;
            memory.is_wish_sent = true;
        }
        Ok(())
    }

    fn checkpoint(&mut self, announcement: Announcement, order: &Order) {
        let began = Instant::now();
        self.memory.joined = announcement.number;
        self.memory.reports.retain(|report| Some(report.number) == announcement.base);
        let base = self.memory.reports.first();
        let (mpi, session) = (self.mpi.as_mut(), &mut self.session);
        let mut attempt = Attempt {
            mpi,
            session,
            announcement,
            base,
            began,
            pause: Pause::default(),
            neighbours: Neighbours::default(),
            journal: &mut self.journal,
            input: None,
        };

        let limit_stop = || {
            if announcement.stop {
                signals::exit_after(TIME_TO_STOP)
            }
        };
        let mut leader = self.memory.leader.as_mut();
        let announced = leader.as_mut().map_or(Ok(()), |leader| leader.announce(attempt.session, &announcement));
        let (report, concluded) = match announced.and_then(|()| attempt.run()) {
            Ok(Outcome::Written(report)) => {
                let concluded = match leader {
                    Some(leader) => (attempt.commit(&report).inspect(|_| limit_stop()))
                        .map(|saved| leader.after_commit(attempt.session, order, saved)),
                    None => attempt.hand_in(&report).inspect(|()| limit_stop()),
                };
                (Some(report), concluded)
            }
            Ok(Outcome::Resumed(resumed)) => {
                let Attempt { pause, neighbours, .. } = attempt;
                return self.resume(*resumed, pause, &neighbours);
            }
            Err(failure) => (None, Err(failure)),
        };
        if concluded.is_ok() && announcement.stop {
            attempt.pause.frozen().dismiss();
            attempt.session.stop_serving();
            attempt.mpi.close_objects();
            attempt.session.close();
            attempt.session.launch.release_directory();
            attempt.mpi.shut_down(STOPPED);
        }
        attempt.pause.release(attempt.mpi);
        if let Err(failure) = concluded {
            self.give_up(announcement.number, order, &failure, report.is_some());
        }
        self.memory.reports.extend(report);
        self.memory.last_pause = Instant::now();
        if let Some(leader) = &mut self.memory.leader {
            leader.restart_schedule(began);
        }
    }

    /// The program runs again. Data that was `handed_in` may yet be committed, and is rank 0's to remove.
    fn give_up(&mut self, number: u64, order: &Order, failure: &Failure, handed_in: bool) {
        let (session, memory) = (&mut self.session, &mut self.memory);
        session.store.guard(None);
        let mut reason = failure.describe(session.rank());
        tracing::debug!("rank {}: checkpoint {number} abandoned: {reason}", session.rank());
        if !handed_in && session.launch.directory.require_own().is_ok() {
            // Rank 0 may have tidied up before this rank made its file. Most often there is none.
            let _ = std::fs::remove_file(session.launch.directory.data_file(number, session.rank()));
        }
        match session.store.reconnect().and_then(|()| barrier::break_all(&mut session.store, number, &reason)) {
            // This rank's own trouble may only follow from another's.
            Ok(first) if matches!(failure, Failure::Here(_)) => reason = first,
            Ok(_) => {}
            Err(_) => memory.untold_failure = Some((number, reason.clone())),
        }
        if let Some(leader) = &mut memory.leader {
            leader.after_failure(session, order, number, reason);
        }
    }
}
