//! The end of a checkpoint: every rank hands in a receipt, and rank 0 commits the manifest.
//!
//! A job stops if and only if the manifest exists. The KVDB merely carries the news faster. A marker lies beside the
//! manifest's place from the announcement on, and goes only if the checkpoint is abandoned. So a rank that has lost
//! the KVDB reads the decision from the directory, and the job never stops in part.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use stillpoint_directory::{Manifest, RankData, now_ms};
use stillpoint_image::Report;
use stillpoint_kvdb::{Command, Error, Kvdb};
use stillpoint_launch::landmarks;
use stillpoint_undo::record;

use crate::barrier::{self, Barrier};
use crate::failure::Failure;
use crate::keys;
use crate::steps::{Attempt, LONGEST_WRITE};

/// A rank that has lost the KVDB looks for the decision in the directory, ever more seldom.
const LOOK_PERIODS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
/// Any other looks this often, in case rank 0 has lost it.
const QUIET_LOOK_PERIOD: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Receipt {
    rank: u32,
    report: Report,
    pause: Duration,
    lost: Duration,
    waited: Duration,
}

pub struct Committed {
    pub manifest: Manifest,
    /// The part of the lost time that came before the pause.
    pub waited: Duration,
    /// By rank.
    pub warnings: Vec<(u32, String)>,
}

pub fn verdict(number: u64, is_committed: bool) -> Command {
    Command::Publish { key: verdict_key(number), value: keys::encode(&is_committed) }
}

fn verdict_key(number: u64) -> String {
    keys::of_checkpoint(number, "verdict")
}

impl Attempt<'_> {
    fn receipts_key(&self) -> String {
        keys::of_checkpoint(self.announcement.number, "receipts")
    }

    fn receipt(&self, report: &Report) -> Command {
        let paused = self.pause.span();
        let lost = paused.end - self.began + report.lost_in_background.unwrap_or_default();
        let receipt = Receipt {
            rank: self.session.rank(),
            report: report.clone(),
            pause: paused.end - paused.start,
            lost,
            waited: paused.start - self.began,
        };
        Command::Append { key: self.receipts_key(), value: keys::encode(&receipt) }
    }

    /// For rank 0.
    pub fn commit(&mut self, report: &Report) -> Result<Committed, Failure> {
        let collect = Command::Range { key: self.receipts_key(), start: 0, limit: u32::MAX };
        let receipts = self
            .meet(Barrier::Written, Instant::now() + LONGEST_WRITE, vec![self.receipt(report)], vec![collect])?
            .next();
        self.session.store.guard(None);
        let receipts = receipts.ok_or(Error::Garbled)?.into_values()?;
        let mut receipts = receipts.iter().map(|bytes| keys::decode(bytes)).collect::<Result<Vec<Receipt>, _>>()?;
        receipts.sort_by_key(|receipt| receipt.rank);
        if !receipts.iter().map(|receipt| receipt.rank).eq(0..self.session.placement.size) {
            return Err(Error::Garbled.into());
        }

        let mut committed = self.summarise(receipts);
        let directory = &self.session.launch.directory;
        match directory.commit(&committed.manifest) {
            Ok(()) => {}
            // Other ranks may have seen the manifest, and be stopping.
            Err(_) if self.announcement.stop && directory.manifest(self.announcement.number).is_ok() => {
                committed
                    .warnings
                    .push((0, "the manifest could not be synced, and may not survive a power cut".into()));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(committed)
    }

    fn summarise(&self, receipts: Vec<Receipt>) -> Committed {
        let microseconds = |duration: Duration| duration.as_micros() as u64;
        let mut manifest = Manifest {
            number: self.announcement.number,
            time_ms: now_ms(),
            duration_us: microseconds(self.began.elapsed()),
            needs_files: self.input.iter().map(|input| input.digest.clone()).collect(),
            input: self.input.clone(),
            landmarks: record::config()
                .map(|it| landmarks(it.fence.launch.as_ref(), it.fence.directory.as_ref()))
                .unwrap_or_default(),
            ..Manifest::default()
        };
        let (mut warnings, waited) = (Vec::new(), receipts.iter().map(|it| it.waited).max().unwrap_or_default());
        for Receipt { rank, report, pause, lost, .. } in receipts {
            manifest.pause_us = manifest.pause_us.max(microseconds(pause));
            manifest.lost_us = manifest.lost_us.max(microseconds(lost));
            manifest.needs_files.extend(report.needs_files);
            manifest.ranks.push(RankData {
                bytes: report.bytes_written,
                memory_bytes: report.memory_bytes,
                checksum: report.checksum,
                needs_checkpoints: report.needs_checkpoints,
            });
            warnings.extend(report.warnings.into_iter().map(|warning| (rank, warning)));
        }
        Committed { manifest, waited, warnings }
    }

    /// For the other ranks. If the job is to stop, it succeeds only once the checkpoint is committed.
    pub fn hand_in(&mut self, report: &Report) -> Result<(), Failure> {
        let batch =
            [self.receipt(report), Barrier::Written.arrive(self.announcement.number, self.session.placement.size)];
        let handed_in = self.session.store.execute(&batch).map(drop);
        self.session.store.guard(None);
        if self.announcement.stop { self.await_verdict(handed_in.err()) } else { Ok(handed_in?) }
    }

    /// With `doubt`, rank 0 may or may not have the receipt, and must not be left waiting for it.
    fn await_verdict(&mut self, mut doubt: Option<Error>) -> Result<(), Failure> {
        let (number, rank) = (self.announcement.number, self.session.rank());
        let (store, directory) = (&mut self.session.store, &self.session.launch.directory);
        let (began, mut has_lost_store) = (Instant::now(), doubt.is_some());
        let deadline = began + 2 * LONGEST_WRITE;
        let is_committed = loop {
            let pause = (began.elapsed() / 8).clamp(LOOK_PERIODS.0, LOOK_PERIODS.1);
            let timeout = if has_lost_store { pause } else { QUIET_LOOK_PERIOD };
            let heard = store.redial().and_then(|()| {
                if let Some(error) = &doubt {
                    barrier::break_all(store, number, &format!("rank {rank}: {error}"))?;
                    doubt = None;
                }
                store.ask(Command::Await { key: verdict_key(number), timeout })?.into_value()
            });
            match heard {
                Ok(Some(verdict)) => break keys::decode(&verdict)?,
                Ok(None) => {}
                Err(_) => {
                    has_lost_store = true;
                    std::thread::sleep(pause);
                }
            }
            match directory.is_stop_committed(number) {
                None if Instant::now() < deadline => {}
                decision => break decision.unwrap_or(false),
            }
        };
        if is_committed { Ok(()) } else { Err(Failure::Job("rank 0 did not commit it".into())) }
    }
}
