//! The count of collectives that this rank began on one gid.
//!
//! MPI forbids concurrent collectives on a communicator, so the count has one writer at a time.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::lock;
use crate::Gid;

#[derive(Debug)]
pub struct Clock {
    gid: Gid,
    members: u32,
    count: AtomicU64,
    /// The id of the caller that ticked last, or 0: the best guess at who will tick next.
    owner: AtomicU64,
    name: Mutex<String>,
}

impl Clock {
    pub(super) fn new(gid: Gid, members: u32, count: u64) -> Self {
        Self { gid, members, count: AtomicU64::new(count), owner: AtomicU64::new(0), name: Mutex::default() }
    }

    #[inline]
    pub fn gid(&self) -> Gid {
        self.gid
    }

    pub fn members(&self) -> u32 {
        self.members
    }

    #[inline]
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Sets what messages call the communicator.
    pub fn set_name(&self, name: &str) {
        name.clone_into(&mut lock(&self.name));
    }

    #[inline]
    pub(super) fn tick(&self, caller: u64) {
        self.count.store(self.count() + 1, Relaxed);
        self.owner.store(caller, Relaxed);
    }

    pub(super) fn owner(&self) -> u64 {
        self.owner.load(Relaxed)
    }

    pub(super) fn label(&self) -> String {
        match lock(&self.name).as_str() {
            "" => format!("communicator {} of {} ranks", self.gid, self.members),
            name => name.escape_debug().to_string(),
        }
    }
}
