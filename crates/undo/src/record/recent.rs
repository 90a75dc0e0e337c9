//! The paths that need nothing more in this interval, found with no lock and no system call.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::At;

static TABLE: [AtomicU64; 512] = [const { AtomicU64::new(0) }; _];
/// Changes whenever a path may have come to mean something else.
static SEED: AtomicU64 = AtomicU64::new(1);

/// For a change of the working directory, of a link or of the interval.
pub fn forget_paths() {
    SEED.fetch_add(2, Relaxed);
}

#[derive(Clone, Copy)]
pub struct Entry(u64);

impl Entry {
    /// For appending. `None` for a path whose folder is known only by a descriptor.
    #[inline]
    pub fn of((folder, path): At) -> Option<Self> {
        let path = path.to_bytes();
        (folder == libc::AT_FDCWD || path.starts_with(b"/")).then(|| Self(xxh3_64_with_seed(path, SEED.load(Relaxed))))
    }

    #[inline]
    pub fn for_reading((folder, path): At) -> Self {
        Self(xxh3_64_with_seed(path.to_bytes(), (SEED.load(Relaxed) + 1) ^ (folder as u64) << 32))
    }

    #[inline]
    fn slot(self) -> &'static AtomicU64 {
        &TABLE[self.0 as usize % TABLE.len()]
    }

    #[inline]
    pub fn is_present(self) -> bool {
        self.slot().load(Relaxed) == self.0
    }

    pub fn insert(self) {
        self.slot().store(self.0, Relaxed);
    }
}
