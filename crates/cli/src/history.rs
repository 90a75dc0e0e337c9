//! A job's launches, for `status`: how each ended, how long it ran, and how much of that was lost.

use serde::Serialize;
use stillpoint_directory::{Job, JobFolder, JobState, LaunchFolder, LaunchRecord, now_ms};
use stillpoint_launch::describe_exits;

use crate::output;

#[derive(Default, Serialize)]
pub struct History {
    pub launches: Vec<Launch>,
    pub run_seconds: f64,
    /// Work that a resume has gone back over, or would.
    pub redone_seconds: f64,
    /// What checkpoints cost the program.
    pub lost_seconds: f64,
    /// The newest attempt, if it failed.
    pub last_failure: Option<Failure>,
    /// Those of the last launch by rank, once it is over; null for a rank that was killed or stopped.
    pub exit_statuses: Vec<Option<i32>>,
}

#[derive(Serialize)]
pub struct Launch {
    began: String,
    host: String,
    batch_job: Option<String>,
    resumed_from: Option<u64>,
    checkpoints: u64,
    run_seconds: f64,
    pub ending: String,
}

#[derive(Serialize)]
pub struct Failure {
    pub number: u64,
    pub reason: String,
}

impl History {
    pub fn of(job: &Job, folder: &JobFolder, is_running: bool) -> Self {
        let launches = Vec::from_iter(folder.launches().into_iter().filter_map(|it| Some((it.record()?, it))));
        let mut history = Self::default();
        // The times in which the work that still counts was done.
        let mut kept = Vec::<(u64, u64)>::new();
        for (position, (record, launch)) in launches.iter().enumerate() {
            let is_last = position + 1 == launches.len();
            let seen_ms = launch.last_seen().map_or(0, |time| time as u64 / 1_000_000);
            let end_ms = if is_last && is_running { now_ms() } else { seen_ms }.max(record.began_ms);
            go_back(&mut kept, record.from.map_or(0, |(_, time_ms)| time_ms));
            kept.push((record.began_ms, end_ms));
            if is_last && !is_running && job.state != JobState::Finished {
                go_back(&mut kept, record.saved_ms.or(record.from.map(|(_, time_ms)| time_ms)).unwrap_or(0));
            }
            history.add(record, end_ms, ending(record, launch, job, is_last && is_running));
        }
        let kept_ms: u64 = kept.iter().map(|(start, end)| end - start).sum();
        history.redone_seconds = (history.run_seconds - kept_ms as f64 / 1e3).max(0.0);
        history.exit_statuses =
            launches.last().filter(|_| !is_running).map_or(Vec::new(), |(_, it)| it.exits(job.ranks));
        history
    }

    fn add(&mut self, record: &LaunchRecord, end_ms: u64, ending: String) {
        let run_seconds = (end_ms - record.began_ms) as f64 / 1e3;
        self.run_seconds += run_seconds;
        self.lost_seconds += record.lost_us as f64 / 1e6;
        if record.checkpoints > 0 || record.failure.is_some() {
            self.last_failure = record.failure.clone().map(|(number, reason)| Failure { number, reason });
        }
        self.launches.push(Launch {
            began: output::time(record.began_ms),
            host: record.host.clone(),
            batch_job: record.batch_job.clone(),
            resumed_from: record.from.map(|(number, _)| number),
            checkpoints: record.checkpoints,
            run_seconds,
            ending,
        });
    }

    pub fn table(&self) -> String {
        let head = ["LAUNCH", "BEGAN", "HOST", "BATCH JOB", "FROM", "CHECKPOINTS", "RAN", "ENDING"].map(String::from);
        let row = |(number, launch): (u32, &Launch)| {
            [
                number.to_string(),
                launch.began.clone(),
                launch.host.clone(),
                launch.batch_job.clone().unwrap_or("-".into()),
                launch.resumed_from.map_or("start".into(), |number| number.to_string()),
                launch.checkpoints.to_string(),
                output::duration(launch.run_seconds),
                launch.ending.clone(),
            ]
        };
        output::table(&Vec::from_iter([head].into_iter().chain((1..).zip(&self.launches).map(row))))
    }
}

fn go_back(kept: &mut Vec<(u64, u64)>, time_ms: u64) {
    kept.retain(|&(start, _)| start < time_ms);
    kept.iter_mut().for_each(|(_, end)| *end = time_ms.min(*end));
}

fn ending(record: &LaunchRecord, launch: &LaunchFolder, job: &Job, is_running: bool) -> String {
    match launch.exits(job.ranks) {
        _ if is_running => "running".into(),
        _ if record.has_stopped => "stopped at a checkpoint".into(),
        exits if exits.iter().all(Option::is_none) => "killed or crashed".into(),
        exits => describe_exits(&exits),
    }
}
