//! A rank's part in the undo log: each checkpoint ends an interval and begins the next.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use stillpoint_image::{Frozen, Stock};
use stillpoint_undo::record::{self, Config, Held, Unsynced};

use crate::failure::Failure;

/// It is saved with the program's memory, and so outlasts a launch.
#[derive(Default)]
pub struct Journal {
    /// All that the rank has made in temporary folders.
    temporary: BTreeSet<PathBuf>,
    /// The files that were open at the last checkpoint.
    held: Vec<Held>,
    unsynced: Unsynced,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write the undo log: {0}")]
pub struct LogError(#[from] pub io::Error);

impl Journal {
    /// Once no rank changes a file any more. Returns how to record in interval `number`, should that begin.
    pub fn prepare(&mut self, stock: &mut Stock, number: u64) -> Result<Config, Failure> {
        let config = record::config().ok_or_else(|| Failure::here("the undo log's settings are gone"))?;
        self.temporary.extend(record::temporary_paths(&config, &mut self.unsynced).map_err(LogError)?);
        self.temporary.retain(|path| !config.fence.excludes(path));
        for gone in stock.add_temporary(self.temporary.iter().map(PathBuf::as_path))? {
            self.temporary.remove(&gone);
        }
        self.held = stock.held();
        Ok(record::carry_over(Config { interval: number, ..config }, &self.held, false, &mut self.unsynced)
            .map_err(LogError)?)
    }

    /// Whether this rank saw all take their snapshots or not, it records where the others do.
    pub fn settle(frozen: &Frozen, config: Config, met: Result<(), Failure>) -> Result<(), Failure> {
        if !config.log().decide(config.interval, met.is_ok()) {
            return met.and(Err(Failure::Job("another rank gave it up".into())));
        }
        frozen.record_under(config);
        met
    }

    /// Before the checkpoint counts, the files must be as durable as the memory that has written them.
    pub fn sync(&mut self) -> Result<(), Failure> {
        self.unsynced.sync().map_err(|cause| Unsyncable(cause).into())
    }

    /// In a restored process, before any rank runs on.
    pub fn resume(&mut self, config: Config) -> Result<(), LogError> {
        let moved = |path: &PathBuf| config.relocation.now(path);
        self.temporary = self.temporary.iter().map(moved).collect();
        self.held.iter_mut().for_each(|held| held.path = moved(&held.path));
        self.unsynced = Unsynced::default();
        record::configure(record::carry_over(config, &self.held, true, &mut self.unsynced)?);
        Ok(self.unsynced.sync()?)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot sync the files that the program has written: {0}")]
struct Unsyncable(io::Error);
