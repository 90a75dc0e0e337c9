//! Bounds what a rank adds to an interval. Its processes count together, in the length of one file.

use std::io;

use super::recorder::Recorder;
use crate::{disk, traces};

const UNIT: u64 = 4096;
/// Claims go on where copies have stopped, so that one large file does not cost all the others their undo.
const ROOM_FOR_RECORDS: u64 = 256 << 20;

impl Recorder {
    /// Takes room for the contents of a file, or says why there is none.
    pub fn charge(&mut self, bytes: u64) -> io::Result<()> {
        let free = rustix::fs::statvfs(&self.interval.0).map(|it| it.f_bavail.saturating_mul(it.f_frsize))?;
        // The program may be removing the file because it needs the space.
        if bytes > free / 2 {
            return Err(io::Error::other(format!("the disk has too little room for its {bytes} bytes")));
        }
        let limit = self.config.allowance;
        self.take(bytes, limit)?
            .then_some(())
            .ok_or_else(|| io::Error::other(format!("{bytes} more bytes would be above --undo-limit, {limit} bytes")))
    }

    pub fn charge_records(&mut self) -> io::Result<()> {
        self.charge_records_of(UNIT)
    }

    pub fn charge_records_of(&mut self, bytes: u64) -> io::Result<()> {
        let has_room = self.take(bytes, self.config.allowance.saturating_add(ROOM_FOR_RECORDS))?;
        has_room.then_some(()).ok_or_else(|| io::Error::other("the undo log has reached --undo-limit"))
    }

    fn take(&self, bytes: u64, limit: u64) -> io::Result<bool> {
        let count = disk::append(&self.own_folder()?.join(traces::USED), b"")?;
        let units = count.metadata()?.len() + bytes.div_ceil(UNIT);
        if units.saturating_mul(UNIT) > limit {
            return Ok(false);
        }
        count.set_len(units).map(|()| true)
    }
}
