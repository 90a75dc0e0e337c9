//! What one thread tells the checkpoint thread about itself.
//!
//! Only the thread writes here, so nothing needs a read-modify-write. Safety rests on `depth` alone; the other fields
//! steer releases and messages, where a stale value costs at most a round.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicU64};

use super::{Clock, lock};
use crate::{Gid, WorldRank};

// Values that no gid takes.
const NO_GID: u64 = u64::MAX;
const NEVER_BEGAN: u64 = u64::MAX - 1;

const NOT_WAITING: u8 = 0;
const FOR_ANYONE: u8 = 1;
const FOR_ONE: u8 = 2;
const FOR_MANY: u8 = 3;

/// Whom a blocked thread needs.
#[derive(Clone, Copy, Debug)]
pub enum Peers<'a> {
    /// The wait is over.
    None,
    /// A wildcard, or anything else that does not name its peer.
    Unknown,
    Ranks(&'a [WorldRank]),
}

/// One for each thread that calls MPI. It fills its own cache line, as its thread writes it in every call.
#[derive(Debug)]
#[repr(align(64))]
pub struct Caller {
    pub(super) id: u64,
    /// How many critical sections the thread is in.
    depth: AtomicU32,
    /// The gid of the last section begun.
    section: AtomicU64,
    call: AtomicPtr<&'static str>,
    wait: AtomicU8,
    wait_gid: AtomicU64,
    waits_ended: AtomicU64,
    polls: AtomicU64,
    one_peer: AtomicU32,
    many_peers: Mutex<Vec<WorldRank>>,
    /// The ledger's revision when the thread was last parked, or 0.
    refused_at: AtomicU64,
    refused_gid: AtomicU64,
}

impl Caller {
    pub(super) fn new(id: u64) -> Self {
        Self {
            id,
            depth: AtomicU32::new(0),
            section: AtomicU64::new(NEVER_BEGAN),
            call: AtomicPtr::default(),
            wait: AtomicU8::new(NOT_WAITING),
            wait_gid: AtomicU64::new(NO_GID),
            waits_ended: AtomicU64::new(0),
            polls: AtomicU64::new(0),
            one_peer: AtomicU32::new(0),
            many_peers: Mutex::default(),
            refused_at: AtomicU64::new(0),
            refused_gid: AtomicU64::new(NO_GID),
        }
    }

    /// Leaves the innermost critical section. A nonblocking collective does so as soon as it has started.
    #[inline]
    pub fn end(&self) {
        self.depth.store(self.depth.load(Relaxed) - 1, Release);
    }

    /// Names the MPI call that the thread is in, for messages.
    #[inline]
    pub fn set_call(&self, call: &'static &'static str) {
        self.call.store(std::ptr::from_ref(call).cast_mut(), Relaxed);
    }

    /// Says whom the thread waits for, so that a drain can release them if they are parked.
    ///
    /// It may be repeated during a wait, and must be followed by [`Peers::None`]. Only a list of several ranks takes
    /// a lock. A wait loop can leave it out until [`super::Ledger::is_draining`].
    #[inline]
    pub fn waits_for(&self, gid: Option<Gid>, peers: Peers<'_>) {
        let wait = match peers {
            Peers::None => {
                self.waits_ended.store(self.waits_ended.load(Relaxed) + 1, Relaxed);
                NOT_WAITING
            }
            Peers::Unknown => FOR_ANYONE,
            Peers::Ranks([peer]) => {
                self.one_peer.store(peer.0, Relaxed);
                FOR_ONE
            }
            Peers::Ranks(peers) => {
                peers.clone_into(&mut lock(&self.many_peers));
                FOR_MANY
            }
        };
        self.wait_gid.store(gid.map_or(NO_GID, |gid| gid.0), Relaxed);
        self.wait.store(wait, Release);
    }

    /// Notes a test or a nonblocking probe that found nothing.
    ///
    /// Without it a polling loop looks like computation, and the ranks that it needs are released much later.
    #[inline]
    pub fn polled(&self) {
        self.polls.store(self.polls.load(Relaxed) + 1, Relaxed);
    }

    #[inline]
    pub(super) fn enter(&self) {
        self.depth.store(self.depth.load(Relaxed) + 1, Relaxed);
    }

    #[inline]
    pub(super) fn tick(&self, clock: Option<&Clock>) {
        self.section.store(raw_gid(clock), Relaxed);
        if let Some(clock) = clock {
            clock.tick(self.id);
        }
    }

    pub(super) fn note_refusal(&self, clock: Option<&Clock>, revision: u64) {
        self.refused_at.store(revision, Relaxed);
        self.refused_gid.store(raw_gid(clock), Relaxed);
    }

    pub(super) fn forget_refusal(&self) {
        self.refused_at.store(0, Relaxed);
    }

    pub(super) fn was_refused(&self, clock: Option<&Clock>, revision: u64) -> bool {
        self.refused_at.load(Relaxed) == revision && self.refused_gid.load(Relaxed) == raw_gid(clock)
    }

    pub(super) fn refused_gid(&self) -> Option<Gid> {
        as_gid(self.refused_gid.load(Relaxed))
    }

    /// If this is false, the ticks of all the thread's past sections are visible.
    pub(super) fn in_section(&self) -> bool {
        self.depth.load(Acquire) > 0
    }

    pub(super) fn has_begun_any(&self) -> bool {
        self.section.load(Relaxed) != NEVER_BEGAN
    }

    pub(super) fn section_gid(&self) -> Option<Gid> {
        as_gid(self.section.load(Relaxed))
    }

    pub(super) fn wait_gid(&self) -> Option<Gid> {
        as_gid(self.wait_gid.load(Relaxed))
    }

    pub(super) fn call(&self) -> Option<&'static str> {
        // SAFETY: the pointer is null, or `set_call` made it from a `'static` shared reference.
        unsafe { self.call.load(Relaxed).as_ref() }.copied()
    }

    /// A number that tells the present wait from all others, if there is one.
    pub(super) fn wait_number(&self) -> Option<u64> {
        (self.wait.load(Acquire) != NOT_WAITING).then(|| self.waits_ended.load(Relaxed))
    }

    /// The ranks waited for, or `None` if it could be any.
    pub(super) fn peers(&self) -> Option<Vec<WorldRank>> {
        match self.wait.load(Acquire) {
            FOR_ANYONE => None,
            FOR_ONE => Some(vec![WorldRank(self.one_peer.load(Relaxed))]),
            FOR_MANY => Some(lock(&self.many_peers).clone()),
            _ => Some(Vec::new()),
        }
    }

    pub(super) fn polls(&self) -> u64 {
        self.polls.load(Relaxed)
    }
}

#[inline]
fn raw_gid(clock: Option<&Clock>) -> u64 {
    clock.map_or(NO_GID, |clock| clock.gid().0)
}

fn as_gid(raw: u64) -> Option<Gid> {
    (raw < NEVER_BEGAN).then_some(Gid(raw))
}
