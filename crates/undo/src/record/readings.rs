//! Notes the inputs that the program reads, so that a resume can say which have changed since.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::recorder::Recorder;
use super::{At, recent, resolve, state};
use crate::claim::Location;
use crate::{Reading, Time, Zone, disk, traces};

const MOST_FOR_A_PROCESS: usize = 1000;
const LARGEST_LIST: u64 = 1 << 20;
const SYSTEM: [&[u8]; 8] = [b"/usr/", b"/lib", b"/etc/", b"/proc/", b"/sys/", b"/dev/", b"/run/", b"/var/"];
/// Outside the launch folder, these hold installed software.
const INSTALLED: [&str; 3] = ["lib", "lib64", "share"];

/// Later files are the job's own. 0 once no more are noted.
static BEGAN: AtomicI64 = AtomicI64::new(0);

pub(super) fn since(began: Time) {
    BEGAN.store(began, Relaxed);
}

/// After `at` was opened as `descriptor`.
#[inline]
pub fn note_reading(at: At, descriptor: RawFd) {
    let entry = recent::Entry::for_reading(at);
    if !entry.is_present() && state::is_recording() {
        entry.insert();
        note(at, descriptor);
    }
}

#[inline(never)]
fn note(at @ (_, path): At, descriptor: RawFd) {
    let began = BEGAN.load(Relaxed);
    if began == 0 || SYSTEM.iter().any(|start| path.to_bytes().starts_with(start)) {
        return;
    }
    // SAFETY: the program has just opened it, and it is not closed here.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
    if disk::Status::of(&*file).is_ok_and(|status| status.kind.is_file() && status.modified < began) {
        state::with_recorder(|recorder| recorder.add_reading(at, descriptor, &file));
    }
}

impl Recorder {
    fn add_reading(&mut self, (within, given): At, descriptor: RawFd, file: &File) -> Option<()> {
        let path = resolve::name_of(descriptor).ok()?;
        let is_wanted = match self.config.fence.zone(&path) {
            Zone::Inside | Zone::Temporary => true,
            Zone::Outside => !path.iter().any(|name| INSTALLED.iter().any(|folder| name == *folder)),
            Zone::Excluded => false,
        };
        if is_wanted && self.read.insert(Location { host: None, path: path.clone() }.key()) {
            let (entry, _) = self.resolver.entry(within, resolve::path_of(given)).ok()?;
            let record = traces::encode(&Reading::of(entry, path, file).ok()?);
            let list = disk::append(&self.config.log().readings_path(self.config.rank), &record).ok()?;
            if self.read.len() >= MOST_FOR_A_PROCESS || list.metadata().ok()?.len() >= LARGEST_LIST {
                since(0);
            }
        }
        Some(())
    }
}
