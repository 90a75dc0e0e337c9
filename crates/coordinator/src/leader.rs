//! What only rank 0 does: it announces each checkpoint, and afterwards tidies up and tells of it.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant, SystemTime};

use stillpoint_kvdb::{Command, Kvdb};
use stillpoint_launch::Launch;
use stillpoint_launch::settings::Interval;

use crate::commit::{self, Committed};
use crate::failure::{Failure, JOB_ENDS, MAY_PASS};
use crate::journal::LogError;
use crate::keys::{self, Announcement, Answer};
use crate::lookout::Lookout;
use crate::notes;
use crate::progress::{self, Progress, Step};
use crate::schedule::{Order, Schedule};
use crate::session::Session;

pub struct Leader {
    pub schedule: Schedule,
    pub lookout: Lookout,
    /// The newest checkpoint that was committed or restored.
    pub newest: Option<u64>,
    /// The oldest checkpoint that may still have keys.
    uncleared: u64,
    /// Answers that the KVDB has not taken yet.
    pub untold: Vec<Command>,
    warned: BTreeSet<String>,
    /// That of the kept runtime when it was last checked, and how many checkpoints have gone without since.
    runtime_stamp: Option<(u64, SystemTime)>,
    unchecked: u32,
}

impl Leader {
    pub fn new(session: &Session) -> Self {
        let Launch { settings, directory, .. } = &session.launch;
        let mut schedule = Schedule::new(session.began, settings.interval, settings.stop_after);
        let kept = || directory.checkpoints().into_iter().flatten().flat_map(|checkpoint| checkpoint.manifest);
        if let Some(last) = (settings.interval == Some(Interval::Auto)).then(|| kept().next_back()).flatten() {
            schedule.begin_after(session.began, Duration::from_micros(last.lost_us));
        }
        if let Some((end, margin)) = settings.ends_at.zip(settings.stop_before) {
            let left = end.duration_since(SystemTime::now()).unwrap_or_default().saturating_sub(margin);
            schedule.stop_by(Instant::now(), left, kept().map(|it| Duration::from_micros(it.duration_us)).max());
        }
        Self {
            schedule,
            lookout: Lookout::new(),
            newest: session.launch.resumption.map(|resumption| resumption.number),
            uncleared: session.launch.next_checkpoint,
            untold: Vec::new(),
            warned: BTreeSet::new(),
            runtime_stamp: session.launch.runtime_stamp(),
            unchecked: 0,
        }
    }

    pub fn announce(&mut self, session: &mut Session, announcement: &Announcement) -> Result<(), Failure> {
        session.store.reconnect()?;
        let directory = &session.launch.directory;
        directory.prepare(announcement.number)?;
        session.launch.job.log().prepare(announcement.number).map_err(LogError)?;
        // Before any rank looks at its mappings, since mending changes the file.
        self.check_runtime(&session.launch, announcement.stop);
        if announcement.stop {
            let marker = directory.stop_marker(announcement.number);
            let created = File::options().append(true).create(true).mode(0o600).open(&marker);
            created.map_err(|error| Failure::here(format!("cannot create {}: {error}", marker.display())))?;
        }
        let progress = Progress::new(announcement, Step::Collectives);
        notes::show_progress(&directory.mailbox(), &progress);
        let guard = Command::Set { key: keys::of_checkpoint(announcement.number, ""), value: Vec::new() };
        let mut batch = vec![guard, progress.command()];
        batch.extend((1..session.placement.size).map(|rank| keys::post(rank, announcement)));
        session.store.execute(&batch)?;
        Ok(())
    }

    /// As often as the kept files are. A write to it cannot wait: the checkpoint would keep that version as the spare.
    fn check_runtime(&mut self, launch: &Launch, is_stop: bool) {
        const TURNS: u32 = 4;
        self.unchecked += 1;
        if is_stop || self.unchecked == TURNS || launch.runtime_stamp() != self.runtime_stamp {
            launch.check_runtime();
            (self.runtime_stamp, self.unchecked) = (launch.runtime_stamp(), 0);
        }
    }

    /// If the job is to stop, its threads are still frozen.
    pub fn after_commit(&mut self, session: &mut Session, order: &Order, committed: Committed) {
        let Committed { manifest, waited, warnings } = committed;
        let number = manifest.number;
        self.newest = Some(number);
        let [lost, length] = [manifest.lost_us, manifest.duration_us].map(Duration::from_micros);
        self.schedule.allow_for(length);
        self.schedule.note_cost(lost, waited, length);
        self.lookout.look(&session.launch);
        session.launch.history.update_record(|record| {
            (record.checkpoints, record.lost_us) = (record.checkpoints + 1, record.lost_us + manifest.lost_us);
            (record.saved_ms, record.has_stopped, record.failure) = (Some(manifest.began_ms()), order.stop, None);
        });
        for (rank, warning) in warnings {
            if self.warned.insert(warning.clone()) {
                tracing::warn!("rank {rank}: {warning}");
            }
        }
        let time = Duration::from_micros;
        tracing::info!(
            "checkpoint {number} saved: {:.1} MiB in {:.1?} (paused {:.1?}, lost {:.1?}){}",
            manifest.bytes() as f64 / f64::from(1 << 20),
            time(manifest.duration_us),
            time(manifest.pause_us),
            time(manifest.lost_us),
            if order.stop { "; stopping" } else { "" },
        );
        let Launch { directory, settings, job, .. } = &session.launch;
        match directory.prune(&settings.keep).and_then(|()| directory.prune_log(&job.id())) {
            Ok(()) => {}
            Err(_) if order.stop => tracing::warn!("older checkpoints could not be removed"),
            Err(error) => tracing::warn!("older checkpoints could not be removed: {error}"),
        }
        // Every rank has joined this checkpoint, and so is done with all before it.
        let clear = |number| Command::Clear { prefix: keys::of_checkpoint(number, "") };
        self.untold.extend((self.uncleared..=number).map(clear));
        self.uncleared = number + 1;
        self.conclude(session, number, order, &Ok(number));
    }

    pub fn after_failure(&mut self, session: &mut Session, order: &Order, number: u64, reason: String) {
        let is_postponed = reason.ends_with(MAY_PASS) && self.schedule.postpone(order, Instant::now());
        let reason = reason.trim_end_matches(MAY_PASS).to_owned();
        if reason == JOB_ENDS || is_postponed {
            tracing::debug!("checkpoint {number} was not taken: {reason}");
        } else {
            self.schedule.note_failure();
            tracing::warn!("checkpoint {number} failed: {reason}");
            session.launch.history.update_record(|record| record.failure = Some((number, reason.clone())));
        }
        let Launch { directory, job, .. } = &session.launch;
        job.log().decide(number, false);
        match directory.abandon(number).and_then(|()| directory.prune_log(&job.id())) {
            Ok(()) | Err(stillpoint_directory::Error::Gone(_)) => {}
            Err(error) => tracing::warn!("{error}"),
        }
        let unanswered = Order::announced(order.stop);
        self.conclude(session, number, if is_postponed { &unanswered } else { order }, &Err(reason));
    }

    fn conclude(&mut self, session: &mut Session, number: u64, order: &Order, answer: &Answer) {
        notes::conclude(&session.launch.directory, &order.commands, answer);
        let publish = |id: &String| Command::Publish { key: keys::answer(id), value: keys::encode(answer) };
        self.untold.extend(order.commands.iter().filter(|id| !notes::came_by_note(id)).map(publish));
        let mut batch = self.untold.clone();
        batch.push(progress::progress_ends());
        batch.extend(order.stop.then(|| commit::verdict(number, answer.is_ok())));
        // If the KVDB is away, the verdict is in the directory, and the next look at the inbox tells the rest.
        match session.store.execute(&batch) {
            Ok(_) => self.untold.clear(),
            Err(_) if self.untold.contains(&progress::progress_ends()) => {}
            Err(_) => self.untold.push(progress::progress_ends()),
        }
    }

    pub fn restart_schedule(&mut self, began: Instant) {
        self.schedule.restart(began, Instant::now());
    }
}
