//! Takes a process's chunks on a disk of the host's own, and copies them on once the program runs again.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::headroom;
use crate::sys::{self, Buffer};

const PIECE: usize = 8 << 20;
const PREFIX: &str = "stillpoint-stage-";
/// Whatever made a write fail there, such as a quota, would fail the next checkpoints too.
const TURNS_AFTER_FAILURE: u32 = 10;

static TURNS_TO_PASS_OVER: AtomicU32 = AtomicU32::new(0);

/// A file without a name, so that no crash leaves it behind.
pub struct Stage {
    pub file: File,
    pub folder: PathBuf,
    /// What it may take of the host's memory.
    pub bytes_in_memory: u64,
}

impl Stage {
    /// `bytes` are what all ranks of the host may write.
    pub fn create(folder: &Path, bytes: u64, granted_memory: Option<u64>) -> io::Result<Self> {
        if TURNS_TO_PASS_OVER.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return Err(io::ErrorKind::WriteZero.into());
        }
        let disk = rustix::fs::statfs(folder)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize as u64) < bytes {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let bytes_in_memory = if disk.f_type == libc::TMPFS_MAGIC { bytes } else { 0 };
        if bytes_in_memory > 0 && headroom::measure(granted_memory) < bytes {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let path = folder.join(format!("{PREFIX}{:016x}", sys::random()));
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        fs::remove_file(path).map(|()| Self { file, folder: folder.into(), bytes_in_memory })
    }

    pub fn note_failure(&self) {
        TURNS_TO_PASS_OVER.store(TURNS_AFTER_FAILURE, Relaxed);
    }

    /// Both files have these whole pages at the same offsets.
    pub fn copy_on(&self, range: Range<u64>, path: &Path) -> io::Result<File> {
        let (file, mut buffer) = (File::options().write(true).open(path)?, Buffer::new(PIECE)?);
        sys::set_direct(&file, true);
        for start in range.clone().step_by(PIECE) {
            let piece = &mut buffer[..PIECE.min((range.end - start) as usize)];
            sys::read_direct(&self.file, |staged| staged.read_exact_at(piece, start))
                .inspect_err(|_| self.note_failure())?;
            sys::read_direct(&file, |file| file.write_all_at(piece, start))?;
        }
        Ok(file)
    }
}

impl Drop for Stage {
    /// A child that was forked meanwhile has the file open too.
    fn drop(&mut self) {
        let _then_it_goes_with_the_child = self.file.set_len(0);
    }
}

/// The warning for an error of [`Stage::create`]. It needs nothing of libc.
pub fn warning(folder: &Path, error: &io::Error) -> String {
    let cause = match error.kind() {
        io::ErrorKind::WriteZero => "an earlier checkpoint could not be written there".into(),
        kind => kind.to_string(),
    };
    format!("--stage {} is passed over: {cause}", folder.display())
}

/// By the link of a descriptor in `/proc`.
pub fn is_one(link: &Path) -> bool {
    let name = link.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(PREFIX.as_bytes()) && name.ends_with(b" (deleted)")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsRawFd;

    #[test]
    fn a_fork_keeps_no_room_and_a_failure_is_not_repeated_at_once() {
        let create = || Stage::create(&std::env::temp_dir(), 1, None);
        let stage = create().unwrap();
        let copy = stage.file.try_clone().unwrap();
        copy.write_all_at(b"chunk", 0).unwrap();
        assert!(is_one(&fs::read_link(format!("/proc/self/fd/{}", copy.as_raw_fd())).unwrap()));
        stage.note_failure();
        drop(stage);
        assert_eq!(copy.metadata().unwrap().len(), 0);
        assert_eq!(std::iter::repeat_with(create).position(|it| it.is_ok()), Some(TURNS_AFTER_FAILURE as usize));
    }
}
